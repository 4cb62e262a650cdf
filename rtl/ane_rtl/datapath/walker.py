"""The walker: the loop nest of the tasks that do not use the MAC lanes.

    for each channel, row and run of the tile:
        for each tap (input channel, j, i) of the window:
            fetch the run at y * stride + j - pad_top, x * stride + i - pad_left

An elementwise task has one tap. The golden twins are `_terms` in `ane_golden.neural`, and `_fold`
in `ane_golden.planar`.
"""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from ane_rtl.layouts import CHANNEL, Place, Tile
from ane_rtl.lib import loops
from ane_rtl.lib.logic import assign, struct
from ane_rtl.memory.fetcher import Fetch
from ane_rtl.ne.taps import TapCounter, input_position
from ane_rtl.plan import Geometry, Tiling
from ane_rtl.streams import Sink, Source, fires

TermTag = data.StructLayout({"place": Place, "first": 1, "last": 1})
"""Rides with a fetch: the outputs that it is for, and whether it is their first or last tap."""


class Walker(wiring.Component):
    """Asks for a tap a cycle, with no latency. A tile is taken with its last fetch."""

    geometry: In(Geometry)
    tiling: In(Tiling)
    tiles: Sink(Tile)
    o: Source(Fetch(TermTag))

    def elaborate(self, platform: object) -> Module:
        # With `own_channels`, output channel o reads `fan_in` inputs from o * fan_in on. Adding
        # `fan_in` to `input_base` after each channel saves that multiplication.
        m, geometry, tile = Module(), self.geometry, self.tiles.payload
        m.submodules.counter = counter = TapCounter()
        channels = loops.Loop(m, "channel", Mux(self.tiling.by_channel, 1, geometry.channels))
        rows = loops.Loop(m, "row", tile.height)
        columns = loops.Loop(m, "column", tile.width, self.tiling.run_limit)
        input_base = Signal(CHANNEL)

        place = struct(
            m,
            "place",
            Place,
            group=tile.group,
            channel=tile.channel + channels.index,
            y=tile.y + rows.index,
            x=tile.x + columns.index,
            count=columns.size(),
        )
        m.d.comb += [
            counter.geometry.eq(geometry),
            counter.next.eq(fires(self.o)),
            self.o.valid.eq(self.tiles.valid),
            *assign(
                self.o.payload,
                group=tile.group,
                channel=tile.channel + input_base + counter.channel,
                y=input_position(geometry.y, place.y, counter.row),
                x=input_position(geometry.x, place.x, counter.column),
                count=place.count,
            ),
            *assign(self.o.payload.tag, place=place, first=counter.first, last=counter.last),
        ]
        with m.If(fires(self.o) & counter.last):
            loops.advance(m, channels, rows, columns)
            with m.If(loops.all_last(rows, columns)):
                follows = geometry.own_channels & ~channels.last
                m.d.sync += input_base.eq(Mux(follows, input_base + geometry.fan_in, 0))
                m.d.comb += self.tiles.ready.eq(channels.last)
        return m
