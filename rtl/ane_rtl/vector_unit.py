"""An array of pipelined lanes behind a pair of streams."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_rtl.layouts import Place
from ane_rtl.lib.lane_array import LaneArray
from ane_rtl.lib.logic import wire
from ane_rtl.streams import Fifo, Sink, Source, fires

_PLACES = 129
"""More than any lane has stages, and enough that synthesis prefers block RAM."""


class VectorUnit(wiring.Component):
    """Carries each run's place alongside lanes of `latency` stages. The owner drives the lanes'
    inputs in the cycle in which `i` fires; a run without `emits` gives no output.

    Latency `latency` + 2, a run a cycle. Back-pressure freezes the lanes, and `i.ready` does not
    depend on `o.ready`. `tick` clocks the lanes while they are empty.
    """

    def __init__(self, lanes: LaneArray, latency: int) -> None:
        if not 1 <= latency < _PLACES - 1:
            raise ValueError(f"latency must be from 1 to {_PLACES - 2}, not {latency}")
        self._lanes, self._latency = lanes, latency
        self._result = data.StructLayout({"data": len(lanes.o), "place": Place})
        super().__init__(
            {
                "i": Sink(data.StructLayout({"place": Place, "emits": 1})),
                "o": Source(self._result),
                "tick": In(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Lanes have no handshake. A shift register tracks which of their stages hold a result,
        # and a FIFO holds those results' places, which saves a register for them in each stage.
        m = Module()
        m.submodules.lanes = lanes = self._lanes
        m.submodules.places = places = Fifo(Place, _PLACES, block_ram=True)
        m.submodules.results = results = Fifo(self._result, 2)

        emitting = Signal(self._latency + 1)
        entering = wire(m, "entering", fires(self.i) & self.i.payload.emits)
        with m.If(results.i.ready):
            m.d.sync += emitting.eq(Cat(entering, emitting))
        m.d.comb += [
            self.i.ready.eq(results.i.ready),
            lanes.step.eq(results.i.ready & (self.i.valid | emitting.any() | self.tick)),
            lanes.capture.eq(results.i.ready & emitting[-2]),
            places.i.valid.eq(entering),
            places.i.payload.eq(self.i.payload.place),
            places.o.ready.eq(fires(results.i)),
            results.i.valid.eq(emitting[-1]),
            results.i.payload.data.eq(lanes.o),
            results.i.payload.place.eq(places.o.payload),
            self.busy.eq(emitting.any() | results.o.valid),
        ]
        wiring.connect(m, results.o, wiring.flipped(self.o))
        return m
