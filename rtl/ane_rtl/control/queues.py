"""The queue slots: 8 task queues, each with two slots that hold a job's base addresses (BARs).

The host fills one slot while the other's job runs. A slot goes round three states:

    free    the host may write its BARs and its network's number
    armed   the host has set its `armed` bit, and the queue's next push takes it (slot 1 first)
    locked  it holds a job, and nothing in it changes until that job has ended

A queue's two jobs run in the order of their pushes. The registers' addresses and the use of slot 1
are those of the Linux drivers (`silicon`, M1). No public driver uses slot 2, so the protocol is
`ours`. `ane_golden.queues.TaskQueues` is the golden twin.

Worked example: two jobs in queue 4, whose registers start at 0x25000 + 4 * 0x148 = 0x25520.
    write 0x4001 to 0x255C0     arms slot 1, for network 0x40       vacant = 0b11
    push                        locks slot 1; its job starts        vacant = 0b10
    write 0x4101 to 0x2564C     arms slot 2, for network 0x41       vacant = 0b10
    push                        locks slot 2; its job waits         vacant = 0b00
    the first job ends          frees slot 1; the second starts     vacant = 0b01
"""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.fields import Field
from ane_arch.host import BARS, QUEUE_BASE, QUEUE_STRIDE, QUEUES, Queue
from ane_rtl.control.register_bus import Bus, bits, show
from ane_rtl.layouts import Launch
from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.logic import Expr, assign, registered, wire
from ane_rtl.streams import Sink

SlotId = data.StructLayout({"slot": 1, "queue": range(QUEUES)})
"""`slot` is 0 for slot 1. As a number, this indexes anything that each slot has."""
Push = data.StructLayout({"queue": range(QUEUES), "launch": Launch})
Head = data.StructLayout({"waiting": 1, "slot": 1, "priority": Queue.priority.width})
"""Whether a queue holds a job, and which slot has the older one."""


_SLOTS = (
    (Queue.bars1, Queue.armed1, Queue.network_id1, Queue.size1, Queue.address1),
    (Queue.bars2, Queue.armed2, Queue.network_id2, Queue.size2, Queue.address2),
)
_ALL_SLOTS = len(_SLOTS) * QUEUES
_QUEUE_WORDS = QUEUE_STRIDE // 4
_NETWORK_BITS = Queue.network_id1.width


class Queues(wiring.Component):
    """Latency 1: a push or a `release` shows in `heads` a cycle later, and `launch` and `bar`
    follow `current` and `bar_index` by a cycle. Nothing here stalls.

    A write to a locked slot pulses `dropped`. A push that finds no armed slot, or that comes while
    `blocked`, pulses `refused`. `closed` pulses when the host writes 0 to a queue's status.
    """

    bus: In(Bus)
    push: Sink(Push, always_ready=True)
    blocked: In(1)
    dropped: Out(1)
    refused: Out(1)
    closed: Out(1)

    heads: Out(Head).array(QUEUES)
    current: In(SlotId)
    release: In(1)
    launch: Out(Launch)
    network_id: Out(_NETWORK_BITS)
    bar_index: In(range(BARS))
    bar: Out(32)

    def elaborate(self, platform: object) -> Module:
        # A slot's state is two bits, `armed` and `locked`. Its contents live in RAM: `words` has
        # what the host writes, and `launches` what each push staged.
        m = Module()
        check = Assertions(m, platform)
        locked = Signal(_ALL_SLOTS)
        armed = Signal(_ALL_SLOTS)
        older = Signal(QUEUES)
        network_ids = Signal(_NETWORK_BITS * _ALL_SLOTS)
        m.submodules.words = words = Memory(shape=32, depth=QUEUES * _QUEUE_WORDS, init=[])
        m.submodules.launches = launches = Memory(shape=Launch, depth=_ALL_SLOTS, init=[])
        self._serve_host(m, check, words, locked, armed, network_ids)

        # A push locks a slot, and makes the queue's other slot the older one.
        push, store = self.push.payload, launches.write_port()
        open_slots = wire(m, "open_slots", (armed & ~locked).word_select(push.queue, 2))
        slot = wire(m, "pushed_slot", Cat(~open_slots[0], push.queue), SlotId)
        m.d.comb += [
            store.en.eq(self.push.valid & open_slots.any() & ~self.blocked),
            store.addr.eq(slot),
            store.data.eq(push.launch),
            self.refused.eq(self.push.valid & ~store.en),
        ]
        with m.If(store.en):
            m.d.sync += [_bit(locked, slot).eq(1), _bit(armed, slot).eq(0)]
            m.d.sync += _bit(older, push.queue).eq(~slot.slot)

        # The task manager sees the head of each queue, reads the slot that it chose, and frees it.
        for n, head in enumerate(self.heads):
            pair = locked.word_select(n, 2)
            m.d.comb += assign(head, waiting=pair.any(), slot=Mux(pair.all(), older[n], pair[1]))
        fetch, bar = launches.read_port(), words.read_port()
        # A table, since synthesis would give the product a multiplier of its own.
        first_bars = Array(
            n * _QUEUE_WORDS + bars.address // 4 for n in range(QUEUES) for bars, *_ in _SLOTS
        )
        m.d.comb += [
            fetch.addr.eq(self.current),
            self.launch.eq(fetch.data),
            bar.addr.eq(first_bars[Cat(self.current)] + self.bar_index),
            self.bar.eq(bar.data),
            self.network_id.eq(network_ids.word_select(Cat(self.current), _NETWORK_BITS)),
        ]
        with m.If(self.release):
            m.d.sync += _bit(locked, self.current).eq(0)

        check.always("a_push_takes_a_free_slot", ~_bit(locked, slot), when=store.en)
        for n in range(_ALL_SLOTS):
            network_id = network_ids.word_select(n, _NETWORK_BITS)
            check.stable("a_locked_slot_keeps_its_network", network_id, when=locked[n])
        return m

    def _serve_host(
        self,
        m: Module,
        check: Assertions,
        words: Memory,
        locked: Signal,
        armed: Signal,
        network_ids: Signal,
    ) -> None:
        """The queues' registers. Their stride is no power of two, so finding the queue and the
        offset in it takes three of the four cycles for which the bus holds an address."""
        bus = self.bus
        within = registered(m, "within", bus.address - QUEUE_BASE)
        queue = Signal(range(QUEUES))
        offset = Signal(range(QUEUE_STRIDE))
        hit = Signal()
        near = within[: (QUEUES * QUEUE_STRIDE).bit_length()]  # All that counts in a hit.
        m.d.sync += [
            hit.eq((within >= 0) & (within < QUEUES * QUEUE_STRIDE)),
            queue.eq(sum(near >= n * QUEUE_STRIDE for n in range(1, QUEUES))),
            offset.eq(within - queue * QUEUE_STRIDE),
        ]
        write, read = words.write_port(), words.read_port()
        m.d.comb += [write.addr.eq(within >> 2), write.data.eq(bus.w_data)]
        m.d.comb += read.addr.eq(within >> 2)

        statuses = Signal(QUEUES)
        priorities = Array(Signal(Queue.priority.width, name=f"priority{n}") for n in range(QUEUES))
        m.d.comb += [head.priority.eq(priorities[n]) for n, head in enumerate(self.heads)]

        def register(field: Field, value: Expr, writable: Expr = 1) -> None:
            show(m, bus, field, value, offset)
            with m.If(bus.write & writable & (offset == field.address)):
                m.d.sync += value.eq(bits(bus.w_data, field))

        with m.If(hit):
            m.d.comb += bus.hit.eq(1)
            register(Queue.status, _bit(statuses, queue))
            with m.If(bus.write & (offset == Queue.status.address)):
                m.d.comb += self.closed.eq(~bits(bus.w_data, Queue.status))
            register(Queue.priority, priorities[queue])
            show(m, bus, Queue.vacant, ~locked.word_select(queue, 2), offset)
            for n, (bars, arm, network_id, size, address) in enumerate(_SLOTS):
                slot = Cat(n, queue)
                free = ~_bit(locked, slot)
                register(arm, _bit(armed, slot), free)
                register(network_id, network_ids.word_select(slot, _NETWORK_BITS), free)
                is_bar = (offset >= bars.address) & (offset < bars.address + 4 * BARS)
                in_ram = is_bar | offset.matches(size.address, address.address)
                with m.If(in_ram):
                    m.d.comb += [bus.r_data.eq(read.data), write.en.eq(bus.write & free)]
                with m.If(in_ram | (offset == arm.address)):
                    m.d.comb += self.dropped.eq(bus.write & ~free)

        in_slot_2 = (offset >= Queue.size2.address) & (offset < Queue.size1.address)
        owner = Cat(in_slot_2, queue)
        check.always("a_locked_slot_keeps_its_bars", ~_bit(locked, owner), when=write.en)


def _bit(flags: Signal, index: Expr) -> Expr:
    return flags.bit_select(Cat(index), 1)
