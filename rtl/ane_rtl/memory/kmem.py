"""One core's kernel memory, and the KernelDMA lane that fills it."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import SUMS, Config
from ane_arch.sizes import LINE
from ane_rtl.logic import Expr, log2, minimum, wire
from ane_rtl.memory.arbiter import ReadClient
from ane_rtl.memory.sram import sram
from ane_rtl.plan import STREAM
from ane_rtl.streams import moved

POSITION = STREAM + 1
"""Bits in a byte's position in a stream; a skip may land past the end."""
BURST_BYTES = 256
HEADROOM = BURST_BYTES + LINE
"""A reader that needs more must let go of all but the last `kmem_bytes` - HEADROOM bytes."""

Stream = data.StructLayout({"address": 32, "length": STREAM})

Port = wiring.Signature(
    {
        "stream": Out(Stream),
        "other_stream": Out(1),
        "seek": Out(1),
        "target": Out(POSITION),
        "sought": In(1),
        "keep": Out(POSITION),
        "position": Out(POSITION),
        "apart": Out(range(SUMS + 1)),
        "near": In(32),
        "far": In(8),
        "available": In(POSITION),
        "exhausted": In(1),
        "failed": In(1),
    }
)
"""From the reader's side.

Hold `seek` with a `target` until `sought`; `other_stream` says that what is held is of no use.
Bytes from `keep` on are not overwritten. A cycle after `position`, `near` is the four bytes there
and `far` is the byte `apart` further on; they are good below `available`. With `exhausted`,
no more will come, because the stream has ended or, with `failed`, because of a bus error.
"""


class KernelMemory(wiring.Component):
    """A ring that holds a moving part of a stream, and is filled as far ahead as it can hold.

    A seek within what is held takes no time; any other waits for open bursts and starts afresh.
    A bus error is only reported through `exhausted`, so reading ahead never causes a fault.
    `stop` ends reading ahead and forgets the stream. While `peek` is set, `near` shows the word
    at `peek_address` instead.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "port": In(Port),
                "dram": Out(ReadClient(config)),
                "stop": In(1),
                "peek": In(1),
                "peek_address": In(range(config.kmem_bytes)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, port, config = Module(), self.port, self._config
        bus, size = config.bus_bytes, config.kmem_bytes
        request, beats = self.dram.request, self.dram.beats

        # start <= filled <= received <= requested; `filled` stops at the first error.
        active, stream = Signal(), Signal(Stream, reset_less=True)
        start, filled, settled, received, requested = (
            Signal(POSITION, name=name)
            for name in ("start", "filled", "settled", "received", "requested")
        )
        address = wire(m, "address", stream.address + requested, 32)
        to_boundary = BURST_BYTES - address[: log2(BURST_BYTES)]
        to_end = (stream.length - requested + (bus - 1))[:POSITION]
        burst = wire(m, "burst", minimum(to_boundary, to_end)[log2(bus) : log2(BURST_BYTES) + 1])
        in_flight = wire(m, "in_flight", requested - received, POSITION)
        wanted = (
            active
            & ~port.failed
            & ~port.seek
            & (requested < stream.length)
            & (requested + BURST_BYTES <= port.keep + size)
            & (in_flight <= (config.kernel_requests - 1) * BURST_BYTES)
        )
        with m.If(moved(request)):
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
                m.d.sync += port.failed.eq(1)
            with m.Elif(~port.failed):
                m.d.sync += filled.eq(filled + bus)
        m.d.sync += settled.eq(filled)

        target = port.target
        held = (target >= start) & (target <= filled) & (target + size >= requested)
        with m.If(self.stop):
            m.d.sync += active.eq(0)
        with m.Elif(port.seek & active & held & ~port.other_stream):
            m.d.comb += port.sought.eq(1)
        with m.Elif(port.seek & ~self.busy):
            m.d.comb += port.sought.eq(1)
            m.d.sync += [active.eq(1), stream.eq(port.stream), port.failed.eq(0)]
            m.d.sync += [
                n.eq(target & -LINE) for n in (start, filled, settled, received, requested)
            ]
        m.d.comb += [
            self.busy.eq(requested != received),
            port.available.eq(minimum(settled, stream.length)),
            port.exhausted.eq((settled == filled) & (port.failed | (filled >= stream.length))),
        ]
        self._store(m, received, active | port.seek)
        return m

    def _store(self, m: Module, received: Expr, reading: Expr) -> None:
        """Even and odd lines lie in two banks, so any two neighbours can be read at once."""
        config, port, beats = self._config, self.port, self.dram.beats
        line = max(config.bus_bytes, SUMS if config.int8_macs else 0)
        rows = config.kmem_bytes // (2 * line)
        Address = data.StructLayout({"byte": log2(line), "bank": 1, "row": log2(rows)})
        w_address = wire(m, "w_address", received, Address)
        r_address = wire(m, "r_address", Mux(self.peek, self.peek_address, port.position), Address)
        lines = []
        for n in range(2):
            m.submodules[f"bank{n}"] = bank = sram(line, rows)
            read, write = bank.read_port(), bank.write_port(granularity=8 * config.bus_bytes)
            part = w_address.byte[log2(config.bus_bytes) :] if line > config.bus_bytes else 0
            m.d.comb += [
                write.addr.eq(w_address.row),
                write.data.eq(beats.payload.data.replicate(line // config.bus_bytes)),
                write.en.eq((beats.valid & (w_address.bank == n)) << part),
                read.addr.eq(r_address.row + (r_address.bank > n)),
                read.en.eq(reading | self.peek),
            ]
            lines.append(read.data)

        offset = Signal(log2(2 * line), reset_less=True)
        m.d.sync += offset.eq(r_address)

        def word(name: str, index: Expr) -> Expr:
            index = wire(m, f"{name}_index", index, log2(2 * line // 4))
            even, odd = (half.word_select(index[:-1], 32) for half in lines)
            return wire(m, name, Mux(index[-1], odd, even))

        pair = Cat(word("low_word", offset[2:]), word("high_word", offset[2:] + 1))
        m.d.comb += port.near.eq(pair >> offset[:2].shift_left(3))
        if config.int8_macs:
            further = wire(m, "further", offset + port.apart)
            m.d.comb += port.far.eq(word("far_word", further[2:]).word_select(further[:2], 8))
