"""A rough count of a program's cycles from its descriptors. It serves progress reports only."""

import contextlib
import math

from ane_arch import kernel, tensors
from ane_arch.config import BURST_BYTES, LOGICAL_CORES, Config
from ane_arch.descriptor import DescriptorError
from ane_arch.modes import Route
from ane_arch.program import Program
from ane_arch.sizes import ceil_div, round_up
from ane_arch.task import Task

_START_CYCLES, _START_TRIPS = 200, 3
"""To read a descriptor and fill the pipelines: cycles, and trips to DRAM besides."""


def task_cycles(program: Program, config: Config) -> list[int]:
    """One for each task. A task that makes no sense will fault, and so costs only its start."""
    work = [0.0] * program.task_count
    with contextlib.suppress(DescriptorError, ValueError, ZeroDivisionError):
        for number, task in enumerate(program.tasks()):
            work[number] = _work(task, config)
    return [round(_START_CYCLES + _START_TRIPS * config.dram_latency + cycles) for cycles in work]


def _work(task: Task, config: Config) -> float:
    result = tensors.result(task)
    bus = min(config.bus_bytes, config.dram_bytes_per_cycle)
    bursts = BURST_BYTES / (config.dram_latency + BURST_BYTES / bus)
    streams = [task[f"kernel{n}_length"] for n in range(LOGICAL_CORES) if task[f"kernel{n}_enable"]]
    kernel_lanes = min(max(len(streams), 1), config.cores)
    weights = sum(streams) / min(bus, kernel_lanes * config.kernel_requests * bursts)
    sources = sum(_staging(source, config, bus) for source in tensors.sources(task))
    reading = max(weights, sources) if config.dma_overlap else weights + sources
    rows, row_bytes = _rows(result)
    writing = rows * round_up(row_bytes, config.bus_bytes) / bus * (result.route == Route.DRAM)
    if kernel.uses_lanes(task):
        return max(reading, writing, _computing(task, config))
    return max(reading + _computing(task, config), writing)


def _rows(tensor: tensors.Tensor) -> tuple[int, int]:
    """Their number, and the bytes in each."""
    return math.prod(tensor.shape[:3]), tensor.shape.width * tensor.format.size


def _staging(source: tensors.Tensor, config: Config, bus: float) -> float:
    if source.route != Route.DRAM:
        return 0
    rows, row_bytes = _rows(source)
    waiting = ceil_div(row_bytes, BURST_BYTES) * config.dram_latency / config.tile_requests
    return rows * max(round_up(row_bytes, config.bus_bytes) / bus, waiting)


def _computing(task: Task, config: Config) -> float:
    groups, channels, height, width = tensors.out_shape(task)
    down, across = tensors.windows(task)
    transposes = any(t.transposed for t in (*tensors.sources(task), tensors.result(task)))
    runs = groups * channels * height * ceil_div(width, 1 if transposes else config.vector_width)
    if not kernel.uses_lanes(task):
        return runs * down.size * across.size
    unit_width = min(1 << (width - 1).bit_length(), config.lanes)
    unit_height = min(config.lanes // unit_width, height)
    units = groups * ceil_div(width, unit_width) * ceil_div(height, unit_height)
    taps = kernel.fan_in(task) * down.padded * across.padded / (1 + kernel.is_paired(task))
    if task.unicast:
        return max(units * taps * channels * unit_height, runs)
    cores = min(1 << task.cores_log2, config.cores)
    rounds = ceil_div(channels, cores << task.round_log2)
    is_dual = config.dual_weights and 2 * unit_width * unit_height <= config.lanes
    sums = ceil_div(channels, cores * rounds) * kernel.phases(task) / (1 + is_dual)
    return max(units * rounds * taps * max(sums, unit_height), runs * kernel.phases(task))
