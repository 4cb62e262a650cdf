"""Reads part of a row of a source from L2."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import Config
from ane_rtl.layouts import CHANNEL, GROUP, POSITION, SIZE, Origin
from ane_rtl.lib.logic import Expr, assign, minimum, rotate_right, struct, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.memory import l2
from ane_rtl.memory.locate import locate, size_log2
from ane_rtl.plan import SourcePlan
from ane_rtl.streams import Fifo, Sink, Source, fires

LANE = 9
"""Bits in a number of lanes."""
_READS_AHEAD = 4


def Fetch(tag: ShapeLike) -> data.StructLayout:
    """`count` elements from column `x`, for the lanes from `lane` up."""
    index = {"group": GROUP, "channel": CHANNEL, "y": POSITION, "x": POSITION}
    return data.StructLayout({**index, "count": LANE, "lane": LANE, "tag": tag})


def Fetched(lanes: int, tag: ShapeLike) -> data.StructLayout:
    """A halfword a lane. Lanes outside `low` to `high` - 1 were not asked for, or are padding."""
    return data.StructLayout({"data": 16 * lanes, "low": LANE, "high": LANE, "tag": tag})


def fetch_limit(config: Config, element: Expr, strided: Expr) -> Expr:
    """The largest `count` that one fetch can serve."""
    return l2.reach(config) >> (size_log2(element) + strided)


class Fetcher(wiring.Component):
    """Clips a request to the source, applies broadcast and transposition, and reads it.

    Latency 8; a request a cycle while L2 grants its port. `strided` takes every other column.
    A transposed source gives one element a request, unless it is broadcast along W. A source
    that is broadcast along W serves `vector_width` lanes from lane 0, without padding.
    """

    def __init__(self, config: Config, lanes: int, tag: ShapeLike) -> None:
        self._config, self._lanes, self._tag = config, lanes, tag
        super().__init__(
            {
                "source": In(SourcePlan),
                "strided": In(1),
                "origin": In(Origin),
                "i": Sink(Fetch(tag)),
                "o": Source(Fetched(lanes, tag)),
                "l2": Out(l2.ReadPort(config)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # L2 is asked only when there is room for its answer, so back-pressure stops at the FIFOs.
        m, source, ask = Module(), self.source, self.i.payload
        step_log2 = wire(m, "step_log2", size_log2(source.format) + self.strided)
        Read = data.StructLayout(
            {
                "rotation": range(self._config.l2_width),
                "low": LANE,
                "high": LANE,
                "tag": self._tag,
            }
        )
        with pipeline(m, self.i.ready, valid=self.i.valid, ask=ask) as p:
            p.stage(
                "e",
                before=Mux(ask.x < 0, (self.strided - ask.x) >> self.strided, 0)[:LANE],
                until=(source.width - ask.x + self.strided) >> self.strided,
                in_row=(ask.y >= 0) & (ask.y < source.height),
            )
            covered = Mux(p.in_row & (p.until > 0), minimum(p.until, p.ask.count), 0)
            p.stage(
                "c",
                low=(p.ask.lane + p.before)[:LANE],
                high=(p.ask.lane + covered)[:LANE],
                x=(p.ask.x + (p.before << self.strided))[:SIZE],
            )
            p.define(tag=p.ask.tag)
            index = (
                p.ask.group,
                Mux(source.broadcast_c, 0, p.ask.channel),
                Mux(source.broadcast_y, 0, p.ask.y - self.origin.y)[:SIZE],
                Mux(source.broadcast_x, 0, p.x - self.origin.x)[:SIZE],
            )
            bits = exact_log2(self._config.l2_bytes)
            locate(m, p, source.l2, source.format, index, source.transposed, bits)
            next_read = struct(
                m,
                "a_read",
                Read,
                rotation=p.address - (p.low << step_log2),
                low=p.low,
                high=p.high,
                tag=p.tag,
            )
            address, next_valid, occupied = p.address, p.valid, p.occupied

        m.submodules.reads = reads = Fifo(Read, _READS_AHEAD)
        m.submodules.rows = rows = Fifo(len(self.l2.data), _READS_AHEAD)
        read = reads.o.payload
        leaves = wire(m, "leaves", fires(rows.o))
        m.d.comb += [
            self.l2.request.eq(next_valid & reads.i.ready),
            self.l2.address.eq(address),
            self.i.ready.eq(self.l2.grant | ~next_valid),
            reads.i.valid.eq(self.l2.grant),
            reads.i.payload.eq(next_read),
            rows.i.payload.eq(self.l2.data),
            rows.o.ready.eq(~self.o.valid | self.o.ready),
            reads.o.ready.eq(leaves),
            self.busy.eq(Cat(*occupied, reads.o.valid, self.o.valid).any()),
        ]
        m.d.sync += rows.i.valid.eq(self.l2.grant)

        elements = Signal(16 * self._lanes, reset_less=True)
        rest = Signal(Read, reset_less=True)
        rotated = wire(m, "rotated", rotate_right(rows.o.payload, read.rotation, 8))
        m.d.sync += self.o.valid.eq(rows.o.valid | (self.o.valid & ~self.o.ready))
        with m.If(leaves):
            m.d.sync += rest.eq(read)
            self._pick(m, elements, rotated, step_log2)
        m.d.comb += assign(
            self.o.payload, data=elements, low=rest.low, high=rest.high, tag=rest.tag
        )
        return m

    def _pick(self, m: Module, elements: Signal, row: Expr, step_log2: Expr) -> None:
        width = self._config.l2_width
        ring = Cat(row, row[:8])

        def every(step: int, lanes: int) -> Expr:
            return Cat(ring.bit_select(8 * (n * step % width), 16) for n in range(lanes))

        with m.If(self.source.broadcast_x):
            m.d.sync += elements.eq(every(0, self._config.vector_width))
        for choice in range(3):
            with m.Elif(step_log2 == choice):
                m.d.sync += elements.eq(every(1 << choice, self._lanes))
