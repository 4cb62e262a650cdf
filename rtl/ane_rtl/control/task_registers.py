"""The task registers: what descriptors write, derived from the map in `ane_arch.task`.

`ane_arch.descriptor.decode` is their twin. A register keeps its value from task to task, so a
descriptor may leave it out; all are zeroed between jobs. Both are `ours`.
"""

from collections import defaultdict

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.task import ADDRESSES, BLOCKS, Task
from ane_rtl.control.control_dma import RegisterWrite
from ane_rtl.control.register_bus import Bus, bits
from ane_rtl.lib.logic import Expr
from ane_rtl.streams import Sink

Fields = wiring.Signature({name: Out(f.width) for name, f in Task.fields.items() if not f.hint})
"""A signal for each field that can change a result."""


class TaskRegisters(wiring.Component):
    """Holds the descriptor that is being checked, ahead of the running task.

    It takes a write every cycle, which shows on `task` a cycle later. `clear` zeroes `task`. On
    `bus`, the host can read the last word written to each register, but cannot write.
    """

    writes: Sink(RegisterWrite, always_ready=True)
    clear: In(1)
    task: Out(Fields)
    bus: In(Bus)

    def elaborate(self, platform: object) -> Module:
        # Only the bits that the engine uses are flip-flops. Whole words go to a RAM as well, which
        # is far smaller than a multiplexer for reading the flip-flops back.
        m, write = Module(), self.writes.payload
        by_address = defaultdict(list)
        for name in Fields.members:
            by_address[Task.fields[name].address].append(Task.fields[name])
        for address, fields in by_address.items():
            with m.If(self.clear):
                m.d.sync += [getattr(self.task, field.name).eq(0) for field in fields]
            with m.Elif(self.writes.valid & (write.address == address)):
                m.d.sync += [getattr(self.task, f.name).eq(bits(write.value, f)) for f in fields]

        m.submodules.words = words = Memory(shape=32, depth=len(ADDRESSES), init=[])
        store = words.write_port()
        load = words.read_port()
        written, asked = _row(m, "written", write.address), _row(m, "asked", self.bus.address)
        m.d.comb += [
            store.en.eq(self.writes.valid & written.exists),
            store.addr.eq(written.number),
            store.data.eq(write.value),
            load.en.eq(self.bus.select),
            load.addr.eq(asked.number),
        ]
        with m.If(asked.exists):
            m.d.comb += [self.bus.hit.eq(self.bus.read), self.bus.r_data.eq(load.data)]
        return m


def _row(m: Module, name: str, address: Expr) -> Expr:
    """Where the RAM keeps the register at `address`: its blocks lie end to end."""
    row = Signal(data.StructLayout({"exists": 1, "number": range(len(ADDRESSES))}), name=name)
    for first, count in BLOCKS.values():
        with m.If((address >= first) & (address < first + 4 * count)):
            m.d.comb += row.exists.eq(1)
            m.d.comb += row.number.eq((address >> 2) + (ADDRESSES.index(first) - first // 4))
    return row
