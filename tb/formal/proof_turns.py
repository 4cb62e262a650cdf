"""The DMAs' turns: their bursts are never open together, and neither keeps the other waiting."""

from amaranth import Mux, Signal

from ane_arch.timing import TURN_CYCLES
from ane_rtl.memory.turns import DmaTurns
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 8
CASES = (None,)


def proof(_):
    p = Proof(DmaTurns())
    block, inside = p.block, p.inside
    tile_may, kernel_may = (
        block.tile_asks & ~block.holds_tile,
        block.kernel_asks & ~block.holds_kernel,
    )
    open_bursts = p.tally("open", 12, block.sent, block.answered)
    p.assume("only_a_free_dma_sends", tile_may | kernel_may, when=block.sent)
    p.assume("only_requests_are_answered", open_bursts.any(), when=block.answered)
    p.assume("open_bursts_can_be_counted", ~open_bursts.all())

    are_kernels = Signal()
    with p.m.If(block.sent):
        p.m.d.sync += are_kernels.eq(kernel_may)
    p.ensure("one_is_held", block.holds_tile | block.holds_kernel)
    p.ensure(
        "open_bursts_are_of_one_dma", kernel_may == are_kernels, block.sent & open_bursts.any()
    )

    # Nothing more is sent once the other has waited its time, so the open bursts run out.
    waits = Mux(kernel_may, block.tile_asks, block.kernel_asks) & block.sent
    asked = Signal(range(TURN_CYCLES + 2))
    other_asks = Mux(inside.kernels_turn, block.tile_asks, block.kernel_asks)
    same_turn = inside.kernels_turn == p.past(inside.kernels_turn)
    so_far = Mux(same_turn, asked, 0)
    p.m.d.sync += asked.eq(Mux(other_asks, so_far + (so_far < TURN_CYCLES), 0))
    p.ensure("a_turn_ends_in_time", so_far < TURN_CYCLES, when=waits)

    p.lemma("open", inside.open_bursts == open_bursts)
    p.lemma("owner", inside.kernels_turn == are_kernels, when=open_bursts.any())
    p.lemma("borrowed", inside.kernels_turn, when=inside.borrowed)
    p.lemma("waited", inside.waited == so_far, when=~inside.borrowed)
    p.lemma("bounded", so_far <= TURN_CYCLES)
    return p
