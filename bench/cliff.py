"""The M4's cliff: a square matmul on `m4` under several mappings, beside the measured rates.

The curves are the cycle model's. `--rtl` repeats the fitted mapping's two points on the RTL.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import openane
from ane_arch.config import L2_RING, NAMED, Config
from ane_arch.program import Program
from ane_compiler.cost import task_cycles
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from bench.measure import Target, status
from docs.tables import markdown, publish
from openane.display import plots
from openane.io import output
from openane.profiling.chips import CHIPS

Rates = Mapping[int, float]
"""TFLOP/s, by the side of the matrices."""

MADERIX = {2048: 5.7, 4096: 4.0}
"""`silicon`, M4 (maderix.substack.com, "Inside the M4 Apple Neural Engine, Part 2")."""
FORGE_MS = {1024: 0.746, 2048: 3.51, 4096: 25.3, 6144: 135.3, 8192: 313.5}
"""`silicon`, another M4 (sbryngelson/ANEForge, `bench/results/rooflines/`). A call copies one
matrix in and one out."""

SIZES = (1024, 1536, 2048, 3072, 3840, 4096, 6144, 8192)
M4 = NAMED["m4"]
CACHED = M4.updated({"system_cache_bytes": 32 << 20, "system_cache_gb_per_s": 95})
"""The bandwidth is fitted to the rate at 2,048. The size need only hold the matrix that is read
again at 2,048, and not at 4,096."""
MOST_OFF_SILICON, MOST_OFF_RTL = 5, 10
"""Percent. The second is what the cycle model is allowed on any network."""


def tflops(size: int, seconds: float) -> float:
    return 2 * size**3 / seconds / 1e12


def compiled(size: int, *, l2_bytes: int) -> float:
    """Our compiler's choice: a tile of one matrix stays in L2, and the other streams past it."""
    a, b, y = (helper.make_tensor_value_info(x, TensorProto.FLOAT, (size, size)) for x in "aby")
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["y"])], "gemm", [a, b], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    program = openane.compile(model, config=M4.updated({"l2_bytes": l2_bytes}))
    return tflops(size, openane.estimate(program, config=M4).engine_ms / 1e3)


def first_two_passes(size: int, channels: int, l2_bytes: int) -> Program:
    """A pass is a task that reads the whole input, and makes so many rows of the result."""
    builder, shape = Builder(l2_bytes), (1, size, size // M4.lanes, M4.lanes)
    x, y = builder.input("x", shape), builder.output("y", (1, 2 * channels, *shape[2:]))
    weights = np.random.default_rng(0).standard_normal((2, channels, size, 1, 1), np.float32)
    for number, block in enumerate(weights.astype(np.float16)):
        layout = replace(y.layout, base=number * channels * y.layout.channel)
        rows = replace(y, shape=y.shape._replace(channels=channels), layout=layout)
        builder.add(Convolution(block), [x], rows)
    return builder.finish()


def on_the_rtl(program: Program, config: Config) -> list[int]:
    return [task.cycles for task in openane.profile(program, config=config).tasks]


def in_passes(
    size: int,
    *,
    channels: int,
    config: Config,
    l2_bytes: int = M4.l2_bytes,
    cycles: Callable[[Program, Config], list[int]] = task_cycles,
) -> float:
    """The first pass finds the cache empty, and every other is like the second."""
    first, second = cycles(first_two_passes(size, channels, l2_bytes), config)
    return tflops(size, config.seconds(first + (size // channels - 1) * second))


fitted = partial(in_passes, channels=64, config=CACHED)
MAPPINGS: dict[str, Callable[[int], float]] = {
    "compiled for 32 MiB of L2": partial(compiled, l2_bytes=M4.l2_bytes),
    "compiled for 2 MiB of L2": partial(compiled, l2_bytes=L2_RING),
    "128 rows a pass, in 2 MiB of L2": partial(
        in_passes, channels=128, config=M4, l2_bytes=L2_RING
    ),
    "64 rows a pass": partial(in_passes, channels=64, config=M4),
    "64 rows a pass, system cache (fitted)": fitted,
}


def forge_without_the_host() -> Rates:
    """Less the dispatch and the copies, whose rates are fitted to other calls on that Mac."""
    chip = CHIPS["m4"]
    return {
        size: tflops(size, (ms - chip.dispatch_ms - 4 * size**2 / chip.copy_gb_per_s / 1e6) / 1e3)
        for size, ms in FORGE_MS.items()
    }


def draw(path: Path, curves: Mapping[str, Rates], simulated: Rates) -> None:
    marks = [
        ("M4, measured by maderix", MADERIX, "o", "black", 7),
        ("M4, measured by ANEForge, less the host", forge_without_the_host(), "s", "none", 7),
        *[("the fitted mapping on the RTL", simulated, "D", "none", 11)] * bool(simulated),
    ]
    with plots.drawing(path, 9, 4.5) as figure:
        axes = figure.subplots()
        for name, rates in curves.items():
            width = 3 if MAPPINGS[name] is fitted else 1.2
            axes.plot(list(rates), list(rates.values()), linewidth=width, label=name)
        for name, rates, marker, fill, size in marks:
            points = list(rates), list(rates.values())
            axes.plot(*points, f"k{marker}", markerfacecolor=fill, markersize=size, label=name)
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(FORGE_MS), [f"{size:,}" for size in FORGE_MS])
        axes.set(xlabel="side of the matrices", ylabel="TFLOP/s", ylim=(0, None))
        axes.set_title("A square FP16 matmul: m4's cycle model, and real M4s")
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right center", frameon=False)


def errors(name: str, ours: Rates, wanted: Rates, most: int) -> list[Target]:
    return [
        Target(f"{name} at {size:,}, %", 100 * abs(ours[size] / rate - 1), most=most)
        for size, rate in wanted.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("cliff.png"))
    parser.add_argument("--rtl", action="store_true", help="builds m4, and takes minutes")
    arguments = parser.parse_args()
    try:
        plots.check_format(arguments.output)
        output.check([arguments.output])
    except openane.InputError as error:
        parser.error(str(error))

    curves = {name: {size: rate(size) for size in SIZES} for name, rate in MAPPINGS.items()}
    simulated = {size: fitted(size, cycles=on_the_rtl) for size in MADERIX if arguments.rtl}
    rows: dict[str, Rates] = {**curves, "the last, on the RTL": simulated}
    rows["an M4 (`silicon`, maderix)"] = MADERIX
    rows["another (`silicon`, ANEForge), less the host"] = forge_without_the_host()
    cells = [
        [name, *(f"{rates[size]:.1f}" if size in rates else "" for size in FORGE_MS)]
        for name, rates in rows.items()
    ]
    headings = ["Mapping", *(f"{size:,}" for size in FORGE_MS)]
    publish("cliff", headings, cells) if arguments.rtl else print(markdown(headings, cells))
    draw(arguments.output, curves, simulated)
    print(f"Drew {arguments.output}")
    ours = {size: fitted(size) for size in MADERIX}
    targets = errors("Against the M4", ours, MADERIX, MOST_OFF_SILICON)
    targets += errors("Against the RTL", ours, simulated, MOST_OFF_RTL)
    print(markdown(["The model's error", "Measured", "Target"], (x.row() for x in targets)))
    return status(targets)


if __name__ == "__main__":
    sys.exit(main())
