"""A block with a very wide register, and what cocotb must and must not see of it."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from cocotb.triggers import ClockCycles

from ane_arch.config import NAMED
from ane_rtl.lib.lane_array import pitch
from ane_rtl.ne.mac_lane import Factor
from tb.rtl.harness import bench_test, start

WIDTH = max(config.lanes for config in NAMED.values()) * pitch(Factor)
"""The window of inputs that the cores share."""


class Delay(wiring.Component):
    i: wiring.In(WIDTH)
    o: wiring.Out(WIDTH)

    def elaborate(self, platform):
        m, inner = Module(), Signal(WIDTH, name="inner")
        m.d.sync += [inner.eq(self.i), self.o.eq(inner)]
        return m


@bench_test
async def the_top_bit_comes_back(dut):
    await start(dut)
    dut.i.value = word = 1 << WIDTH - 1 | 0b101
    await ClockCycles(dut.clk, 3)
    assert (len(dut.o.value), int(dut.o.value)) == (WIDTH, word)


@bench_test
async def only_ports_are_visible(dut):
    assert hasattr(dut, "o") and not hasattr(dut, "inner")
