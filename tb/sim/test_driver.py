import dataclasses

import pytest

from ane_arch.config import NAMED
from ane_arch.errors import BusError
from ane_arch.host import Debug, Queue, queue_address
from ane_arch.memory import DeviceMemory
from ane_arch.task import Task
from ane_golden.machine import Machine
from ane_sim import training
from ane_sim.driver import QUEUE, Driver
from ane_sim.native import NativeEngine
from tb.programs.examples import convolutions, normal

CONFIG = NAMED["small"]


@pytest.fixture
def engine():
    with NativeEngine(CONFIG) as engine:
        yield engine


def placed(memory, seed=0, channels=(2,)):
    program = convolutions(channels=channels).finish()
    return program, program.place(memory, {"x": normal(1, 4, 6, 9, seed=seed)})


def test_the_register_sequence_is_the_maintained_linux_drivers(engine, monkeypatch):
    accesses, read, write = [], engine.read, engine.write
    monkeypatch.setattr(engine, "read", lambda a: accesses.append(a) or read(a))
    monkeypatch.setattr(engine, "write", lambda a, v: accesses.append((a, v)) or write(a, v))
    memory = DeviceMemory()
    program = convolutions(channels=(2,)).finish()
    # Apple's compiler, unlike ours, does not pad the last descriptor.
    program = dataclasses.replace(program, descriptors=program.descriptors[:0x274])
    job = program.place(memory, {"x": normal(1, 4, 6, 9)})
    engine.attach(memory)
    driver = Driver(engine)
    driver.enqueue(job)
    driver.push(job)
    assert driver.wait()
    driver.collect()
    assert not engine.irq

    tm, tq, size = 0x24000, 0x25000 + 4 * 0x148, 0x9C << 16
    nothing_yet = [tm + 0x14, tm + 0x28, tm + 0x6C, (tm + 0x6C, 2)]
    polls = accesses.count(tm + 0x14) - 2
    assert polls > 1
    assert job.bars[1] == job.bars[0] + 0x280
    assert memory.mapped_from(job.first_address)[2] == 0x40
    assert accesses == [
        *(tm + 0x0C, (tm + 0x0C, 0x1000)),
        *((0x25010 + 0x148 * q, p) for q, p in enumerate((1, 2, 3, 4, 5, 6, 0x1E, 0x1F))),
        *((tm + 0x68, 0x4000000), (tm + 0x70, 6)),
        (tq, 1),
        *((tq + 0x20 + 4 * n, bar) for n, bar in enumerate(job.bars)),
        *((tq + 0x130, size), (tq + 0x134, job.first_address), (tq + 0xA0, 0x4001)),
        *nothing_yet,
        *(tq + 0x134, (tm, job.first_address), tq + 0x130, (tm + 4, size | 1), (tm + 8, 0x405)),
        tm + 0x5C,
        *nothing_yet * polls,
        *(*range(tm + 0x14, tm + 0x3C, 4), tm + 0x6C, (tm + 0x6C, 2), tm + 0x54),
        *(tq + 0xA0, (tq + 0xA0, 0x4000), (tq, 0)),
    ]


def test_a_job_is_queued_in_the_other_slot_while_one_runs(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    jobs = [placed(memory, seed, (9, 9))[1] for seed in (1, 2)]
    wanted = memory.copy()
    engine.attach(memory)
    for slot, job in enumerate(jobs, 1):
        Machine(CONFIG).run(wanted, job)
        driver.enqueue(job, slot=slot)
        driver.push(job, slot=slot)
    assert engine.read(queue_address(QUEUE, Queue.vacant)) == 0
    with pytest.raises(BusError):
        engine.read(Debug.l2.address)
    assert driver.wait()
    assert [(event.slot, event.fault) for event in driver.collect()] == [(1, None), (2, None)]
    assert all(
        (a.data == b.data).all() for a, b in zip(memory.buffers, wanted.buffers, strict=True)
    )


def test_counters_and_windows_after_a_job(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    program, job = placed(memory)
    counters = driver.run(memory, job).counters
    assert counters["macs"] == 2 * 4 * 9 * 6 * 9
    # Each row of the result lies in three work units, and takes a beat for each.
    assert (counters["source_bytes"], counters["result_bytes"]) == (4 * 6 * 32, 2 * 6 * 3 * 32)
    assert counters["kernel_bytes"] == len(program.kernel) == 256
    assert 0 < counters["stall_source"] + counters["stall_control"] < counters["cycles"]
    assert driver.read_kmem(0, 0, 128) + driver.read_kmem(1, 0, 128) == program.kernel
    assert driver.read_l2(32, 18) == normal(1, 4, 6, 9)[0, 1, 0].tobytes()
    assert driver.field(Task.in_width) == 9
    for address in (0x40, 0x26800, Debug.l2.address + CONFIG.l2_bytes):
        with pytest.raises(BusError):
            engine.read(address)
    with pytest.raises(BusError):
        engine.write(Task.in_width.address, 1)


def test_dram_timing_changes_cycles_and_nothing_else(engine):
    results = []
    for latency, bandwidth in ((1, 64), (200, 64), (1, 1)):
        engine.set_timing(latency, bandwidth)
        memory = DeviceMemory()
        program, job = placed(memory)
        cycles = Driver(engine).run(memory, job).counters["cycles"]
        results.append((cycles, program.collect(memory, job)["y"].tobytes()))
    assert results[0][0] + 500 < min(results[1][0], results[2][0])
    assert len({bits for _, bits in results}) == 1


def test_the_job_that_trains_a_build_runs_to_its_end():
    program, memory = training.program(), DeviceMemory()
    outcome = Machine(NAMED["m1"]).run(memory, program.place(memory, {"x": normal(1, 16, 28, 28)}))
    assert (outcome.fault, outcome.counters["macs"]) == (None, (16 + 128) * 128 * 9 * 14 * 14)
