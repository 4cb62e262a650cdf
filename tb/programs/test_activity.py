"""The counters that feed the energy model, against counts made in NumPy or by hand."""

import math
import random

import numpy as np
import pytest

from ane_arch import kernel
from ane_arch.memory import DeviceMemory
from ane_arch.modes import TaskType
from ane_arch.tensors import Shape
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from ane_golden import wide
from ane_golden.machine import Machine
from ane_golden.neural import has_own_channels
from ane_golden.padding import pad
from ane_rtl.lib.clock_gates import LINGER
from tb.programs.generator import generate
from tb.programs.running import CONFIGS, place
from tb.programs.test_movement_rates import FROM_DRAM, TO_DRAM, counters

SMALL = CONFIGS["small"]


def nonzero_macs(finished, together=1):
    """Every product of a task is formed, and those that are not zero are counted. A last tap that
    has too few to go `together` with is left out."""
    task, streams, x = finished.task, finished.streams, finished.sources[0]
    if not kernel.uses_lanes(task):
        return 0
    padded, total = pad(task, wide.relu(x) if task.src1_relu else x), 0
    step = kernel.fan_in(task) if has_own_channels(task) else task.in_channels
    weights = np.ones((task.groups, task.out_channels, kernel.phases(task)))
    taps = streams.taps[: len(streams.taps) // together * together].tolist()
    for tap, (channel, row, column) in enumerate(taps):
        if row < task.kernel_height and column < task.kernel_width:
            pixels = padded[:, channel::step, None, row :: task.stride_y, column :: task.stride_x]
            if streams.weights is not None:
                weights = wide.load(streams.weights[..., tap])
            products = pixels[..., : task.out_height, : task.out_width] * weights[..., None, None]
            total += np.count_nonzero(products)
    return total


def both_models(drivers, config, seed):
    """The RTL's counters for a random program, and golden's tasks."""
    memory, job = place(generate(random.Random(seed), CONFIGS[config]))
    tasks = []
    Machine(CONFIGS[config], tasks.append).run(memory.copy(), job)
    return drivers(config).run(memory, job).counters, tasks


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("count", [40, pytest.param(400, marks=pytest.mark.regress)])
def test_macs_without_a_zero_factor(drivers, config, count):
    """Pairs of int8 products are rare, so it goes on past `count` programs until it has some."""
    mixed = pairs = 0
    for seed in range(10 * count):
        if seed >= count and (pairs or not CONFIGS[config].int8_macs):
            break
        counted, tasks = both_models(drivers, config, seed)
        assert counted["nonzero_macs"] == sum(map(nonzero_macs, tasks)), seed
        paired = [each for each in tasks if kernel.is_paired(each.task)]
        assert counted["paired_macs"] == sum(nonzero_macs(each, 2) for each in paired), seed
        mixed += 0 < counted["nonzero_macs"] < counted["macs"]
        pairs += counted["paired_macs"]
    assert mixed > count // 4 and bool(pairs) == CONFIGS[config].int8_macs


@pytest.mark.parametrize(
    ("stored", "bits", "kept"),
    [({}, 16, 1), ({"palettised": True}, 2, 1), ({"sparse": True}, 16, 3 / 4)],
)
def test_kmem_is_read_again_for_each_work_unit(drivers, stored, bits, kept):
    """A quarter of the weights are zero, and each of five rows of pixels is a work unit."""
    weights = np.resize(np.float16([0, 1, 2, 3]), (4, 7, 1, 1))
    builder, size = Builder(), (5, SMALL.lanes)
    x, y = builder.input("x", (1, 7, *size)), builder.output("y", (1, 4, *size))
    builder.add(Convolution(weights, **stored), [x], y)
    memory = DeviceMemory()
    job = builder.finish().place(memory, {"x": np.ones(x.shape)})
    counted = drivers("small").run(memory, job).counters
    assert counted["kmem_read_bytes"] == int(5 * weights.size * kept * bits / 8)
    assert counted["nonzero_macs"] == np.count_nonzero(weights) * math.prod(size)


@pytest.mark.parametrize(("task_type", "sources"), [(TaskType.UNARY, 1), (TaskType.BINARY, 2)])
def test_l2_gives_each_row_once_and_takes_a_beat_a_run(drivers, task_type, sources):
    shape = Shape(1, 1, 8, 64)
    counted = counters(drivers("small"), shape, task_type=task_type)
    size, runs = 2 * math.prod(shape), math.prod(shape) // SMALL.vector_width
    assert counted["l2_write_bytes"] == runs * SMALL.bus_bytes
    assert counted["l2_read_bytes"] == sources * size


def test_staging_writes_l2_and_a_result_for_dram_does_not(drivers):
    shape = Shape(1, 4, 8, 64)
    counted = counters(drivers("small"), shape, **FROM_DRAM, **TO_DRAM)
    assert counted["l2_write_bytes"] == 2 * math.prod(shape)


@pytest.mark.parametrize(
    ("task_type", "working", "idle"),
    [(TaskType.UNARY, "planar", "post"), (TaskType.NE, "post", "planar")],
)
def test_only_the_block_at_work_is_clocked(drivers, task_type, working, idle):
    """A task's start wakes every block once."""
    short, long = (
        counters(drivers("small"), Shape(1, 8, rows, 64), task_type=task_type) for rows in (4, 12)
    )
    more_runs = 8 * 8 * 64 // SMALL.vector_width
    assert long[f"clock_{working}"] - short[f"clock_{working}"] == more_runs
    assert long[f"clock_{idle}"] == 1 + LINGER
    assert long["clock_array"] == short["clock_array"] < more_runs // 10


@pytest.mark.parametrize("config", ["least"])
def test_without_gates_every_block_is_clocked_throughout(drivers, config):
    counted, _ = both_models(drivers, config, 0)
    assert {counted[f"clock_{x}"] for x in ("array", "post", "planar")} == {counted["cycles"]}
