"""A serial port: 8 data bits, no parity, 1 stop bit."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ane_rtl.streams import Sink, Source

_FRAME_BITS = 10
"""A start bit of 0, the byte from its lowest bit, and a stop bit of 1. An idle line is at 1."""


class Uart(wiring.Component):
    """Bytes to and from a serial line on which a bit takes `divisor` cycles.

    rx, tx: the pins. `rx` need not be synchronous.
    received: a byte, for one cycle, during its stop bit. A fall of `rx` that has ended by the
        middle of the start bit is noise, and a frame without its stop bit is dropped.
    send: takes a byte whenever the last has gone, which is every 10 * `divisor` + 1 cycles.
    """

    rx: In(1)
    tx: Out(1)
    received: Source(8, always_ready=True)
    send: Sink(8)

    def __init__(self, divisor: int) -> None:
        if divisor < 4:
            raise ValueError(f"divisor must be at least 4, not {divisor}")
        self._divisor = divisor
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        # Each direction is a shift register, a count of the bits left, and a timer for one bit.
        m = Module()
        self._receive(m)
        self._transmit(m)
        return m

    def _receive(self, m: Module) -> None:
        line, line_before = Signal(init=1), Signal(init=1)
        m.submodules.synchroniser = FFSynchronizer(self.rx, line, init=1)
        rx_timer = Signal(range(self._divisor))
        rx_left = Signal(range(_FRAME_BITS + 1))
        rx_frame = Signal(_FRAME_BITS)
        m.d.sync += [line_before.eq(line), self.received.valid.eq(0)]
        m.d.comb += self.received.payload.eq(rx_frame[1:-1])
        with m.If(rx_left == 0):
            # Only an edge starts a frame, so that a line held low gives no bytes. Half a bit from
            # it, and then a bit apart, the samples fall in the middles.
            with m.If(line_before & ~line):
                m.d.sync += [rx_left.eq(_FRAME_BITS), rx_timer.eq(self._divisor // 2 - 1)]
        with m.Elif(rx_timer != 0):
            m.d.sync += rx_timer.eq(rx_timer - 1)
        with m.Elif((rx_left == _FRAME_BITS) & line):
            m.d.sync += rx_left.eq(0)  # It was no start bit.
        with m.Else():
            m.d.sync += [rx_frame.eq(Cat(rx_frame[1:], line)), rx_left.eq(rx_left - 1)]
            m.d.sync += rx_timer.eq(self._divisor - 1)
            m.d.sync += self.received.valid.eq((rx_left == 1) & line)

    def _transmit(self, m: Module) -> None:
        tx_timer = Signal(range(self._divisor))
        tx_left = Signal(range(_FRAME_BITS + 1))
        tx_frame = Signal(_FRAME_BITS - 1, init=-1)  # The ones that shift in make the stop bit.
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
