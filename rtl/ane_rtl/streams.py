"""Buffering and steering of streams."""

from amaranth import Module, Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO, SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from ane_rtl.lib.logic import Expr


def Source(payload: ShapeLike, *, always_ready: bool = False) -> wiring.Member:
    return Out(stream.Signature(payload, always_ready=always_ready))


def Sink(payload: ShapeLike, *, always_ready: bool = False) -> wiring.Member:
    return In(stream.Signature(payload, always_ready=always_ready))


def moved(port: Expr) -> Expr:
    return port.valid & port.ready


def forward(source: Expr, sink: Expr) -> list[Expr]:
    """The statements that join two streams, for use under a condition."""
    return [
        sink.payload.eq(source.payload),
        sink.valid.eq(source.valid),
        source.ready.eq(sink.ready),
    ]


class Fifo(wiring.Component):
    """Latency 1, a transfer a cycle from depth 2 up. `i.ready` does not depend on `o.ready`.
    With `block_ram`, the latency is 2 and the storage is read synchronously."""

    def __init__(self, payload: ShapeLike, depth: int, *, block_ram: bool = False) -> None:
        self._storage = SyncFIFOBuffered if block_ram else SyncFIFO
        self._width, self._depth = Shape.cast(payload).width, depth
        super().__init__({"i": Sink(payload), "o": Source(payload)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = self._storage(width=self._width, depth=self._depth)
        m.d.comb += forward(self.i, storage.w_stream) + forward(storage.r_stream, self.o)
        return m
