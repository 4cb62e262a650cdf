"""The scatter: turns runs of results into writes, for L2 or for DRAM.

    memory[address(place) + n * step] = run[n]      for n < place.count

`step` is an element's size, times the interleave, times 2 with output phases along W. A transposed
result goes an element at a time. `ane_golden.access.View.write` is the golden twin.

Worked example: four FP16 elements from address 0x1A, with interleave 2, go to 0x1A 0x1E 0x22 0x26.
On a bus of 32 bytes that is two writes to DRAM, of two elements each. L2 takes unaligned writes.
"""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import Config
from ane_rtl.layouts import Run, WriteBeat
from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.logic import Expr, assign, low_mask, registered, wire
from ane_rtl.lib.loops import Loop
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.memory.locate import locate, size_log2
from ane_rtl.plan import ResultPlan
from ane_rtl.streams import Sink, Source

_STEPS_LOG2 = range(6)
"""From neighbouring bytes to FP16 with interleave 8 and output phases."""


class Scatter(wiring.Component):
    """Latency 6. A run takes a cycle for each beat that it touches, and a cycle an element if the
    result is transposed. Back-pressure stalls every stage.

    registers      hold
    s_*, p_*, a_*  the first element's address (locate.py)
    c_*            what is left of the run, as it is cut into beats
    b_*            the elements of one beat
    o              those, spaced out and shifted into place
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "result": In(ResultPlan),
                "i": Sink(Run(config)),
                "o": Source(WriteBeat(config)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Only the run's first element is located; the others follow at even steps.
        m, result, place = Module(), self.result, self.i.payload.place
        bus = self._config.bus_bytes
        advance = Signal()

        single = Loop(m, "single", place.count, Mux(result.transposed, 1, place.count))
        with m.If(self.i.valid & advance):
            single.step()
            m.d.comb += self.i.ready.eq(single.last)
        with pipeline(
            m, advance, valid=self.i.valid, data=self.i.payload.data, first=single.index
        ) as p:
            p.define(count=single.size())
            x = place.x + (single.index << result.alternate)
            index = (place.group, place.channel, place.y, x)
            locate(m, p, result.strides, result.format, index, result.transposed)
            valid, occupied = p.valid, p.occupied
            start, count, elements, first = p.address, p.count, p.data, p.first

        # Each cycle takes the elements that fall in one beat. `more` counts those after the first.
        step_log2 = size_log2(result.format) + result.strides.interleave_log2 + result.alternate
        step_log2 = registered(m, "step_log2", step_log2, 3)
        c_valid = Signal()
        c_elements = Signal.like(elements)
        c_address = Signal(32, reset_less=True)
        c_first, c_more = (Signal(4, name=name, reset_less=True) for name in ("c_first", "c_more"))
        offset = wire(m, "offset", Mux(result.to_dram, c_address, 0), exact_log2(bus))
        more_fit = wire(m, "more_fit", ~offset >> step_log2)
        ends = wire(m, "ends", c_more <= more_fit)
        sending = wire(m, "sending", ~self.o.valid | self.o.ready)
        m.d.comb += advance.eq(~c_valid | (sending & ends))
        with m.If(advance):
            m.d.sync += [c_valid.eq(valid), c_elements.eq(elements), c_address.eq(start)]
            m.d.sync += [c_first.eq(first), c_more.eq(count - 1)]
        with m.Elif(sending):
            m.d.sync += [c_first.eq(c_first + more_fit + 1), c_more.eq(c_more - more_fit - 1)]
            m.d.sync += c_address.eq(c_address + ((more_fit + 1) << step_log2))

        b_valid = Signal()
        beat = Signal(WriteBeat(self._config), reset_less=True)
        b_elements = Signal.like(elements)
        b_live = Signal(self._config.vector_width, reset_less=True)
        b_address = Signal(32, reset_less=True)
        b_offset = Signal(exact_log2(bus), reset_less=True)
        with m.If(sending):
            m.d.sync += [b_valid.eq(c_valid), self.o.valid.eq(b_valid)]
            with m.If(c_valid):
                m.d.sync += [
                    b_elements.eq(c_elements >> c_first.shift_left(4)),
                    b_live.eq(Cat(1, low_mask(Mux(ends, c_more, more_fit)[:4], len(b_live)))),
                    b_address.eq(c_address ^ offset),
                    b_offset.eq(offset),
                ]
            with m.If(b_valid):
                spaced, strobes = self._space(m, b_elements, b_live, step_log2)
                m.d.sync += assign(
                    beat,
                    data=spaced << b_offset.shift_left(3),
                    strobes=strobes << b_offset,
                    address=b_address,
                )
        m.d.comb += self.o.payload.eq(beat)
        m.d.comb += self.busy.eq(Cat(*occupied, c_valid, b_valid, self.o.valid).any())
        Assertions(m, platform).offer_holds("write_offer_holds", self.o)
        return m

    def _space(self, m: Module, elements: Expr, live: Expr, step_log2: Expr) -> tuple[Expr, Expr]:
        """Data and strobes, with element n at byte n * step."""
        bus, wide = self._config.bus_bytes, size_log2(self.result.format)
        spaced = Signal(8 * bus)
        strobes = Signal(bus)
        with m.Switch(step_log2):
            for choice in _STEPS_LOG2:
                step = 1 << choice
                size, lanes = min(step, 2), range(min(len(live), max(bus // step, 1)))
                gap = Const(0, step - size)
                with m.Case(choice):
                    m.d.comb += spaced.eq(
                        Cat(
                            (elements.bit_select(16 * n, 8 * size), gap.replicate(8)) for n in lanes
                        )
                    )
                    m.d.comb += strobes.eq(
                        Cat((Cat(live[n], live[n] & wide)[:size], gap) for n in lanes)
                    )
        return spaced, strobes
