"""One core's KMem, and the KernelDMA lane that fills it.

    kmem[position % kmem_bytes] = dram[stream.address + position]

A stream can be longer than KMem, so KMem is a ring that holds a moving part of it. The reader sees
the stream's bytes by their position, as `ane_golden.streams` does. The ring is `ours`.
"""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import BURST_BYTES, SUMS, Config
from ane_arch.sizes import LINE
from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.logic import Expr, minimum, registered, rotate_right, wire
from ane_rtl.memory.arbiter import ReadClient
from ane_rtl.memory.sram import sram
from ane_rtl.plan import STREAM
from ane_rtl.streams import fires

POSITION = STREAM + 1
"""Bits in a byte's position in a stream; a skip may land past the end."""
HEADROOM = BURST_BYTES + LINE
"""A reader that needs more must let go of all but the last `kmem_bytes` - HEADROOM bytes."""

Stream = data.StructLayout({"address": 32, "length": STREAM})
"""Where one core's kernel stream lies, in bytes."""

SeekPort = wiring.Signature(
    {
        "stream": Out(Stream),
        "other_stream": Out(1),
        "seek": Out(1),
        "target": Out(POSITION),
        "sought": In(1),
        "keep": Out(POSITION),
    }
)
"""From the reader's side. Hold `seek` with a `target` until `sought`; `other_stream` says that what
is held is of no use. Bytes from `keep` on are not overwritten; it may lag a seek by a cycle."""

ReadPort = wiring.Signature(
    {
        "position": Out(POSITION),
        "apart": Out(range(SUMS + 1)),
        "near": In(32),
        "far": In(8),
        "room": In(8),
        "exhausted": In(1),
        "unmapped": In(1),
    }
)
"""From the reader's side. `near` is the four bytes at `position`, and `far` is the byte `apart`
further on; `room` bytes from `position` are good. With `exhausted`, no more will come, because the
stream has ended or, with `unmapped`, because of a bus error. Only a seek may move `position` back.
"""


class KernelMemory(wiring.Component):
    """Fills itself as far ahead as it can hold, with `kernel_requests` bursts in flight. Reads have
    a latency of 1.

    A seek within what is held takes no time; any other waits for open bursts and starts afresh.
    A bus error is only reported through `exhausted`, so reading ahead never causes a fault.
    `stop` ends reading ahead and forgets the stream. While `peek` is set, `near` shows the word
    at `peek_address` instead.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._line = max(config.bus_bytes, 2 * SUMS if config.int8_macs else 0)
        super().__init__(
            {
                "seeks": In(SeekPort),
                "reads": In(ReadPort),
                "dram": Out(ReadClient(config)),
                "stop": In(1),
                "peek": In(1),
                "peek_address": In(range(config.kmem_bytes)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Four positions follow each other through the stream:
        #   start      where the last fresh seek began
        #   filled     the end of the good bytes; it stops at the first bus error
        #   received   the end of what DRAM has answered
        #   requested  the end of what it was asked for, at most a ring ahead of the reader's `keep`
        m, port, config = Module(), self.seeks, self._config
        bus, size = config.bus_bytes, config.kmem_bytes
        request, beats = self.dram.request, self.dram.beats

        active = Signal()
        failed = Signal()
        stream = Signal(Stream, reset_less=True)
        just_sought = registered(m, "just_sought", port.sought)
        start, filled, received, requested = (
            Signal(POSITION, name=name) for name in ("start", "filled", "received", "requested")
        )
        # Requests are at least two cycles apart, so the next one's length has time to settle.
        address = wire(m, "address", stream.address + requested, 32)
        to_boundary = BURST_BYTES - address[: exact_log2(BURST_BYTES)]
        to_end = (stream.length - requested + (bus - 1))[:POSITION]
        burst = registered(
            m, "burst", minimum(to_boundary, to_end)[exact_log2(bus) : exact_log2(BURST_BYTES) + 1]
        )
        in_flight = wire(m, "in_flight", requested - received, POSITION)
        wanted = (
            active
            & ~self.stop
            & ~failed
            & ~port.seek
            & ~just_sought
            & (requested < stream.length)
            & (requested + BURST_BYTES <= port.keep + size)
            & (in_flight <= (config.kernel_requests - 1) * BURST_BYTES)
        )
        with m.If(fires(request)):
            m.d.sync += request.valid.eq(0)
        with m.If(wanted & ~request.valid):
            m.d.sync += [
                request.valid.eq(1),
                request.payload.address.eq(address),
                request.payload.beats_minus_1.eq(burst - 1),
                requested.eq(requested + burst * bus),
            ]
        with m.If(beats.valid):
            m.d.sync += received.eq(received + bus)
            with m.If(beats.payload.error):
                m.d.sync += failed.eq(1)
            with m.Elif(~failed):
                m.d.sync += filled.eq(filled + bus)

        target = port.target
        held = (target >= start) & (target <= filled) & (target + size >= requested)
        with m.If(self.stop):
            m.d.sync += active.eq(0)
        with m.Elif(port.seek & active & held & ~port.other_stream):
            m.d.comb += port.sought.eq(1)
        with m.Elif(port.seek & ~self.busy):
            m.d.comb += port.sought.eq(1)
            m.d.sync += [active.eq(1), stream.eq(port.stream), failed.eq(0)]
            m.d.sync += [n.eq(target & -LINE) for n in (start, filled, received, requested)]
        m.d.comb += self.busy.eq(requested != received)
        self._store(m, received, active)
        self._tell_room(m, filled, stream, failed)

        in_order = (start <= filled) & (filled <= received) & (received <= requested)
        Assertions(m, platform).always("kmem_positions_are_in_order", in_order)
        return m

    def _tell_room(self, m: Module, filled: Expr, stream: Expr, failed: Expr) -> None:
        """The banks show the line of the last cycle's position, and the line after it."""
        port, reads = self.seeks, self.reads
        limit = Signal.like(reads.room, name="limit")
        has_room = Signal()
        in_banks = wire(m, "in_banks", (reads.position & -self._line) + 2 * self._line)
        end = wire(m, "end", minimum(filled, stream.length))
        stopped = failed | (filled >= stream.length)
        m.d.sync += [
            limit.eq(minimum(end, in_banks)),
            has_room.eq(~port.sought & (end >= reads.position)),
            reads.exhausted.eq(~port.sought & stopped & (end <= in_banks)),
        ]
        m.d.comb += [
            reads.room.eq(Mux(has_room, limit - reads.position, 0)),
            reads.unmapped.eq(failed & (reads.position < stream.length)),
        ]

    def _store(self, m: Module, received: Expr, reading: Expr) -> None:
        """Even and odd lines lie in two banks, so any two neighbours can be read at once."""
        config, port, beats, line = self._config, self.reads, self.dram.beats, self._line
        rows = config.kmem_bytes // (2 * line)
        Address = data.StructLayout({"byte": exact_log2(line), "bank": 1, "row": exact_log2(rows)})
        w_address = wire(m, "w_address", received, Address)
        r_address = wire(m, "r_address", Mux(self.peek, self.peek_address, port.position), Address)
        lines = []
        for n in range(2):
            m.submodules[f"bank{n}"] = bank = sram(line, rows)
            read = bank.read_port()
            write = bank.write_port(granularity=8 * config.bus_bytes)
            part = w_address.byte[exact_log2(config.bus_bytes) :] if line > config.bus_bytes else 0
            m.d.comb += [
                write.addr.eq(w_address.row),
                write.data.eq(beats.payload.data.replicate(line // config.bus_bytes)),
                write.en.eq((beats.valid & (w_address.bank == n)) << part),
                read.addr.eq(r_address.row + (r_address.bank > n)),
                read.en.eq(reading | self.peek),
            ]
            lines.append(read.data)

        offset = wire(m, "offset", r_address, exact_log2(2 * line))

        def word(name: str, index: Expr) -> Expr:
            index = wire(m, f"{name}_index", index, exact_log2(2 * line // 4))
            even, odd = (half.word_select(index[:-1], 32) for half in lines)
            return wire(m, name, Mux(index[-1], odd, even))

        # Each byte of a word comes from the first word that has it at or after the position.
        unrotated = Cat(
            word(f"word{n}", offset[2:] + (offset[:2] > n)).word_select(n, 8) for n in range(4)
        )
        m.d.comb += port.near.eq(rotate_right(wire(m, "unrotated", unrotated), offset[:2], 8))
        if config.int8_macs:
            further = wire(m, "further", offset + port.apart)
            m.d.comb += port.far.eq(word("far_word", further[2:]).word_select(further[:2], 8))
