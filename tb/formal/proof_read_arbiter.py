"""The AXI read channels: each request goes out once, and each beat reaches its owner."""

from amaranth import Array, Cat, Const, Mux, Signal
from amaranth.utils import exact_log2

from ane_arch.config import NAMED
from ane_rtl.lib import axi
from ane_rtl.memory.arbiter import ReadArbiter
from ane_rtl.streams import fires
from tb.formal.contracts import channel_holds, in_order
from tb.formal.proof import Proof

INDUCTION, REACH = 2, 8
CASES = ("ulx3s", "small", "m1")
MOST_OPEN = (1 << 20) - 1


def proof(name):
    config = NAMED[name]
    p = Proof(ReadArbiter(config, clients=2 + config.cores))
    m, block, bus, clients = p.m, p.block, p.block.bus, p.block.clients

    grants = Cat(fires(client.request) for client in clients)
    granted = Signal(len(Cat(bus.araddr, bus.arlen, bus.arid)))
    for n, client in enumerate(clients):
        with m.If(grants[n]):
            m.d.comb += granted.eq(Cat(client.request.payload, Const(n, axi.ID_BITS)))
    p.ensure("one_grant_at_a_time", (grants & (grants - 1)) == 0)
    p.ensure("halt_refuses_requests", grants == 0, when=block.halt)
    p.ensure("held_refuses_some", (grants & block.held) == 0, when=block.held.any())

    ar = channel_holds(p, p.ensure, bus, "ar")
    sent = Cat(bus.araddr, bus.arlen, bus.arid)
    queued = in_order(p, "requests", p.inside.requests, grants.any(), granted, ar, sent)
    p.ensure("a_granted_request_is_offered", bus.arvalid == (queued != 0))
    whole_beats = (bus.arsize == exact_log2(config.bus_bytes)) & (bus.arburst == axi.INCREMENTING)
    p.ensure("bursts_are_of_whole_beats", whole_beats, when=bus.arvalid)

    p.ensure("data_is_never_held_up", bus.rready)
    watched = p.any_constant("watched", range(len(clients)))
    p.assume("a_client_is_watched", watched < len(clients))
    client = Array(clients)[watched]
    beat = Cat(bus.rdata, bus.rresp != axi.OKAY, bus.rlast)
    arrives = p.past(bus.rvalid & (bus.rid == watched))
    p.ensure("only_the_owner_gets_a_beat", client.beats.valid == arrives)
    given = Array(Cat(each.beats.payload) for each in clients)[watched]
    p.ensure("a_beat_is_unchanged", given == p.past(beat), when=arrives)

    open_bursts = p.tally("open_bursts", range(MOST_OPEN + 1), ar, bus.rvalid & bus.rlast)
    p.assume("only_requests_are_answered", open_bursts != 0, when=bus.rvalid)
    p.assume("open_bursts_can_be_counted", open_bursts + queued < MOST_OPEN)
    p.ensure("busy_is_exact", block.busy == (open_bursts.any() | queued.any() | p.past(bus.rvalid)))
    p.lemma("unanswered", p.inside.unanswered == open_bursts + queued)

    asking = Cat(each.request.valid for each in clients) & ~block.held
    p.ensure("room_is_used", grants.any(), when=asking.any() & ~block.halt & (queued < 2))
    waits = (asking & ~grants).bit_select(watched, 1)
    overtakers = Signal(len(clients))
    m.d.sync += overtakers.eq(Mux(waits, overtakers | grants, 0))
    p.ensure("nobody_overtakes_twice", (grants & overtakers) == 0, when=waits & overtakers.any())

    # Clients are served upward from the lowest bit of `after_last`, and then from 0.
    after_last = p.inside.after_last
    p.lemma("a_run_of_ones", (after_last[:-1] & ~after_last[1:]) == 0)
    for n in range(len(clients)):
        own_turn = Cat(watched, ~after_last.bit_select(watched, 1))
        its_turn = Cat(Const(n, len(watched)), ~after_last[n])
        p.lemma(f"overtaker{n}_is_behind", its_turn > own_turn, when=overtakers[n])
    p.cover("a_burst_ends", p.past(block.busy) & ~block.busy)
    return p
