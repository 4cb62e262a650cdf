"""Reduces each channel to one number, exactly, so that width and order cannot matter (`ours`)."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_arch.modes import Reduction
from ane_rtl.fp import wide
from ane_rtl.fp.wide import Wide
from ane_rtl.layouts import CHANNEL, GROUP, SIZE, Place
from ane_rtl.lib.lane_array import pitch
from ane_rtl.lib.logic import Expr, assign, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.plan import PlanarPlan
from ane_rtl.streams import Sink, Source

GRID_BITS = 30
"""A term is cut to a multiple of 2 ** -30."""
_TERM_BITS = 62
Total = data.StructLayout(
    {"value": signed(_TERM_BITS + 2 * SIZE + 1), "group": GROUP, "channel": CHANNEL}
)


def WideRun(config: Config) -> data.StructLayout:
    return data.StructLayout({"data": config.vector_width * pitch(Wide), "place": Place})


class Reducer(wiring.Component):
    """A run a cycle; a channel's runs come together, and the one with its last pixel comes last.
    Latency log2(`vector_width`) + 4. Back-pressure stalls every stage."""

    def __init__(self, config: Config) -> None:
        self._width = config.vector_width
        super().__init__(
            {"plan": In(PlanarPlan), "i": Sink(WideRun(config)), "o": Source(Total), "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, plan, run = Module(), self.plan, self.i.payload
        place, adds = run.place, wire(m, "adds", self.plan.reduction == Reduction.SUM)
        m.d.comb += self.i.ready.eq(~self.o.valid | self.o.ready)

        def combine(a: Expr, b: Expr) -> Expr:
            return Mux(adds, a + b, Mux((a < b) == (plan.reduction == Reduction.MAXIMUM), b, a))

        values = [run.data.word_select(n, pitch(Wide)) for n in range(self._width)]
        unused = wire(m, "unused", Mux(adds, 0, values[0]))
        last = (place.y + 1 == plan.in_height) & (place.x + place.count == plan.in_width)
        moves = Signal()
        with pipeline(m, moves, valid=self.i.valid, last=last) as p:
            p.define(group=place.group, channel=place.channel)
            p.stage(
                "l", **{f"value{n}": Mux(place.count > n, v, unused) for n, v in enumerate(values)}
            )
            live = [
                wire(m, f"l_wide{n}", getattr(p, f"value{n}"), Wide) for n in range(self._width)
            ]
            p.define(signs=Cat(value.sign for value in live))
            p.stage("g", **{f"size{n}": _on_grid(value) for n, value in enumerate(live)})
            sizes = [getattr(p, f"size{n}") for n in range(self._width)]
            terms = [Mux(p.signs[n], -size, size) for n, size in enumerate(sizes)]
            while True:
                p.stage(f"t{p.depth}", **{f"term{n}": term for n, term in enumerate(terms)})
                terms = [getattr(p, f"term{n}") for n in range(len(terms))]
                if len(terms) == 1:
                    break
                terms = [combine(a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]

            total = self.o.payload
            started = Signal()
            with m.If(self.i.ready):
                m.d.sync += self.o.valid.eq(p.valid & p.last)
                with m.If(p.valid):
                    value = Mux(started, combine(total.value, terms[0]), terms[0])
                    m.d.sync += assign(total, value=value, group=p.group, channel=p.channel)
                    m.d.sync += started.eq(~p.last)
            m.d.comb += moves.eq(self.i.ready & (self.i.valid | Cat(p.occupied).any()))
            m.d.comb += self.busy.eq(Cat(*p.occupied, self.o.valid).any())
        return m


def _on_grid(value: Expr) -> Expr:
    top = wide.BIAS + _TERM_BITS - GRID_BITS - 1
    places = (top - value.exponent)[:8]
    exact = Mux(
        places[6:].any(), 0, wide.significand(value).shift_left(_TERM_BITS - 11) >> places[:6]
    )
    return Mux(value.exponent > top, (1 << _TERM_BITS) - 1, exact)
