"""Arithmetic behind the MAC: floats of 11 significant bits with an 8-bit exponent.

Every result is rounded to nearest, ties away from zero (`silicon`). That needs the first dropped
bit of the exact magnitude and nothing below it. The exponent's range is `ours`.
"""

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import data

from ane_arch.modes import Format
from ane_rtl.logic import Expr, choose, minimum, record, wire

Half = data.StructLayout({"fraction": 10, "exponent": 5, "sign": 1})
HALF_BIAS = 15

Wide = data.StructLayout({"fraction": 10, "exponent": 8, "sign": 1})
"""Zero has exponent 0 and fraction 0; there are no subnormals and no infinities."""
BIAS = 128
ZERO = Wide.const({})
ONE = Wide.const({"exponent": BIAS})

Operand = data.StructLayout({"significand": 11, "exponent": 5, "sign": 1})
"""A stored element, taken apart: significand * 2 ** (exponent - 25). Not normalised."""
INTEGER_EXPONENT = HALF_BIAS + 10
LOWEST = Operand.const({"significand": 1 << 10, "exponent": 31, "sign": 1})

RawSum = data.StructLayout({"magnitude": 14, "exponent": 8, "sign": 1})


def unpack(m: Module, name: str, raw: Expr, element: Expr) -> Expr:
    """Exponent 31 is an ordinary binade (`ours`), and a NaN is +inf (`silicon`)."""
    half = wire(m, f"{name}_half", raw, Half)
    is_nan = wire(m, f"{name}_is_nan", half.exponent.all() & half.fraction.any())
    from_half = record(
        m,
        f"{name}_from_half",
        Operand,
        significand=Cat(Mux(is_nan, 0, half.fraction)[:10], half.exponent.any()),
        exponent=half.exponent | (half.exponent == 0),
        sign=half.sign & ~is_nan,
    )
    byte = raw[:8]
    negative = wire(m, f"{name}_negative", (element == Format.INT8) & byte[7])
    from_byte = record(
        m,
        f"{name}_from_byte",
        Operand,
        significand=Mux(negative, -byte, byte)[:8],
        exponent=INTEGER_EXPONENT,
        sign=negative,
    )
    return choose(m, name, element == Format.FP16, from_half, from_byte)


def rectified(m: Module, name: str, value: Expr, enable: Expr) -> Expr:
    """ReLU of an `Operand` or a `Wide`."""
    return wire(m, name, Mux(enable & value.sign, 0, value), value.shape())


def widen(m: Module, name: str, operand: Expr) -> Expr:
    exponent = operand.exponent + (BIAS - INTEGER_EXPONENT)
    return normalise(m, name, operand.sign, operand.significand, exponent)


def from_half(m: Module, name: str, raw: Expr) -> Expr:
    return widen(m, name, unpack(m, f"{name}_operand", raw, Const(Format.FP16)))


def is_zero(value: Expr) -> Expr:
    return value.exponent == 0


def is_negative(value: Expr) -> Expr:
    return value.sign & ~is_zero(value)


def significand(value: Expr) -> Expr:
    return Cat(value.fraction, ~is_zero(value))


def magnitude(value: Expr) -> Expr:
    """An unsigned number that orders values as their absolute values do."""
    return Cat(value.fraction, value.exponent)


def with_sign(m: Module, name: str, value: Expr, sign: Expr) -> Expr:
    return record(m, name, Wide, fraction=value.fraction, exponent=value.exponent, sign=sign)


def less(a: Expr, b: Expr) -> Expr:
    """-0 is not less than +0."""
    a_negative = is_negative(a)
    by_size = Mux(a_negative, magnitude(b) < magnitude(a), magnitude(a) < magnitude(b))
    return Mux(a_negative == is_negative(b), by_size, a_negative)


def pack(m: Module, name: str, sign: Expr, bits: Expr, exponent: Expr) -> Expr:
    """Round 12 `bits`, whose leading one has the biased `exponent`. Without it, give zero."""
    unrounded = Cat(bits[:11], wire(m, f"{name}_exponent", exponent, signed(11)))
    layout = data.StructLayout({"half": 1, "fraction": 10, "exponent": signed(11)})
    rounded = wire(m, f"{name}_rounded", unrounded + 1, layout)
    vanishes = ~bits[11] | (rounded.exponent <= 0)
    limited = Mux(rounded.exponent > 255, (1 << 18) - 1, magnitude(rounded)[:18])
    return wire(m, name, Cat(Mux(vanishes, 0, limited)[:18], sign), Wide)


def normalise(m: Module, name: str, sign: Expr, integer: Expr, exponent: Expr) -> Expr:
    """`integer` * 2 ** (`exponent` - BIAS), rounded."""
    width = len(integer)
    zeros: list[Expr] = []
    for level in reversed(range((width - 1).bit_length())):
        places = 1 << level
        empty = wire(m, f"{name}_empty{places}", integer[-places:] == 0)
        integer = wire(
            m, f"{name}_by{places}", Mux(empty, integer.shift_left(places)[:width], integer)
        )
        zeros.insert(0, empty)
    bits = integer.shift_left(12 - width)
    return pack(m, name, sign, bits, exponent + (width - 1) - Cat(zeros))


def multiply(m: Module, name: str, a: Expr, b: Expr) -> Expr:
    product = wire(m, f"{name}_exact", significand(a) * significand(b))
    bits = wire(m, f"{name}_bits", Mux(product[21], product[10:], product[9:21]))
    return pack(m, name, a.sign ^ b.sign, bits, a.exponent + b.exponent - BIAS + product[21])


def scale(m: Module, name: str, value: Expr, power: Expr) -> Expr:
    """`value` * 2 ** `power`."""
    return pack(m, name, value.sign, significand(value).shift_left(1), value.exponent + power)


def begin_add(m: Module, name: str, a: Expr, b: Expr) -> Expr:
    """The first half of an addition; `finish_add` is the second."""
    swap = wire(m, f"{name}_swap", magnitude(a) < magnitude(b))
    big, small = choose(m, f"{name}_big", swap, b, a), choose(m, f"{name}_small", swap, a, b)
    distance = wire(m, f"{name}_distance", big.exponent - small.exponent, 8)
    aligned = wire(
        m,
        f"{name}_aligned",
        significand(small).shift_left(15) >> minimum(distance, 15)[:4],
        data.StructLayout({"lost": 13, "kept": 13}),
    )
    # Two guard bits; borrowing for the lost ones makes the difference round down, as a sum does.
    guarded = significand(big).shift_left(2)
    total = Mux(
        big.sign == small.sign, guarded + aligned.kept, guarded - aligned.kept - aligned.lost.any()
    )
    return record(m, name, RawSum, magnitude=total, exponent=big.exponent, sign=big.sign)


def finish_add(m: Module, name: str, raw: Expr) -> Expr:
    """A sum of zero is +0 (`silicon`)."""
    total = normalise(m, f"{name}_signed", raw.sign, raw.magnitude, raw.exponent - 12)
    return with_sign(m, name, total, is_negative(total))


def store(m: Module, name: str, value: Expr, element: Expr) -> Expr:
    """Round once more, onto FP16 (`silicon`) or onto a saturating byte (`ours`)."""
    is_half = element == Format.FP16
    # Subnormals and bytes are both whole multiples of a fixed unit.
    least_normal = BIAS + 1 - HALF_BIAS
    places = wire(m, f"{name}_places", Mux(is_half, least_normal, BIAS + 10) - value.exponent)
    halves = significand(value).shift_left(1) >> minimum(places, 15)[:4]
    units = wire(m, f"{name}_units", (halves + 1)[1:12])

    exponent = (value.exponent - (BIAS - HALF_BIAS))[:5]
    finite = Mux(places > 0, units, Cat(value.fraction, exponent))
    half = wire(m, f"{name}_half", Mux(value.exponent > BIAS + HALF_BIAS, 0x7C00, finite), 15)
    half_sign = value.sign & (half.any() | is_zero(value))

    limit = wire(
        m, f"{name}_limit", Mux(element == Format.INT8, 127 + value.sign, Mux(value.sign, 0, 255))
    )
    size = wire(m, f"{name}_size", Mux((places <= 0) | (units > limit), limit, units), 8)
    byte = Mux(value.sign, -size, size)[:8]
    return wire(m, name, Mux(is_half, Cat(half, half_sign), byte), 16)
