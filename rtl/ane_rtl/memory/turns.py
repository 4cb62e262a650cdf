"""Keeps the kernel DMA and the tile DMA from reading at the same time."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_rtl.lib.logic import registered, wire

TURN_CYCLES = 4096
"""Long enough that waiting for open bursts, between turns, costs a few percent (`ours`)."""


class DmaTurns(wiring.Component):
    """On silicon, the times of the two DMAs add (eiln.github.io/posts/ane.html, part 4).

    The DMA whose turn it is keeps it until it has nothing to ask for and nothing open, or until
    the other has waited TURN_CYCLES. The other is held until the last open burst has come.
    `sent` and `answered` pulse for each burst of either.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                **dict.fromkeys(("tile_asks", "kernel_asks", "sent", "answered"), In(1)),
                **dict.fromkeys(("holds_tile", "holds_kernel"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kernels_turn = Signal()
        open_bursts = Signal(12)
        waited = Signal(range(TURN_CYCLES + 1))
        is_over = wire(m, "is_over", waited == TURN_CYCLES)
        # A lane with one request in flight needs a cycle, after the answer, to make the next.
        just_answered = registered(m, "just_answered", self.answered)
        owner_asks = Mux(kernels_turn, self.kernel_asks, self.tile_asks) | just_answered
        other_asks = Mux(kernels_turn, self.tile_asks, self.kernel_asks)
        m.d.comb += [
            self.holds_tile.eq(kernels_turn | is_over),
            self.holds_kernel.eq(~kernels_turn | is_over),
        ]
        m.d.sync += open_bursts.eq(open_bursts + self.sent - self.answered)
        m.d.sync += waited.eq(Mux(other_asks, waited + ~is_over, 0))
        with m.If(other_asks & (open_bursts == 0) & (is_over | ~owner_asks)):
            m.d.sync += [kernels_turn.eq(~kernels_turn), waited.eq(0)]
        return m
