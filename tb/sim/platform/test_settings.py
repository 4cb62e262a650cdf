"""What the platform offers, but Linux's drivers leave unused: bypass, resets and any address."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from ane_arch.errors import BusError
from ane_arch.faults import FaultCode
from ane_arch.host import ENGINE_BASE, Manager
from ane_arch.iommu import DART_BASE, DART_STRIDE, ENTRIES, Cause, Dart, Entry, Traffic
from ane_arch.power import DOMAINS, POWER_BASE, POWER_BYTES, SETS, STEPS_MHZ, Power, State
from ane_arch.sizes import PAGE
from tb.sim.platform.jobs import Placed, answers, finish

BASES = [DART_BASE + DART_STRIDE * dart for dart in Traffic]
ENABLE = ENGINE_BASE + Manager.enable.address
SMALL, WORD = (1, 4, 6, 9), (1 << 32) - 1


def attached(engine, placed):
    engine.attach(placed.memory)
    engine.platform.resume()
    return placed


def test_a_darts_registers_keep_any_bits(engine):
    engine.platform.power.up()
    for word in (WORD, 0):
        for field in (Dart.settings, Dart.tuning1, Dart.tuning2, Dart.root, Dart.selected):
            engine.chip.write(BASES[1] + field.address, word)
            kept = [field.extract(engine.chip.read(base + field.address)) for base in BASES]
            assert kept == [0, field.extract(word), 0], field.name
    fixed = (Dart.page_log2, Dart.can_bypass)
    assert [f.extract(engine.chip.read(BASES[0] + f.address)) for f in fixed] == [14, 1]


@pytest.mark.parametrize(
    ("address", "bytes_", "word"),
    [
        (BASES[0] + Dart.tuning1.address, 4 * DART_STRIDE, WORD),
        (POWER_BASE + DOMAINS["ane_sys"].offset, POWER_BYTES, State.ON),
    ],
)
def test_no_bit_of_a_registers_address_is_ignored(engine, address, bytes_, word):
    engine.platform.power.up()
    engine.chip.write(address, word)
    held = engine.chip.read(address)
    for bit in range(2, bytes_.bit_length()):
        with suppress(BusError):
            engine.chip.write(address ^ 1 << bit, WORD - word)
        assert engine.chip.read(address) == held, bit


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_domain_is_cut_off_and_then_reset(engine, domain):
    placed, address = attached(engine, Placed(shape=SMALL)), POWER_BASE + DOMAINS[domain].offset
    assert engine.chip.read(address) == 0x3FF
    engine.chip.write(address, 0x30F | Power.disabled.place(1))
    assert engine.chip.read(address) == 0x4FF and not answers(engine, ENABLE)
    engine.chip.write(address, State.ON)
    assert engine.chip.read(ENABLE)

    engine.chip.write(address, State.ON | Power.reset.place(1))
    assert engine.chip.read(address) >> 31 and not answers(engine, ENABLE)
    engine.chip.write(address, State.ON)
    engine.chip.wait(4)
    assert not engine.chip.read(ENABLE)
    engine.platform.suspend()
    assert engine.chip.read(address) == 0x300
    placed.run_right(engine)


@pytest.mark.parametrize("last", SETS)
def test_any_one_set_keeps_its_parents_on(engine, last):
    power, parents = engine.platform.power, [name for name in DOMAINS if name not in SETS]
    power.up()
    for name in parents:
        engine.chip.write(POWER_BASE + DOMAINS[name].offset, State.OFF)
    for domain in sorted(SETS, key=last.__eq__):
        assert {power.state(name) for name in parents} == {State.ON}
        power.set_state(domain, State.OFF)
    assert {power.state(name) for name in parents} == {State.OFF}


def test_each_clock_step_is_granted_once_the_task_has_ended(engine):
    placed, power = attached(engine, Placed()), engine.platform.power
    driver = placed.start(engine)
    engine.wait(1000)
    power.request_step(3)
    assert power.step == 0
    assert finish(driver) is None and placed.is_right()
    for step in reversed(range(len(STEPS_MHZ) + 1)):
        power.request_step(step)
        assert power.step == step


@pytest.mark.parametrize("stalls", [0, 80])
def test_in_bypass_a_device_address_is_a_physical_one(engine, stalls):
    placed = Placed()
    engine.platform.resume()
    for buffer in placed.memory.buffers:
        engine.dram.add(buffer)
    engine.set_timing(20, 16, stalls, 1)
    for base in BASES:
        engine.chip.write(base + Dart.bypass.address, Dart.bypass.place(1))
    assert finish(placed.start(engine)) is None and placed.is_right()
    engine.platform.darts.attach()
    assert finish(placed.start(engine)).strays[0].cause == Cause.NO_TABLE


@pytest.mark.parametrize("level", [1, 2])
def test_a_table_that_the_bus_refuses(engine, level):
    placed, darts = attached(engine, Placed(shape=SMALL)), engine.platform.darts
    root, at = darts.tables._root, placed.x.address // PAGE // ENTRIES
    good = root[at]
    if level == 1:
        engine.chip.write(BASES[Traffic.TILES] + Dart.root.address, Dart.root_valid.place(1))
    else:
        root[at] = Entry(valid=1, no_read=1, no_write=1).words[0]
    darts.flush()
    assert finish(placed.start(engine)).strays[0].cause == Cause.UNREADABLE
    root[at] = good
    darts.attach()
    placed.run_right(engine)


def test_a_second_fault_waits_until_the_first_is_cleared(engine):
    placed, darts = attached(engine, Placed(shape=SMALL)), engine.platform.darts
    engine.platform.set_pager(lambda stray: True)
    darts.tables.unmap(placed.x.address)
    placed.start(engine)
    engine.chip.wait(2000)
    darts.tables.map(placed.x.address, 0, readable=False)
    darts.flush()
    engine.chip.wait(2000)
    causes = [stray.cause for _ in range(2) for stray in darts.take_faults()]
    assert causes == [Cause.NO_PAGE, Cause.NO_READ]


@pytest.mark.parametrize("dart", [Traffic.DESCRIPTORS, Traffic.KERNELS])
def test_a_dart_refuses_while_other_reads_are_open(engine, dart):
    placed = attached(engine, Placed((8,) * 4, SMALL))
    engine.set_timing(200, 16)
    for delay in range(1000, 2000, 250):
        engine.platform.darts.attach()
        driver = placed.start(engine)
        engine.wait(delay)
        engine.chip.write(BASES[dart] + Dart.translate.address, 0)
        assert [stray[:2] for stray in finish(driver).strays][:1] == [(dart, Cause.NO_TTBR)]
        assert engine.bus_is_quiet


def test_buffers_and_faults_at_any_device_address_under_stalls(engine):
    r = random.Random(0)
    engine.set_timing(30, 16, 80, 1)
    for _ in range(16):
        placed = Placed(shape=SMALL, first=r.randrange(PAGE, WORD - 32 * PAGE, PAGE))
        placed.run_right(engine)
        stray = r.randrange(0, WORD - PAGE, 16)
        bars = tuple(stray if bar == placed.x.address else bar for bar in placed.job.bars)
        placed.job = replace(placed.job, bars=bars)
        fault = finish(placed.start(engine))
        assert (fault.code, fault.strays[0].address) == (FaultCode.BUS_ERROR, stray)
