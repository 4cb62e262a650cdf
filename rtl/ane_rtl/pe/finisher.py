"""The end of a reduction: scale, epsilon, and a reciprocal or a reciprocal square root."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_arch.modes import Finish
from ane_rtl import wide
from ane_rtl.layouts import Run
from ane_rtl.logic import assign, wire
from ane_rtl.pe.reducer import GRID_BITS, Total
from ane_rtl.plan import PlanarPlan
from ane_rtl.streams import Sink, Source

_Single = data.StructLayout({"fraction": 23, "exponent": 8, "sign": 1})
_SINGLE_BIAS, _KEPT_BITS = 127, 24
_LARGEST = wide.Wide.const({"fraction": 1023, "exponent": 255})


class Finisher(wiring.Component):
    """One total at a time, in at most 26 cycles, and 40 more for a reciprocal or a root.

    The total's leading 24 bits are scaled; reciprocals and roots are correctly rounded, and the
    root of a negative number is zero (all `ours`).
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {"plan": In(PlanarPlan), "i": Sink(Total), "o": Source(Run(config)), "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, plan, total = Module(), self.plan, self.i.payload
        scale = wire(m, "scale", plan.final_scale, _Single)
        size, sign = Signal(len(total.value) - 1), Signal()
        exponent, product = Signal(signed(11)), Signal(2 * _KEPT_BITS)
        r, raw_sum = Signal(wide.Wide), Signal(wide.RawSum)
        group, channel = Signal.like(total.group), Signal.like(total.channel)

        carries = product[-1]
        bits = wire(m, "bits", Mux(carries, product[-12:], product[-13:-1]))
        scaled = wide.pack(m, "scaled", sign ^ scale.sign, bits, exponent + carries)
        with_epsilon = wide.begin_add(m, "sum", r, wide.from_half(m, "epsilon", plan.epsilon))
        rounded = wide.finish_add(m, "rounded", raw_sum)

        # The largest `answer` with answer * divisor <= 2^22, or answer^2 * divisor <= 2^34.
        is_root = wire(m, "is_root", plan.finish == Finish.RSQRT)
        binade = wire(m, "binade", r.exponent - wide.BIAS)
        divisor = wire(m, "divisor", wide.significand(r) << (is_root & binade[0]))
        answer, digit = Signal(13), Signal(13)
        partial, tested = Signal(25), Signal(38)
        power = Mux(is_root, binade.shift_right(1), binade)
        inverse = wide.normalise(m, "inverse", r.sign, answer, wide.BIAS - 12 - power)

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
                    factor = Mux(scale.exponent.any(), Cat(scale.fraction, 1), 0)
                    m.d.sync += product.eq(size[-_KEPT_BITS:] * factor)
                    m.next = "scale"
                with m.Elif(size[-8:] == 0):
                    m.d.sync += [size.eq(size << 8), exponent.eq(exponent - 8)]
                with m.Else():
                    m.d.sync += [size.eq(size << 1), exponent.eq(exponent - 1)]
            with m.State("scale"):
                m.d.sync += r.eq(scaled)
                m.next = "add"
            with m.State("add"):
                m.d.sync += raw_sum.eq(with_epsilon)
                m.next = "round"
            with m.State("round"):
                m.d.sync += [r.eq(rounded), answer.eq(0), digit.eq(1 << 12)]
                with m.If(plan.finish == Finish.NONE):
                    m.next = "store"
                with m.Else():
                    m.next = "try"
            with m.State("try"):
                m.d.sync += partial.eq((answer | digit) * divisor)
                m.next = "square"
            with m.State("square"):
                m.d.sync += tested.eq(partial * Mux(is_root, answer | digit, Const(1 << 12)))
                m.next = "keep"
            with m.State("keep"):
                m.d.sync += [
                    answer.eq(answer | Mux(tested <= 1 << 34, digit, 0)),
                    digit.eq(digit >> 1),
                ]
                m.next = "try"
                with m.If(digit[0]):
                    m.next = "invert"
            with m.State("invert"):
                m.d.sync += r.eq(Mux(wide.is_zero(r), _LARGEST, Mux(is_root & r.sign, 0, inverse)))
                m.next = "store"
            with m.State("store"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.next = "idle"
        result = wide.with_sign(m, "result", r, wide.is_negative(r))
        m.d.comb += [
            self.o.payload.data.eq(wide.store(m, "stored", result, plan.result_format)),
            *assign(self.o.payload.place, group=group, channel=channel, count=1),
        ]
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m
