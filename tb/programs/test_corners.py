"""Meetings of settings, and of events, that are too rare among the random programs."""

import numpy as np
import pytest

from ane_arch import kernel
from ane_arch.config import SUMS
from ane_arch.kernel import Kernel
from ane_arch.memory import DeviceMemory
from ane_arch.modes import Finish, Format, PeOp, Reduction, Route
from ane_arch.tensors import Layout, Shape
from ane_arch.timing import TURN_CYCLES, open_writes
from ane_compiler.h13.builder import Builder
from ane_compiler.h13.by_hand import lower, stage
from ane_compiler.layers import Convolution, Elementwise, Pointwise, Tensor
from tb.programs.examples import normal
from tb.programs.running import CONFIGS, assert_same

CONFIG = CONFIGS["small"]


def run(drivers, builder, timing=(CONFIG.dram_latency, CONFIG.dram_bytes_per_cycle), **inputs):
    driver, memory = drivers("small"), DeviceMemory()
    job = (program := builder.finish()).place(memory, inputs)
    driver.bus.set_timing(*timing)
    try:
        outcome = assert_same(driver, CONFIG, memory, job)
    finally:
        driver.bus.set_timing(CONFIG.dram_latency, CONFIG.dram_bytes_per_cycle)
    assert outcome.fault is None
    return outcome.counters, program.collect(memory, job)["y"]


def on_one_core(builder, source, weights, name="y", present=None, **fields):
    """A 1x1 convolution by a matrix of `weights`, in one round."""
    shape = (1, len(weights), *source.shape[2:])
    layer = Convolution(np.ones((*weights.shape, 1, 1), np.float16))
    task, _ = lower(layer, [source], builder.output(name, shape))
    stage(task, range(CONFIG.l2_bytes))
    task.update(**{"cores_log2": 0, "round_log2": 5, **fields})
    stored = (None if part is None else part[None, :, None] for part in (weights, present))
    builder.add_task(task, kernel.pack(task, Kernel(*stored)))


def integers(*shape):
    return np.random.default_rng(0).integers(-5, 6, shape).astype(np.int8)


@pytest.mark.parametrize("split", range(3))
def test_sparse_groups_of_any_size_and_across_two_masks(drivers, split):
    """Six slots a tap put every other tap's groups out of step with the mask bytes."""
    x, w = integers(1, 24, 1, CONFIG.lanes >> split), integers(6, 24)
    x, w, builder = x.astype(np.float16), w.astype(np.float16), Builder()
    present = abs(w) > 1
    on_one_core(builder, builder.input("x", x.shape), w, "y", present, sparse=1, small_source=0)
    assert np.array_equal(run(drivers, builder, x=x)[1][0, :, 0], (w * present) @ x[0, :, 0])


@pytest.mark.parametrize("split", range(3))
def test_both_taps_of_a_pair_are_rectified(drivers, split):
    x, w, builder = integers(1, 7, 1, CONFIG.lanes >> split), integers(6, 7), Builder()
    source = builder.input("x", x.shape, Format.INT8)
    on_one_core(builder, source, w, weight_format=Format.INT8, src1_relu=1, post_scale=0x7000)
    assert kernel.is_paired(builder.tasks[0])
    sums = w.astype(int) @ np.maximum(x[0, :, 0], 0)
    assert np.array_equal(run(drivers, builder, x=x)[1][0, :, 0], sums * 2.0**-3)


@pytest.mark.parametrize("sums", [SUMS, SUMS - 1])
@pytest.mark.parametrize("element", [Format.INT8, Format.FP16])
def test_every_sum_of_every_core_takes_a_weight_in_each_step(drivers, element, sums):
    x, w = integers(1, 6, 1, CONFIG.lanes) | 1, integers(CONFIG.cores * sums, 6) | 1
    x, w, builder = x.astype(element.dtype), w.astype(element.dtype), Builder()
    on_one_core(
        builder, builder.input("x", x.shape, element), w, weight_format=element, cores_log2=1
    )
    counters, _ = run(drivers, builder, x=x)
    assert counters["nonzero_macs"] == w.size * CONFIG.lanes


def test_the_host_sees_every_bit_of_kmem(drivers):
    for bits in (0xFFFF, 0):
        w, builder = np.full((1, 32), bits, np.uint16).view(np.float16), Builder()
        on_one_core(builder, builder.input("x", (1, 32, 1, 1)), w)
        run(drivers, builder, x=normal(1, 32, 1, 1))
        kmem = drivers("small").read_kmem(0, 0, CONFIG.kmem_bytes)
        assert w.tobytes() in kmem


@pytest.mark.parametrize("window", [(3, 3), (1, 3), (2, 2), (1, 5)])
def test_a_window_on_a_plane_of_one_column(drivers, window):
    x, builder = normal(1, 2, 40, window[1]), Builder()
    result = builder.output("y", (1, 40, 41 - window[0], 1))
    builder.add(Convolution(normal(40, 2, *window, seed=1)), [builder.input("x", x.shape)], result)
    run(drivers, builder, x=x)


@pytest.mark.parametrize("columns", [1, 3, 6])
@pytest.mark.parametrize(("turned", "cut"), [("src1", "src2"), ("src2", "src1")])
def test_a_transposed_source_beside_one_that_is_cut_at_any_column(drivers, turned, cut, columns):
    x, z, builder = normal(1, 13, 1, 13), normal(1, 13, 1, 13, seed=1), Builder()
    resident = Tensor(Shape(*x.shape), Layout(1 << 20, 0, 32, 0), None)
    builder.add(Pointwise(), [builder.input("x", x.shape)], resident)
    sources = {turned: resident, cut: builder.input("z", z.shape)}
    layer, result = Elementwise(PeOp.ADD), builder.output("y", x.shape)
    task = builder.add(layer, [sources["src1"], sources["src2"]], result)
    task.update(**{f"{turned}_transpose": 1, f"{cut}_l2_channel": 2 * columns})
    assert np.allclose(run(drivers, builder, x=x, z=z)[1], x.swapaxes(1, 3) + z, rtol=2e-3)


def test_a_transposed_second_source_waits_for_a_slow_result(drivers):
    x, builder = normal(1, 64, 1, 64), Builder()
    resident = Tensor(Shape(*x.shape), Layout(1 << 20, 0, 128, 0), None)
    builder.add(Pointwise(), [builder.input("x", x.shape)], resident)
    task = builder.add(Elementwise(PeOp.ADD), [resident] * 2, builder.output("y", x.shape))
    task.src2_transpose = 1
    assert np.allclose(run(drivers, builder, (600, 8), x=x)[1], x + x.swapaxes(1, 3), rtol=2e-3)


def test_a_lane_that_has_turned_to_the_next_task_goes_back_for_a_later_tile(drivers):
    """Its stream is longer than KMem, and so is read twice."""
    x, builder = normal(1, CONFIG.kmem_bytes // 64 + 9, 2, 1), Builder()
    source, w = builder.input("x", x.shape), normal(32, x.shape[1], seed=1) / 32
    on_one_core(builder, source, w, "z", tile_height=1)
    on_one_core(builder, source, w[:1])
    counters, _ = run(drivers, builder, x=x)
    assert counters["kernel_bytes"] > 2 * w.nbytes


def test_rows_of_one_element_fill_the_source_dma_while_dram_is_slow(drivers):
    x, builder = normal(1, 1, 1, 1024), Builder()
    row, column = builder.input("x", x.shape), Shape(1, 1, 1024, 1)
    source = Tensor(column, Layout(0, 0, 0, 2), row.bar)
    builder.add(Pointwise(), [source], builder.output("y", column))
    assert np.array_equal(run(drivers, builder, (600, 64), x=x)[1].ravel(), x.ravel())


def test_each_dma_uses_up_its_turn_while_the_other_waits(drivers):
    x, builder = normal(1, 384, 1, 16), Builder()
    on_one_core(builder, builder.input("x", x.shape), normal(8, 384, seed=1))
    counters, _ = run(drivers, builder, (1, 1), x=x)
    assert counters["source_bytes"] > 2 * TURN_CYCLES and counters["kernel_bytes"] > TURN_CYCLES


@pytest.mark.parametrize("finish", Finish)
def test_totals_wait_while_the_most_writes_are_unanswered(drivers, finish):
    """Each is a burst of its own. Every third is zero."""
    x, builder = normal(1, 2 * open_writes(CONFIG), 1, 1), Builder()
    x[:, ::3] = 0
    layer, timing = Elementwise(reduction=Reduction.SUM, finish=finish), (600, 64)
    source = builder.input("x", x.shape)
    resident = Tensor(source.shape, Layout(1 << 20, 0, 2, 0), None)
    builder.add(Pointwise(), [source], resident)
    builder.add(layer, [resident], builder.output("y", x.shape))
    assert run(drivers, builder, timing, x=x)[0]["stall_result"] > 300


@pytest.mark.parametrize("route", [Route.RESIDENT, Route.KEPT, Route.DRAM])
def test_source_1_comes_any_way_beside_a_streamed_source_2(drivers, route):
    x, z, builder = normal(1, 3, 2, 9), normal(1, 3, 2, 9, seed=1), Builder()
    first, second = builder.input("x", x.shape), builder.input("z", z.shape)
    resident = Tensor(first.shape, Layout(1 << 20, 0, 32, 96), None)
    if route == Route.RESIDENT:
        builder.add(Pointwise(), [first], resident)
    link = builder.scratch(z.shape)
    builder.add(Pointwise("relu"), [second], link).update(result_route=Route.CHAIN, result_dma=0)
    layer = Elementwise(PeOp.ADD, negate_second=True)
    task = builder.add(layer, [first, link], builder.output("y", x.shape))
    task.update(src1_route=route, src2_route=Route.CHAIN, source_dma=route != Route.RESIDENT)
    resident.layout.write(task, "src1_l2")
    _, y = run(drivers, builder, x=x, z=z)
    assert np.allclose(y, x - np.maximum(z, 0), rtol=2e-3)
