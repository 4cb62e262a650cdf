"""Two `m1` engines against one, on the RTL, with a queue of independent jobs."""

import sys
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import openane
from ane_arch.config import NAMED, Config
from bench.measure import SHARE, Target, report
from docs.tables import publish
from openane.profiling.spans import DMAS

JOBS = 4
M1 = NAMED["m1"]
LEAST_GAIN = 1.9


class Batch(NamedTuple):
    seconds: float
    """From the first job's start to the last one's end."""
    gb_per_s: float


def convolution(inputs: int, outputs: int, kernel: int, size: int) -> openane.Program:
    shape = (outputs, inputs, kernel, kernel)
    weights = np.random.default_rng(0).standard_normal(shape, np.float32) / inputs**0.5
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], pads=[kernel // 2] * 4)],
        "convolution",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, inputs, size, size))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, outputs, size, size))],
        [numpy_helper.from_array(weights, "w")],
    )
    return openane.compile(helper.make_model(graph, ir_version=8), config=M1)


def batch(program: openane.Program, config: Config) -> Batch:
    """Each job has its own input, and must give golden's bits."""
    inputs = np.random.default_rng(1).standard_normal((JOBS, *program.inputs[0].shape))
    with openane.Device("rtl", config) as device:
        jobs = [device.submit(program, {"x": x}) for x in inputs]
    results = [job.result() for job in jobs]
    for x, result in zip(inputs, results, strict=True):
        if result.outputs["y"].tobytes() != program.run({"x": x}).outputs["y"].tobytes():
            sys.exit(f"engine {result.engine} of {config.engines} differs from golden")
    seconds = np.ptp([result.span for result in results if result.span])
    moved = (x.counters[f"{dma}_bytes"] for x in results for dma in DMAS)
    return Batch(seconds, sum(moved) / seconds / 1e9)


def main() -> int:
    busy, weighty = convolution(128, 128, 3, 32), convolution(1024, 2048, 1, 1)
    # On `m1` two engines ask for little more than the DRAM has; at a real M1's rate, half again.
    eager = M1.updated({"dram_latency_ns": NAMED["m1-measured"].dram_latency_ns})
    wide = eager.updated({"dram_gb_per_s": 2 * M1.dram_gb_per_s})
    cases = {
        "Compute-bound: 3x3, 128 to 128 channels, 32x32": (busy, M1),
        "Weight-bound: 4 MiB of weights for one pixel": (weighty, M1),
        "The same, with the DRAM latency of `m1-measured`": (weighty, eager),
        "That, with twice the DRAM's bandwidth": (weighty, wide),
    }
    rows, gains, rates = [], [], []
    for name, (program, config) in cases.items():
        one, two = (batch(program, config.updated({"engines": n})) for n in (1, 2))
        gains.append(one.seconds / two.seconds)
        rates.append(two.gb_per_s / config.dram_gb_per_s)
        figures = (one.seconds * 1e6, two.seconds * 1e6, two.gb_per_s)
        rows.append([name, *(f"{figure:.1f}" for figure in figures), f"{gains[-1]:.2f}"])
    headings = ["Jobs", "One engine, us", "Two, us", "Two draw, GB/s", "Gain"]
    publish("bench_engines: jobs", headings, rows)
    return report(
        "bench_engines",
        [
            Target("The first row's gain", gains[0], LEAST_GAIN),
            Target("The third row's share of the DRAM's rate", rates[2], 0.95, 1, SHARE),
            Target("The last row's gain", gains[3], LEAST_GAIN),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
