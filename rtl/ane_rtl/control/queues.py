"""The 8 task queues, each with two slots. The slot protocol is `ours`."""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.host import BARS, QUEUE_BASE, QUEUE_STRIDE, QUEUES, Queue
from ane_rtl.control.register_bus import Bus, bits, show
from ane_rtl.layouts import Launch
from ane_rtl.lib.logic import Expr, assign, registered, wire
from ane_rtl.streams import Sink

SlotId = data.StructLayout({"slot": 1, "queue": range(QUEUES)})
Push = data.StructLayout({"queue": range(QUEUES), "launch": Launch})
Standing = data.StructLayout({"waiting": 1, "slot": 1, "priority": Queue.priority.width})
"""Whether a queue holds a job, and which slot has the older one."""

_SLOTS = (
    (Queue.bars1, Queue.armed1, Queue.network_id1, Queue.size1, Queue.address1),
    (Queue.bars2, Queue.armed2, Queue.network_id2, Queue.size2, Queue.address2),
)
_WORDS = QUEUE_STRIDE // 4


class Queues(wiring.Component):
    """A push locks an armed, free slot, slot 1 first, and `release` frees the `current` one. A
    locked slot never changes: a write to it pulses `dropped`. A push that finds no slot pulses
    `refused`. `launch` and `bar` follow `current` and `bar_index` by a cycle.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "bus": In(Bus),
                "push": Sink(Push, always_ready=True),
                "standings": Out(Standing).array(QUEUES),
                "current": In(SlotId),
                "release": In(1),
                "launch": Out(Launch),
                "network_id": Out(8),
                "bar_index": In(range(BARS)),
                "bar": Out(32),
                "dropped": Out(1),
                "refused": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        locked = Signal(2 * QUEUES)
        armed = Signal(2 * QUEUES)
        network_ids = Signal(8 * 2 * QUEUES)
        m.submodules.words = words = Memory(shape=32, depth=QUEUES * _WORDS, init=[])
        m.submodules.launches = launches = Memory(shape=Launch, depth=2 * QUEUES, init=[])
        self._serve_host(m, words, locked, armed, network_ids)

        push = self.push.payload
        older = Signal(QUEUES)
        open_slots = wire(m, "open_slots", (armed & ~locked).word_select(push.queue, 2))
        slot = wire(m, "pushed_slot", Cat(~open_slots[0], push.queue), SlotId)
        store = launches.write_port()
        fetch = launches.read_port()
        bar = words.read_port()
        first_bar = Mux(self.current.slot, Queue.bars2.address // 4, Queue.bars1.address // 4)
        m.d.comb += [
            store.en.eq(self.push.valid & open_slots.any()),
            store.addr.eq(slot),
            store.data.eq(push.launch),
            self.refused.eq(self.push.valid & ~store.en),
            fetch.addr.eq(self.current),
            self.launch.eq(fetch.data),
            bar.addr.eq(self.current.queue * _WORDS + first_bar + self.bar_index),
            self.bar.eq(bar.data),
            self.network_id.eq(network_ids.word_select(Cat(self.current), 8)),
        ]
        with m.If(store.en):
            m.d.sync += [
                locked.bit_select(Cat(slot), 1).eq(1),
                armed.bit_select(Cat(slot), 1).eq(0),
            ]
            m.d.sync += older.bit_select(push.queue, 1).eq(~slot.slot)
        with m.If(self.release):
            m.d.sync += locked.bit_select(Cat(self.current), 1).eq(0)
        for n, standing in enumerate(self.standings):
            pair = locked.word_select(n, 2)
            m.d.comb += assign(
                standing, waiting=pair.any(), slot=Mux(pair.all(), older[n], pair[1])
            )
        return m

    def _serve_host(
        self, m: Module, words: Memory, locked: Signal, armed: Signal, network_ids: Expr
    ) -> None:
        bus = self.bus
        within = registered(m, "within", bus.address - QUEUE_BASE)
        queue = Signal(range(QUEUES))
        offset = Signal(range(QUEUE_STRIDE))
        hit = Signal()
        m.d.sync += [
            hit.eq((within >= 0) & (within < QUEUES * QUEUE_STRIDE)),
            queue.eq(sum(within >= n * QUEUE_STRIDE for n in range(1, QUEUES))),
            offset.eq(within - queue * QUEUE_STRIDE),
        ]
        write = words.write_port()
        read = words.read_port()
        m.d.comb += [
            write.addr.eq(within >> 2),
            read.addr.eq(within >> 2),
            write.data.eq(bus.w_data),
        ]

        statuses = Signal(QUEUES)
        priorities = Array(Signal(6, name=f"priority{n}") for n in range(QUEUES))
        m.d.comb += [s.priority.eq(p) for s, p in zip(self.standings, priorities, strict=True)]

        def register(field: Expr, value: Expr, writable: Expr = 1) -> None:
            show(m, bus, field, value, offset)
            with m.If(bus.write & writable & (offset == field.address)):
                m.d.sync += value.eq(bits(bus.w_data, field))

        with m.If(hit):
            m.d.comb += bus.hit.eq(1)
            register(Queue.status, statuses.bit_select(queue, 1))
            register(Queue.priority, priorities[queue])
            show(m, bus, Queue.vacant, ~locked.word_select(queue, 2), offset)
            for n, (bars, arm, network_id, size, address) in enumerate(_SLOTS):
                slot = Cat(n, queue)
                free = ~locked.bit_select(slot, 1)
                register(arm, armed.bit_select(slot, 1), free)
                register(network_id, network_ids.word_select(slot, 8), free)
                is_bar = (offset >= bars.address) & (offset < bars.address + 4 * BARS)
                in_ram = Cat(is_bar, offset == size.address, offset == address.address).any()
                with m.If(in_ram):
                    m.d.comb += [bus.r_data.eq(read.data), write.en.eq(bus.write & free)]
                with m.If(in_ram | (offset == arm.address)):
                    m.d.comb += self.dropped.eq(bus.write & ~free)
