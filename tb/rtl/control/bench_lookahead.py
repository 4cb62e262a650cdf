"""The plan queue and the lookahead: plans keep their order, and a written kernel is stale."""

import random

from amaranth import Module
from amaranth.lib import wiring
from cocotb.triggers import ClockCycles, RisingEdge

from ane_arch.config import NAMED
from ane_arch.timing import QUEUED_PLANS
from ane_rtl.control.lookahead import Lookahead
from ane_rtl.control.plan_queue import PlanQueue
from ane_rtl.memory.kernel_dma import Upcoming
from ane_rtl.plan import Flow, Geometry, KernelLanePlan, KernelPlan, PostPlan, Tiling, WeightPlan
from tb.rtl.harness import bench_test, pack, start, unpack

CONFIG = NAMED["small"].updated({"l2_to_kmem": True})
WAVES = {
    "queue": ["clk", "push", "has_room", "waiting", "may_start", "start"],
    "lookahead": ["lookahead.fetch", "lookahead.stale", "lookahead.lowest[19:0]"],
}


class Together(wiring.Component):
    def __init__(self):
        self.queue, self.lookahead = PlanQueue(), Lookahead(CONFIG)
        super().__init__({**self.lookahead.signature.members, **self.queue.signature.members})

    def elaborate(self, platform):
        m = Module()
        m.submodules.queue, m.submodules.lookahead = self.queue, self.lookahead
        outside = {path: value for path, _, value in self.signature.flatten(self)}
        for block in (self.queue, self.lookahead):
            for path, member, inner in block.signature.flatten(block):
                outer = outside[path]
                m.d.comb += inner.eq(outer) if member.flow == wiring.In else outer.eq(inner)
        return m


design = Together


def plan(kind, base=0, streams=((0, 64), (64, 64)), in_l2=0, cores_log2=1, tile_height=1):
    """The parts of a plan that matter here. A planar task carries the last NE task's."""
    lanes = [pack(KernelLanePlan, offset=offset, length=length) for offset, length in streams]
    lanes = sum(lane << n * KernelLanePlan.size for n, lane in enumerate(lanes))
    on_lanes, has_table = kind in ("lanes", "planar"), kind in ("table", "chained table")
    return {
        "flow": pack(
            Flow,
            starts_in_ne=kind in ("lanes", "table", "copy"),
            chained=kind == "chained table",
            uses_lanes=kind == "lanes",
        ),
        "post": pack(PostPlan, from_lanes=on_lanes, post_scale=random.getrandbits(16)),
        "weights": pack(WeightPlan, has_table=has_table, cores_log2=cores_log2),
        "geometry": pack(Geometry, height=1, width=1),
        "tiling": pack(Tiling, height=tile_height, width=1),
        "kernel": pack(KernelPlan, base=base, lanes=lanes, in_l2=in_l2),
    }


def offer(dut, parts):
    for name, value in parts.items():
        getattr(dut, f"i_{name}").value = value


async def pulse(dut, signal):
    signal.value = 1
    await RisingEdge(dut.clk)
    signal.value = 0
    await ClockCycles(dut.clk, 2)


async def push(dut, *kind, **fields):
    offer(dut, plan(*kind, **fields))
    await pulse(dut, dut.push)


def upcoming(dut, core=0):
    return unpack(Upcoming, getattr(dut, f"o_{core}").value)


@bench_test
async def a_task_without_streams_opens_none(dut):
    await start(dut)
    await push(dut, "planar")
    dut.may_start.value = 1
    await ClockCycles(dut.clk, 2)
    begins = dut.start.value, upcoming(dut).begins
    await RisingEdge(dut.clk)
    assert begins == (1, 0)


@bench_test
async def plans_start_in_order_and_the_next_streams_are_shown(dut):
    await start(dut)
    waiting, with_streams, running, most = [], [], None, 0
    for now in range(1500):
        kind = random.choice(["lanes", "table", "chained table", "copy", "planar"])
        parts = plan(kind, base=64 * now)
        offer(dut, parts)
        pushes = bool(dut.has_room.value) and not dut.push.value and random.random() < 0.5
        starts = not dut.may_start.value and random.random() < (0.1, 0.9)[now // 100 % 2]
        dut.push.value, dut.may_start.value = pushes, starts
        await RisingEdge(dut.clk)
        first, second = upcoming(dut, 0), upcoming(dut, 1)
        assert first.fetch == bool(with_streams)
        if with_streams:
            its_kind, its_parts = with_streams[0]
            base = unpack(KernelPlan, its_parts["kernel"]).base
            assert (first.stream.address, first.stream.length) == (base, 64)
            assert (second.stream.address, second.stream.length) == (
                (base + 64, 64 * (its_kind == "lanes"))
            )
        begins = False
        if dut.start.value:
            its_kind, running = waiting.pop(0)
            if begins := its_kind not in ("copy", "planar"):
                assert dut.plan_kernel.value == with_streams.pop(0)[1]["kernel"]
        assert first.begins == begins
        assert dut.waiting.value == bool(waiting)
        for name in ("flow", "post", "weights") if running else ():
            assert getattr(dut, f"plan_{name}").value == running[name]
        if pushes:
            waiting.append((kind, parts))
            with_streams += [(kind, parts)] * (kind not in ("copy", "planar"))
        most = max(most, len(waiting))
    assert most == QUEUED_PLANS
    dut.push.value = dut.may_start.value = 0
    await RisingEdge(dut.clk)
    held = dut.plan_post.value
    await pulse(dut, dut.rst)
    assert dut.plan_post.value == held != 0 and not dut.waiting.value


@bench_test
async def a_stream_is_stale_if_it_lies_among_the_pages_written(dut):
    await start(dut)
    for writes, stream, stale in (
        ([], (0x5000, 64), False),
        ([0x5000, 0x9F00], (0x4800, 0x800), False),
        ([0x5000, 0x9F00], (0x4800, 0x801), True),
        ([0x9F00, 0x5000], (0x9FC0, 0x8000), True),
        ([0x9F00, 0x5000], (0xA000, 0x8000), False),
        ([0x5000], (0x5000, 0), False),
        ([0x0000], (0xFFFFFFC0, 64), False),
        ([0x0000], (0xFFFFFFC0, 65), True),
        ([0x1000], (0x5000, 64), False),
    ):
        # The writes may come before the descriptor, or after. Either core may have the stream.
        for planned_first in (False, True):
            base = 64 * random.getrandbits(26)
            streams = [(stream[0] - base, stream[1]), (0, 0)][:: 1 if planned_first else -1]
            if planned_first:
                await push(dut, "lanes", base, streams)
            for address in writes:
                dut.write_address.value = address
                await pulse(dut, dut.writes)
            if not planned_first:
                await push(dut, "lanes", base, streams)
            assert (upcoming(dut).stale, upcoming(dut).fetch) == (stale, not stale), (
                writes,
                stream,
            )
            await pulse(dut, dut.may_start)


@bench_test
async def fetching_waits_for_what_the_running_task_needs(dut):
    await start(dut)
    for running, coming, ports, fetches in (
        ({}, {}, {"working": 1}, True),
        ({}, {}, {"staging": 1}, False),
        ({"cores_log2": 2}, {}, {"working": 1}, False),
        ({"cores_log2": 2}, {}, {}, True),
        ({"in_l2": 1}, {}, {}, False),
        ({}, {"in_l2": 1}, {}, False),
        ({"tile_height": 0}, {}, {}, True),
    ):
        dut.working.value, dut.staging.value = ports.get("working", 0), ports.get("staging", 0)
        await push(dut, "lanes", **running)
        await pulse(dut, dut.may_start)
        await push(dut, "lanes", **coming)
        assert (upcoming(dut).fetch, upcoming(dut).rereads) == (fetches, "tile_height" in running)
        await pulse(dut, dut.may_start)
