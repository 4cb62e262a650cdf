"""Bad programs end in the same named fault on both models, and harm no later job."""

import dataclasses
import struct

import pytest

from ane_arch import descriptor
from ane_arch.config import L2_RING
from ane_arch.faults import Fault, FaultCode
from ane_arch.host import Manager
from ane_arch.memory import DeviceMemory
from ane_arch.modes import ONE, Activation, NeOp, Reduction, Route, TaskType
from ane_arch.task import Task
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from ane_golden.machine import Machine
from tb.programs.examples import convolutions, normal
from tb.programs.generator import generate
from tb.programs.running import CONFIGS, assert_same, cycle_bound, place, seeded

PATIENCE = 200_000
"""Where a job's cycle bound is greater, it is aborted instead."""
TO_CHAIN = {"result_route": Route.CHAIN}
FROM_CHAIN = {"src1_route": Route.CHAIN, "task_type": TaskType.UNARY, "pre_scale": ONE}
NE_FROM_CHAIN = {"src1_route": Route.CHAIN, "ne_op": NeOp.BYPASS, "bias": 0}
NE_FROM_CHAIN |= {"kernel_width": 1, "kernel_height": 1, "pad_left": 0, "pad_top": 0}
OFFSET_GAIN = {"task_type": TaskType.OFFSET_GAIN, "src2_mode": 2, "src2_bar": 4}
OFFSET_GAIN |= {"src2_route": Route.DRAM}
OFFSET_GAIN |= {"src2_l2_base": 1 << 13, "src2_l2_channel": 16, "src2_l2_row": 64}
POOL = {"task_type": TaskType.POOL, "reduction": Reduction.MAXIMUM}
SECOND_FROM_CHAIN = {"task_type": TaskType.BINARY, "src2_route": Route.CHAIN}
SECOND_FROM_CHAIN |= {"src2_mode": 2, "src2_format": 2}
GAIN_SHAPED = {"task_type": TaskType.OFFSET_GAIN, "in_height": 2, "in_width": 1}
LAST_LINE = L2_RING - 16


def three_tasks(changes):
    builder = convolutions(channels=(4, 4, 4), l2_bytes=1 << 14)
    for number, fields in changes.items():
        builder.tasks[number].update(**fields)
    return builder.finish()


def placed(program):
    """In a copy of the memory, where a test may spoil the program's own pages."""
    job = program.place(memory := DeviceMemory(), {"x": normal(1, 4, 6, 9)})
    return memory.copy(), job


def fault_of(drivers, config, memory, job):
    """On both models. A good program must follow it."""
    driver = drivers(config)
    fault = assert_same(driver, CONFIGS[config], memory, job).fault
    assert driver.field(Manager.fault) == (fault.code if fault else 0)
    assert driver.field(Manager.fault_task) == (fault.task if fault else 0)
    assert driver.bus.bus_is_quiet
    assert assert_same(driver, CONFIGS[config], *placed(three_tasks({}))).fault is None
    return fault


@pytest.mark.parametrize("config", ["small", "m1"])
@pytest.mark.parametrize(
    ("changes", "code", "task"),
    [
        ({0: {"in_width": 0}}, "ZERO_SIZE", 0),
        ({2: {"tile_height": 0}}, "ZERO_SIZE", 2),
        ({1: {"stride_y": 0, "task_type": 0, "activation": 3}}, "ZERO_SIZE", 1),
        ({1: {**POOL, "kernel_height": 0}}, "ZERO_SIZE", 1),
        ({1: {"task_type": 7}}, "UNIMPLEMENTED", 1),
        ({1: {"padding": 3}}, "UNIMPLEMENTED", 1),
        ({1: {**POOL, "stride_y": 3}}, "UNIMPLEMENTED", 1),
        ({1: {**POOL, "reduction": 1}}, "UNIMPLEMENTED", 1),
        ({1: {**POOL, "src1_broadcast_y": 1}}, "UNIMPLEMENTED", 1),
        ({1: {"binary_point": 1}}, "UNIMPLEMENTED", 1),
        ({1: {"task_type": TaskType.UNARY, "pe_condition": 2}}, "UNIMPLEMENTED", 1),
        ({1: {"task_type": TaskType.UNARY_REDUCE, "finish": 3}}, "UNIMPLEMENTED", 1),
        ({1: {**OFFSET_GAIN, "task_type": TaskType.BINARY, "pe_op": 7}}, "UNIMPLEMENTED", 1),
        ({1: {**OFFSET_GAIN, "src2_mode": 1}}, "UNIMPLEMENTED", 1),
        ({1: {"stride_x": 3}}, "UNIMPLEMENTED", 1),
        ({1: {"in_depth": 2}}, "UNIMPLEMENTED", 1),
        ({1: {"activation": Activation.TABLE, "ne_enable": 0}}, "UNIMPLEMENTED", 1),
        ({1: {"ne_op": NeOp.BYPASS, "bias": 0}}, "INCONSISTENT", 1),
        ({1: {"unicast": 1, "unicast_channels": 3}}, "INCONSISTENT", 1),
        ({1: {**POOL, "out_channels": 3}}, "INCONSISTENT", 1),
        ({1: {**POOL, "src1_l2_channel": 4}}, "INCONSISTENT", 1),
        ({1: {"src1_l2_channel": 4}}, "INCONSISTENT", 1),
        ({1: {"src1_l2_row": 16}}, "INCONSISTENT", 1),
        ({1: {"source_dma": 0}}, "INCONSISTENT", 1),
        ({1: {"result_dma": 0}}, "INCONSISTENT", 1),
        ({1: {"kernel3_length": 1 << 31}}, "INCONSISTENT", 1),
        ({1: {"cores_log2": 0, "round_log2": 6, "out_channels": 33}}, "INCONSISTENT", 1),
        # Three columns hold the kernel, but not the tap that pads it to its stride.
        ({1: {"stride_x": 2, "src1_l2_channel": 6}}, "INCONSISTENT", 1),
        # An offset and a gain are two rows, however low the tile.
        ({1: {**OFFSET_GAIN, "tile_height": 1, "src2_l2_row": 0}}, "INCONSISTENT", 1),
        ({1: {"result_dram_row": 65}}, "MISALIGNED", 1),
        ({1: {"src1_l2_base": 1}}, "MISALIGNED", 1),
        ({1: {"stages_ahead": 1, "src1_l2_group": 4097}}, "MISALIGNED", 1),
        ({1: {"stages_ahead": 1, "src1_l2_group": LAST_LINE}}, "L2_RANGE", 1),
        ({1: {**OFFSET_GAIN, "src2_format": 2, "src2_dram_base": 1}}, "MISALIGNED", 1),
        ({1: {"kernel2_offset": 32}}, "MISALIGNED", 1),
        ({1: {**OFFSET_GAIN, "src2_l2_base": 2 << 20}}, "L2_RANGE", 1),
        ({1: {"src1_l2_base": 2 << 20}}, "L2_RANGE", 1),
        ({1: {"tile_height": 1, "src1_l2_row": 1 << 31}}, "L2_RANGE", 1),
        ({1: {"src1_l2_base": LAST_LINE, "l2_no_wrap": 1}}, "L2_RANGE", 1),
        ({1: SECOND_FROM_CHAIN}, "BROKEN_CHAIN", 1),
        ({0: TO_CHAIN, 1: {**SECOND_FROM_CHAIN, "src1_route": Route.CHAIN}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**SECOND_FROM_CHAIN, "src2_format": 1}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**SECOND_FROM_CHAIN, "src2_broadcast_c": 1}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**SECOND_FROM_CHAIN, "task_type": TaskType.UNARY}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, **POOL}}, "BROKEN_CHAIN", 0),
        # Two rows of one pixel have the shape of an offset and a gain, but come in another order.
        (
            {
                0: {**TO_CHAIN, "out_height": 2, "out_width": 1},
                1: {**SECOND_FROM_CHAIN, **GAIN_SHAPED},
            },
            "BROKEN_CHAIN",
            0,
        ),
        ({2: TO_CHAIN}, "BROKEN_CHAIN", 2),
        ({1: TO_CHAIN}, "BROKEN_CHAIN", 1),
        ({1: FROM_CHAIN}, "BROKEN_CHAIN", 1),
        ({0: TO_CHAIN, 1: {"src1_route": Route.CHAIN}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, "task_type": TaskType.UNARY_REDUCE}}, "BROKEN_CHAIN", 0),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, "in_width": 8}}, "BROKEN_CHAIN", 0),
        (
            {
                0: {**TO_CHAIN, "out_width": 4},
                1: {**FROM_CHAIN, "in_width": 4, "src1_transpose": 1},
            },
            "BROKEN_CHAIN",
            0,
        ),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, "groups": 0}}, "ZERO_SIZE", 1),
        ({1: {"kernel3_length": 64}}, "KERNEL_SHORT", 1),
        ({1: {"kernel0_enable": 0}}, "KERNEL_SHORT", 1),
        ({1: {"kernel_bar": 9}}, "BUS_ERROR", 1),
        ({1: {"src1_bar": 9}}, "BUS_ERROR", 1),
        ({1: {**OFFSET_GAIN, "src2_bar": 9}}, "BUS_ERROR", 1),
        ({1: {"result_bar": 0}}, "BUS_ERROR", 1),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, "result_bar": 9}}, "BUS_ERROR", 1),
        ({0: TO_CHAIN, 1: {**FROM_CHAIN, **OFFSET_GAIN, "src2_bar": 9}}, "BUS_ERROR", 1),
        ({0: TO_CHAIN, 1: {**SECOND_FROM_CHAIN, "src1_bar": 9}}, "BUS_ERROR", 1),
        # The lowest code of the earliest task, whatever was fetched ahead.
        ({1: {"src1_bar": 9, "kernel3_length": 64}}, "KERNEL_SHORT", 1),
        ({0: {"result_bar": 9}, 1: {"in_width": 0}}, "BUS_ERROR", 0),
        (
            {0: {**TO_CHAIN, "kernel1_enable": 0}, 1: {**FROM_CHAIN, "result_bar": 9}},
            "KERNEL_SHORT",
            0,
        ),
    ],
)
def test_a_bad_field(drivers, config, changes, code, task):
    assert fault_of(drivers, config, *placed(three_tasks(changes))) == Fault(FaultCode[code], task)


@pytest.mark.parametrize(
    ("offset", "word", "code", "task"),
    [
        (0x300 + 0x228, 0x0C008900, "UNKNOWN_REGISTER", 1),
        (0x300 + 0x28, 0xFC01F800, "UNKNOWN_REGISTER", 1),
        (0x300 + 0x254, 0x1C017800, "PACKET_OVERRUN", 1),
        (0x300 + 0x04, 5 << 16, "PACKET_OVERRUN", 2),
        (0x300 + 0x1C, 1 << 24, "FETCH_ERROR", 2),
    ],
)
def test_a_bad_descriptor_word(drivers, offset, word, code, task):
    memory, job = placed(three_tasks({}))
    struct.pack_into("<I", memory.mapped_from(job.bars[0]), offset, word)
    assert fault_of(drivers, "small", memory, job) == Fault(FaultCode[code], task)


def test_no_register_has_a_second_address(drivers):
    """The packet opens the second descriptor's `common` block, which is at 0."""
    for bit in range(7, descriptor.Packet.word_address.high + 1):
        memory, job = placed(three_tasks({}))
        struct.pack_into("<I", memory.mapped_from(job.bars[0]), 0x300 + 0x124, 15 << 26 | 1 << bit)
        assert fault_of(drivers, "small", memory, job) == Fault(FaultCode.UNKNOWN_REGISTER, 1)


def test_a_pooling_window_is_not_padded_to_its_stride(drivers):
    narrow = {**POOL, "stride_x": 2, "src1_l2_channel": 6, "pre_scale": ONE, "pe_scale": ONE}
    program = three_tasks({1: {**narrow, "final_scale": 0x3F800000}})
    assert fault_of(drivers, "small", *placed(program)) is None


def test_a_job_of_no_tasks(drivers):
    memory, job = placed(three_tasks({}))
    empty = dataclasses.replace(job, task_count=0)
    assert fault_of(drivers, "small", memory, empty) == Fault(FaultCode.ZERO_SIZE, 0)


def test_a_table_with_no_such_mode(drivers):
    memory, job = placed(three_tasks({0: {"activation": Activation.TABLE, "kernel0_length": 512}}))
    memory.mapped_from(job.bars[1])[84:86] = [8, 0]
    assert fault_of(drivers, "small", memory, job) == Fault(FaultCode.UNIMPLEMENTED, 0)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "UNIMPLEMENTED"),
        ({"kernel0_length": 64}, "KERNEL_SHORT"),
        ({"kernel_bar": 9}, "BUS_ERROR"),
    ],
)
def test_the_bad_table_of_a_chains_consumer(drivers, fields, code):
    consumer = {**NE_FROM_CHAIN, "activation": Activation.TABLE, "kernel0_length": 512, **fields}
    program = three_tasks({0: {**TO_CHAIN, "task_type": TaskType.UNARY}, 1: consumer})
    memory, job = placed(program)
    memory.mapped_from(job.bars[1] + list(program.tasks())[1].kernel0_offset)[84:86] = [8, 0]
    assert fault_of(drivers, "small", memory, job) == Fault(FaultCode[code], 1)


def test_a_sparse_round_that_runs_past_its_count(drivers):
    builder = Builder()
    layer = Convolution(normal(1, 4, 1, 1), sparse=True)
    builder.add(layer, [builder.input("x", (1, 4, 6, 9))], builder.output("y", (1, 1, 6, 9)))
    memory, job = placed(builder.finish())
    memory.mapped_from(job.bars[1])[0] -= 1
    assert fault_of(drivers, "small", memory, job) == Fault(FaultCode.KERNEL_SHORT, 0)


@pytest.mark.parametrize(
    "fields", [{"palette": 1, "palette_bits": 1}, {"src1_format": 1, "weight_format": 1}]
)
def test_a_part_that_the_configuration_leaves_out(drivers, fields):
    program = three_tasks({1: fields})
    assert fault_of(drivers, "lopsided", *placed(program)) == Fault(FaultCode.UNIMPLEMENTED, 1)
    assert fault_of(drivers, "small", *placed(program)) is None


def test_an_abort_at_any_moment(drivers):
    driver, aborted = drivers("small"), set()
    for delay in range(0, 3000, 23):
        memory, job = placed(three_tasks({}))
        driver.bus.attach(memory)
        driver.enqueue(job)
        driver.push(job)
        driver.bus.wait(delay)
        driver.abort()
        assert driver.bus.bus_is_quiet
        (event,) = driver.collect()
        aborted.add(event.fault)
        assert fault_of(drivers, "small", *placed(three_tasks({}))) is None
    assert aborted == {None, *(Fault(FaultCode.ABORTED, task) for task in range(3))}


def corrupt(r, program):
    """One to three words of descriptors or weights: a flipped bit, a field's extreme, or noise."""
    descriptors, weights = bytearray(program.descriptors), bytearray(program.kernel)
    probe = descriptor.encode(
        Task({f.address: f.address | 1 << 31 for f in Task.fields.values()}, has_kernel_writer=0)
    )
    for _ in range(r.choice([1, 1, 2, 3])):
        target, field = descriptors, r.choice(LIVE_FIELDS)
        at = r.randrange(program.task_count) * 0x300
        at += max(probe.find(struct.pack("<I", field.address | 1 << 31)), 0)
        if r.random() < 0.25:
            target = weights if weights and r.random() < 0.4 else descriptors
            at = 4 * r.randrange(min(len(target), 2000) // 4)
        (word,) = struct.unpack_from("<I", target, at)
        value = (
            r.choice([0, 1, field.limit, field.extract(word) + 1, r.getrandbits(4)]) & field.limit
        )
        changed = word & ~field.place(field.limit) | field.place(value)
        choices = [changed, changed, word ^ 1 << r.randrange(32), r.getrandbits(32)]
        struct.pack_into("<I", target, at, r.choice(choices))
    return dataclasses.replace(program, descriptors=bytes(descriptors), kernel=bytes(weights))


LIVE_FIELDS = [f for name, f in Task.fields.items() if not f.hint and not name[6:7].isdigit()]
LIVE_FIELDS += [Task.fields[f"kernel0_{name}"] for name in ("enable", "offset", "length")]


@pytest.mark.parametrize(
    ("count", "shard"),
    [(200, 0), *(pytest.param(1000, n, marks=pytest.mark.regress) for n in range(1, 6))],
)
def test_corrupted_programs_end_in_time(drivers, count, shard):
    config, driver, endings = CONFIGS["small"], drivers("small"), []
    for number in range(count):
        r = seeded(shard, number)
        sample = generate(r, config)
        program = corrupt(r, sample.program)
        memory, job = place(sample, program)
        bound = cycle_bound(program, config, config.dram_latency)
        before = memory.copy()
        limit = bound if bound <= PATIENCE else r.randrange(PATIENCE // 4)
        outcome = driver.run(memory, job, cycle_limit=limit)
        endings.append(outcome.fault.code if outcome.fault else FaultCode.NONE)
        assert driver.bus.bus_is_quiet, number
        if endings[-1] == FaultCode.ABORTED:
            assert bound > PATIENCE, number
        else:
            assert outcome.counters["cycles"] <= bound, number
            assert outcome.fault == Machine(config).run(before, job).fault, number
        assert assert_same(driver, config, *placed(three_tasks({}))).fault is None, number
    assert len(set(endings)) >= 9
