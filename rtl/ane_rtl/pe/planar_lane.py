"""One lane of the planar engine. Its operations are `compiler`; how they round is `ours`."""

from amaranth import Module, Mux
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ane_arch import modes
from ane_arch.modes import PeCondition, PeOp, SecondSource, TaskType
from ane_rtl.fp import stages as floats
from ane_rtl.fp import wide
from ane_rtl.lib.lane_array import Lane
from ane_rtl.lib.logic import Expr, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.plan import PlanarPlan

Pair = data.StructLayout({"a": 16, "b": 16})
Shared = data.StructLayout({"plan": PlanarPlan, "gain": 16})
LATENCY = 17


class PlanarLane(Lane):
    """Every operation is (a + addend) * factor, then a scale and a bias. `o` follows `i` by 17
    cycles: a stored element or, for the reducer, a `Wide`."""

    i: In(Pair)
    shared: In(Shared)
    o: Out(wide.Wide.size)

    def elaborate(self, platform: object) -> Module:
        m, plan = Module(), self.shared.plan
        is_gain = wire(m, "is_gain", plan.task_type == TaskType.OFFSET_GAIN)
        is_binary = wire(m, "is_binary", plan.task_type.matches(*modes.BINARY_TYPES))

        def does(op: PeOp) -> Expr:
            return is_binary & (plan.pe_op == op)

        def load(name: str, raw: Expr, source: str) -> Expr:
            operand = wide.unpack(m, f"{name}_operand", raw, plan[f"{source}_format"])
            return wide.rectified(m, name, operand, plan[f"{source}_relu"])

        pre_scale, scale, bias = (
            floats.constant(m, name, plan[name]) for name in ("pre_scale", "pe_scale", "pe_bias")
        )
        with pipeline(m) as p:
            a, b = load("a", self.i.a, "src1"), load("b", self.i.b, "src2")
            p.stage("u", a=a, b=b, gain=load("gain", self.shared.gain, "src2"))
            inputs = ("a", "b", "gain")
            p.stage("w", **{n: wide.widen(m, f"u_{n}_wide", getattr(p, n)) for n in inputs})
            p.stage("l", **{n: wide.rounded(m, f"w_{n}_rounded", getattr(p, n)) for n in inputs})
            a = floats.multiply(m, p, "pre", p.a, pre_scale)
            negated = plan.src2_mode == SecondSource.NEGATED
            p.stage(
                "s",
                a=wide.with_sign(m, "pre_signed_a", a, a.sign ^ plan.src1_negate),
                b=wide.with_sign(m, "pre_signed_b", p.b, p.b.sign ^ negated),
            )

            smaller = wire(m, "s_smaller", wide.less(p.a, p.b))
            takes_b = (does(PeOp.MAXIMUM) & smaller) | (does(PeOp.MINIMUM) & ~smaller)
            adds_b = is_gain | does(PeOp.ADD) | does(PeOp.SQUARED_SUM)
            x, addend = (
                wire(m, "s_x", Mux(takes_b, p.b, p.a), p.b.shape()),
                wire(m, "s_addend", Mux(adds_b, p.b, 0), p.b.shape()),
            )
            total = floats.add(m, p, "sum", x, addend)
            other = Mux(is_gain, p.gain, Mux(does(PeOp.MULTIPLY), p.b, wide.ONE))
            p.stage(
                "t",
                total=total,
                factor=wire(m, "factor", Mux(does(PeOp.SQUARED_SUM), total, other), total.shape()),
            )
            p.stage("m", v=floats.multiply(m, p, "op", p.total, p.factor))

            v = floats.add(m, p, "bias", floats.multiply(m, p, "scale", p.v, scale), bias)
            v = wide.with_sign(
                m, "absolute", v, v.sign & (plan.pe_condition != PeCondition.ABSOLUTE)
            )
            p.stage("r", v=wide.rectified(m, "rectified", v, plan.pe_relu))
            stored = floats.store(m, p, "store", p.v, plan.result_format)
            m.d.comb += self.o.eq(Mux(plan.task_type.matches(*modes.REDUCING), p.value, stored))
            assert p.depth == LATENCY
        return m
