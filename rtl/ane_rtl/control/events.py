"""The events that tell the host how each job ended.

    INFO = 5 << 24 | network << 16 | tasks - 1      on both lines, when a job has run to its end

That is what the maintained Linux driver waits for (`silicon`, M1). The other three words of an
event, the INFO of a job that faulted, the FIFOs' depth and the rule for `irq` are `ours`.
`ane_golden.queues.TaskQueues.end` is the golden twin.

Worked example: a job of 3 tasks, of network 0x40, ends with INFO = 0x05400002.
"""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.host import EVENTS, LINE_STRIDE, LINES, EventKind, Manager
from ane_rtl.control.register_bus import Bus, keep, set_by_host, show
from ane_rtl.streams import Fifo, Sink, fires

_FIELDS = {
    name: Manager.fields[f"event_{name}"]
    for name in ("task", "network_id", "fault", "queue", "slot", "time")
}
Event = data.StructLayout({name: field.width for name, field in _FIELDS.items()})


class EventLines(wiring.Component):
    """A FIFO for each line. The host sees an event, and `irq`, two cycles after it arrives.
    It never stalls a job: a full line loses the new event, and `lost` pulses.

    `irq` stays up until the host acknowledges it, however many events still wait. The drivers
    need that: one of them acknowledges before it reads line 1.
    """

    bus: In(Bus)
    i: Sink(Event, always_ready=True)
    lost: Out(1)
    irq: Out(1)

    def elaborate(self, platform: object) -> Module:
        # Both lines get every event. An event's words show the head of its line's FIFO, and a
        # read of the last one pops it.
        m, bus = Module(), self.bus
        for line in range(LINES):
            m.submodules[f"line{line}"] = events = Fifo(Event, EVENTS, block_ram=True)
            address = bus.address - line * LINE_STRIDE
            oldest, waiting = events.o.payload, Signal(range(EVENTS + 1), name=f"waiting{line}")
            m.d.comb += [events.i.valid.eq(self.i.valid), events.i.payload.eq(self.i.payload)]
            m.d.comb += events.o.ready.eq(bus.read & (address == Manager.event_pop.address))
            m.d.sync += waiting.eq(waiting + fires(events.i) - fires(events.o))
            with m.If(self.i.valid & ~events.i.ready):
                m.d.comb += self.lost.eq(1)

            show(m, bus, Manager.events, waiting, address)
            with m.If(events.o.valid):
                kind = Mux(oldest.fault.any(), EventKind.FAULTED, EventKind.DONE)
                show(m, bus, Manager.event_kind, kind, address)
                for name, field in _FIELDS.items():
                    show(m, bus, field, oldest[name], address)

        raised = Signal()
        m.d.sync += raised.eq(self.i.valid | (raised & ~set_by_host(bus, Manager.irq_acknowledge)))
        m.d.sync += self.irq.eq(raised & keep(m, bus, Manager.irq_enable))
        return m
