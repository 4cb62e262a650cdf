"""Named signals in one line, and small pieces of combinational logic (docs/idioms.md)."""

from typing import Any, TypeAlias

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.utils import exact_log2

Expr: TypeAlias = Any
"""An Amaranth value, a view of one, or an integer."""


def wire(m: Module, name: str, value: Expr, shape: ShapeLike = None) -> Expr:
    """Name a value, so that it shows in waves and is built once however often it is used.

    Call it outside `m.If`: inside, the name is zero whenever the condition is false.
    """
    signal = Signal(value.shape() if shape is None else shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def registered(m: Module, name: str, value: Expr, shape: ShapeLike = None) -> Expr:
    """`value` a cycle late, with no reset: for one that holds still, and would lengthen a path."""
    register = Signal(value.shape() if shape is None else shape, name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def struct(m: Module, name: str, layout: ShapeLike, **fields: Expr) -> Expr:
    """A wire with these fields; those left out are zero."""
    signal = Signal(layout, name=name)
    m.d.comb += assign(signal, **fields)
    return signal


def assign(target: Expr, **fields: Expr) -> list[Expr]:
    """The statements that set these fields of a struct."""
    return [target[name].eq(value) for name, value in fields.items()]


def minimum(a: Expr, b: Expr) -> Expr:
    return Mux(a < b, a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return Mux(a < b, b, a)


def clamp(value: Expr, most: int) -> Expr:
    """To the range from 0 to `most`, in as few bits as that takes."""
    return Mux(value < 0, 0, Mux(value > most, most, value))[: most.bit_length()]


def low_mask(count: Expr, width: int) -> Expr:
    """`count` ones, in `width` bits."""
    return ~(Const(-1, width) << count)[:width]


def rotate_right(value: Expr, places: Expr, unit: int = 1) -> Expr:
    """By `places` groups of `unit` bits, where `unit` is a power of two."""
    return (Cat(value, value) >> places.shift_left(exact_log2(unit)))[: len(Value.cast(value))]
