"""The end of a reduction: scale, epsilon, and a reciprocal or a reciprocal square root."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_arch.modes import Finish
from ane_rtl.fp import stages as floats
from ane_rtl.fp import wide
from ane_rtl.layouts import Run
from ane_rtl.lib.logic import assign, registered, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.pe.reducer import GRID_BITS, Total
from ane_rtl.plan import PlanarPlan
from ane_rtl.streams import Sink, Source

_Single = data.StructLayout({"fraction": 23, "exponent": 8, "sign": 1})
_SINGLE_BIAS, _KEPT_BITS = 127, 24
_LARGEST = wide.Wide.const({"fraction": 1023, "exponent": 255})


class Finisher(wiring.Component):
    """One total at a time, in at most 32 cycles, and 40 more for a reciprocal or a root.

    The total's leading 24 bits are scaled; reciprocals and roots are correctly rounded, and the
    root of a negative number is zero (all `ours`).
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {"plan": In(PlanarPlan), "i": Sink(Total), "o": Source(Run(config)), "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        # The arithmetic runs freely from registers that hold still; the FSM waits for it.
        m, plan, total = Module(), self.plan, self.i.payload
        scale = wire(m, "scale", plan.final_scale, _Single)
        size = Signal(len(total.value) - 1)
        sign = Signal()
        exponent = Signal(signed(11))
        group = Signal.like(total.group)
        channel = Signal.like(total.channel)

        epsilon = floats.constant(m, "epsilon", plan.epsilon)
        with pipeline(m) as p:
            factor = Mux(scale.exponent.any(), Cat(scale.fraction, 1), 0)
            p.stage("m", product=size[-_KEPT_BITS:] * factor)
            carries = p.product[-1]
            bits = wire(m, "m_bits", Mux(carries, p.product[-12:], p.product[-13:-1]))
            scaled = wide.unrounded(m, "m_scaled", sign ^ scale.sign, bits, exponent + carries)
            p.stage("r", r=floats.add(m, p, "sum", floats.round_off(m, p, "s", scaled), epsilon))
            r, until_scaled = p.r, p.depth

        # The largest `answer` with answer * divisor <= 2^22, or answer^2 * divisor <= 2^34.
        is_root = wire(m, "is_root", plan.finish == Finish.RSQRT)
        binade = registered(m, "binade", r.exponent - wide.BIAS)
        answer = Signal(13)
        digit = Signal(13)
        divisor = registered(m, "divisor", wide.significand(r) << (is_root & r.exponent[0]))
        partial = registered(m, "partial", (answer | digit) * divisor)
        tested = registered(m, "tested", partial * Mux(is_root, answer | digit, Const(1 << 12)))
        with pipeline(m) as p:
            power = Mux(is_root, binade.shift_right(1), binade)
            inverse = wide.normalise(m, "inverse", r.sign, answer, wide.BIAS - 12 - power)
            inverse = floats.round_off(m, p, "i", inverse, signed_zero=False)
            inverse = Mux(wide.is_zero(r), _LARGEST, Mux(is_root & r.sign, 0, inverse))
            p.stage(
                "f",
                result=wire(m, "i_chosen", Mux(plan.finish == Finish.NONE, r, inverse), r.shape()),
            )
            p.stage("o", bits=floats.store(m, p, "store", p.result, plan.result_format))
            m.d.comb += self.o.payload.data.eq(p.bits)
            until_stored = p.depth
        m.d.comb += assign(self.o.payload.place, group=group, channel=channel, count=1)

        pause = Signal(range(until_scaled + until_stored + 1))
        m.d.sync += pause.eq(pause - pause.any())
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [size.eq(abs(total.value)), sign.eq(total.value < 0)]
                    top = wide.BIAS + len(size) - 1 - GRID_BITS - _SINGLE_BIAS
                    m.d.sync += exponent.eq(top + scale.exponent)
                    m.d.sync += [group.eq(total.group), channel.eq(total.channel)]
                    m.next = "normalise"
            with m.State("normalise"):
                with m.If(size[-1] | (size == 0)):
                    with m.If(plan.finish == Finish.NONE):
                        m.d.sync += pause.eq(until_scaled + until_stored)
                        m.next = "offer"
                    with m.Else():
                        m.d.sync += [answer.eq(0), digit.eq(1 << 12), pause.eq(until_scaled + 3)]
                        m.next = "invert"
                with m.Elif(size[-8:] == 0):
                    m.d.sync += [size.eq(size << 8), exponent.eq(exponent - 8)]
                with m.Else():
                    m.d.sync += [size.eq(size << 1), exponent.eq(exponent - 1)]
            with m.State("invert"), m.If(pause == 0):
                m.d.sync += answer.eq(answer | Mux(tested <= 1 << 34, digit, 0))
                m.d.sync += [digit.eq(digit >> 1), pause.eq(Mux(digit[0], until_stored, 2))]
                with m.If(digit[0]):
                    m.next = "offer"
            with m.State("offer"), m.If(pause == 0):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.next = "idle"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m
