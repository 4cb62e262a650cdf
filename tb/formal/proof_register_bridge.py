"""The AXI4-Lite port: each request makes one access to the devices, and gets one answer."""

from amaranth import Cat, Mux, Signal

from ane_rtl.control.register_bus import RegisterBridge
from ane_rtl.lib import axi
from tb.formal.contracts import BUS_CYCLES, channel_holds, register_bus
from tb.formal.proof import Proof

INDUCTION, REACH = 7, 12
CASES = (None,)


def proof(_):
    p = Proof(RegisterBridge(devices=2))
    m, host, (bus, other) = p.m, p.block.host, p.block.devices
    aw, w, ar = (channel_holds(p, p.assume, host, name) for name in ("aw", "w", "ar"))
    b, r = (channel_holds(p, p.ensure, host, name) for name in ("b", "r"))
    age = register_bus(p, p.ensure, bus)
    outputs = [Cat(d.select, d.address, d.w_data, d.write, d.read) for d in (bus, other)]
    p.ensure("devices_see_the_same", outputs[0] == outputs[1])

    writing, reading, answered, whole = Signal(), Signal(), Signal(), Signal()
    address, w_data = Signal.like(host.awaddr), Signal(32)
    r_data, response = Signal(32), Signal(2)
    is_open, last = writing | reading, age == BUS_CYCLES - 1
    with m.If(aw):
        m.d.sync += [writing.eq(1), address.eq(host.awaddr)]
        m.d.sync += [w_data.eq(host.wdata), whole.eq(host.wstrb == 0b1111)]
    with m.If(ar):
        m.d.sync += [reading.eq(1), address.eq(host.araddr)]
    with m.If(last):
        accepted = (bus.hit | other.hit) & (reading | whole)
        m.d.sync += [answered.eq(1), response.eq(Mux(accepted, axi.OKAY, axi.SLVERR))]
        m.d.sync += r_data.eq(bus.r_data | other.r_data)
    with m.If(b | r):
        m.d.sync += [writing.eq(0), reading.eq(0), answered.eq(0)]

    p.ensure("one_request_at_a_time", ~is_open & (aw == w) & (aw != ar), when=Cat(aw, w, ar).any())
    p.ensure("only_a_request_selects", bus.select == (aw | ar | (is_open & ~answered)))
    p.ensure("a_whole_word_is_written_once", bus.write == (last & writing & whole))
    p.ensure("a_word_is_read_once", bus.read == (last & reading))
    p.ensure("the_address_is_the_hosts", bus.address[2:] == address[2:], when=last)
    p.ensure("the_data_is_the_hosts", bus.w_data == w_data, when=bus.write)
    answers = Cat(writing & answered, reading & answered)
    p.ensure("each_request_is_answered_once", Cat(host.bvalid, host.rvalid) == answers)
    p.ensure("a_write_is_answered_truly", host.bresp == response, when=host.bvalid)
    p.ensure(
        "a_read_is_answered_truly", (host.rresp == response) & (host.rdata == r_data), host.rvalid
    )
    asking = (host.awvalid & host.wvalid) | host.arvalid
    p.ensure("a_request_is_taken_at_once", aw | ar, when=p.past(asking & ~is_open & ~aw & ~ar))

    inside = p.inside
    p.lemma("answering", (inside.in_state("answer") == answered) & ~(writing & reading))
    p.lemma("accessing", inside.in_state("access") == bus.select)
    p.lemma("in_a_state", inside.in_state("idle", "access", "answer"))
    p.lemma("phase", inside.phase == bus.select << age)
    p.lemma("direction", is_open & (inside.writing == writing), when=answered)
    p.lemma("not_ready", ~Cat(host.awready, host.wready, host.arready).any(), when=~bus.select)

    p.cover("a_write_succeeds", b & (host.bresp == axi.OKAY))
    p.cover("part_of_a_word_is_refused", b & ~whole)
    p.cover("a_read_is_refused", r & (host.rresp == axi.SLVERR))
    p.cover("a_read_waits_for_a_write", ar & p.past(p.past(b & host.arvalid)))
    return p
