"""How blocks are joined: Amaranth's streams, and a FIFO on them (docs/idioms.md)."""

from amaranth import Module, Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO, SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.logic import Expr


def Source(payload: ShapeLike, *, always_ready: bool = False) -> wiring.Member:
    """A port that gives payloads."""
    return Out(stream.Signature(payload, always_ready=always_ready))


def Sink(payload: ShapeLike, *, always_ready: bool = False) -> wiring.Member:
    """A port that takes them."""
    return In(stream.Signature(payload, always_ready=always_ready))


def fires(port: Expr) -> Expr:
    """A transfer happens at the next clock edge."""
    return port.valid & port.ready


def handshake(source: Expr, sink: Expr) -> list[Expr]:
    """The statements that join `valid` and `ready`. The caller joins the payloads, by field."""
    return [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def forward(source: Expr, sink: Expr) -> list[Expr]:
    """The statements that join two streams of one layout."""
    given, taken = source.payload.shape(), sink.payload.shape()
    if given != taken:
        raise TypeError(f"a stream of {given!r} cannot feed one of {taken!r}")
    return [sink.payload.eq(source.payload), *handshake(source, sink)]


class Fifo(wiring.Component):
    """Holds `depth` payloads, and gives them in order.

    Latency 1, and a transfer a cycle from depth 2 up. `i.ready` does not depend on `o.ready`, so a
    FIFO cuts the path of back-pressure. With `block_ram`, the storage is read synchronously and
    the latency is 2.
    """

    def __init__(self, payload: ShapeLike, depth: int, *, block_ram: bool = False) -> None:
        if depth < 1:
            raise ValueError(f"depth must be at least 1, not {depth}")
        self._storage = SyncFIFOBuffered if block_ram else SyncFIFO
        self._width, self._depth = Shape.cast(payload).width, depth
        super().__init__({"i": Sink(payload), "o": Source(payload)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = self._storage(width=self._width, depth=self._depth)
        m.d.comb += [storage.w_data.eq(self.i.payload), *handshake(self.i, storage.w_stream)]
        m.d.comb += [self.o.payload.eq(storage.r_data), *handshake(storage.r_stream, self.o)]
        Assertions(m, platform).offer_holds("fifo_offer_holds", self.o)
        return m
