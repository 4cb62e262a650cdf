"""The AXI write channels: offers hold, and each burst has the beats that its address announces."""

from amaranth import Mux, Signal
from amaranth.utils import exact_log2

from ane_arch.config import NAMED
from ane_rtl.lib import axi
from ane_rtl.lib.logic import wire
from ane_rtl.memory.result_dma import ResultDma
from ane_rtl.streams import fires
from tb.formal.contracts import channel_holds, fifo_entries
from tb.formal.proof import Proof

INDUCTION, REACH = 1, 12
CASES = ("ulx3s", "small", "m1")
LONGEST = 4
"""Beats in a burst."""


def proof(name):
    width = NAMED[name].bus_bytes
    p = Proof(ResultDma(NAMED[name]))
    m, block, bus, inside = p.m, p.block, p.block.bus, p.inside
    aw, w = (channel_holds(p, p.ensure, bus, channel) for channel in ("aw", "w"))
    p.ensure("responses_are_never_held_up", bus.bready)
    whole_beats = (bus.awsize == exact_log2(width)) & (bus.awburst == axi.INCREMENTING)
    p.ensure("bursts_are_of_whole_beats", whole_beats & (bus.awaddr % width == 0), bus.awvalid)
    p.ensure("no_burst_crosses_4_kib", bus.awaddr[:12] + bus.awlen * width < 4096, bus.awvalid)

    # Either channel may run ahead, so both are held to the length with which a burst was closed.
    closes, closing = inside.bursts.block.i.valid, inside.earlier
    picks = wire(m, "picks", closes & p.any_input("pick", 1))
    length, beat = Signal(2), Signal(2)
    with m.If(picks):
        m.d.sync += length.eq(closing)
    with m.If(w):
        m.d.sync += beat.eq(Mux(bus.wlast, 0, beat + 1))

    def follow(name, leaves):
        """The closed bursts that a channel has yet to send, and the picked one's place, from 1."""
        owed, place = p.tally(f"{name}_owed", 4, closes, leaves), Signal(4, name=f"{name}_place")
        m.d.sync += place.eq(Mux(picks, owed + 1 - leaves, place - (leaves & place.any())))
        p.lemma(f"{name}_place_is_owed", place <= owed)
        return owed, place

    (aw_owed, aw_place), (w_owed, w_place) = follow("aw", aw), follow("w", w & bus.wlast)
    p.ensure("awlen_is_the_length", bus.awlen == length, when=aw_place == 1)
    p.ensure("wlast_ends_the_length", bus.wlast == (beat == length), when=w_place == 1)
    p.ensure("an_open_burst_goes_on", ~bus.wlast, when=bus.wvalid & (w_owed == 0))
    p.ensure("a_closed_burst_is_addressed", bus.awvalid == (aw_owed != 0))
    p.ensure("a_closed_burst_has_its_data", bus.wvalid, when=w_owed != 0)

    b_owed = p.tally("b_owed", 7, closes, bus.bvalid)
    p.assume("only_whole_bursts_are_answered", (b_owed > aw_owed) & (b_owed > w_owed), bus.bvalid)
    p.ensure("busy_until_answered", block.busy, when=b_owed.any() | bus.wvalid | bus.awvalid)
    p.ensure("a_failure_is_told", block.error == p.past(bus.bvalid & (bus.bresp != axi.OKAY)))
    p.lemma("unanswered", (inside.unanswered == b_owed) & (b_owed >= aw_owed) & (b_owed >= w_owed))

    level, bursts = fifo_entries(p, "bursts", inside.bursts)
    p.lemma("bursts_queued", level == aw_owed)
    for n, burst in enumerate(bursts):
        p.lemma(f"burst{n}_length", burst[-2:] == length, when=aw_place == n + 1)
        p.lemma(f"burst{n}_is_aligned", burst[:2] + burst[-2:] < LONGEST, when=n < level)
    p.lemma("open_burst", closing <= Mux(inside.held, inside.held_line[:2], 0))

    level, beats = fifo_entries(p, "beats", inside.beats)
    ended, index = 0, beat
    for n, entry in enumerate(beats, 1):
        last, is_picked = entry[-1], (n <= level) & (ended + 1 == w_place)
        p.lemma(f"beat{n}_is_in_a_burst", last | (index < LONGEST - 1), when=n <= level)
        p.lemma(f"beat{n}_ends_rightly", (index <= length) & (last == (index == length)), is_picked)
        ended = wire(m, f"ended{n}", ended + (last & (n <= level)), 4)
        index = wire(m, f"index{n}", Mux(n <= level, Mux(last, 0, index + 1), index), 2)
    p.lemma("beats_add_up", (ended == w_owed) & (index == closing))

    p.cover("the_longest_burst", aw & (bus.awlen == LONGEST - 1))
    p.cover("data_runs_ahead", aw & (w_owed < aw_owed))
    p.cover("a_write_waits", block.i.valid & ~fires(block.i))
    p.cover("all_is_answered", p.past(bus.bvalid) & ~block.busy)
    return p
