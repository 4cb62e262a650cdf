"""Turns the requests of `protocol` into word accesses."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_fpga.board.protocol import MOST_WORDS, Command, Status
from ane_rtl.lib.logic import Expr
from ane_rtl.streams import Sink, Source

WordBus = wiring.Signature(
    {
        "valid": Out(1),
        "address": Out(32),
        "writes": Out(1),
        "w_data": Out(32),
        "done": In(1),
        "r_data": In(32),
        "refused": In(1),
    }
)
"""An access holds until `done`, with which `r_data` and `refused` count."""


class Bridge(wiring.Component):
    """Plays one request at a time on a bus, a word after another.

    received: the request's bytes. Those that come before its answer has gone are lost. An unknown
        command is skipped, and so is a request that stays incomplete for `patience` cycles.
    bus: each access must end within a byte's time, since nothing buffers the next word.
    send: the words of a READ, then the status: REFUSED if any access was.
    """

    def __init__(self, patience: int) -> None:
        if patience < 1:
            raise ValueError(f"patience must be at least 1, not {patience}")
        self._patience = patience
        super().__init__(
            {"received": Sink(8, always_ready=True), "send": Source(8), "bus": Out(WordBus)}
        )

    def elaborate(self, platform: object) -> Module:
        # A state for each field of the request, then a loop over its words:
        #   command > address > count > [data, for a WRITE > access > answer, for a READ] > status
        # Bytes shift straight into the bus's address and data, and an answer shifts out of the
        # same data register. That starts at zero, which is all that ZERO needs.
        m, bus, byte = Module(), self.bus, self.received.payload
        command = Signal(8)
        words_left = Signal(range(MOST_WORDS))  # After this one.
        byte_in_word = Signal(2)
        refused = Signal()
        silence = Signal(range(self._patience + 1))
        m.d.sync += silence.eq(Mux(self.received.valid, 0, silence + (silence != self._patience)))
        m.d.comb += bus.writes.eq(command != Command.READ)

        def receive(name: str, word: Expr, then: str) -> None:
            with m.State(name):
                with m.If(self.received.valid):
                    m.d.sync += [word.eq(Cat(word[8:], byte)), byte_in_word.eq(byte_in_word + 1)]
                    with m.If(byte_in_word.all()):
                        m.next = then
                with m.Elif(silence == self._patience):
                    m.next = "command"

        def next_word() -> None:
            m.d.sync += [bus.address.eq(bus.address + 4), words_left.eq(words_left - 1)]
            with m.If(words_left == 0):
                m.next = "status"
            with m.Else():
                begin_word()

        def begin_word() -> None:
            m.next = "access"
            with m.If(command == Command.WRITE):
                m.next = "data"

        with m.FSM():
            with m.State("command"), m.If(self.received.valid & byte.matches(*Command)):
                m.d.sync += [command.eq(byte), byte_in_word.eq(0), refused.eq(0), bus.w_data.eq(0)]
                m.next = "address"
            receive("address", bus.address, "count")
            with m.State("count"):
                with m.If(self.received.valid):
                    m.d.sync += words_left.eq(byte)
                    begin_word()
                with m.Elif(silence == self._patience):
                    m.next = "command"
            receive("data", bus.w_data, "access")
            with m.State("access"):
                m.d.comb += bus.valid.eq(1)
                with m.If(bus.done):
                    m.d.sync += refused.eq(refused | bus.refused)
                    with m.If(bus.writes):
                        next_word()
                    with m.Else():
                        m.d.sync += bus.w_data.eq(bus.r_data)
                        m.next = "answer"
            with m.State("answer"):
                m.d.comb += [self.send.valid.eq(1), self.send.payload.eq(bus.w_data)]
                with m.If(self.send.ready):
                    m.d.sync += [bus.w_data.eq(bus.w_data >> 8), byte_in_word.eq(byte_in_word + 1)]
                    with m.If(byte_in_word.all()):
                        next_word()
            with m.State("status"):
                m.d.comb += self.send.valid.eq(1)
                m.d.comb += self.send.payload.eq(Mux(refused, Status.REFUSED, Status.DONE))
                with m.If(self.send.ready):
                    m.next = "command"
        return m
