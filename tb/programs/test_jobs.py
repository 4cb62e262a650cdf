"""Several jobs in the whole engine: the queues, their flags, and what a job leaves behind."""

import dataclasses
import itertools
from contextlib import suppress

import numpy as np
import pytest

from ane_arch import descriptor
from ane_arch.config import NAMED
from ane_arch.errors import BusError
from ane_arch.faults import Fault, FaultCode
from ane_arch.host import ADDRESS_BITS, EVENTS, LINES, QUEUES, Debug, Manager, Queue, queue_address
from ane_arch.memory import DeviceMemory
from ane_arch.task import BLOCKS
from ane_golden.machine import Machine
from ane_sim.driver import QUEUE, Driver
from ane_sim.native import NativeEngine
from tb.linux import Maintained, Original
from tb.programs.examples import convolutions, normal, relu_program
from tb.programs.running import assert_same

CONFIG = NAMED["small"]
FLAGS = (Manager.write_dropped, Manager.push_refused, Manager.event_lost)


@pytest.fixture
def engine():
    with NativeEngine(CONFIG) as engine:
        yield engine


def place(memory, number=0):
    job = relu_program().place(memory, {"x": normal(1, 2, 3, 5, seed=number)})
    return dataclasses.replace(job, network_id=number)


def submit(driver, job, queue=QUEUE, slot=1):
    driver.enqueue(job, queue, slot)
    driver.push(job, queue, slot)


def take_flags(driver):
    raised = [flag.name for flag in FLAGS if driver.field(flag)]
    driver.bus.write(Manager.write_dropped.address, sum(flag.place(1) for flag in FLAGS))
    return raised


def assert_equal(memory, wanted):
    for got, buffer in zip(memory.buffers, wanted.buffers, strict=True):
        assert np.array_equal(got.data, buffer.data)


@pytest.mark.parametrize("slots", [(1, 2), (2, 1)])
def test_every_slot_is_full_and_priorities_then_turns_decide(engine, slots):
    memory, driver, priorities = DeviceMemory(), Driver(engine), (5, 63, 5, 0, 40, 5, 0, 17)
    places = [(queue, slot) for queue in range(QUEUES) for slot in slots]
    jobs = {at: place(memory, 255 - 15 * n) for n, at in enumerate(places)}
    wanted = memory.copy()
    engine.attach(memory)
    engine.write(Manager.enable.address, 0)
    for (queue, slot), job in jobs.items():
        Machine(CONFIG).run(wanted, job)
        engine.write(queue_address(queue, Queue.priority), priorities[queue])
        submit(driver, job, queue, slot)
    assert not driver.wait(500) and not driver.counters()["cycles"]

    engine.write(Manager.enable.address, Manager.enable.place(1))
    assert driver.wait(50_000)
    equals = ([1], [4], [7], [0, 2, 5], [3, 6])
    order = [(queue, slot) for queues in equals for slot in slots for queue in queues]
    assert [dataclasses.astuple(event) for event in driver.collect()] == [
        (jobs[at].network_id, *at, None) for at in order
    ]
    assert take_flags(driver) == []
    assert_equal(memory, wanted)


def test_a_write_and_a_push_to_a_locked_slot_disturb_nothing(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    job, intruder = place(memory, 1), place(memory, 2)
    wanted = memory.copy()
    Machine(CONFIG).run(wanted, job)
    engine.attach(memory)
    engine.write(Manager.enable.address, 0)
    submit(driver, job)
    driver.enqueue(intruder)
    assert take_flags(driver) == ["write_dropped"]
    with pytest.raises(BusError, match="slot 1 of queue 4 did not take the job"):
        driver.push(intruder)
    driver.enable()
    assert driver.wait(5000)
    assert [event.network_id for event in driver.collect()] == [1]
    assert_equal(memory, wanted)


def test_a_dropped_write_and_a_refused_push_each_hide_idle_until_cleared(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    job = place(memory)
    engine.attach(memory)
    for flag, address in (
        (Manager.write_dropped, queue_address(QUEUE, Queue.address1)),
        (Manager.push_refused, Manager.push_queue.address),
    ):
        submit(driver, job)
        engine.write(address, Manager.push_queue.place(QUEUE))
        engine.wait(5000)
        assert engine.irq and not driver.field(Manager.idle)
        assert take_flags(driver) == [flag.name] and driver.field(Manager.idle)
        assert driver.wait(0) and [event.fault for event in driver.collect()] == [None]


def test_a_host_that_ignores_events_loses_the_newest_and_no_job(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    jobs = [place(memory, number) for number in range(EVENTS + 1)]
    engine.attach(memory)
    careless = Original(engine)
    engine.write(Manager.irq_enable.address, 0)
    for job in jobs:
        assert take_flags(driver) == []
        careless.submit(job)
        engine.wait(5000)
    assert not engine.irq and driver.counters()["tasks"] == len(jobs)
    assert take_flags(driver) == ["event_lost"]
    for line in range(LINES):
        assert [careless.pop(line) >> 16 & 0xFF for _ in range(EVENTS)] == list(range(EVENTS))


def test_queues_of_one_priority_take_turns(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    places = [(queue, slot) for slot in (1, 2) for queue in range(QUEUES)]
    jobs = [place(memory, number) for number in range(len(places))]
    engine.attach(memory)
    engine.write(Manager.enable.address, 0)
    for job, (queue, slot) in zip(jobs, places, strict=True):
        engine.write(queue_address(queue, Queue.priority), 9)
        submit(driver, job, queue, slot)
    engine.write(Manager.enable.address, Manager.enable.place(1))
    assert driver.wait(50_000)
    assert [(event.queue, event.slot) for event in driver.collect()] == places


@pytest.mark.parametrize("linux", [Original, Maintained])
def test_each_linux_driver_runs_a_job_and_is_told_of_a_fault(engine, linux):
    memory, driver = DeviceMemory(), linux(engine, patience=5000)
    job = convolutions((1, 1, 1, 4), channels=(1, 1, 1)).finish()
    job = job.place(memory, {"x": normal(1, 1, 1, 4)})
    wanted = memory.copy()
    Machine(CONFIG).run(wanted, job)
    engine.attach(memory)
    assert not driver.run(dataclasses.replace(job, first_address=0))
    assert driver.run(job)
    assert_equal(memory, wanted)
    assert not engine.irq


def test_the_hosts_registers_keep_any_bits(engine):
    driver = Driver(engine)
    in_queues = ("status", "priority", "network_id1", "network_id2")
    staged = (Manager.address, Manager.task_count, Manager.words_minus_1)
    fields = [(f.address, f) for f in (*staged, Manager.irq_enable2, Debug.kmem_select)]
    for queue, name in itertools.product(range(QUEUES), in_queues):
        fields.append((queue_address(queue, Queue.fields[name]), Queue.fields[name]))
    for word in (0xFFFFFFFF, 0):
        for address, field in fields:
            engine.write(address, word)
            assert field.extract(engine.read(address)) == field.extract(word), field.name
    assert driver.field(Manager.idle) and take_flags(driver) == []


def test_no_bit_of_a_registers_address_is_ignored(engine):
    engine.write(Manager.address.address, 0x1234)
    for bit in reversed(range(2, ADDRESS_BITS)):
        with suppress(BusError):
            engine.write(Manager.address.address ^ 1 << bit, 0)
        assert engine.read(Manager.address.address) == 0x1234, bit


def test_a_job_is_stopped_in_each_cycle_around_its_first_tasks_start(engine):
    memory, driver = DeviceMemory(), Driver(engine)
    job = place(memory, 0xA5)
    wanted = memory.copy()
    Machine(CONFIG).run(wanted, job)
    ahead = driver.run(memory.copy(), job).counters["stall_control"]
    engine.attach(memory)
    driver.enqueue(job)
    for delay in range(ahead - 30, ahead):
        driver.push(job)
        engine.wait(delay)
        assert driver.field(Manager.committed) == 0xA5 and not driver.field(Manager.running_task)
        driver.abort()
        assert [event.fault for event in driver.collect()] == [Fault(FaultCode.ABORTED, 0)]
        engine.write(queue_address(QUEUE, Queue.armed1), Queue.network_id1.place(0xA5) | 1)
    assert driver.run(memory, job).fault is None
    assert_equal(memory, wanted)


def test_registers_last_from_task_to_task_but_not_from_job_to_job(engine):
    driver, program = Driver(engine), relu_program()
    (task,) = program.tasks()
    sizeless = descriptor.encode(task, [b for name, b in BLOCKS.items() if name != "common"])
    task.update(next_offset=program.first_bytes, next_words_minus_1=len(sizeless) // 4 - 1)
    both = dataclasses.replace(
        program, descriptors=descriptor.encode(task) + sizeless, task_count=2
    )
    alone = dataclasses.replace(program, descriptors=sizeless, first_bytes=len(sizeless))
    for changed, fault in ((both, None), (alone, Fault(FaultCode.ZERO_SIZE, 0))):
        memory = DeviceMemory()
        job = changed.place(memory, {"x": normal(1, 2, 3, 5)})
        assert assert_same(driver, CONFIG, memory, job).fault == fault


@pytest.mark.parametrize("latency", [20, 400, 3000])
@pytest.mark.parametrize("refused", [None, 0, 1])
def test_a_task_lasts_until_its_writes_are_answered(engine, refused, latency):
    """Or the next could read stale data, and a bus error would come too late for its task."""
    builder, memory = convolutions((1, 1, 1, 4), channels=(1, 1)), DeviceMemory()
    if refused is not None:
        builder.tasks[refused].result_bar = 0
    job = builder.finish().place(memory, {"x": normal(1, 1, 1, 4)})
    engine.set_timing(latency, 64)
    fault = assert_same(Driver(engine), CONFIG, memory, job).fault
    assert fault == (None if refused is None else Fault(FaultCode.BUS_ERROR, refused))
