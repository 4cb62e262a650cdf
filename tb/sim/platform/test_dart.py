"""The engine behind its DARTs: scattered pages, the five faults, and a stale mapping."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from ane_arch.faults import FaultCode
from ane_arch.iommu import DART_BASE, DART_STRIDE, Cause, Dart, Stray, Traffic
from ane_arch.memory import DeviceMemory
from ane_arch.sizes import PAGE
from openane.backends.choice import Choice
from openane.backends.interface import Placed as Job
from tb.programs.examples import normal, relu_program
from tb.programs.generator import GUARD
from tb.sim.platform.jobs import CONFIG, Placed, finish

TILES = DART_BASE + DART_STRIDE * Traffic.TILES
CAUSES = {
    Cause.NO_TTBR: 1,
    Cause.NO_TABLE: 2,
    Cause.NO_PAGE: 4,
    Cause.NO_WRITE: 8,
    Cause.NO_READ: 16,
}
"""With the bits that Linux's apple-dart.c gives them."""
FAR = 0x3000_0000
"""No table covers it."""


class Trap:
    """A job that will meet this fault at `address`, and must not write from there on."""

    def __init__(self, engine, cause):
        self._engine, self._darts, self.placed = engine, engine.platform.darts, Placed()
        x, y, job, tables = self.placed.x, self.placed.y, self.placed.job, self._darts.tables
        engine.attach(self.placed.memory)
        engine.platform.resume()
        is_read = cause in (Cause.NO_TTBR, Cause.NO_TABLE, Cause.NO_READ)
        self._buffer = buffer = x if is_read else y
        self._pages, self.address = engine.physical.pin(buffer.data), buffer.address
        match cause:
            case Cause.NO_TTBR:
                engine.chip.write(TILES + Dart.root.address, 0)
            case Cause.NO_TABLE:
                bars = tuple(FAR if bar == x.address else bar for bar in job.bars)
                self.placed.job, self.address = replace(job, bars=bars), FAR
            case Cause.NO_PAGE:
                tables.unmap(y.address)
            case Cause.NO_WRITE:
                tables.map(y.address, self._pages[0], writable=False)
            case Cause.NO_READ:
                tables.map(x.address, self._pages[0], readable=False)
        self._darts.flush()

    def mend(self):
        for n, page in enumerate(self._pages):
            self._darts.tables.map(self.address + n * PAGE, page)
        self._darts.attach()


def test_a_buffers_pages_are_scattered_above_4_gib(engine):
    placed = Placed()
    placed.run_right(engine)
    pages = [page for buffer in placed.memory.buffers for page in engine.physical.pin(buffer.data)]
    assert len(pages) >= 6 and min(pages) >> 32
    assert all(b - a > PAGE for a, b in pairwise(sorted(pages)))


@pytest.mark.parametrize("cause", CAUSES, ids=lambda cause: cause.name)
def test_an_access_is_held_and_the_job_goes_on_once_its_page_is_mapped(engine, cause):
    trap, seen = Trap(engine, cause), []
    before = trap.placed.memory.copy()
    engine.platform.set_pager(lambda stray: seen.append(stray) or True)
    driver = trap.placed.start(engine)
    engine.chip.wait(20_000)  # Without serving the interrupt.

    assert engine.chip.dart_irq and engine.bus_is_quiet
    assert engine.chip.read(TILES + 0x40) == 1 << 31 | CAUSES[cause]
    assert [engine.chip.read(TILES + offset) for offset in (0x50, 0x54)] == [trap.address, 0]
    for now, earlier in zip(trap.placed.memory.buffers, before.buffers, strict=True):
        assert np.array_equal(now.data, earlier.data)

    trap.mend()
    assert finish(driver) is None and trap.placed.is_right()
    assert seen == [Stray(Traffic.TILES, cause, trap.address)] and not engine.chip.dart_irq
    Placed((3, 5)).run_right(engine)


@pytest.mark.parametrize("pager", [None, lambda stray: False], ids=["at once", "by a pager"])
@pytest.mark.parametrize("cause", CAUSES, ids=lambda cause: cause.name)
def test_a_refused_access_ends_the_job_in_a_named_fault(engine, cause, pager):
    trap = Trap(engine, cause)
    engine.platform.set_pager(pager)
    fault = finish(trap.placed.start(engine))
    assert (fault.code, fault.task) == (FaultCode.BUS_ERROR, 0)
    assert f"DART 2 (tiles) reported {cause.name} at {trap.address:#x}" in str(fault)
    if cause in (Cause.NO_TTBR, Cause.NO_PAGE, Cause.NO_WRITE):
        assert (trap.placed.y.data[:PAGE] == GUARD).all()
    assert engine.bus_is_quiet and not engine.chip.dart_irq
    trap.mend()
    trap.placed.run_right(engine)


@pytest.mark.parametrize(
    ("dart", "code"),
    [(Traffic.DESCRIPTORS, FaultCode.FETCH_ERROR), (Traffic.KERNELS, FaultCode.BUS_ERROR)],
)
def test_descriptors_and_weights_have_darts_of_their_own(engine, dart, code):
    placed = Placed()
    engine.attach(placed.memory)
    engine.platform.resume()
    engine.chip.write(DART_BASE + DART_STRIDE * dart + Dart.translate.address, 0)
    fault = finish(placed.start(engine))
    assert fault.code == code
    assert [stray[:2] for stray in fault.strays] == [(dart, Cause.NO_TTBR)]


def test_a_stale_mapping_is_used_before_a_flush_and_not_after_it(engine):
    placed, darts = Placed(), engine.platform.darts
    placed.run_right(engine)
    old, new = placed.y.data[:PAGE], engine.physical.page()
    darts.tables.map(placed.y.address, new.address)

    old[:] = GUARD
    assert finish(placed.start(engine)) is None
    assert placed.is_right() and not new.data.any()

    darts.flush()
    old[:] = new.data[:] = GUARD
    assert finish(placed.start(engine)) is None
    assert (old == GUARD).all() and np.array_equal(new.data, placed.wanted[:PAGE])


def test_the_driver_flushes_what_it_unmaps(engine):
    placed = Placed()
    placed.run_right(engine)
    engine.physical.pin(placed.y.data)  # So that only a DART can keep the engine from it.
    placed.memory.buffers.remove(placed.y)
    engine.attach(placed.memory)
    placed.y.data[:] = GUARD
    fault = finish(placed.start(engine))
    assert fault and fault.strays[0].cause == Cause.NO_PAGE
    assert (placed.y.data == GUARD).all()


def test_each_of_two_queued_jobs_is_told_its_own_fault():
    backend, program, memory = Choice("rtl", CONFIG).open(), relu_program(), DeviceMemory()
    jobs = [program.place(memory, {"x": normal(1, 2, 3, 5)}) for _ in range(3)]
    memory.buffers.remove(memory.find(jobs[1].first_address))
    memory.buffers.remove(output := memory.find(jobs[2].bars[program.outputs[0].bar]))
    backend.start(0, Job(program, jobs[0], memory))
    faults = []
    for job in jobs[1:]:
        backend.start(0, Job(program, job, memory))
        faults.append(backend.wait().fault)
    faults.append(backend.wait().fault)
    backend.close()
    assert [fault and fault.strays for fault in faults] == [
        None,
        (Stray(Traffic.DESCRIPTORS, Cause.NO_PAGE, jobs[1].first_address),),
        (Stray(Traffic.TILES, Cause.NO_PAGE, output.address),),
    ]
