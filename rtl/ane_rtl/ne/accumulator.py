"""The saturating Q16.16 accumulator, and its readout."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.config import SUMS
from ane_rtl.fp import wide
from ane_rtl.lib.logic import Expr, struct, wire

FRACTION_BITS = 16
BANK_SUMS = SUMS // 2

Sum = data.StructLayout({"value": signed(32), "overflowed": 1})
"""Of an overflowed sum, only the sign means anything: the side on which it first overflowed."""

SumAddress = data.StructLayout({"index": range(BANK_SUMS), "bank": 1})
Update = data.StructLayout({"valid": 1, "first": 1, "address": SumAddress})
"""`first` starts the sum afresh."""
Drain = data.StructLayout({"valid": 1, "address": SumAddress})


class Accumulator(wiring.Component):
    """Two banks of 16 sums. A term a cycle, to any sum, the same one included; it cannot stall.

    `term` and `carry`, which adds one to it, follow their `update` by a cycle, and the new sum
    can be drained in the cycle after that. `drained` answers at once. Each bank has one read
    port, so an update and a drain must not name the same bank together. A term that is
    `too_large` overflows by itself, on the side given by `negative` (`ours`).
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "update": In(Update),
                "term": In(signed(32)),
                "carry": In(1),
                "too_large": In(1),
                "negative": In(1),
                "drain": In(Drain),
                "drained": Out(Sum),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Stage R reads the old sum, or takes it from stage A, which adds and writes.
        m, r_update, drain = Module(), self.update, self.drain
        a_update = Signal(Update, reset_less=True)
        a_old = Signal(Sum, reset_less=True)
        a_new = Signal(Sum)
        banks = []
        for bank in range(2):
            drains = drain.valid & (drain.address.bank == bank)
            index = wire(
                m, f"index{bank}", Mux(drains, drain.address.index, r_update.address.index)
            )
            m.submodules[f"bank{bank}"] = memory = Memory(shape=Sum.size, depth=BANK_SUMS, init=[])
            read = memory.read_port(domain="comb")
            write = memory.write_port()
            m.d.comb += [
                read.addr.eq(index),
                write.en.eq(a_update.valid & (a_update.address.bank == bank)),
                write.addr.eq(a_update.address.index),
                write.data.eq(a_new),
            ]
            banks.append(read.data)
        m.d.comb += self.drained.eq(Mux(drain.address.bank, banks[1], banks[0]))

        follows = wire(m, "r_follows", a_update.valid & (a_update.address == r_update.address))
        stored = Mux(r_update.first, 0, Mux(r_update.address.bank, banks[1], banks[0]))
        m.d.sync += [a_update.eq(r_update), a_old.eq(Mux(follows & ~r_update.first, a_new, stored))]

        total = wire(m, "a_total", a_old.value + self.term + self.carry, signed(32))
        old_sign = a_old.value[-1]
        wraps = wire(m, "a_wraps", (old_sign == self.term[-1]) & (total[-1] != old_sign))
        sign = Mux(self.too_large, self.negative, total[-1] ^ wraps)
        m.d.comb += [
            a_new.value.eq(Cat(total[:-1], Mux(a_old.overflowed, old_sign, sign))),
            a_new.overflowed.eq(a_old.overflowed | self.too_large | wraps),
        ]
        return m


_Scale = data.StructLayout({"sign": 1, "exponent": 8})


def begin_readout(m: Module, name: str, total: Expr) -> tuple[Expr, Expr]:
    """A sum as a magnitude and the rest, for `wide.normalise`. An overflow is an infinity."""
    sign = total.value[-1]
    size = Mux(total.overflowed, 1, Mux(sign, -total.value, total.value))
    exponent = Mux(total.overflowed, wide.BIAS + 16, wide.BIAS - FRACTION_BITS)
    rest = struct(m, f"{name}_rest", _Scale, sign=sign, exponent=exponent)
    return wire(m, f"{name}_size", size, 32), rest
