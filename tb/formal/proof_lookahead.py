"""No stream is fetched ahead, or counts as good, once one of its bytes has been written."""

from amaranth import Cat, Signal
from amaranth.utils import exact_log2

from ane_arch.config import NAMED
from ane_rtl.control.lookahead import Lookahead
from ane_rtl.lib import axi
from ane_rtl.lib.logic import wire
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 6
CASES = ("small",)


def proof(name):
    p = Proof(Lookahead(NAMED[name]))
    m, block, inside, page_bits = p.m, p.block, p.inside, exact_log2(axi.PAGE)
    byte, is_written = p.any_constant("byte", 32), Signal()
    page = byte[page_bits:]
    writes = block.writes & (block.write_address[page_bits:] == page)
    m.d.sync += is_written.eq((is_written | writes) & ~block.opens_streams)

    streams = (lane.stream for lane in block.o)
    holds = Cat(wire(m, "offset", byte - each.address, 32) < each.length for each in streams).any()
    is_known = Cat(lane.stale & ~lane.fetch for lane in block.o).all()
    p.ensure("a_written_stream_is_stale", is_known, p.past(is_written & holds) & is_written)
    in_range = inside.written & (inside.lowest <= page) & (page <= inside.highest)
    p.lemma("in_range", in_range, when=is_written)
    return p
