"""The saturating Q16.16 accumulator, and its readout."""

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.config import SUMS
from ane_rtl import wide
from ane_rtl.logic import Expr, record, wire

FRACTION_BITS = 16
BANK_SUMS = SUMS // 2

Sum = data.StructLayout({"value": signed(32), "overflowed": 1})
"""An overflowed sum stays at the limit on the side where it first overflowed."""

SumAddress = data.StructLayout({"index": range(BANK_SUMS), "bank": 1})
Update = data.StructLayout({"valid": 1, "first": 1, "address": SumAddress})
"""`first` starts the sum afresh."""
Drain = data.StructLayout({"valid": 1, "address": SumAddress})


class Accumulator(wiring.Component):
    """Two banks of 16 sums. A term a cycle, to any sum, the same one included; it cannot stall.

    `drained` shows a sum in the same cycle. Each bank has one read port, so an update and a
    drain must not name the same bank at once. A term that is `too_large` overflows by itself,
    on the side given by `negative` (`ours`).
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "update": In(Update),
                "term": In(signed(32)),
                "too_large": In(1),
                "negative": In(1),
                "drain": In(Drain),
                "drained": Out(Sum),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, update, drain = Module(), self.update, self.drain
        result = {}
        read: dict[str, list[Expr]] = {"value": [], "overflowed": []}
        writes = []
        for bank in range(2):
            drains = drain.valid & (drain.address.bank == bank)
            index = wire(m, f"index{bank}", Mux(drains, drain.address.index, update.address.index))
            for name, field in Sum:
                memory = Memory(shape=field.shape, depth=BANK_SUMS, init=[])
                m.submodules[f"{name}{bank}"] = memory
                port = memory.read_port(domain="comb")
                m.d.comb += port.addr.eq(index)
                read[name].append(port.data)
                writes.append((name, bank, memory.write_port()))

        def pick(name: str, bank: Expr) -> Expr:
            return Mux(bank, read[name][1], read[name][0])

        old = wire(m, "old", Mux(update.first, 0, pick("value", update.address.bank)), signed(32))
        stuck = wire(m, "stuck", ~update.first & pick("overflowed", update.address.bank))
        total = wire(m, "total", old + self.term, signed(32))
        wraps = (old[-1] == self.term[-1]) & (total[-1] != old[-1])
        result["overflowed"] = wire(m, "overflowed", stuck | self.too_large | wraps)
        low = Mux(self.too_large & ~stuck, self.negative, old[-1])
        limit = Mux(low, Const(1 << 31, 32), Const((1 << 31) - 1, 32))
        result["value"] = wire(m, "value", Mux(result["overflowed"], limit, total[:32]), signed(32))
        for name, bank, port in writes:
            m.d.comb += [
                port.en.eq(update.valid & (update.address.bank == bank)),
                port.addr.eq(update.address.index),
                port.data.eq(result[name]),
            ]
        m.d.comb += self.drained.eq(Cat(pick(name, drain.address.bank) for name, _ in Sum))
        return m


Unrounded = data.StructLayout({"sign": 1, "exponent": 8})


def begin_readout(m: Module, name: str, total: Expr) -> tuple[Expr, Expr]:
    """A sum as a magnitude and the rest, for `wide.normalise`. An overflow is an infinity."""
    sign = total.value[-1]
    size = Mux(total.overflowed, 1, Mux(sign, -total.value, total.value))
    exponent = Mux(total.overflowed, wide.BIAS + 16, wide.BIAS - FRACTION_BITS)
    rest = record(m, f"{name}_rest", Unrounded, sign=sign, exponent=exponent)
    return wire(m, f"{name}_size", size, 32), rest
