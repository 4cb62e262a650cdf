"""Running generated programs, and holding one model to another."""

import math
import os
import random

import numpy as np

from ane_arch import kernel, tensors
from ane_arch.config import NAMED, Config
from ane_arch.descriptor import DescriptorError
from ane_arch.memory import DeviceMemory
from ane_arch.modes import REDUCING, Padding, TaskType
from ane_golden.access import View
from ane_golden.machine import Machine
from tb.programs.generator import GUARD

_FINISHER_CYCLES = 32
CONFIGS = {
    "small": NAMED["small"],
    "m1": NAMED["m1"],
    # The least of everything: each round overflows KMem, and tensors crowd L2.
    "least": Config(
        cores=1, lanes=2, kmem_bytes=1 << 10, l2_bytes=1 << 14, l2_banks=2, bus_bytes=16,
        vector_width=1, tile_requests=1, kernel_requests=1, tile_streaming=False,
        fetch_ahead=False, window_halo=False, clock_gating=False,
        tile_buffers=False, vector_full_rate=False, dram_latency_ns=18,
    ),
    # Wide where `small` is narrow, without the optional parts, and with the what-ifs.
    "lopsided": Config(
        cores=4, lanes=32, kmem_bytes=1 << 11, l2_bytes=1 << 16, l2_banks=32, bus_bytes=16,
        vector_width=16, tile_requests=3, kernel_requests=7,
        int8_macs=False, palettes=False, dual_weights=False, dma_overlap=True, l2_to_kmem=True,
        dram_latency_ns=18,
    ),
}  # fmt: skip


def seeded(shard, number):
    """`make regress SEED=n` gives others."""
    return random.Random(f"{shard} {number} {os.environ.get('OPENANE_SEED', '')}".strip())


def view(stored, memory, job, l2=None):
    if stored.bar is None:
        return View.in_l2(l2, stored.layout, stored.shape, stored.format)
    return View.in_dram(memory, job.bars[stored.bar], stored.layout, stored.shape, stored.format)


def place(sample, program=None):
    """Every byte that is not an input holds a guard pattern."""
    memory = DeviceMemory()
    job = (program or sample.program).place(memory, {})
    for buffer in memory.buffers:
        if buffer.writable:
            buffer.data[:] = GUARD
    for stored, values in sample.initial.items():
        view(stored, memory, job).write(values)
    return memory, job


def assert_same(driver, config, memory, job, cycle_limit=20_000_000):
    """Runs both models; they must agree on the fault, the counts and every byte of DRAM."""
    expected = memory.copy()
    golden = Machine(config).run(expected, job)
    rtl = driver.run(memory, job, cycle_limit=cycle_limit)
    assert rtl.fault == golden.fault
    if not golden.fault:
        for got, wanted in zip(memory.buffers, expected.buffers, strict=True):
            wrong = np.flatnonzero(got.data != wanted.data)
            assert not len(wrong), f"{len(wrong)} bytes differ, from {got.address + wrong[0]:#x}"
        assert {name: rtl.counters[name] for name in golden.counters} == golden.counters
    return rtl


def cycle_bound(program, config, slowness):
    """More cycles than the job can take, from its descriptors alone.

    `slowness` is the most that one trip to DRAM costs. Nothing is assumed to overlap: every tile
    is as small as its staging area could make it, and every work unit streams its weights anew.
    """
    total, tasks = 0, program.tasks()
    for _ in range(min(program.task_count, 100)):
        total += 1500 + 40 * slowness
        try:
            task = next(tasks)
        except DescriptorError:
            return total
        total += _task_bound(task, config, slowness)
    return total


def _task_bound(task, config, slowness):
    groups, channels, height, width = tensors.out_shape(task)
    is_ne = task.task_type == TaskType.NE
    down, across = tensors.windows(task)
    taps = (down.size + 1) * (across.size + 1) * (max(kernel.fan_in(task), 1) if is_ne else 1)
    if task.task_type == TaskType.POOL:
        taps = (taps + _FINISHER_CYCLES) * config.vector_width
    elif task.padding == Padding.EDGE:
        taps *= config.vector_width
    columns = min(task.src1_l2_channel, task.src2_l2_channel or math.inf) // 2
    tile_width = min(width, max((columns - across.size - 1) // 2, 1)) if task.source_dma else width
    tile_height = min(height, task.tile_height) if task.source_dma else height
    if not tile_width or not tile_height:
        return 0
    tiles = groups * math.ceil(height / tile_height) * math.ceil(width / tile_width)
    rows = channels * tile_height * math.ceil(tile_width / config.vector_width)
    staged = (
        (2 * tile_height + down.size) * task.in_channels * (slowness + tile_width + across.size)
    )
    if not is_ne and task.source_dma and (task.src1_transpose or task.src2_transpose):
        # In a reduction, every channel is staged again for each.
        repeats = channels if task.task_type in REDUCING else 1
        staged += repeats * tile_height * width * (slowness + 2 * channels)
    work = rows * (taps + 4 * config.vector_width) + channels * (taps + 100 + slowness)
    return tiles * (staged + work * max(kernel.phases(task), 1))
