"""The source TileDMA: copies a box of a source from DRAM to L2.

    l2[group, c, y - box.y, x - box.x] = dram[group, c, y, x]       for each c, y and x of the box

Each side has its own strides (locate.py). `ane_golden.access.View.in_dram` is the golden twin.
"""

from itertools import product

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import BURST_BYTES, Config
from ane_rtl.layouts import CHANNEL, GROUP, SIZE, Frontier, ReadBeat, ReadRequest, WriteBeat
from ane_rtl.lib import loops
from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.logic import Expr, assign, low_mask, registered, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.memory.locate import locate, size_log2
from ane_rtl.plan import SourcePlan
from ane_rtl.streams import Fifo, Sink, Source, fires

_AXI_PAGE = 4096
"""No burst may cross a multiple of this."""

Box = data.StructLayout(
    {
        "group": GROUP,
        "channel": CHANNEL,
        "y": SIZE,
        "x": CHANNEL,
        "channels": CHANNEL,
        "height": SIZE,
        "width": CHANNEL,
    }
)
"""As stored, and not empty. Its first row and column go to the start of the area in L2."""


class SourceDma(wiring.Component):
    """Asks for a row every other cycle, with `tile_requests` bursts in flight, and writes each beat
    to L2 two cycles after it arrives. Neither `beats` nor `l2` can stall.

    `source` and the box must hold while `busy`. `error` pulses with each beat that failed; the
    transfer goes on. `frontier` counts from the cycle after a box is offered.

    registers      hold
    s_*, p_*, a_*  a row's addresses in DRAM and in L2 (locate.py)
    r_*            and how many beats it touches
    b_*            what is left of it to ask for
    rows           the rows that have been asked for, until they land
    l_*, w_*       a beat: shifted to its first element, and then without other channels' elements
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "source": In(SourcePlan),
                "i": Sink(Box),
                "request": Source(ReadRequest),
                "beats": Sink(ReadBeat(config), always_ready=True),
                "l2": Source(WriteBeat(config), always_ready=True),
                "frontier": Out(Frontier),
                "error": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Two halves, joined by a FIFO of rows. One cuts each row into bursts; the other knows from
        # the oldest row where a beat belongs, since DRAM answers in order. A row of an interleaved
        # source is read whole, and the other channels' elements are dropped as it lands.
        m, source, box = Module(), self.source, self.i.payload
        beat_bits, l2_bits = exact_log2(self._config.bus_bytes), exact_log2(self._config.l2_bytes)
        # A row's elements lie 2**step_log2 bytes apart, from `offset` in its first beat. Here and
        # below, `more` counts the elements after the first.
        step_log2 = size_log2(source.format) + source.dram.interleave_log2
        step_log2 = registered(m, "step_log2", step_log2)
        Row = data.StructLayout({"offset": beat_bits, "l2": l2_bits, "more": CHANNEL})
        m.submodules.rows = rows = Fifo(Row, self._config.tile_requests)

        y, c = loops.Loop(m, "y", box.height), loops.Loop(m, "c", box.channels)
        advance = Signal()
        with m.If(self.i.valid & advance):
            loops.advance(m, y, c)
            m.d.comb += self.i.ready.eq(loops.all_last(y, c))
        channel = wire(m, "channel", box.channel + c.index, CHANNEL)
        with pipeline(m, advance) as staged:
            index = (box.group, channel, y.index, Cat(0))
            locate(m, staged, source.l2, source.format, index, bits=l2_bits)
            l2_address = staged.address
        with pipeline(m, advance, valid=self.i.valid, more=(box.width - 1)[:CHANNEL]) as p:
            locate(m, p, source.dram, source.format, (box.group, channel, box.y + y.index, box.x))
            last_element = p.address[:beat_bits] + (p.more << step_log2)
            p.stage("r", beats=last_element[beat_bits:] + 1, l2=l2_address)
            address, beats, row_valid, occupied = p.address, p.beats, p.valid, p.occupied
            m.d.comb += assign(rows.i.payload, offset=address, l2=p.l2, more=p.more)

        asking = self._ask(m, fires(rows.i), address[beat_bits:], beats)
        m.d.comb += [rows.i.valid.eq(row_valid & ~asking), advance.eq(~row_valid | fires(rows.i))]
        landing = self._land(m, rows.o, step_log2)
        m.d.comb += self.busy.eq(Cat(self.i.valid, *occupied, rows.o.valid, *landing).any())
        if self._config.tile_streaming:
            self._follow(m, fires(rows.o))

        check, burst = Assertions(m, platform), self.request.payload
        last_beat = burst.address % _AXI_PAGE + burst.beats_minus_1.shift_left(beat_bits)
        check.always("read_stays_in_its_page", last_beat < _AXI_PAGE, when=self.request.valid)
        return m

    def _ask(self, m: Module, starts: Expr, first_beat: Expr, beats: Expr) -> Expr:
        """Cuts a row into bursts, and gives whether any are left. They end on multiples of their
        greatest length, and so never cross 4 KiB."""
        beat_bits = exact_log2(self._config.bus_bytes)
        b_next = Signal(32 - beat_bits, reset_less=True)
        b_left = Signal.like(beats, reset_less=True)
        b_valid = Signal()
        burst_beats = BURST_BYTES >> beat_bits
        to_boundary = wire(m, "to_boundary", burst_beats - b_next[: exact_log2(burst_beats)], 5)
        in_flight = Signal(range(self._config.tile_requests + 1))
        answered = self.beats.valid & self.beats.payload.last
        m.d.sync += in_flight.eq(in_flight + fires(self.request) - answered)
        is_last = wire(m, "is_last", b_left <= to_boundary)
        length = wire(m, "length", Mux(is_last, b_left, to_boundary), 5)
        m.d.comb += [
            self.request.valid.eq(b_valid & (in_flight != self._config.tile_requests)),
            self.request.payload.address.eq(b_next.shift_left(beat_bits)),
            self.request.payload.beats_minus_1.eq(length - 1),
        ]
        with m.If(starts):
            m.d.sync += [b_next.eq(first_beat), b_left.eq(beats), b_valid.eq(1)]
        with m.Elif(fires(self.request)):
            m.d.sync += [b_next.eq(b_next + to_boundary), b_left.eq(b_left - to_boundary)]
            m.d.sync += b_valid.eq(~is_last)
        return b_valid

    def _follow(self, m: Module, row_arrives: Expr) -> None:
        """Count the rows again as they land. A row shows as staged once L2 has it."""
        box, frontier = self.i.payload, self.frontier
        y, c = loops.Loop(m, "landed_y", box.height), loops.Loop(m, "landed_c", box.channels)
        lands = registered(m, "w_row_ends", registered(m, "l_row_ends", row_arrives))
        pending = Signal()
        with m.If(self.i.valid):
            m.d.sync += pending.eq(1)
        with m.If(lands):
            loops.advance(m, y, c)
            m.d.sync += pending.eq(~loops.all_last(y, c))
        m.d.sync += frontier.loading.eq(self.i.valid | pending)
        m.d.sync += assign(frontier, y=box.y + y.index, channel=box.channel + c.index)

    def _land(self, m: Module, rows: Expr, step_log2: Expr) -> list[Expr]:
        """Pick the row's elements out of each beat, and write them side by side."""
        bus, row, wide = self._config.bus_bytes, rows.payload, size_log2(self.source.format)
        done = Signal(CHANNEL)
        continues = Signal()
        # In a row's later beats, only the channel's place among those interleaved is left.
        phase = Mux(continues, low_mask(step_log2, 4), -1)
        offset = wire(m, "offset", row.offset & phase, exact_log2(bus))
        more_fit = wire(m, "more_fit", ~offset >> step_log2)
        more = wire(m, "more", row.more - done, CHANNEL)
        ends = wire(m, "ends", more <= more_fit)
        with m.If(self.beats.valid):
            m.d.comb += [rows.ready.eq(ends), self.error.eq(self.beats.payload.error)]
            m.d.sync += [done.eq(Mux(ends, 0, done + more_fit + 1)), continues.eq(~ends)]

        l_valid = Signal()
        l_more = Signal(exact_log2(bus), reset_less=True)
        l_beat = Signal(WriteBeat(self._config), reset_less=True)
        w_beat = Signal.like(l_beat)
        m.d.sync += [l_valid.eq(self.beats.valid), self.l2.valid.eq(l_valid)]
        with m.If(self.beats.valid):
            m.d.sync += l_more.eq(Mux(ends, more, more_fit))
            m.d.sync += l_beat.data.eq(self.beats.payload.data >> offset.shift_left(3))
            m.d.sync += l_beat.address.eq(row.l2 + (done << wide))
        with m.If(l_valid):
            last_byte = Mux(wide, Cat(1, l_more), l_more)[: exact_log2(bus)]
            m.d.sync += [w_beat.eq(l_beat), w_beat.strobes.eq(Cat(1, low_mask(last_byte, bus)))]
            with m.Switch(Cat(wide, self.source.dram.interleave_log2)):
                for is_wide, interleave_log2 in product((0, 1), (1, 2, 3)):
                    with m.Case(is_wide | interleave_log2 << 1):
                        bits = 8 << is_wide
                        firsts = range(0, 8 * bus, bits << interleave_log2)
                        m.d.sync += w_beat.data.eq(Cat(l_beat.data[n : n + bits] for n in firsts))
        m.d.comb += self.l2.payload.eq(w_beat)
        return [l_valid, self.l2.valid]
