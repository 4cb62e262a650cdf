"""One lane of the planar engine. Its operations are `compiler`; how they round is `ours`."""

from amaranth import Module, Mux
from amaranth.lib import data

from ane_arch import modes
from ane_arch.modes import PeCondition, PeOp, SecondSource, TaskType
from ane_rtl import wide
from ane_rtl.lane_array import Lane
from ane_rtl.logic import Expr, choose, one_of, wire
from ane_rtl.pipeline import pipeline
from ane_rtl.plan import PlanarPlan

Pair = data.StructLayout({"a": 16, "b": 16})
Shared = data.StructLayout({"plan": PlanarPlan, "gain": 16})
LATENCY = 8


class PlanarLane(Lane):
    """Every operation is (a + addend) * factor, then a scale and a bias. `o` follows `i` by 8
    cycles: a stored element or, for the reducer, a `Wide`."""

    def __init__(self) -> None:
        super().__init__(Pair, Shared, wide.Wide.size)

    def elaborate(self, platform: object) -> Module:
        m, plan = Module(), self.shared.plan
        is_gain = wire(m, "is_gain", plan.task_type == TaskType.OFFSET_GAIN)
        is_binary = wire(m, "is_binary", one_of(plan.task_type, modes.BINARY_TYPES))

        def does(op: PeOp) -> Expr:
            return is_binary & (plan.pe_op == op)

        def load(name: str, raw: Expr, source: str) -> Expr:
            operand = wide.unpack(m, f"{name}_operand", raw, plan[f"{source}_format"])
            return wide.widen(
                m, name, wide.rectified(m, f"{name}_relu", operand, plan[f"{source}_relu"])
            )

        def constant(name: str) -> Expr:
            return wide.from_half(m, name, plan[name])

        with pipeline(m) as p:
            second = load("second", self.i.b, "src2")
            b = wide.with_sign(
                m, "b", second, second.sign ^ (plan.src2_mode == SecondSource.NEGATED)
            )
            p.next(
                "l", a=load("a", self.i.a, "src1"), b=b, gain=load("gain", self.shared.gain, "src2")
            )
            scaled = wide.multiply(m, "l_scaled", p.a, constant("pre_scale"))
            p.next("p", a=wide.with_sign(m, "l_signed", scaled, scaled.sign ^ plan.src1_negate))

            smaller = wire(m, "p_smaller", wide.less(p.a, p.b))
            takes_b = (does(PeOp.MAXIMUM) & smaller) | (does(PeOp.MINIMUM) & ~smaller)
            addend = choose(
                m, "p_addend", is_gain | does(PeOp.ADD) | does(PeOp.SQUARED_SUM), p.b, 0
            )
            p.next("a", sum=wide.begin_add(m, "p_sum", choose(m, "p_x", takes_b, p.b, p.a), addend))
            p.next("t", total=wide.finish_add(m, "a_total", p.sum))

            other = Mux(is_gain, p.gain, Mux(does(PeOp.MULTIPLY), p.b, wide.ONE))
            factor = choose(m, "t_factor", does(PeOp.SQUARED_SUM), p.total, other)
            p.next("m", v=wide.multiply(m, "t_v", p.total, factor))
            p.next("s", v=wide.multiply(m, "m_scaled", p.v, constant("pe_scale")))
            p.next("b", sum=wide.begin_add(m, "s_sum", p.v, constant("pe_bias")))
            v = wide.finish_add(m, "b_biased", p.sum)
            v = wide.with_sign(
                m, "b_absolute", v, v.sign & (plan.pe_condition != PeCondition.ABSOLUTE)
            )
            p.next("r", v=wide.rectified(m, "b_rectified", v, plan.pe_relu))

            stored = wide.store(m, "r_stored", p.v, plan.result_format)
            m.d.comb += self.o.eq(Mux(one_of(plan.task_type, modes.REDUCING), p.v, stored))
            assert p.depth == LATENCY
        return m
