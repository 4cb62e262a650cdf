"""The golden model's speed on ResNet-50, and on two cores; the time to compile ResNet-18, and how
that and its run scale."""

import os
import re
import sys
import time
import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np

import openane
from bench import models
from bench.measure import Target, report, speed, timed
from examples import resnet

LEAST_SPEED, LEAST_TWO_CORE_GAIN, MOST_COMPILE_SECONDS = 15, 1.6, 10
RUNS = 5
EXTRA_BLOCKS = 17
"""In each stage, for ten times the weights."""
MOST_GROWTH = 1.5
"""Of each cost for a weight, or for a MAC."""


class Cost(NamedTuple):
    weights: int
    macs: int
    compile_seconds: float
    run_seconds: float
    peak_bytes: int


def deepened(weights: resnet.Weights) -> resnet.Weights:
    """Each stage's last block is repeated, with other weights so that no kernel is shared."""
    deep = dict(weights)
    for name, array in weights.items():
        if found := re.fullmatch(r"(layer\d)\.1\.(.*)", name):
            stage, part = found.groups()
            for number in range(2, 2 + EXTRA_BLOCKS):
                is_gain = part in ("bn2.weight", "bn2.bias")
                factor = 0.1 if is_gain else 1 - number / 100 if "conv" in part else 1
                deep[f"{stage}.{number}.{part}"] = array * np.float32(factor)
    return deep


def measure(weights: resnet.Weights) -> Cost:
    model = resnet.build(weights)
    inputs = models.noise_image()
    tracemalloc.start()
    openane.compile(model).run(inputs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    program, compile_seconds = timed(partial(openane.compile, model))
    result, run_seconds = timed(partial(program.run, inputs))
    count = sum(array.size for array in weights.values())
    print(
        f"{count / 1e6:.1f} M weights, {result.macs / 1e9:.2f} G MACs: compiled in "
        f"{compile_seconds:.2f} s, run in {run_seconds:.2f} s, {peak_bytes >> 20:,} MiB at most"
    )
    return Cost(count, result.macs, compile_seconds, run_seconds, peak_bytes)


def resnet50() -> list[Target]:
    """A first run also compiles the loops and decodes the streams. Other times are the best of
    `RUNS`, by turns on one core and on two."""
    program = openane.compile(resnet.build(models.resnet_weights(models.RESNET50)))
    run, allowed = partial(program.run, models.noise_image()), sorted(os.sched_getaffinity(0))
    result, first = timed(run)
    times: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
    for cores in [1, 2] * RUNS:
        os.sched_setaffinity(0, allowed[:cores])
        began = time.perf_counter()
        times[cores].append((timed(run)[1], time.perf_counter() - began))
    os.sched_setaffinity(0, allowed)
    (_, one), (cpu, two) = (np.min(times[cores], axis=0) for cores in (1, 2))
    return [
        speed("ResNet-50 on golden", result.macs / cpu, LEAST_SPEED),
        Target("Its first run, CPU s", first, form=".2f"),
        Target("A later run on one core, s", one, form=".2f"),
        Target("The gain from a second core", one / two, LEAST_TWO_CORE_GAIN),
    ]


def main() -> int:
    speeds = resnet50()
    weights = models.resnet_weights()
    small, large = measure(weights), measure(deepened(weights))
    ratio = Cost(*(after / before for before, after in zip(small, large, strict=True)))
    growths = {
        "compile time for a weight": ratio.compile_seconds / ratio.weights,
        "run time for a MAC": ratio.run_seconds / ratio.macs,
        "memory for a weight": ratio.peak_bytes / ratio.weights,
    }
    return report(
        "bench_resnet",
        [
            *speeds,
            Target("Compiling ResNet-18, CPU s", small.compile_seconds, most=MOST_COMPILE_SECONDS),
            *(
                Target(f"At ten times its depth: {n}", x, most=MOST_GROWTH)
                for n, x in growths.items()
            ),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
