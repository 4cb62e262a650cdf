"""The largest sizes, addresses and field values, which random programs do not reach."""

import dataclasses
import random

import numpy as np
import pytest

from ane_arch import descriptor
from ane_arch.config import LOGICAL_CORES
from ane_arch.faults import Fault, FaultCode
from ane_arch.host import BARS
from ane_arch.kernel import STREAM_LIMIT
from ane_arch.memory import Buffer, DeviceMemory
from ane_arch.modes import Format, NeOp, PeOp, Reduction
from ane_arch.program import KERNEL_BAR
from ane_arch.sizes import LINE, PAGE
from ane_arch.table import Table, TableMode
from ane_arch.task import ADDRESSES, Task
from ane_arch.tensors import Layout, Shape
from ane_arch.timing import TURN_CYCLES
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution, Elementwise, Pointwise, Pooling, Tensor
from ane_compiler.target import LARGEST
from tb.programs.examples import convolutions, normal
from tb.programs.running import CONFIGS, assert_same

WORD = (1 << 32) - 1


def run(drivers, builder, x):
    memory = DeviceMemory()
    job = builder.finish().place(memory, {"x": x})
    return assert_same(drivers("small"), CONFIGS["small"], memory, job)


def convolve_then_add(shape):
    """Both engines and both sources, with so little L2 that a long axis takes many tiles."""
    builder = Builder(l2_bytes=max(1 << 12, 8 * shape[1]))
    source, middle = builder.input("x", shape), builder.scratch(shape)
    weights = normal(shape[1], 1, 1, 1, seed=1)
    builder.add(Convolution(weights, groups=shape[1]), [source], middle)
    builder.add(Elementwise(PeOp.ADD), [middle, source], builder.output("y", shape))
    return builder


@pytest.mark.parametrize(
    "axis",
    [pytest.param(n, marks=[pytest.mark.regress] * (n != "width")) for n in LARGEST._fields],
)
def test_an_axis_as_long_as_its_field_allows(drivers, axis):
    shape = tuple(size if name == axis else 1 for name, size in LARGEST._asdict().items())
    assert run(drivers, convolve_then_add(shape), normal(*shape)).fault is None


def test_the_stride_of_an_axis_of_one_element_is_not_used(drivers):
    shape = (1, 1, 1, 9)
    for stride in (WORD - 1, 32):
        builder = convolve_then_add(shape)
        strides = [n for n in Task.fields if n.endswith(("_group", "_channel", "_row"))]
        for task in builder.tasks:
            task.update(**dict.fromkeys(strides, stride))
        assert run(drivers, builder, normal(*shape)).fault is None


def test_nor_is_it_of_a_source_in_l2(drivers):
    shape, builder = (1, 1, 1, 9), Builder()
    resident = Tensor(Shape(*shape), Layout(1 << 20, 0, 0, 0), None)
    builder.add(Pointwise(), [builder.input("x", shape)], resident)
    for stride in (WORD - 1, 0):
        wide = dataclasses.replace(resident, layout=Layout(1 << 20, stride, stride, stride))
        builder.add(Elementwise(PeOp.ADD), [wide, wide], builder.output(f"y{stride}", shape))
    assert run(drivers, builder, normal(*shape)).fault is None


@pytest.mark.parametrize("above", [0x2000, -1, -0x1FFF, -0x2AAA_AAAB, 0x5555_5556])
def test_descriptors_lie_at_any_word_and_any_distance_from_bar_0(drivers, above):
    """The two lowest bits of an offset, and of an address, do not count."""
    r, program = random.Random(above), convolutions(channels=(2, 2, 2, 2)).finish()
    tasks, room = list(program.tasks()), 1024
    memory = DeviceMemory()
    job = program.place(memory, {"x": normal(1, 4, 6, 9)})
    code = memory.allocate(room * len(tasks))
    base = code.address + above & WORD
    places = [n * room + r.randrange(0, 256, 4) for n in range(len(tasks))]
    for task, place, following in zip(tasks, places, [*places[1:], 0], strict=True):
        task.next_offset = (code.address + following - (base & ~3) & WORD) + r.randrange(4)
        raw = np.frombuffer(descriptor.encode(task), np.uint8)
        code.data[place : place + len(raw)] = raw
    job = dataclasses.replace(
        job, first_address=code.address + places[0], bars=(base, *job.bars[1:])
    )
    assert assert_same(drivers("small"), CONFIGS["small"], memory, job).counters["tasks"] == 4


def test_a_bar_of_bytes_may_be_any_number(drivers):
    shape, builder = (1, 2, 1, 5), Builder()
    sources = [builder.input(name, shape, Format.INT8) for name in "xz"]
    task = builder.add(Elementwise(PeOp.ADD), sources, builder.output("y", shape, Format.INT8))
    inputs = {"x": np.full(shape, 3, np.int8), "z": np.full(shape, -9, np.int8)}
    for below in (LINE - 1, 1, 0):
        task.update(src1_dram_base=below, src2_dram_base=below, result_dram_base=below)
        job = (program := builder.finish()).place(memory := DeviceMemory(), inputs)
        bars = (*job.bars[:2], *(max(bar - below, 0) for bar in job.bars[2:]))
        moved = dataclasses.replace(job, bars=bars)
        assert_same(drivers("small"), CONFIGS["small"], memory, moved)
        assert (program.collect(memory, job)["y"] == -6).all()


def test_a_program_in_the_last_pages(drivers):
    for start in (WORD + 1 - 32 * PAGE, PAGE):
        memory = DeviceMemory([Buffer(start, DeviceMemory().allocate(1).data, False)])
        job = convolutions().finish().place(memory, {"x": normal(1, 4, 6, 9)})
        assert job.bars[KERNEL_BAR] > start
        assert assert_same(drivers("small"), CONFIGS["small"], memory, job).fault is None


@pytest.mark.parametrize("seed", range(12))
def test_buffers_anywhere_behind_any_bars_and_offsets(drivers, seed):
    r, shape = random.Random(seed), (1, LOGICAL_CORES, 2, 3)
    builder, lanes = convolve_then_add(shape), range(LOGICAL_CORES)
    start = r.randrange(PAGE, WORD - 32 * PAGE, PAGE)

    def place():
        memory = DeviceMemory([Buffer(start, DeviceMemory().allocate(1).data, False)])
        return memory, builder.finish().place(memory, {"x": normal(*shape)})

    # Each tensor gets a BAR of its own, which lies any distance below it.
    bars, free = list(place()[1].bars), r.sample(range(6, BARS), 8)
    for task in builder.tasks:
        offsets = {name: [f"{name}_dram_base"] for name in ("src1", "src2", "result")}
        for name, fields in {**offsets, "kernel": [f"kernel{n}_offset" for n in lanes]}.items():
            bar, old = free.pop(), bars[task[f"{name}_bar"]]
            bars[bar] = r.randrange(0, old // r.choice([1, 1, 1000]) + 1, LINE)
            task.update(**{field: task[field] + old - bars[bar] for field in fields})
            task.update(**{f"{name}_bar": bar})
    memory, job = place()
    job = dataclasses.replace(job, bars=tuple(bars))
    assert assert_same(drivers("small"), CONFIGS["small"], memory, job).fault is None


def test_streams_as_long_as_allowed_and_lanes_that_are_off_with_any_bits(drivers):
    builder = convolutions(channels=(LOGICAL_CORES, 1, LOGICAL_CORES))
    for n in range(LOGICAL_CORES):
        builder.tasks[0].update(**{f"kernel{n}_length": STREAM_LIMIT - 1})
        if n:
            builder.tasks[1].update(**{f"kernel{n}_offset": WORD, f"kernel{n}_length": WORD})
    assert run(drivers, builder, normal(1, 4, 6, 9)).fault is None


@pytest.mark.parametrize("bits", [0x0000, 0x7C00, 0xFE01])
@pytest.mark.parametrize(
    "field", ["sum_bias", "post_scale", "pre_scale", "pe_scale", "pe_bias", "epsilon"]
)
def test_a_constant_that_is_zero_infinite_or_no_number(drivers, field, bits):
    shape, builder = (1, 2, 1, 3), Builder()
    source, middle = builder.input("x", shape), builder.scratch(shape)
    builder.add(Pointwise(scale=2), [source], middle).update(ne_op=NeOp.SUM)
    total = builder.output("y", (1, 2, 1, 1))
    builder.add(Elementwise(reduction=Reduction.SUM), [middle], total)
    for task in builder.tasks:
        task.update(**{field: bits})
    assert run(drivers, builder, normal(*shape)).fault is None


@pytest.mark.parametrize(
    "layer",
    [
        Pointwise(scale=0.5),
        Elementwise(scale=0.5),
        Elementwise(reduction=Reduction.MAXIMUM, final_scale=0.5),
    ],
)
def test_a_subnormal_that_rounds_up_to_the_least_normal(drivers, layer):
    x = np.uint16([0x07FF, 0x07FD]).view(np.float16).reshape(1, 2, 1, 1)
    builder, memory = Builder(), DeviceMemory()
    builder.add(layer, [builder.input("x", x.shape)], builder.output("y", x.shape))
    job = (program := builder.finish()).place(memory, {"x": x})
    assert_same(drivers("small"), CONFIGS["small"], memory, job)
    assert program.collect(memory, job)["y"].view(np.uint16).ravel().tolist() == [0x0400, 0x03FF]


def test_the_lowest_sum_that_does_not_overflow(drivers):
    x, builder = np.float16([-16384, -16384]).reshape(1, 2, 1, 1), Builder()
    layer = Convolution(np.float16([[1, 1], [-1, -1], [0, 1]]).reshape(3, 2, 1, 1))
    builder.add(layer, [builder.input("x", x.shape)], builder.output("y", (1, 3, 1, 1)))
    job = (program := builder.finish()).place(memory := DeviceMemory(), {"x": x})
    assert_same(drivers("small"), CONFIGS["small"], memory, job)
    assert program.collect(memory, job)["y"].ravel().tolist() == [-32768, np.inf, -16384]


@pytest.mark.parametrize("bits", [0x00000000, 0x00800000, 0x7F7FFFFF, 0x7F800000])
def test_the_least_and_the_largest_factor_on_a_total(drivers, bits):
    x, builder = np.float16([0, 6e-8, 1, -65504]).reshape(1, 4, 1, 1), Builder()
    layer = Elementwise(reduction=Reduction.SUM)
    task = builder.add(layer, [builder.input("x", x.shape)], builder.output("y", x.shape))
    task.final_scale = bits
    assert run(drivers, builder, x).fault is None


@pytest.mark.parametrize("mode", TableMode)
def test_a_table_of_any_resolution_on_products_far_beyond_fp16(drivers, mode):
    """Each result is the product of five channels."""
    x, builder = np.ones((1, 5, 1, 8), np.float16), Builder()
    x[0, 0, 0] = [-0.3, -2.7, 0.6, -5.25, 1, -1, 1, 1]
    x[0, :3, 0, 4:6] *= 60000
    x[0, :, 0, 6:] = [60000, 6e-5]
    source = builder.input("x", x.shape)
    for resolution in range(6):
        table = Table.build(normal(33), mode=mode, resolution=resolution)
        result = builder.output("y" * (resolution + 1), x.shape)
        task = builder.add(Pointwise(table), [source], result)
        task.update(ne_op=NeOp.PRODUCT, unit_kernel=1, unicast=0, out_channels=1)
    assert run(drivers, builder, x).fault is None


def test_the_largest_window_padding_and_shift(drivers):
    shape, builder = (1, 1, 2, 3), Builder()
    source, size = builder.input("x", shape), Task.kernel_width.limit
    layers = (Convolution(normal(1, 1, size, size)), Pooling("max", (size, size), scale=2))
    layers += (Pooling("max", (size, size)),)
    for n, layer in enumerate(layers):
        task = builder.add(layer, [source], builder.output(f"y{n}", shape))
        task.update(stride_x=2, stride_y=2, pad_left=size, pad_top=size, post_shift=24 * (n % 2))
        task.update(post_scale=0x7BFF, unit_kernel=1, sparse=0)
    builder.add(Pointwise(), [source], builder.output("y", shape))
    assert run(drivers, builder, normal(*shape)).fault is None


def test_a_window_on_a_corner_of_a_source_that_no_memory_could_hold(drivers):
    builder = convolutions()
    builder.tasks[0].update(in_height=Task.in_height.limit, in_width=Task.in_width.limit)
    builder.tasks[0].update(out_height=3, out_width=4)
    assert run(drivers, builder, normal(1, 4, 6, 9)).fault is None


def test_results_as_far_apart_as_they_can_be(drivers):
    builder = convolutions((1, 4, 1, 9), [1])
    builder.tasks[0].update(unit_kernel=1, bias=0, phases_x=2, result_interleave=8)
    assert run(drivers, builder, normal(1, 4, 1, 9)).fault is None


def test_a_kernel_that_takes_longer_to_read_than_a_dma_has_its_turn(drivers):
    shape, builder, bus = (24, 1, 1, 1), Builder(), drivers("small").bus
    layer = Convolution(normal(1, 1, 15, 15), padding=(7, 7))
    builder.add(layer, [builder.input("x", shape)], builder.output("y", shape))
    bus.set_timing(latency=1, bytes_per_cycle=1)
    try:
        outcome = run(drivers, builder, normal(*shape))
    finally:
        bus.set_timing(bus.config.dram_latency, bus.config.dram_bytes_per_cycle)
    assert outcome.fault is None and outcome.counters["kernel_bytes"] > 2 * TURN_CYCLES


def test_every_bit_of_every_register_set(drivers):
    builder = convolutions(channels=(4, 4))
    builder.tasks[1].words |= dict.fromkeys(ADDRESSES, WORD)
    assert run(drivers, builder, normal(1, 4, 6, 9)).fault == Fault(FaultCode.UNIMPLEMENTED, 1)
    assert {drivers("small").bus.read(address) for address in ADDRESSES} == {WORD}
    assert run(drivers, convolutions(), normal(1, 4, 6, 9)).fault is None


@pytest.mark.parametrize(("plane", "window"), [((1, 27), (1, 3)), ((7, 4), (3, 3))])
def test_an_edge_of_three_quarters_costs_no_more_than_that(drivers, plane, window):
    """Each plane fills one unit of 16 lanes, and three quarters of a second."""
    outputs, cycles = 8 * LOGICAL_CORES, []
    for channels in (8, 24):
        shape = (1, channels, plane[0] + window[0] - 1, plane[1] + window[1] - 1)
        builder, layer = Builder(), Convolution(normal(outputs, channels, *window, seed=1))
        builder.add(layer, [builder.input("x", shape)], builder.output("y", (1, outputs, *plane)))
        cycles.append(run(drivers, builder, normal(*shape)).counters["cycles"])
    weights = 16 * outputs * window[0] * window[1] / CONFIGS["small"].cores
    assert (cycles[1] - cycles[0]) / weights == pytest.approx(1.75, abs=0.12)
