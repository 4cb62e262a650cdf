"""The planar engine."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_arch import modes
from ane_arch.config import Config
from ane_rtl.fp.wide import Wide
from ane_rtl.layouts import Run
from ane_rtl.lib.lane_array import LaneArray, pitch
from ane_rtl.lib.logic import assign, wire
from ane_rtl.memory.fetcher import Fetch, Fetched
from ane_rtl.pe import planar_lane
from ane_rtl.pe.finisher import Finisher
from ane_rtl.pe.planar_lane import PlanarLane
from ane_rtl.pe.reducer import Reducer
from ane_rtl.plan import PlanarPlan
from ane_rtl.streams import Fifo, Sink, Source, fires, forward
from ane_rtl.vector_unit import VectorUnit

OFFSET_TAG = 1
"""Set on the read of an offset, which the read of its gain follows."""
_RUNS_WAITING = 16
"""Covers the latency of reading source 2."""


class PlanarEngine(wiring.Component):
    """Takes runs of source 1, in any order, and reads source 2 at the same places.

    A run a cycle, or every other cycle in an offset-and-gain task. Latency 20, plus that of
    source 2, plus that of a reduction. `reading` is set while source 2 is still needed.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "plan": In(PlanarPlan),
                "i": Sink(Run(config)),
                "fetches": Source(Fetch(OFFSET_TAG)),
                "fetched": Sink(Fetched(config.vector_width, OFFSET_TAG)),
                "o": Source(Run(config)),
                "reading": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, plan = Module(), self._config, self.plan
        lanes = LaneArray("planar_lane", PlanarLane, config.vector_width)
        m.submodules.waiting = waiting = Fifo(Run(config), _RUNS_WAITING)
        m.submodules.unit = unit = VectorUnit(lanes, planar_lane.LATENCY)
        m.submodules.reducer = reducer = Reducer(config)
        m.submodules.finisher = finisher = Finisher(config)
        has_second = wire(m, "has_second", plan.task_type.matches(*modes.TWO_SOURCES))
        is_gain = wire(m, "is_gain", plan.task_type == modes.TaskType.OFFSET_GAIN)

        place = self.i.payload.place
        offset_asked = Signal()
        asks_offset = wire(m, "asks_offset", is_gain & ~offset_asked)
        m.d.comb += [
            self.fetches.valid.eq(self.i.valid & has_second & waiting.i.ready),
            *assign(self.fetches.payload, group=place.group, channel=place.channel, x=place.x),
            *assign(self.fetches.payload, y=Mux(is_gain, offset_asked, place.y), count=place.count),
            self.fetches.payload.tag.eq(asks_offset),
            self.i.ready.eq(waiting.i.ready & (~has_second | (self.fetches.ready & ~asks_offset))),
            waiting.i.valid.eq(fires(self.i)),
            waiting.i.payload.eq(self.i.payload),
        ]
        with m.If(fires(self.fetches)):
            m.d.sync += offset_asked.eq(asks_offset)

        run = waiting.o.payload
        second = self.fetched.payload
        offset = Signal(16)
        with m.If(self.fetched.valid & second.tag):
            m.d.sync += offset.eq(second.data)
        pairs = (
            (run.data.word_select(n, 16), Mux(is_gain, offset, second.data.word_select(n, 16)))
            for n in range(config.vector_width)
        )
        m.d.comb += [
            unit.i.valid.eq(waiting.o.valid & (~has_second | (self.fetched.valid & ~second.tag))),
            *assign(unit.i.payload, place=run.place, emits=1),
            waiting.o.ready.eq(fires(unit.i)),
            self.fetched.ready.eq(second.tag | fires(unit.i)),
            lanes.i.eq(Cat(pairs)),
            *assign(lanes.shared, plan=plan, gain=second.data),
        ]

        results = unit.o.payload
        m.d.comb += [reducer.plan.eq(plan), finisher.plan.eq(plan), *forward(reducer.o, finisher.i)]
        with m.If(plan.task_type.matches(*modes.REDUCING)):
            m.d.comb += forward(unit.o, reducer.i) + forward(finisher.o, self.o)
        with m.Else():
            stored = (
                results.data.bit_select(n * pitch(Wide), 16) for n in range(config.vector_width)
            )
            m.d.comb += [self.o.valid.eq(unit.o.valid), unit.o.ready.eq(self.o.ready)]
            m.d.comb += assign(self.o.payload, data=Cat(stored), place=results.place)
        m.d.comb += self.reading.eq(waiting.o.valid)
        m.d.comb += self.busy.eq(Cat(self.reading, unit.busy, reducer.busy, finisher.busy).any())
        return m
