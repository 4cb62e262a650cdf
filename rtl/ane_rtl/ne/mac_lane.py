"""One multiply-accumulate lane."""

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import data

from ane_rtl.fp import wide
from ane_rtl.lib.lane_array import Lane
from ane_rtl.lib.logic import rotate_right, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.ne.accumulator import FRACTION_BITS, Accumulator, Drain, Sum, Update

Factor = data.StructLayout({"operand": wide.Operand, "extra": signed(8)})
"""`extra` belongs to a second tap, in int8 x int8 tasks; otherwise it is zero."""

Command = data.StructLayout({"weight": Factor, "update": Update, "drain": Drain})

LATENCY = 4
"""Cycles from a command to the sum that it changes being ready to drain."""

UNSHIFTED = 2 * wide.INTEGER_EXPONENT - FRACTION_BITS
"""The sum of biased exponents at which a product's last bit is the accumulator's."""
_LEAST = 2 * wide.HALF_BIAS - 16
"""Below this sum, a product is dropped (`silicon`)."""
_Shift = data.StructLayout({"bits": 3, "bytes": signed(4)})
"""To the left, from a product to the accumulator."""


class MacLane(Lane):
    """`i` times the shared weight, rounded onto the Q16.16 grid, ties away from zero, and added
    to one of 32 sums (`silicon`). A product a cycle; it cannot stall. `o` is the drained sum.
    """

    def __init__(self, int8_macs: bool = True) -> None:
        self._int8_macs = int8_macs
        super().__init__(Factor, Command, Sum)

    def elaborate(self, platform: object) -> Module:
        # The shift by bits comes ahead of the multiplier, where the operand is narrow. One rotation
        # by bytes then serves both directions: a mask tells the bytes that wrapped round.
        m = Module()
        m.submodules.accumulator = accumulator = Accumulator()
        a, w = self.i.operand, self.shared.weight.operand
        with pipeline(m, update=self.shared.update) as p:
            shift = wire(m, "shift", a.exponent + (w.exponent - UNSHIFTED), _Shift)
            p.stage(
                "s",
                a=a.significand << shift.bits,
                w=w.significand,
                shift=shift,
                sign=a.sign ^ w.sign,
                extra=self.i.extra * self.shared.weight.extra,
            )
            p.stage(
                "m",
                product=p.a * p.w,
                back=(-p.shift.bytes)[:2],
                dropped=Cat(p.shift).as_signed() < _LEAST - UNSHIFTED,
                leftward=p.shift.bytes > 0,
            )
            places = p.back.shift_left(3)
            rotated = wire(m, "m_rotated", rotate_right(wire(m, "m_wide", p.product, 32), places))
            low = wire(m, "m_low", Mux(p.dropped, 0, Const((1 << 32) - 1) >> places))
            size = wire(m, "m_size", rotated & Mux(p.leftward, (1 << 32) - 1, low))
            rounds_up = rotated[-1] & ~p.leftward & ~p.dropped
            wrapped = p.leftward & (rotated & low).any()
            # Negating is inverting and adding one, and so shares the carry that rounds. The only
            # size with its top bit set that fits is 2^31, which is its own negative.
            negates = wire(m, "m_negates", p.sign & ~size[-1])
            term = wire(m, "m_term", Mux(negates, ~size, size), signed(32))
            m.d.comb += accumulator.update.eq(p.update)
            p.stage(
                "t",
                term=(term + p.extra)[:32] if self._int8_macs else term,
                carry=rounds_up ^ negates,
                too_large=wrapped | (size[-1] & (~p.sign | size[:-1].any())),
            )
            m.d.comb += [
                accumulator.term.eq(p.term),
                accumulator.carry.eq(p.carry),
                accumulator.too_large.eq(p.too_large),
                accumulator.negative.eq(p.sign),
                accumulator.drain.eq(self.shared.drain),
                self.o.eq(accumulator.drained),
            ]
            assert p.depth + 1 == LATENCY
        return m
