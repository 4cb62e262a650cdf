"""The registers that descriptors write, derived from the register map."""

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


class TaskRegisters(wiring.Component):
    """Holds the descriptor that is being checked, ahead of the running task. A write shows after
    a cycle. A register keeps its value from task to task; `clear` zeroes all, between jobs
    (`ours`). The host can read the last word written to each, but cannot write."""

    def __init__(self) -> None:
        super().__init__(
            {
                "writes": Sink(RegisterWrite, always_ready=True),
                "clear": In(1),
                "task": Out(Fields),
                "bus": In(Bus),
            }
        )

    def elaborate(self, platform: object) -> Module:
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
    row = Signal(data.StructLayout({"exists": 1, "number": range(len(ADDRESSES))}), name=name)
    for first, count in BLOCKS.values():
        with m.If((address >= first) & (address < first + 4 * count)):
            m.d.comb += row.exists.eq(1)
            m.d.comb += row.number.eq((address >> 2) + (ADDRESSES.index(first) - first // 4))
    return row
