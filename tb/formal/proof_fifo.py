"""The FIFO of every stream: nothing is lost, doubled or reordered, and offers hold."""

from ane_rtl.streams import Fifo, fires
from tb.formal.contracts import in_order
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 8
CASES = (3, 2, 4, 16)
"""Depths."""


def proof(depth):
    p = Proof(Fifo(8, depth))
    i, o = p.block.i, p.block.o
    inside = in_order(p, "words", p.inside, fires(i), i.payload, fires(o), o.payload)
    p.ensure("offers_what_it_has", o.valid == (inside != 0))
    p.ensure("takes_what_it_has_room_for", i.ready == (inside != depth))
    p.cover("fills", inside == depth)
    p.cover("takes_and_gives_at_once", fires(i) & fires(o))
    return p
