"""A kept row answers only with bytes that L2 gave it, and that have not been written since."""

from amaranth import Mux, Signal
from amaranth.utils import exact_log2

from ane_arch.config import L2_BANK_BYTES, NAMED
from ane_rtl.lib.logic import wire
from ane_rtl.memory.kept_row import KeptRow
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 6
CASES = ("small", "m1")


def proof(name):
    config = NAMED[name]
    p, ring_bits = Proof(KeptRow(config)), exact_log2(config.l2_bytes)
    m, reader, port, write = p.m, p.block.reader, p.block.l2, p.block.write
    p.assume("only_a_request_is_granted", port.request, when=port.grant)
    byte = p.any_constant("byte", ring_bits)

    def covers(name, first, length):
        return wire(m, f"{name}_offset", byte - first, ring_bits) < length

    is_read = covers("read", port.address & -L2_BANK_BYTES, config.l2_width)
    is_written = write.valid & covers("write", write.address, config.bus_bytes)
    is_good, given = Signal(), Signal.like(port.data)
    m.d.sync += is_good.eq(Mux(port.grant, is_read, is_good) & ~is_written)
    arrives, was_granted = p.past(port.grant), p.past(reader.grant)
    latest = Mux(arrives, port.data, given)
    m.d.sync += given.eq(latest)

    hits = reader.grant & ~port.grant
    p.ensure("a_hit_is_fresh", is_good, when=hits & covers("hit", reader.address, reader.length))
    p.ensure("the_row_is_as_it_came", reader.data == latest, when=was_granted)
    p.ensure("a_miss_is_passed_on", port.request, when=reader.request & ~reader.grant)

    inside = p.inside
    p.lemma("good", is_good, when=inside.fresh & covers("row", inside.start, config.l2_width))
    p.lemma("row", (inside.row == given) | inside.arrives, when=inside.fresh | was_granted)
    p.lemma("arrives", inside.arrives == arrives)
    return p
