"""The task manager: a locked slot never changes, and each pushed job runs once, in its turn.

The host may make any access at any time. The model follows one queue, which may be any of them,
through the register bus alone, and one of its slots, and one word of that slot.
"""

from types import SimpleNamespace

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_arch.host import BARS, FAILURES, LINES, QUEUE_BASE, QUEUE_STRIDE, QUEUES, Manager, Queue
from ane_rtl.control.register_bus import Bus, bits, written
from ane_rtl.control.task_manager import JobPort, TaskManager
from ane_rtl.layouts import Launch
from ane_rtl.lib.logic import wire
from ane_rtl.streams import fires
from tb.formal.contracts import BUS_CYCLES, fifo_entries, register_bus
from tb.formal.proof import Proof

INDUCTION, REACH = BUS_CYCLES, 29
CASES = (None,)
PICK_CYCLES = 10


class OnOneBus(wiring.Component):
    """As the register bridge connects it."""

    def __init__(self):
        super().__init__({"bus": In(Bus), "job": Out(JobPort), "idle": Out(1)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.manager = manager = TaskManager()
        wiring.connect(m, manager.job, wiring.flipped(self.job))
        for name, member in Bus.members.items():
            inner = [getattr(bus, name) for bus in (manager.bus, manager.queue_bus)]
            if member.flow == Out:
                m.d.comb += [each.eq(getattr(self.bus, name)) for each in inner]
            else:
                m.d.comb += getattr(self.bus, name).eq(inner[0] | inner[1])
        m.d.comb += self.idle.eq(manager.idle)
        return m


def proof(_):
    p = Proof(OnOneBus())
    register_bus(p, p.assume, p.block.bus)
    queue = follow_queue(p)
    p.steer("a_busy_host", p.block.bus.select)
    p.steer("one_queue", queue.number == 5)
    follow_slot(p, queue)
    follow_picking(p, queue)
    return p


def follow_queue(p):
    """Which slots hold a job that has not ended, and which of the two was pushed first."""
    m, bus, job, manager = p.m, p.block.bus, p.block.job, p.inside.manager
    q = SimpleNamespace(number=p.any_constant("queue", range(QUEUES)), running=Signal())
    q.base = Array(QUEUE_BASE + QUEUE_STRIDE * n for n in range(QUEUES))[q.number]
    q.offset = wire(m, "offset", bus.address - q.base, len(bus.address))
    q.locked, armed, launched, q.older = Signal(2), Signal(2), Signal(2), Signal()
    p.assume("only_a_running_job_ends", q.running, when=job.ending.valid)

    for n, field in enumerate((Queue.armed1, Queue.armed2)):
        with m.If(bus.write & (q.offset == field.address) & ~q.locked[n]):
            m.d.sync += armed[n].eq(bits(bus.w_data, field))
    pushes = written(bus, Manager.push_queue) & (bits(bus.w_data, Manager.push_queue) == q.number)
    q.takes = wire(
        m, "takes", Mux(pushes & ~manager.write_dropped, Mux(armed[0], 0b01, armed), 0), 2
    )
    current = manager.queues.block.current
    q.chosen = wire(m, "is_chosen", (current.queue == q.number) << current.slot, 2)
    starts = wire(m, "starts", Mux(fires(job.launch), q.chosen, 0), 2)
    ends = wire(m, "ends", Mux(job.ending.valid, launched, 0), 2)
    m.d.sync += [
        q.locked.eq((q.locked | q.takes) & ~ends),
        launched.eq((launched | starts) & ~ends),
    ]
    m.d.sync += q.running.eq((q.running | fires(job.launch)) & ~job.ending.valid)
    with m.If(q.takes.any()):
        m.d.sync += [armed.eq(armed & ~q.takes), q.older.eq(q.takes[0])]
    q.head = wire(m, "head", Mux(q.locked.all(), 1 << q.older, q.locked), 2)

    offered = job.launch.valid & q.chosen.any()
    p.ensure("one_job_at_a_time", ~q.running, when=job.launch.valid)
    p.ensure("only_a_pushed_job_runs_and_once", (q.chosen & q.locked & ~launched).any(), offered)
    p.ensure("jobs_run_in_push_order", q.chosen == q.head, when=offered)
    p.ensure("a_job_is_kept_until_it_ends", ~p.block.idle, when=q.locked.any())
    vacant = bits(bus.r_data, Queue.vacant)
    p.ensure("vacant_is_true", vacant == ~q.locked, bus.read & (q.offset == Queue.vacant.address))
    refused = manager.queues.block.refused
    p.ensure("a_push_is_taken_or_refused", refused == ~q.takes.any(), when=pushes)
    fails = (
        refused | manager.queues.block.dropped | (job.ending.valid & job.ending.payload.fault.any())
    )
    failed = Signal()
    with m.If(fails):
        m.d.sync += failed.eq(1)
    with m.Elif(bus.write):
        m.d.sync += failed.eq(0)
    shows_idle = bus.read & (bus.address == Manager.idle.address) & bits(bus.r_data, Manager.idle)
    p.ensure("idle_hides_no_failure", ~shows_idle, when=failed | q.locked.any())
    flags = (getattr(manager, field.name) for field in FAILURES)
    p.lemma("failed", Cat(flags).any(), when=failed)
    event = manager.events.block.i
    is_its_own = (event.payload.queue == q.number) & (launched == 1 << event.payload.slot)
    p.ensure("its_end_is_reported", event.valid & is_its_own, when=ends.any())

    for line in range(LINES):
        fifo_entries(p, f"line{line}", getattr(manager.events, f"line{line}"))
    queues = manager.queues
    p.lemma("locked", queues.locked.word_select(q.number, 2) == q.locked)
    p.lemma("armed", (queues.armed.word_select(q.number, 2) == armed) & ~(armed & q.locked).any())
    p.lemma("older", queues.older.bit_select(q.number, 1) == q.older, when=q.locked.all())
    p.lemma("launched", launched == Mux(q.running, q.chosen, 0))
    p.lemma("running", manager.in_state("run") == q.running)
    p.cover("a_push_is_refused", pushes & refused)
    p.cover("slot_2_runs_before_slot_1", starts[1] & q.locked.all())
    p.cover("a_push_as_the_other_slot_ends", q.takes.any() & ends.any())
    return q


def follow_slot(p, q):
    """What the host wrote before the push is what the job gets, whatever is written after it."""
    m, bus, job, queues = p.m, p.block.bus, p.block.job, p.inside.manager.queues
    slot, index = p.any_constant("slot", 1), p.any_constant("index", range(BARS + 2))
    p.assume("a_word_is_watched", index < BARS + 2)

    def either(name):
        return Mux(slot, Queue.fields[f"{name}2"].address, Queue.fields[f"{name}1"].address)

    extra = Mux(index == BARS, either("size"), either("address"))
    offset = wire(m, "word_offset", Mux(index < BARS, either("bars") + 4 * index, extra))
    at_word, at_network = q.offset == offset, q.offset == either("network_id")
    locked, chosen = q.locked.bit_select(slot, 1), q.chosen.bit_select(slot, 1)

    staged, launch = Signal(Launch), Signal(Launch)
    word, is_set, network = Signal(32), Signal(), Signal(8)
    for name, _ in Launch:
        with m.If(written(bus, Manager.fields[name])):
            m.d.sync += staged[name].eq(bits(bus.w_data, Manager.fields[name]))
    with m.If(q.takes.bit_select(slot, 1)):
        m.d.sync += launch.eq(staged)
    with m.If(bus.write & ~locked & at_word):
        m.d.sync += [word.eq(bus.w_data), is_set.eq(1)]
    with m.If(bus.write & ~locked & at_network):
        m.d.sync += network.eq(bits(bus.w_data, Queue.network_id1))

    p.ensure("the_launch_is_as_pushed", job.launch.payload == launch, job.launch.valid & chosen)
    has_it = chosen & (job.launch.valid | q.running)
    looks_up = has_it & is_set & (p.past(job.bar_index) == index)
    p.ensure("a_bar_is_as_pushed", job.bar == word, when=looks_up)
    reported = p.inside.manager.events.block.i.payload.network_id
    p.ensure("the_network_is_as_pushed", reported == network, when=job.ending.valid & chosen)
    p.ensure("a_word_reads_back", bus.r_data == word, when=bus.read & at_word & is_set)
    dropped = queues.block.dropped
    p.ensure("a_dropped_write_is_flagged", dropped == locked, bus.write & (at_word | at_network))

    slot_number = Cat(slot, q.number)
    p.lemma("staged", queues.block.push.payload.launch == staged)
    p.lemma("launch", queues.launches.peek(slot_number) == launch, when=locked)
    p.lemma("word", queues.words.peek((q.base - QUEUE_BASE + offset) >> 2) == word, when=is_set)
    p.lemma("network", queues.network_ids.word_select(slot_number, 8) == network)
    p.cover("a_locked_word_is_written", bus.write & at_word & locked & is_set)


def follow_picking(p, q):
    """While any job waits, one is launched soon. So each runs, once those before it have ended."""
    manager, job = p.inside.manager, p.block.job
    enabled = Signal()
    with p.m.If(written(p.block.bus, Manager.enable)):
        p.m.d.sync += enabled.eq(bits(p.block.bus.w_data, Manager.enable))
    waits = enabled & q.locked.any() & ~q.running & ~job.launch.valid
    waited = p.streak("waited", waits)
    p.ensure("a_waiting_job_is_not_forgotten", waited < PICK_CYCLES, when=waits)

    scanning, seen, found = manager.in_state("scan"), manager.seen, manager.best[-1]
    elapsed = Mux(scanning, 1 + seen, Mux(manager.in_state("idle"), 0, PICK_CYCLES))
    p.lemma("waited", waited <= elapsed - manager.in_state("commit"))
    p.lemma("enabled", manager.enable == enabled)
    p.lemma("in_a_state", manager.in_state("idle", "scan", "commit", "launch", "run"))
    p.lemma("scans_from_0", seen == 0, when=~scanning)
    heads = manager.queues.block.heads
    ahead = Cat(head.waiting & (n >= seen) for n, head in enumerate(heads)).any()
    p.lemma("a_job_will_be_found", found | ahead, when=scanning)
    has_chosen = (scanning & found) | manager.in_state("commit", "launch", "run")
    p.lemma("chose_the_head", q.chosen == q.head, when=has_chosen & q.chosen.any())
    chosen = Cat(manager.queues.block.current)
    p.lemma("chose_a_job", manager.queues.locked.bit_select(chosen, 1), when=has_chosen)
