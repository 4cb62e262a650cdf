"""The L1 window: the input under a work unit for one tap, which all cores share."""

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_rtl.fp import wide
from ane_rtl.lib import loops
from ane_rtl.lib.lane_array import Lane, LaneArray, pitch
from ane_rtl.lib.logic import assign, maximum, struct, wire
from ane_rtl.memory.fetcher import LANE, Fetch, Fetched, fetch_limit
from ane_rtl.ne.mac_lane import Factor
from ane_rtl.ne.steps import FillTag, Tap
from ane_rtl.plan import Geometry
from ane_rtl.streams import Sink, Source, fires

Control = data.StructLayout(
    {"low": LANE, "high": LANE, "tag": FillTag, "format": 2, "relu": 1, "shows_ones": 1}
)
_ONE = wide.Operand.const({"significand": 1 << 10, "exponent": wide.HALF_BIAS})


class WindowCell(Lane):
    """Keeps one lane's element, or zero if no read of the window covers that lane."""

    i: In(16)
    shared: In(Control)
    o: Out(Factor)

    def elaborate(self, platform: object) -> Module:
        m, control = Module(), self.shared
        element = Signal(16, reset_less=True)
        extra = Signal(8, reset_less=True)
        covered = wire(m, "covered", (self.index >= control.low) & (self.index < control.high))
        m.d.sync += [
            element.eq(
                Mux(covered & ~control.tag.extra, self.i, Mux(control.tag.first, 0, element))
            ),
            extra.eq(Mux(covered & control.tag.extra, self.i, Mux(control.tag.first, 0, extra))),
        ]
        operand = wide.unpack(m, "operand", element, control.format)
        rectified = wide.rectified(m, "rectified", operand, control.relu)
        m.d.comb += self.o.operand.eq(Mux(control.shows_ones, _ONE, rectified))
        m.d.comb += self.o.extra.eq(Mux(control.relu & extra[-1], 0, extra))
        return m


class Window(wiring.Component):
    """Splits each tap into reads, a row of the unit or less at a time, and puts the answers
    together. One window is filled while the one before is in use, so a tap takes a cycle a read.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "geometry": In(Geometry),
                "format": In(2),
                "relu": In(1),
                "taps": Sink(Tap),
                "fetches": Source(Fetch(FillTag)),
                "fetched": Sink(Fetched(config.lanes, FillTag)),
                "o": Source(config.lanes * pitch(Factor)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._split(m)
        m.submodules.cells = cells = LaneArray("window_cell", WindowCell, self._config.lanes)
        answer = self.fetched.payload
        complete = Signal()
        is_ones = Signal()
        m.d.comb += [
            cells.capture.eq(complete & (~self.o.valid | self.o.ready)),
            self.fetched.ready.eq(~complete | cells.capture),
            cells.step.eq(fires(self.fetched)),
            cells.i.eq(answer.data),
            *assign(cells.shared, low=answer.low, high=answer.high, tag=answer.tag),
            *assign(cells.shared, format=self.format, relu=self.relu, shows_ones=is_ones),
            self.o.payload.eq(cells.o),
        ]
        m.d.sync += self.o.valid.eq(cells.capture | (self.o.valid & ~self.o.ready))
        with m.If(cells.step):
            m.d.sync += [complete.eq(answer.tag.last), is_ones.eq(answer.tag.ones)]
        with m.Elif(cells.capture):
            m.d.sync += complete.eq(0)
        return m

    def _split(self, m: Module) -> None:
        tap, geometry = self.taps.payload, self.geometry
        limit = wire(m, "limit", fetch_limit(self._config, self.format, geometry.x.strided))
        rows = loops.Loop(m, "row", maximum(tap.patch.rows, Const(1)))
        columns = loops.Loop(m, "column", tap.patch.columns, limit)
        last = loops.all_last(rows, columns)
        tag = struct(m, "tag", FillTag, ones=tap.tag.ones, extra=tap.tag.extra)
        m.d.comb += [
            tag.first.eq(tap.tag.first & rows.first & columns.first),
            tag.last.eq(tap.tag.last & last),
            self.fetches.valid.eq(self.taps.valid),
            *assign(
                self.fetches.payload,
                group=tap.group,
                channel=tap.channel,
                y=tap.y + (rows.index << geometry.y.strided),
                x=tap.x + (columns.index << geometry.x.strided),
                count=columns.size(),
                lane=(rows.index << tap.patch.width_log2) + columns.index,
                tag=tag,
            ),
        ]
        with m.If(fires(self.fetches)):
            loops.advance(m, rows, columns)
            m.d.comb += self.taps.ready.eq(last)
