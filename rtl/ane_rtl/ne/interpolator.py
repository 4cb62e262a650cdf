"""The activation: none, ReLU, or a table of 33 knots."""

from amaranth import Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.modes import Activation
from ane_arch.table import SEGMENTS, Negative, TableMode
from ane_rtl import wide
from ane_rtl.logic import Expr, choose, low_mask, maximum, minimum, one_of, wire
from ane_rtl.ne.table_loader import Knot, Settings
from ane_rtl.pipeline import Stages, pipeline
from ane_rtl.wide import BIAS, Wide

LATENCY = 9

_LINEAR = (TableMode.FROM_ZERO, TableMode.CENTRED, TableMode.TO_ZERO)
_PARTS = (TableMode.FRACTION, TableMode.INTEGER)
_Sides = data.StructLayout({"negative": 1, "minus_zero": 1, "low": 1, "high": 1})


class Interpolator(wiring.Component):
    """`y` follows `x` by 9 cycles, a value a cycle; it cannot stall. Load it through `knot` and
    `settings` while it is empty.

    Every mode is `near` + `rise` * `weight`, each step rounded, and then a power of two or a whole
    number applied. In the centred mode that is `silicon`; in the others, the rounding is `ours`.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "activation": In(2),
                "settings": In(Settings),
                "knot": In(Knot),
                "x": In(Wide),
                "y": Out(Wide),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        uses_table = wire(m, "uses_table", self.activation == Activation.TABLE)
        with pipeline(m) as p:
            self._reduce(m, p, uses_table)
            self._split(m, p)
            self._fetch(m, p, uses_table)
            p.next("m", product=wide.multiply(m, "o_product", p.rise, p.weight))
            p.next("a", sum=wide.begin_add(m, "m_sum", p.near, p.product))
            p.next("b", line=wide.finish_add(m, "a_line", p.sum))

            is_log = settings.mode == TableMode.LOG2
            power = wire(m, "b_power", Mux(uses_table, p.power, 0))
            size = Mux(is_log, abs(power), 0)[:8]
            whole = wide.normalise(m, "b_whole", power < 0, wire(m, "b_size", size), Const(BIAS))
            scaled = wide.scale(m, "b_scaled", p.line, Mux(is_log, 0, power))
            p.next("e", scaled=scaled, whole=whole)
            p.next("f", total=wide.begin_add(m, "e_total", p.scaled, p.whole))
            result = wide.finish_add(m, "f_result", p.total)

            rule = Mux(self.activation == Activation.RELU, Negative.ZERO, Negative.KEEP)
            rule = wire(m, "rule", Mux(uses_table, settings.negative, rule))
            above = Mux(p.sides.high, settings.high_output, result)
            y = wire(m, "f_limited", Mux(p.sides.low, settings.low_output, above), Wide)
            flips = p.sides.negative & (rule == Negative.NEGATE)
            sign = Mux(wide.is_zero(y), p.sides.minus_zero, y.sign ^ flips)
            signed_y = wide.with_sign(m, "f_signed", y, sign)
            p.next(
                "y", y=choose(m, "f_y", ~p.sides.negative | (rule != Negative.ZERO), signed_y, 0)
            )
            m.d.comb += self.y.eq(p.y)
            assert p.depth == LATENCY
        return m

    def _reduce(self, m: Module, p: Stages, uses_table: Expr) -> None:
        """The distance from the table's origin is `digits` * 2 ** -`point` knots."""
        settings, x, mode = self.settings, self.x, self.settings.mode
        a = wide.with_sign(m, "a", x, x.sign & ~(uses_table & settings.absolute))
        whole = wire(m, "significand", wide.significand(a))
        binade = wire(m, "binade", Mux(wide.is_zero(a), -1, a.exponent - BIAS), signed(9))
        below_point = wire(m, "below_point", 10 - binade, signed(9))
        places = wire(m, "places", minimum(maximum(below_point, 0), 11), 4)
        part = wire(m, "part", whole & low_mask(places, 11))
        floor = wire(m, "floor", Mux(binade > 7, 255, (whole >> places) + (a.sign & part.any())), 9)

        digits, point, power = Signal(11), Signal(signed(11)), Signal(signed(10))
        descends = Signal()
        with m.Switch(mode):
            with m.Case(*_LINEAR):
                m.d.comb += [digits.eq(whole), point.eq(below_point), descends.eq(a.sign)]
            with m.Case(*_PARTS):
                m.d.comb += [digits.eq(part), point.eq(below_point)]
            with m.Case(TableMode.SQRT, TableMode.RSQRT):
                half = (binade + 1).shift_right(1)
                m.d.comb += [digits.eq(whole), point.eq(10 + binade[0])]
                m.d.comb += power.eq(Mux(mode == TableMode.SQRT, half, -half))
            with m.Case(TableMode.RECIPROCAL, TableMode.LOG2):
                m.d.comb += [digits.eq(a.fraction), point.eq(11)]
                m.d.comb += power.eq(Mux(mode == TableMode.LOG2, binade + 1, -(binade + 1)))
            with m.Default():
                m.d.comb += [digits.eq(part), point.eq(below_point)]
                m.d.comb += [descends.eq(a.sign & part.any()), power.eq(Mux(a.sign, -floor, floor))]

        sides = Signal(_Sides)
        m.d.comb += [
            sides.negative.eq(wide.is_negative(x)),
            sides.minus_zero.eq(x.sign & wide.is_zero(x) & (self.activation == Activation.NONE)),
            sides.low.eq(uses_table & ~wide.less(settings.low_limit, a)),
            sides.high.eq(uses_table & ~wide.less(a, settings.high_limit)),
        ]
        point_after = point - Mux(one_of(mode, _PARTS), 0, settings.resolution)
        p.let(power=power, descends=descends, sides=sides)
        p.next("r", a=a, digits=digits, point=point_after[:11].as_signed())

    def _split(self, m: Module, p: Stages) -> None:
        """Into whole knots and the rest, and see whether that is beyond the table's end."""
        mode, resolution = self.settings.mode, self.settings.resolution
        knot_for_one = Const(1) << minimum(maximum(resolution, 0), 5)[:3]
        origin = Mux(
            one_of(mode, _LINEAR), mode * (SEGMENTS // 2), Mux(p.descends, knot_for_one, 0)
        )
        origin = wire(m, "r_origin", origin, 6)
        room = wire(m, "r_room", Mux(p.descends, origin, SEGMENTS - origin), 6)
        places = wire(m, "r_places", minimum(maximum(p.point + 6, 0), 17), 5)
        knots = wire(m, "r_knots", p.digits.shift_left(6) >> places)
        rest = wire(m, "r_rest", p.digits & low_mask(places, 17)[6:])
        beyond = wire(m, "r_beyond", (knots > room) | ((knots == room) & rest.any()))
        steps = wire(m, "r_steps", Mux(beyond, room, knots), 6)
        index = Mux(p.descends, origin - steps, origin + steps)[:6]
        p.next("i", index=index, beyond=beyond, rest=Mux(beyond, 0, rest))

    def _fetch(self, m: Module, p: Stages, uses_table: Expr) -> None:
        settings, knot = self.settings, self.knot
        stored = {}
        for name, depth, index in (
            ("value", SEGMENTS + 1, p.index),
            ("rise", SEGMENTS, p.index + ~p.descends),
        ):
            m.submodules[f"{name}s"] = memory = Memory(shape=Wide.size, depth=depth, init=[])
            write, read = memory.write_port(), memory.read_port(domain="comb")
            m.d.comb += [write.en.eq(knot.valid), write.addr.eq(knot.index)]
            m.d.comb += [write.data.eq(knot[name]), read.addr.eq(index)]
            stored[name] = wire(m, f"i_stored_{name}", read.data, Wide)

        near, rise, weight = Signal(Wide), Signal(Wide), Signal(Wide)
        m.d.comb += weight.eq(wide.normalise(m, "i_fraction", 0, p.rest, BIAS - p.point))
        with m.If(~uses_table):
            m.d.comb += near.eq(p.a)
        with m.Elif(one_of(settings.mode, _PARTS)):
            is_integer = settings.mode == TableMode.INTEGER
            m.d.comb += [near.eq(Mux(is_integer, p.a, 0)), rise.eq(wide.ONE)]
            m.d.comb += rise.sign.eq(p.a.sign ^ is_integer)
        with m.Elif(one_of(settings.mode, _LINEAR) & p.beyond):
            m.d.comb += [
                near.eq(Mux(p.descends, settings.low_intercept, settings.high_intercept)),
                rise.eq(Mux(p.descends, settings.low_slope, settings.high_slope)),
                weight.eq(p.a),
            ]
        with m.Else():
            m.d.comb += [near.eq(stored["value"]), rise.eq(stored["rise"])]
            m.d.comb += rise.sign.eq(stored["rise"].sign ^ p.descends)
        p.next("o", near=near, rise=rise, weight=weight)
