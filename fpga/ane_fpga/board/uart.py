"""A serial port: 8 data bits, no parity, 1 stop bit."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ane_rtl.streams import Sink, Source

_FRAME_BITS = 10


class Uart(wiring.Component):
    """A bit takes `divisor` cycles, at least 4. A received byte is offered for one cycle, and a
    frame without its stop bit is dropped."""

    def __init__(self, divisor: int) -> None:
        if divisor < 4:
            raise ValueError(f"divisor must be at least 4, not {divisor}")
        self._divisor = divisor
        super().__init__(
            {"rx": In(1), "tx": Out(1), "received": Source(8, always_ready=True), "send": Sink(8)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Signal(init=1)
        m.submodules.synchroniser = FFSynchronizer(self.rx, line, init=1)

        rx_timer = Signal(range(self._divisor))
        rx_left = Signal(range(_FRAME_BITS + 1))
        rx_frame = Signal(_FRAME_BITS)
        m.d.sync += self.received.valid.eq(0)
        m.d.comb += self.received.payload.eq(rx_frame[1:-1])
        with m.If(rx_left == 0):
            with m.If(~line):
                # Sample in the middle of each bit.
                m.d.sync += [rx_left.eq(_FRAME_BITS), rx_timer.eq(self._divisor // 2 - 1)]
        with m.Elif(rx_timer == 0):
            m.d.sync += [rx_frame.eq(Cat(rx_frame[1:], line)), rx_left.eq(rx_left - 1)]
            m.d.sync += [
                rx_timer.eq(self._divisor - 1),
                self.received.valid.eq(line & (rx_left == 1)),
            ]
        with m.Else():
            m.d.sync += rx_timer.eq(rx_timer - 1)

        tx_timer = Signal(range(self._divisor))
        tx_left = Signal(range(_FRAME_BITS + 1))
        tx_frame = Signal(_FRAME_BITS - 1, init=-1)
        m.d.comb += [self.tx.eq(tx_frame[0]), self.send.ready.eq(tx_left == 0)]
        with m.If(self.send.ready):
            with m.If(self.send.valid):
                m.d.sync += [tx_frame.eq(Cat(0, self.send.payload)), tx_left.eq(_FRAME_BITS)]
                m.d.sync += tx_timer.eq(self._divisor - 1)
        with m.Elif(tx_timer == 0):
            m.d.sync += [tx_frame.eq(Cat(tx_frame[1:], 1)), tx_left.eq(tx_left - 1)]
            m.d.sync += tx_timer.eq(self._divisor - 1)
        with m.Else():
            m.d.sync += tx_timer.eq(tx_timer - 1)
        return m
