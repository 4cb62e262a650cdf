"""The memory experiments of eiln.github.io/posts/ane.html (parts 3 and 4), on the `m1` RTL."""

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ane_arch.config import LOGICAL_CORES, NAMED, Config
from ane_arch.memory import DeviceMemory
from ane_arch.program import Program
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from bench.measure import Target, report

MIB = 1 << 20
KERNEL_GB_PER_S, TILE_GB_PER_S = 37.99, 59.08
"""Measured, it seems on an M3."""


def convolution(groups: int, inputs: int, outputs: int, height: int, width: int) -> Builder:
    """1x1, so that each weight and each input is read once. The channels are those of a group."""
    builder = Builder()
    x = builder.input("x", (1, groups * inputs, height, width))
    y = builder.output("y", (1, groups * outputs, height, width))
    weights = np.random.default_rng(0).standard_normal((groups * outputs, inputs, 1, 1), np.float32)
    builder.add(Convolution(weights.astype(np.float16), groups=groups), [x], y)
    return builder


def kernel_bound(mib: int) -> Program:
    return convolution(1, 512, 1024 * mib, 1, 1).finish()


def tile_bound(mib: int) -> Program:
    return convolution(1, 256, 1, 16 * mib, 128).finish()


def both(mib: int) -> Program:
    """Half as many bytes of weights as of inputs."""
    return convolution(2 * mib, 2048, 64, 1, 128).finish()


def on_lanes(count: int) -> Program:
    """1 MiB on each of the first `count` kernel lanes."""
    builder = convolution(1, 512, 1024 * LOGICAL_CORES, 1, 1)
    builder.tasks[0].update(out_channels=1024 * count, cores_log2=count.bit_length() - 1)
    builder.tasks[0].update(**{f"kernel{n}_enable": 0 for n in range(count, LOGICAL_CORES)})
    return builder.finish()


def seconds(engine: NativeEngine, program: Program) -> float:
    memory = DeviceMemory()
    inputs = {port.name: np.ones(port.shape, np.float16) for port in program.inputs}
    outcome = Driver(engine).run(memory, program.place(memory, inputs))
    assert outcome.fault is None, outcome.fault
    return engine.config.seconds(outcome.counters["cycles"])


def slope(engine: NativeEngine, workload: Callable[[int], Program], sizes: Sequence[int]) -> float:
    """Seconds for each further MiB, fitted by least squares."""
    return float(np.polyfit(sizes, [seconds(engine, workload(size)) for size in sizes], 1)[0])


def experiments(config: Config, sizes: Sequence[int]) -> Iterator[tuple[str, float, float, float]]:
    """Each has a name, our figure, the article's, and the share by which they may differ."""
    with NativeEngine(config) as engine:
        kernel, tile, together = (slope(engine, w, sizes) for w in (kernel_bound, tile_bound, both))
        yield "KernelDMA, GB/s", MIB / kernel / 1e9, KERNEL_GB_PER_S, 0.05
        yield "Source TileDMA, GB/s", MIB / tile / 1e9, TILE_GB_PER_S, 0.05
        yield (
            "Time of both together, over the sum of their times",
            together / (tile + kernel / 2),
            1,
            0.05,
        )
        one, all_lanes = (seconds(engine, on_lanes(count)) for count in (1, LOGICAL_CORES))
        yield "Time of 16 lanes with 1 MiB each, over that of one", all_lanes / one, 1, 0.15


def main() -> int:
    targets = [
        Target(f"{name}; the article has {theirs}", ours, theirs * (1 - off), theirs * (1 + off))
        for name, ours, theirs, off in experiments(NAMED["m1"], sizes=(2, 4, 8, 16))
    ]
    return report("bench_dma", targets)


if __name__ == "__main__":
    sys.exit(main())
