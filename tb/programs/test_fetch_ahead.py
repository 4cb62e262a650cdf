"""What is fetched ahead saves cycles, and changes no result and no fault."""

import numpy as np
import pytest

from ane_arch.faults import Fault, FaultCode
from ane_arch.memory import DeviceMemory
from ane_arch.modes import Format
from ane_arch.program import SCRATCH_BAR
from ane_arch.sizes import LINE, PAGE
from ane_arch.tensors import Layout, Shape
from ane_arch.timing import QUEUED_PLANS
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution, Pointwise, Tensor
from tb.programs.examples import normal
from tb.programs.running import CONFIGS, assert_same

CONFIG = CONFIGS["small"]
X, W = normal(1, 1024, 1, 1), normal(2, 1024, 1, 1, seed=1)
LONG, SHORT = (1, 1, 48, 256), (1, 1, 1, 4)


def wait(builder, shape):
    """A task in L2 alone, which leaves DRAM free."""
    tensor = Tensor(Shape(*shape), Layout(1 << 20, 0, 0, 2 * shape[3]), None)
    builder.add(Pointwise("relu"), [tensor], tensor)


def project(builder):
    return builder.add(
        Convolution(W), [builder.input("x", X.shape)], builder.output("y", (1, 2, 1, 1))
    )


def run(drivers, builder, **inputs):
    memory = DeviceMemory()
    job = builder.finish().place(memory, inputs)
    return assert_same(drivers("small"), CONFIG, memory, job)


def test_a_long_task_hides_the_descriptors_behind_it(drivers):
    def stalls(short_tasks):
        builder = Builder()
        for shape in (LONG, *[SHORT] * short_tasks):
            wait(builder, shape)
        return run(drivers, builder).counters["stall_control"]

    # One more has been checked, and waits for room in the queue.
    assert stalls(QUEUED_PLANS + 1) - stalls(0) <= 4 * (QUEUED_PLANS + 1)
    assert 100 < stalls(QUEUED_PLANS + 4) - stalls(QUEUED_PLANS + 3) < 187


def test_weights_come_while_the_tasks_before_run(drivers):
    def counters(*earlier):
        builder = Builder()
        for shape in earlier:
            wait(builder, shape)
        project(builder)
        return run(drivers, builder, x=X).counters

    drivers("small").bus.set_timing(200, 8)
    try:
        alone, behind = counters(), counters(LONG, SHORT, SHORT)
    finally:
        drivers("small").bus.set_timing(CONFIG.dram_latency, CONFIG.dram_bytes_per_cycle)
    assert alone["kernel_bytes"] == behind["kernel_bytes"] == W.nbytes
    assert behind["stall_weights"] < 5 < 200 < alone["stall_weights"]


def test_every_waiting_task_has_a_kernel(drivers):
    builder = Builder()
    source = builder.input("x", (1, 8, 1, 1))
    wait(builder, LONG)
    for n in range(QUEUED_PLANS + 2):
        result = builder.output(f"y{n}", (1, 2, 1, 1))
        builder.add(Convolution(normal(2, 8, 1, 1, seed=n)), [source], result)
    assert run(drivers, builder, x=X[:, :8]).fault is None


@pytest.mark.parametrize("between", [(), (SHORT,), (LONG,)])
def test_a_kernel_is_written_after_it_was_fetched_and_no_header_says_so(drivers, between):
    builder = Builder()
    raw = W.view(np.uint8).reshape(1, 1, -1, LINE)
    wait(builder, LONG)
    source = builder.input("w", raw.shape, Format.UINT8)
    builder.add(Pointwise(), [source], builder.scratch(raw.shape, Format.UINT8))
    for shape in between:
        wait(builder, shape)
    task = project(builder)
    task.update(kernel_bar=SCRATCH_BAR, kernel0_offset=0, kernel1_offset=W.nbytes // 2)
    assert not task.has_kernel_writer
    outcome = run(drivers, builder, x=X, w=raw)
    assert outcome.fault is None and outcome.counters["kernel_bytes"] == 2 * W.nbytes


def write_scratch_after_a_wait(builder):
    """From a tensor in L2, which it gives."""
    resident = Tensor(Shape(*SHORT), Layout(1 << 19, 0, 0, 0), None)
    builder.add(Pointwise(), [builder.input("z", SHORT)], resident)
    wait(builder, LONG)
    builder.add(Pointwise(), [resident], builder.scratch(SHORT))
    return resident


def test_a_kernel_goes_stale_while_its_bursts_are_open(drivers):
    builder, bus = Builder(), drivers("small").bus
    write_scratch_after_a_wait(builder)
    builder.scratch(W.shape)
    project(builder).update(kernel_bar=SCRATCH_BAR, kernel0_offset=0, kernel1_offset=W.nbytes // 2)
    bus.set_timing(1, 1)
    try:
        outcome = run(drivers, builder, x=X, z=normal(*SHORT))
    finally:
        bus.set_timing(CONFIG.dram_latency, CONFIG.dram_bytes_per_cycle)
    assert outcome.fault is None and outcome.counters["kernel_bytes"] > W.nbytes


def test_a_task_ends_while_bursts_of_a_stale_stream_that_it_never_reads_are_open(drivers):
    builder, bus = Builder(), drivers("small").bus
    resident = write_scratch_after_a_wait(builder)
    builder.reserve_scratch(PAGE)
    unused = builder.add(Convolution(W[:1, :1]), [resident], resident)
    unused.update(kernel_bar=SCRATCH_BAR, kernel0_offset=0, cores_log2=0)
    unused.update(kernel1_enable=1, kernel1_offset=0, kernel1_length=PAGE)
    project(builder)
    bus.set_timing(1, 1, 1)  # With stalls, core 0's read can overtake.
    try:
        outcome = run(drivers, builder, x=X, z=normal(*SHORT))
    finally:
        bus.set_timing(CONFIG.dram_latency, CONFIG.dram_bytes_per_cycle)
    assert outcome.fault is None and outcome.counters["kernel_bytes"] > W.nbytes + 4 * LINE


@pytest.mark.parametrize(
    ("first", "last", "fault"),
    [
        ({}, {"kernel1_length": 8 * PAGE}, None),
        ({}, {"kernel1_offset": 1 << 30}, Fault(FaultCode.BUS_ERROR, 3)),
        ({}, {"in_width": 0}, Fault(FaultCode.ZERO_SIZE, 3)),
        ({"result_bar": 0}, {"kernel1_offset": 1 << 30}, Fault(FaultCode.BUS_ERROR, 1)),
        ({"result_bar": 0}, {"in_width": 0}, Fault(FaultCode.BUS_ERROR, 1)),
    ],
)
def test_a_fault_that_is_met_ahead_waits_for_its_task(drivers, first, last, fault):
    builder = Builder()
    wait(builder, LONG)
    copy = builder.add(Pointwise(), [builder.input("z", SHORT)], builder.scratch(SHORT))
    wait(builder, SHORT)
    copy.update(**first)
    project(builder).update(**last)
    outcome = run(drivers, builder, x=X, z=normal(*SHORT))
    assert outcome.fault == fault
    assert outcome.counters["tasks"] == (fault.task if fault else 4)
