"""Each proof holds, is not vacuous, and fails on a planted bug. `make formal` runs them all."""

from importlib import import_module
from pathlib import Path

import pytest
from amaranth import ResetSignal

from ane_rtl.control.control_dma import ControlDma
from ane_rtl.control.lookahead import Lookahead
from ane_rtl.control.plan_queue import PlanQueue
from ane_rtl.control.queues import Queues
from ane_rtl.control.register_bus import RegisterBridge
from ane_rtl.control.task_manager import TaskManager
from ane_rtl.datapath.pooler import Pooler
from ane_rtl.datapath.tiler import Tiler
from ane_rtl.datapath.walker import Walker
from ane_rtl.memory.arbiter import ReadArbiter
from ane_rtl.memory.fetcher import Fetcher
from ane_rtl.memory.kept_row import KeptRow
from ane_rtl.memory.kernel_router import KernelRouter
from ane_rtl.memory.result_dma import ResultDma
from ane_rtl.memory.scatter import Scatter
from ane_rtl.memory.source_dma import SourceDma
from ane_rtl.memory.turns import DmaTurns
from ane_rtl.ne.accumulator import Accumulator
from ane_rtl.ne.drain import Drain
from ane_rtl.ne.window import Window
from ane_rtl.pe.planar import PlanarEngine
from ane_rtl.platform.dart import Dart
from ane_rtl.platform.iommu import Iommu
from ane_rtl.platform.power_manager import PowerManager
from ane_rtl.platform.top import Platform
from ane_rtl.streams import Fifo
from ane_rtl.vector_unit import VectorUnit
from tb.formal import handshakes, sby, search
from tb.formal.plant import plant
from tb.formal.proof import Proof

PROOFS = {
    path.stem.removeprefix("proof_"): import_module(f"{__package__}.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("proof_*.py"))
} | handshakes.PROOFS
"""Each has `proof(case)`, its `CASES`, the k of its `INDUCTION`, and the cycles that it takes to
`REACH` every cover point."""
SLOW = {"jobs", "plan_queue", *handshakes.PROOFS}

BUGS = {
    "accumulator/drains_the_total": (Accumulator, "self.term + self.carry", "self.term"),
    "block_ram_fifo/words_leave_in_order": (Fifo, "width=self._width", "width=self._width - 1"),
    "control_dma/writes_exactly_count_words": (
        *(ControlDma, "packet_counter != packet_minus_1", "packet_counter <= packet_minus_1"),
    ),
    "control_dma/addresses_are_consecutive": (ControlDma, "eq(target + 1)", "eq(target | 1)"),
    "control_dma/last_is_the_task_count": (ControlDma, "task_count - 1", "task_count"),
    "dart/the_tables_permit_it": (Dart, "leaf.no_write, leaf.no_read", "0, leaf.no_read"),
    "dart/the_tables_give_its_address": (Dart, "byte, leaf.page", "byte, table.page"),
    "drain/it_is_busy_while_it_issues": (Iommu, "Cat(reading, writing, ", "Cat(writing, "),
    "fifo/words_leave_in_order": (Fifo, "width=self._width", "width=self._width - 1"),
    "iommu/writes_leave_in_order": (Iommu, "valid.eq(~verdict.refused)", "valid.eq(1)"),
    "iommu/refused_data_stay_inside": (Iommu, "fates.o.valid & ~fate.refused", "fates.o.valid"),
    "isolation/nothing_is_issued_while_a_domain_is_gated": (Platform, " & ~iommu.busy", ""),
    "isolation/no_request_is_taken_from_a_gated_engine": (
        *(Platform, "iommu.open.eq(engine_supply.open)", "iommu.open.eq(dart_supply.open)"),
    ),
    "jobs/a_word_reads_back": (Queues, "write.en.eq(bus.write & free)", "write.en.eq(bus.write)"),
    "jobs/jobs_run_in_push_order": (Queues, "eq(~slot.slot)", "eq(slot.slot)"),
    "jobs/only_a_pushed_job_runs_and_once": (TaskManager, "slot=head.slot", "slot=0"),
    "jobs/a_job_is_kept_until_it_ends": (
        *(TaskManager, "release.eq(job.ending.valid)", "release.eq(job.launch.valid)"),
    ),
    "kept_row/a_hit_is_fresh": (KeptRow, "config.l2_width + spill)", "config.l2_width)"),
    "lookahead/a_written_stream_is_stale": (Lookahead, "(overlaps | last[32])", "overlaps"),
    "plan_queue/it_has_that_kernel": (PlanQueue, "when=takes_streams", "when=self.opens_streams"),
    "power/no_domain_is_above_its_parent": (PowerManager, "maximum(goal, actual[child])", "goal"),
    "power/a_clock_stops_only_when_quiet": (PowerManager, "self.quiet & (goals", "(goals"),
    "read_arbiter/nobody_overtakes_twice": (ReadArbiter, "-chosen.shift_left(1)", "-chosen"),
    "read_arbiter/ar_holds_until_taken": (ReadArbiter, "ready.eq(bus.arready)", "ready.eq(1)"),
    "register_bridge/r_holds_until_taken": (
        *(RegisterBridge, "Mux(writing, host.bready, host.rready)", "host.bready | host.rready"),
    ),
    "result_dma/no_burst_crosses_4_kib": (ResultDma, " & line[: len(earlier)].any()", ""),
    "result_dma/awlen_is_the_length": (ResultDma, "beats_minus_1=earlier", "beats_minus_1=0"),
    "turns/open_bursts_are_of_one_dma": (DmaTurns, " & (open_bursts == 0)", ""),
    "convolver_streams/lemma_window_o_holds_until_taken": (
        *(Window, "cells.capture | (self.o.valid & ~self.o.ready)", "cells.capture"),
    ),
    "drain_streams/o_holds_until_taken": (Drain, "| self.o.ready", "| self.units.valid"),
    "fetcher_streams/o_holds_until_taken": (Fetcher, "(answers.valid & ~answers.ready)", "0"),
    "kernel_router_streams/dram_0_request_holds_until_taken": (
        *(KernelRouter, "m.Else()", "m.Elif(~self.halt)"),
    ),
    "planar_streams/fetches_holds_until_taken": (
        *(PlanarEngine, "& asks & waiting.ready", "& asks & ~self.fetched.valid"),
    ),
    "pooler_streams/o_holds_until_taken": (Pooler, "| self.o.ready", "| self.i.valid"),
    "post_streams/lemma_unit_results_i_holds_until_taken": (
        *(VectorUnit, "results.i.ready & emitting[-2]", "emitting[-2]"),
    ),
    "scatter_streams/o_holds_until_taken": (Scatter, "| self.o.ready", "| self.i.valid"),
    "source_dma_streams/request_holds_until_taken": (
        *(SourceDma, "self.request.ready & may_ask", "may_ask"),
    ),
    "tiler_streams/boxes_holds_until_taken": (
        Tiler,
        "m.If(self.boxes.ready)",
        "m.If(self.loading)",
    ),
    "walker_streams/o_holds_until_taken": (
        *(Walker, "counter.next.eq(fires(self.o))]", "counter.next.eq(self.o.valid)]"),
    ),
    "window_streams/o_holds_until_taken": (Window, "(~self.o.valid | self.o.ready)", "1"),
}
"""By the proof and the property that must catch it: a block, its source, and the bug."""


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, marks=[pytest.mark.regress] * (name in SLOW or number > 0))
        for name, module in PROOFS.items()
        for number, case in enumerate(module.CASES)
    ],
)
def test_it_holds_for_all_time(tmp_path, name, case):
    verdict = sby.prove(PROOFS[name].proof(case), PROOFS[name].INDUCTION, tmp_path)
    assert verdict.status == "PASS", f"{verdict.broken}, in {tmp_path}:\n{verdict.log}"


@pytest.mark.regress
@pytest.mark.parametrize("name", PROOFS)
def test_every_cover_point_is_reached(tmp_path, name):
    proof = PROOFS[name].proof(PROOFS[name].CASES[0])
    points = {cell for cell in proof.cells if cell.startswith("never_")}
    assert search.broken(proof, points, PROOFS[name].REACH, tmp_path) == points != set()


def test_every_proof_has_a_planted_bug():
    assert {bug.partition("/")[0] for bug in BUGS} == set(PROOFS)


@pytest.mark.regress
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_breaks_its_property(tmp_path, monkeypatch, bug):
    name, broken = bug.split("/")
    plant(monkeypatch, *BUGS[bug])
    proof = PROOFS[name].proof(PROOFS[name].CASES[0])
    assert search.broken(proof, [broken], PROOFS[name].REACH, tmp_path) == {broken}


def test_without_its_bug_a_property_is_not_broken(tmp_path):
    proof = PROOFS["fifo"].proof(2)
    assert not search.broken(proof, ["words_leave_in_order"], PROOFS["fifo"].REACH, tmp_path)


def test_a_planted_bug_fails_the_induction(tmp_path, monkeypatch):
    plant(monkeypatch, *BUGS["fifo/words_leave_in_order"])
    verdict = sby.prove(PROOFS["fifo"].proof(2), 1, tmp_path)
    assert verdict.status in ("FAIL", "UNKNOWN") and verdict.broken
    assert list(tmp_path.rglob("*.vcd"))


def test_the_state_after_reset_is_checked(tmp_path):
    """This claim is kept by every step, and only untrue to begin with."""
    proof = Proof(Fifo(8, 2))
    proof.assume("one_reset", ~ResetSignal())
    proof.assume("nothing_leaves", ~proof.block.o.ready)
    proof.ensure("has_a_word", proof.block.o.valid)
    verdict = sby.prove(proof, 1, tmp_path)
    assert verdict.status in ("FAIL", "UNKNOWN") and verdict.broken == {"has_a_word"}
