"""The task manager: takes jobs from the host, picks the next, and reports how each ended."""

from amaranth import Array, Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch import host
from ane_arch.host import BARS, EVENTS, QUEUES, Manager
from ane_rtl.control.queues import Queues, SlotId, Standing
from ane_rtl.control.register_bus import Bus, bits, keep, show, written
from ane_rtl.layouts import FAULT, Ending, Launch
from ane_rtl.lib.logic import Expr, assign, wire
from ane_rtl.streams import Fifo, Sink, Source, fires

_EVENT_FIELDS = {
    name.removeprefix("event_"): field
    for name, field in Manager.fields.items()
    if field.address in range(Manager.event_count.address, Manager.event_pop.address)
}
_Event = data.StructLayout({name: field.width for name, field in _EVENT_FIELDS.items()})

JobPort = wiring.Signature(
    {
        "launch": Source(Launch),
        "ending": Sink(Ending, always_ready=True),
        "abort": Out(1),
        "tasks_done": In(16),
        "bar_index": In(range(BARS)),
        "bar": Out(32),
    }
)
"""From the manager's side. `bar` follows `bar_index` by a cycle, from launch to ending."""


class TaskManager(wiring.Component):
    """One job runs at a time. Picking the next takes 10 cycles: the highest priority wins, and
    among equals the queue that was served longest ago. Nothing here ever stalls a job: when the
    event FIFO is full, the new event is lost and flagged.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "bus": In(Bus),
                "queue_bus": In(Bus),
                "job": Out(JobPort),
                "irq": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, bus, job = Module(), self.bus, self.job
        m.submodules.queues = queues = Queues()
        wiring.connect(m, wiring.flipped(self.queue_bus), queues.bus)

        push = queues.push.payload
        for name, _ in Launch:
            m.d.comb += push.launch[name].eq(keep(m, bus, Manager.fields[name]))
        m.d.comb += [
            bus.hit.eq((bus.address >= host.MANAGER.start) & (bus.address < host.MANAGER.stop)),
            queues.push.valid.eq(written(bus, Manager.push_queue)),
            push.queue.eq(bits(bus.w_data, Manager.push_queue)),
            job.launch.payload.eq(queues.launch),
            queues.bar_index.eq(job.bar_index),
            job.bar.eq(queues.bar),
            queues.release.eq(job.ending.valid),
            self.idle.eq(~Cat(standing.waiting for standing in queues.standings).any()),
            job.abort.eq(written(bus, Manager.abort) & bits(bus.w_data, Manager.abort)),
        ]
        show(m, bus, Manager.idle, self.idle)
        show(m, bus, Manager.running_task, job.tasks_done)
        keep(m, bus, Manager.irq_enable2)

        running = self._pick(m, queues, keep(m, bus, Manager.enable))
        lost = self._report(m, queues, running)
        flags = {
            "write_dropped": queues.dropped,
            "push_refused": queues.refused,
            "event_lost": lost,
        }
        for name, event in flags.items():
            field, flag = Manager.fields[name], Signal(name=name)
            m.d.sync += flag.eq(event | (flag & ~(written(bus, field) & bits(bus.w_data, field))))
            show(m, bus, field, flag)
        return m

    def _pick(self, m: Module, queues: Queues, enabled: Expr) -> Expr:
        """Look at one queue a cycle. Gives whether a job is running."""
        ages = Array(
            Signal(range(QUEUES), init=QUEUES - 1 - n, name=f"age{n}") for n in range(QUEUES)
        )
        seen = Signal(range(QUEUES))
        best = Signal(10)
        committed = Signal(8)
        standing = wire(m, "standing", Array(map(Cat, queues.standings))[seen], Standing)
        rank = wire(m, "rank", Cat(ages[seen], standing.priority, standing.waiting))
        chosen = Signal(SlotId)
        m.d.comb += queues.current.eq(chosen)
        with m.FSM() as fsm:
            with m.State("idle"), m.If(enabled & ~self.idle):
                m.d.sync += best.eq(0)
                m.next = "scan"
            with m.State("scan"):
                m.d.sync += seen.eq(seen + 1)
                with m.If(rank > best):
                    m.d.sync += [best.eq(rank), *assign(chosen, queue=seen, slot=standing.slot)]
                with m.If(seen == QUEUES - 1):
                    m.next = "commit"
            with m.State("commit"):
                for age in ages:
                    m.d.sync += age.eq(age + (age < ages[chosen.queue]))
                m.d.sync += [ages[chosen.queue].eq(0), committed.eq(queues.network_id)]
                m.next = "launch"
            with m.State("launch"):
                m.d.comb += self.job.launch.valid.eq(1)
                with m.If(self.job.launch.ready):
                    m.next = "run"
            with m.State("run"), m.If(self.job.ending.valid):
                m.next = "idle"
        show(m, self.bus, Manager.committed, committed)
        return fsm.ongoing("run")

    def _report(self, m: Module, queues: Queues, running: Expr) -> Expr:
        """The last job's fault, the event FIFO and irq. Gives whether an event was lost."""
        bus, ending = self.bus, self.job.ending
        m.submodules.events = events = Fifo(_Event, EVENTS)
        waiting = Signal(range(EVENTS + 1))
        count = Signal(8)
        time = Signal(32)
        fault = Signal(FAULT)
        task = Signal(16)
        raised = Signal()
        m.d.comb += [
            events.i.valid.eq(ending.valid),
            *assign(events.i.payload, network_id=queues.network_id, count=count, time=time),
            *assign(events.i.payload, queue=queues.current.queue, slot=queues.current.slot),
            *assign(events.i.payload, fault=ending.payload.fault, task=ending.payload.task),
            events.o.ready.eq(bus.read & (bus.address == Manager.event_pop.address)),
        ]
        m.d.sync += [
            waiting.eq(waiting + fires(events.i) - fires(events.o)),
            time.eq(time + running),
        ]
        acknowledged = written(bus, Manager.irq_acknowledge) & bits(
            bus.w_data, Manager.irq_acknowledge
        )
        with m.If(ending.valid):
            m.d.sync += [fault.eq(ending.payload.fault), task.eq(ending.payload.task)]
            m.d.sync += [count.eq(count + 1), raised.eq(1)]
        with m.Elif(acknowledged & ~events.o.valid):
            m.d.sync += raised.eq(0)
        m.d.sync += self.irq.eq(raised & keep(m, bus, Manager.irq_enable))

        show(m, bus, Manager.events, waiting)
        show(m, bus, Manager.fault, fault)
        show(m, bus, Manager.fault_task, task)
        with m.If(events.o.valid):
            for name, field in _EVENT_FIELDS.items():
                show(m, bus, field, events.o.payload[name])
        return ending.valid & ~events.i.ready
