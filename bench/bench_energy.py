"""The energy model against the watts that macOS reported for the M1 family's engines.

It fits the model's five figures afresh and prints them, and judges those that
`openane.profiling.energy` holds on the points that had no part in the fit.
"""

import json
import runpy
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import openane
from bench import models
from bench.measure import Target, report
from docs.tables import publish
from openane.profiling.chips import CHIPS
from openane.profiling.energy import Rail
from openane.profiling.estimating import Estimate
from openane.silicon.recipes import layers

POINT_LIMIT, SHARE_WITHIN, FIT_LIMIT = 30, 80, 5
"""In percent."""
STREAMING = {
    "name": "weight-stream",
    "chip": "M1 Max",
    "workload": {"op": "matmul", "m": 1, "k": 4096, "n": 4096},
    "engine_w": 1.4,
}
"""`silicon` (sbryngelson/ane-guide, chapter 10), which gives no size. This one is `ours`."""
FITTED = {
    "m1-max": ("gemm-64x256x256", "conv3x3-256-b4", "weight-stream"),
    "m1": ("conv3x3-64-b8", "conv3x3-256-b4"),
}

Key = tuple[str, str]
"""A point's chip and name."""


def measured_and_estimated() -> dict[Key, tuple[float, Estimate]]:
    """Every point of the M1 family that has a power and a workload of known size."""
    judge = models.reference("silicon/speed.py")
    sys.path.append(str(judge.parent))
    recipes = runpy.run_path(str(judge)) | runpy.run_path(str(judge.parent / "recordings/check.py"))
    points = json.loads(models.reference("silicon/measured-speed.json").read_text())["points"]
    found = {}
    for point in (*(point for point in points if "loop_ms" in point), STREAMING):
        if chip := recipes["CHIPS"].get(point["chip"]):
            program = compiled(recipes, point["workload"], CHIPS[chip].config)
            found[chip, point["name"]] = point["engine_w"], openane.estimate(program, chip=chip)
    return found


def compiled(
    recipes: dict[str, Any], workload: dict[str, Any], config: openane.Config
) -> openane.Program:
    op, mil = workload["op"], recipes["Mil"]()
    if op == "jacobi":
        return layers.jacobi(config, workload["steps"]).program
    if op.endswith("_norm"):
        result, _ = recipes["norm"](mil, op.removesuffix("_norm"), workload["shape"])
    else:
        result = recipes["BUILDERS"][op](mil, workload)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.mil").write_text(mil.text(result))
        Path(folder, "w.bin").write_bytes(mil.blob)
        return openane.compile(Path(folder, "model.mil"), config=config)


def terms(estimate: Estimate) -> list[float]:
    """The watts for a unit of each figure of `Rail`, in which the model is linear."""
    assert estimate.chip
    call = estimate.call_energy
    on, dma = call.blocks["on"], call.blocks["dma"]
    parts = zip((on, call.joules - on - dma, dma), estimate.chip.rail, strict=True)
    return [joules / figure / call.seconds for joules, figure in parts]


def fit(points: dict[Key, tuple[float, Estimate]]) -> tuple[Rail, float, float]:
    """The M1 Max's rail, and what scales it to the M1's."""

    def equations(chip: str) -> tuple[Any, Any]:
        watts, estimates = zip(*(points[chip, name] for name in FITTED[chip]), strict=True)
        return np.array(list(map(terms, estimates))), watts

    rail = Rail(*np.linalg.solve(*equations("m1-max")).round(3).tolist())
    left, watts = equations("m1")
    both = np.column_stack([left[:, 0], left[:, 1:] @ rail[1:]])
    return rail, *np.linalg.solve(both, watts).round(3).tolist()


def main() -> int:
    points = measured_and_estimated()
    fitted: list[float] = []
    judged: list[float] = []
    rows = []
    for (chip, name), (watts, estimate) in points.items():
        error, is_fitted = 100 * (estimate.engine_watts / watts - 1), name in FITTED[chip]
        (fitted if is_fitted else judged).append(abs(error))
        remark = "fitted" if is_fitted else f"{error:+.0f}%"
        rows.append([name, f"`{chip}`", f"{watts:.2f}", f"{estimate.engine_watts:.2f}", remark])
    print("A fit today gives {}, and for the M1 on_watts={}, activity={}".format(*fit(points)))
    publish("bench_energy: points", ["Workload", "Chip", "Measured, W", "Ours, W", "Error"], rows)
    within = 100 * sum(error <= POINT_LIMIT for error in judged) / len(judged)
    return report(
        "bench_energy",
        [
            Target("Fitted points: worst error, %", max(fitted), most=FIT_LIMIT, form=".1f"),
            Target(f"Other points: within {POINT_LIMIT}%, %", within, SHARE_WITHIN),
            Target("Other points: median error, %", statistics.median(judged), form=".0f"),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
