"""Generated lane loops against the plain arrays, cycle for cycle."""

import random

from amaranth import Module
from amaranth.lib import wiring
from cocotb.triggers import RisingEdge

from ane_rtl.lib.lane_array import LaneArray
from ane_rtl.ne import post, window
from ane_rtl.ne.mac_lane import MacLane
from ane_rtl.ne.post import PostLane
from ane_rtl.ne.window import WindowCell
from ane_rtl.pe.planar_lane import PlanarLane
from ane_sim.lane_loops import LoopExporter
from tb.rtl.harness import bench_test, pack, start

LANES = 4
KINDS = {"mac": (MacLane, 2), "cell": (WindowCell, 4), "post": (PostLane, 4), "pe": (PlanarLane, 4)}
FAR_LANES = {
    **dict.fromkeys(KINDS, 0),
    "cell": pack(window.Control, low=-4),
    "post": pack(post.Shared, term={"low": -2}),
}
"""Bits that would mostly put every lane outside the range that a read covers."""
INPUTS = ("step", "i", "shared", "capture", "select")
WAVES = {"outputs": ["clk", "mac_plain[127:0]", "mac_loop[127:0]"]}


def exporter():
    return LoopExporter(plain_lanes=LANES)


class Twins(wiring.Component):
    def __init__(self):
        self.twins = {
            kind: [LaneArray(kind, lane, LANES, visible) for _ in range(2)]
            for kind, (lane, visible) in KINDS.items()
        }
        members = {}
        for kind, (array, _) in self.twins.items():
            members |= {f"{kind}_{name}": array.signature.members[name] for name in INPUTS}
            members |= {
                f"{kind}_{name}": array.signature.members["o"] for name in ("plain", "loop")
            }
        super().__init__(members)

    def elaborate(self, platform):
        m = Module()
        for kind, twins in self.twins.items():
            for form, array in zip(("plain", "loop"), twins, strict=True):
                m.submodules[f"{kind}_{form}_array"] = array
                m.d.comb += [getattr(array, n).eq(getattr(self, f"{kind}_{n}")) for n in INPUTS]
                m.d.comb += getattr(self, f"{kind}_{form}").eq(array.o)
        return m


design = Twins


@bench_test
async def any_bits_on_every_input(dut):
    await start(dut)
    distinct = {kind: set() for kind in KINDS}
    for cycle in range(12_000):
        for kind, (_, visible) in KINDS.items():
            ports = {name: getattr(dut, f"{kind}_{name}") for name in (*INPUTS, "plain", "loop")}
            ports["i"].value = random.getrandbits(len(ports["i"]))
            # The long pipelines need their settings to hold still for a while, too.
            if kind in ("mac", "cell") or cycle % 200 < 40 or cycle % 25 == 0:
                shared = random.getrandbits(len(ports["shared"]))
                ports["shared"].value = shared & ~FAR_LANES[kind] if cycle % 8 else shared
            ports["step"].value, ports["capture"].value = (int(random.random() < 0.8) for _ in "ab")
            ports["select"].value = random.randrange(LANES // visible)
            plain = int(ports["plain"].value)
            assert int(ports["loop"].value) == plain, f"{kind} lanes differ in cycle {cycle}"
            distinct[kind].add(plain)
        await RisingEdge(dut.clk)
    for kind, outputs in distinct.items():
        assert len(outputs) > 300, f"the stimulus of the {kind} lanes is too weak"
