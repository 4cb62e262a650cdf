"""The finisher: from the reducer's total to a stored element.

    r = total * final_scale + epsilon
    o = r, 1 / r or 1 / sqrt(r)

The total is cut to its leading 24 bits, and each step rounds to 11. The inverse of zero is the
largest number, and the root of a negative one is zero. All of that is `ours`.
`ane_golden.planar.reduce` is the golden twin.

Worked example: a total of 2049, a final scale of 1/8 and an epsilon of -0.25.
    2049 / 8        is a tie, and rounds to 256.25
    r               256
    1 / sqrt(r)     0.0625
"""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_arch.modes import Finish
from ane_rtl.fp import stages as floats
from ane_rtl.fp import wide
from ane_rtl.layouts import Place, Run
from ane_rtl.lib.logic import Expr, registered, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.pe.reducer import GRID_BITS, Total
from ane_rtl.plan import PlanarPlan
from ane_rtl.streams import Sink, Source

_Single = data.StructLayout({"fraction": 23, "exponent": 8, "sign": 1})
_SINGLE_BIAS = 127
_KEPT_BITS = 24
"""Of the total, as many as an FP32 has."""
_ANSWER_POINT = 12
"""An inverse lies above 1/2 and is at most 1, so 12 fraction bits are 11 and one to round by."""
_TESTED_ONE = 1 << 2 * _ANSWER_POINT + 10
"""1.0 in the product of two answers and a significand."""
_TEST_CYCLES = 2
_LARGEST = wide.Wide.const({"fraction": 1023, "exponent": 255})


class Finisher(wiring.Component):
    """One total at a time, in at most 32 cycles, and 40 more for a reciprocal or a root.
    `o` is a run of one element.

    state      does
    idle       takes the total's size and sign
    normalise  shifts its leading one to the top, by eight places or by one
    invert     finds a bit of the inverse in every three cycles
    offer      waits for the store, and then for `o.ready`
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {"plan": In(PlanarPlan), "i": Sink(Total), "o": Source(Run(config)), "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        # Totals are few, so this is small rather than fast. An inverse is found bit by bit, from
        # the top: keep a bit if answer * r, or answer^2 * r, is still at most 1. The arithmetic
        # runs freely from registers that hold still, and the FSM only pauses until it has settled.
        m, plan, total = Module(), self.plan, self.i.payload
        scale = wire(m, "scale", plan.final_scale, _Single)
        size = Signal(len(total.value) - 1)
        sign = Signal()
        exponent = Signal(signed(11))
        place = Signal(Place)
        answer = Signal(_ANSWER_POINT + 1)
        digit = Signal.like(answer)

        r, until_scaled = self._scale(m, scale, sign, size[-_KEPT_BITS:], exponent)
        is_root = wire(m, "is_root", plan.finish == Finish.RSQRT)
        # An odd exponent has no half, so it lends the significand a factor of 2.
        divisor = registered(m, "divisor", wide.significand(r) << (is_root & r.exponent[0]))
        partial = registered(m, "partial", (answer | digit) * divisor)
        again = Mux(is_root, answer | digit, Const(1 << _ANSWER_POINT))
        tested = registered(m, "tested", partial * again)
        until_stored = self._store(m, r, answer, is_root)
        m.d.comb += [self.o.payload.place.eq(place), self.o.payload.place.count.eq(1)]

        pause = Signal(range(until_scaled + until_stored + 1))
        m.d.sync += pause.eq(pause - pause.any())
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [size.eq(abs(total.value)), sign.eq(total.value < 0)]
                    top = wide.BIAS + len(size) - 1 - GRID_BITS - _SINGLE_BIAS
                    m.d.sync += [exponent.eq(top + scale.exponent), place.eq(total.place)]
                    m.next = "normalise"
            with m.State("normalise"):
                with m.If(size[-1] | (size == 0)):
                    with m.If(plan.finish == Finish.NONE):
                        m.d.sync += pause.eq(until_scaled + until_stored)
                        m.next = "offer"
                    with m.Else():
                        m.d.sync += [answer.eq(0), digit.eq(1 << _ANSWER_POINT)]
                        m.d.sync += pause.eq(until_scaled + 1 + _TEST_CYCLES)
                        m.next = "invert"
                with m.Elif(size[-8:] == 0):
                    m.d.sync += [size.eq(size << 8), exponent.eq(exponent - 8)]
                with m.Else():
                    m.d.sync += [size.eq(size << 1), exponent.eq(exponent - 1)]
            with m.State("invert"), m.If(pause == 0):
                m.d.sync += answer.eq(answer | Mux(tested <= _TESTED_ONE, digit, 0))
                m.d.sync += digit.eq(digit >> 1)
                m.d.sync += pause.eq(Mux(digit[0], until_stored, _TEST_CYCLES))
                with m.If(digit[0]):
                    m.next = "offer"
            with m.State("offer"), m.If(pause == 0):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.next = "idle"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m

    def _scale(
        self, m: Module, scale: Expr, sign: Expr, leading: Expr, exponent: Expr
    ) -> tuple[Expr, int]:
        """Gives r, and the cycles that it takes to settle."""
        epsilon = floats.constant(m, "epsilon", self.plan.epsilon)
        with pipeline(m) as p:
            factor = Mux(scale.exponent.any(), Cat(scale.fraction, 1), 0)
            p.stage("m", product=leading * factor)
            carries = p.product[-1]
            bits = wire(m, "m_bits", Mux(carries, p.product[-12:], p.product[-13:-1]))
            scaled = wide.unrounded(m, "m_scaled", sign ^ scale.sign, bits, exponent + carries)
            p.stage("r", r=floats.add(m, p, "sum", floats.round_off(m, p, "s", scaled), epsilon))
            return p.r, p.depth

    def _store(self, m: Module, r: Expr, answer: Expr, is_root: Expr) -> int:
        """Drives `o` from r, or from the `answer` for its inverse. Gives the cycles that takes."""
        plan = self.plan
        binade = registered(m, "binade", r.exponent - wide.BIAS)
        with pipeline(m) as p:
            exponent = wide.BIAS - _ANSWER_POINT - Mux(is_root, binade.shift_right(1), binade)
            inverse = wide.normalise(m, "inverse", r.sign, answer, exponent)
            inverse = floats.round_off(m, p, "i", inverse, signed_zero=False)
            inverse = Mux(wide.is_zero(r), _LARGEST, Mux(is_root & r.sign, 0, inverse))
            chosen = wire(m, "i_chosen", Mux(plan.finish == Finish.NONE, r, inverse), wide.Wide)
            p.stage("f", result=chosen)
            p.stage("o", bits=floats.store(m, p, "store", p.result, plan.result_format))
            m.d.comb += self.o.payload.data.eq(p.bits)
            return p.depth
