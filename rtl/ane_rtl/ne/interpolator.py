"""The activation: none, ReLU, or a table of 33 knots."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ane_arch.modes import Activation
from ane_arch.table import SEGMENTS, Negative, TableMode
from ane_rtl.fp import stages as floats
from ane_rtl.fp import wide
from ane_rtl.fp.wide import BIAS, Wide
from ane_rtl.lib.logic import Expr, low_mask, struct, wire
from ane_rtl.lib.pipeline import Stages, pipeline
from ane_rtl.ne.table_loader import Knot, Settings

LATENCY = 17

_LINEAR = (TableMode.FROM_ZERO, TableMode.CENTRED, TableMode.TO_ZERO)
_PARTS = (TableMode.FRACTION, TableMode.INTEGER)
_Sides = data.StructLayout({"negative": 1, "minus_zero": 1, "low": 1, "high": 1})


class Interpolator(wiring.Component):
    """`y` follows `x` by 17 cycles, a value a cycle; it cannot stall. Load it through `knot` and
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
            self._take_apart(m, p, uses_table)
            self._reduce(m, p)
            self._split(m, p)
            self._fetch(m, p, uses_table)
            climb = floats.multiply(m, p, "climb", p.rise, p.weight)
            p.stage("l", line=floats.add(m, p, "line", p.near, climb))

            is_log = settings.mode == TableMode.LOG2
            power = wire(m, "l_applied", Mux(uses_table, p.power, 0))
            size = wire(m, "l_size", Mux(is_log, abs(power), 0), 8)
            p.define(whole=wide.normalise(m, "l_whole", power < 0, size, Const(BIAS)))
            scaled = wide.scaled(m, "l_scaled", p.line, Mux(is_log, 0, power))
            scaled = floats.round_off(m, p, "e", scaled)
            result = floats.add(m, p, "whole", scaled, wide.rounded(m, "e_rounded", p.whole))

            rule = Mux(self.activation == Activation.RELU, Negative.ZERO, Negative.KEEP)
            rule = wire(m, "rule", Mux(uses_table, settings.negative, rule))
            above = Mux(p.sides.high, settings.high_output, result)
            y = wire(m, "limited", Mux(p.sides.low, settings.low_output, above), Wide)
            flips = p.sides.negative & (rule == Negative.NEGATE)
            sign = Mux(wide.is_zero(y), p.sides.minus_zero, y.sign ^ flips)
            stays = ~p.sides.negative | (rule != Negative.ZERO)
            flipped = wide.with_sign(m, "flipped", y, sign)
            p.stage("y", y=wire(m, "ruled", Mux(stays, flipped, 0), wide.Wide))
            m.d.comb += self.y.eq(p.y)
            assert p.depth == LATENCY
        return m

    def _take_apart(self, m: Module, p: Stages, uses_table: Expr) -> None:
        settings, x = self.settings, self.x
        a = wide.with_sign(m, "a", x, x.sign & ~(uses_table & settings.absolute))
        sides = struct(
            m,
            "sides",
            _Sides,
            negative=wide.is_negative(x),
            minus_zero=x.sign & wide.is_zero(x) & (self.activation == Activation.NONE),
            low=uses_table & ~wide.less(settings.low_limit, a),
            high=uses_table & ~wide.less(a, settings.high_limit),
        )
        binade = Mux(wide.is_zero(a), -1, a.exponent - BIAS)[:9].as_signed()
        p.stage("t", a=a, sides=sides, binade=binade, places=_clamp(BIAS + 10 - a.exponent, 11, 4))
        digits = wire(m, "t_digits", wide.significand(p.a))
        p.stage("p", part=digits & low_mask(p.places, 11), integer=(digits >> p.places)[:8])

    def _reduce(self, m: Module, p: Stages) -> None:
        """The distance from the table's origin is `digits` * 2 ** -`point` knots."""
        mode, a, binade, part = self.settings.mode, p.a, p.binade, p.part
        digits = Signal(11)
        point = Signal(signed(11))
        power = Signal(signed(10))
        descends = Signal()
        m.d.comb += [digits.eq(wide.significand(a)), point.eq(10 - binade)]
        with m.Switch(mode):
            with m.Case(*_LINEAR):
                m.d.comb += descends.eq(a.sign)
            with m.Case(*_PARTS):
                m.d.comb += digits.eq(part)
            with m.Case(TableMode.SQRT, TableMode.RSQRT):
                half = (binade + 1).shift_right(1)
                m.d.comb += point.eq(10 + binade[0])
                m.d.comb += power.eq(Mux(mode == TableMode.SQRT, half, -half))
            with m.Case(TableMode.RECIPROCAL, TableMode.LOG2):
                m.d.comb += [digits.eq(a.fraction), point.eq(11)]
                m.d.comb += power.eq(Mux(mode == TableMode.LOG2, binade + 1, ~binade))
            with m.Default():
                size = Mux(binade > 7, 255, p.integer)
                m.d.comb += [digits.eq(part), descends.eq(a.sign & part.any())]
                m.d.comb += power.eq(Mux(a.sign, -size - part.any(), size))
        point_after = point - Mux(mode.matches(*_PARTS), 0, self.settings.resolution)
        p.stage(
            "r", digits=digits, point=point_after[:11].as_signed(), power=power, descends=descends
        )

    def _split(self, m: Module, p: Stages) -> None:
        """Into whole knots and the rest, and see whether that is beyond the table's end."""
        mode = self.settings.mode
        knot_for_one = Const(1) << _clamp(self.settings.resolution, 5, 3)
        origin = Mux(mode.matches(*_LINEAR), mode.shift_left(4), Mux(p.descends, knot_for_one, 0))
        places = wire(m, "r_places", _clamp(p.point + 6, 17, 5))
        knots, rest = p.digits.shift_left(6) >> places, p.digits & low_mask(places, 17)[6:]
        p.stage("k", origin=origin[:6], knots=knots, rest=rest)

        room = wire(m, "k_room", Mux(p.descends, p.origin, SEGMENTS - p.origin), 6)
        beyond = wire(m, "k_beyond", Cat(p.rest.any(), p.knots) > room.shift_left(1))
        inside = Mux(p.descends, p.origin - p.knots, p.origin + p.knots)
        index = Mux(beyond, Mux(p.descends, 0, SEGMENTS), inside)[:6]
        p.stage("i", index=index, beyond=beyond, rest=Mux(beyond, 0, p.rest))
        p.stage("n", fraction=wide.normalise(m, "i_fraction", 0, p.rest, BIAS - p.point))

    def _fetch(self, m: Module, p: Stages, uses_table: Expr) -> None:
        settings, knot = self.settings, self.knot
        stored = {}
        for name, depth, index in (
            ("value", SEGMENTS + 1, p.index),
            ("rise", SEGMENTS, p.index + ~p.descends),
        ):
            m.submodules[f"{name}s"] = memory = Memory(shape=Wide.size, depth=depth, init=[])
            write = memory.write_port()
            read = memory.read_port(domain="comb")
            m.d.comb += [write.en.eq(knot.valid), write.addr.eq(knot.index)]
            m.d.comb += [write.data.eq(knot[name]), read.addr.eq(index)]
            stored[name] = wire(m, f"n_stored_{name}", read.data, Wide)

        near, rise, weight = (Signal(Wide, name=f"n_{n}") for n in ("near", "rise", "weight"))
        m.d.comb += weight.eq(wide.rounded(m, "n_rounded", p.fraction))
        with m.If(~uses_table):
            m.d.comb += near.eq(p.a)
        with m.Elif(settings.mode.matches(*_PARTS)):
            is_integer = settings.mode == TableMode.INTEGER
            m.d.comb += [near.eq(Mux(is_integer, p.a, 0)), rise.eq(wide.ONE)]
            m.d.comb += rise.sign.eq(p.a.sign ^ is_integer)
        with m.Elif(settings.mode.matches(*_LINEAR) & p.beyond):
            m.d.comb += [
                near.eq(Mux(p.descends, settings.low_intercept, settings.high_intercept)),
                rise.eq(Mux(p.descends, settings.low_slope, settings.high_slope)),
                weight.eq(p.a),
            ]
        with m.Else():
            m.d.comb += [near.eq(stored["value"]), rise.eq(stored["rise"])]
            m.d.comb += rise.sign.eq(stored["rise"].sign ^ p.descends)
        p.stage("o", near=near, rise=rise, weight=weight)


def _clamp(value: Expr, most: int, bits: int) -> Expr:
    return Mux(value < 0, 0, Mux(value > most, most, value))[:bits]
