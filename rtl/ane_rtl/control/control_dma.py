"""ControlDMA: fetches a job's descriptors, and turns their packets into register writes."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import Config
from ane_arch.descriptor import Packet
from ane_arch.faults import FaultCode
from ane_arch.task import BLOCKS, HEADER, HEADER_WORDS, Task
from ane_rtl.control.register_bus import bits
from ane_rtl.layouts import FAULT, Launch, ReadBeat
from ane_rtl.lib.logic import Expr, assign, wire
from ane_rtl.memory.arbiter import ReadClient
from ane_rtl.streams import Fifo, Sink, Source, fires

RegisterWrite = data.StructLayout({"address": HEADER.bit_length(), "value": 32})
"""Header word n is written to HEADER + 4n."""
Loaded = data.StructLayout({"fault": FAULT, "last": 1})

_BEATS_AHEAD = 4


class ControlDma(wiring.Component):
    """A word a cycle. Three length-minus-one counters end a packet, a descriptor and the job.

    Once a descriptor's last write is out, `loaded` is offered, and nothing more is written until
    it is taken. A malformed descriptor is read to its end, and `loaded` names its lowest fault.
    `launch` needs a `task_count` of at least 1; `base` is BAR 0.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "launch": Sink(Launch),
                "base": In(32),
                "dram": Out(ReadClient(config)),
                "writes": Source(RegisterWrite, always_ready=True),
                "loaded": Source(Loaded),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address = Signal(32)
        words_minus_1 = Signal(9)
        tasks_minus_1 = Signal(16)
        word_counter = Signal(9)
        task_counter = Signal(16)
        begins = Signal()
        last_word = wire(m, "last_word", word_counter == words_minus_1)
        arrives, word, failed = self._fetch(m, begins, address, words_minus_1, last_word)

        target = Signal(24)
        packet_minus_1 = Signal(6)
        packet_counter = Signal(6)
        in_header = Signal()
        in_packet = Signal()
        long_header = Signal()
        next_offset = Signal(32)
        next_minus_1 = Signal(9)
        fetch_error = Signal()
        unknown = Signal()
        known = Cat((target >= a // 4) & (target < a // 4 + n) for a, n in BLOCKS.values()).any()

        def header(field: Expr, register: Signal) -> None:
            with m.If(word_counter == (field.address - HEADER) // 4):
                m.d.sync += register.eq(bits(word, field))

        m.d.sync += self.writes.valid.eq(arrives & (in_header | (in_packet & known)))
        with m.If(arrives):
            destination = Mux(in_header, HEADER // 4 + word_counter, target).shift_left(2)
            m.d.sync += assign(self.writes.payload, address=destination, value=word)
            m.d.sync += [word_counter.eq(word_counter + 1), fetch_error.eq(fetch_error | failed)]
            with m.If(in_header):
                header(Task.next_words_minus_1, next_minus_1)
                header(Task.next_offset, next_offset)
                header(Task.has_kernel_writer, long_header)
                m.d.sync += in_header.eq(word_counter != HEADER_WORDS - 1 + long_header)
            with m.Elif(in_packet):
                m.d.sync += [target.eq(target + 1), unknown.eq(unknown | ~known)]
                m.d.sync += packet_counter.eq(packet_counter + 1)
                m.d.sync += in_packet.eq(packet_counter != packet_minus_1)
            with m.Else():
                m.d.sync += [in_packet.eq(1), packet_counter.eq(0)]
                m.d.sync += target.eq(bits(word, Packet.word_address))
                m.d.sync += packet_minus_1.eq(bits(word, Packet.count_minus_1))

        loaded = self.loaded.payload
        m.d.comb += loaded.last.eq(task_counter == tasks_minus_1)
        with m.If(fetch_error):
            m.d.comb += loaded.fault.eq(FaultCode.FETCH_ERROR)
        with m.Elif(unknown):
            m.d.comb += loaded.fault.eq(FaultCode.UNKNOWN_REGISTER)
        with m.Elif(in_header | in_packet):
            m.d.comb += loaded.fault.eq(FaultCode.PACKET_OVERRUN)

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.launch.ready.eq(1)
                with m.If(self.launch.valid):
                    launch = self.launch.payload
                    m.d.sync += [address.eq(launch.address), words_minus_1.eq(launch.words_minus_1)]
                    m.d.sync += [tasks_minus_1.eq(launch.task_count - 1), task_counter.eq(0)]
                    m.next = "begin"
            with m.State("begin"):
                m.d.comb += begins.eq(1)
                m.d.sync += [word_counter.eq(0), in_header.eq(1), in_packet.eq(0)]
                m.d.sync += [fetch_error.eq(0), unknown.eq(0)]
                m.next = "decode"
            with m.State("decode"), m.If(arrives & last_word):
                m.next = "last_write"
            with m.State("last_write"):
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.loaded.valid.eq(1)
                with m.If(self.loaded.ready & (loaded.last | loaded.fault.any())):
                    m.next = "idle"
                with m.Elif(self.loaded.ready):
                    m.d.sync += [
                        address.eq(self.base + (next_offset & -4)),
                        task_counter.eq(task_counter + 1),
                    ]
                    m.d.sync += words_minus_1.eq(next_minus_1)
                    m.next = "begin"
        return m

    def _fetch(
        self, m: Module, begins: Expr, address: Expr, words_minus_1: Expr, last_word: Expr
    ) -> tuple[Expr, Expr, Expr]:
        """The descriptor's words: whether one arrives, the word, and whether its read failed."""
        m.submodules.beats = beats = Fifo(ReadBeat(self._config), _BEATS_AHEAD)
        request, beat_bits = self.dram.request, exact_log2(self._config.bus_bytes)
        line = Signal(32 - beat_bits)
        lines_left = Signal(9)
        within = Signal(beat_bits - 2)
        promised = Signal(range(_BEATS_AHEAD + 1))
        m.d.comb += [
            request.valid.eq((lines_left != 0) & (promised != _BEATS_AHEAD)),
            request.payload.address.eq(line.shift_left(beat_bits)),
            beats.i.valid.eq(self.dram.beats.valid),
            beats.i.payload.eq(self.dram.beats.payload),
            beats.o.ready.eq(within.all() | last_word),
        ]
        m.d.sync += promised.eq(promised + fires(request) - fires(beats.o))
        with m.If(fires(request)):
            m.d.sync += [line.eq(line + 1), lines_left.eq(lines_left - 1)]
        with m.If(beats.o.valid):
            m.d.sync += within.eq(within + 1)
        with m.If(begins):
            m.d.sync += Cat(within, line).eq(address[2:])
            m.d.sync += lines_left.eq((address[2:beat_bits] + words_minus_1 >> len(within)) + 1)
        word = wire(m, "word", beats.o.payload.data.word_select(within, 32))
        return beats.o.valid, word, beats.o.payload.error
