"""The FIFO with a synchronous read: as the plain one, but a word may be offered a cycle later."""

from ane_rtl.streams import Fifo, fires
from tb.formal.contracts import in_order
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 8
CASES = (4, 9)
"""Depths."""


def proof(depth):
    p = Proof(Fifo(8, depth, block_ram=True))
    i, o = p.block.i, p.block.o
    inside = in_order(p, "words", p.inside, fires(i), i.payload, fires(o), o.payload)
    p.ensure("offers_what_it_had_a_cycle_ago", o.valid == (inside != p.past(fires(i))))
    p.ensure("takes_what_it_has_room_for", i.ready == (inside != depth))
    p.cover("fills", inside == depth)
    p.cover("takes_and_gives_at_once", fires(i) & fires(o))
    return p
