"""Small pieces of combinational logic."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike

Expr: TypeAlias = Any
"""An Amaranth value, a view of one, or an integer."""


def wire(m: Module, name: str, value: Expr, shape: ShapeLike = None) -> Expr:
    """Name a value, so that it shows in waves and is built once however often it is used.

    Call it outside `m.If`: inside, the name is zero whenever the condition is false.
    """
    signal = Signal(value.shape() if shape is None else shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def settled(m: Module, name: str, value: Expr, shape: ShapeLike = None) -> Expr:
    """`value` a cycle late: for one that holds still, and would otherwise lengthen a path."""
    register = Signal(value.shape() if shape is None else shape, name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def record(m: Module, name: str, layout: ShapeLike, **fields: Expr) -> Expr:
    """A named struct; the fields left out are zero."""
    signal = Signal(layout, name=name)
    m.d.comb += assign(signal, **fields)
    return signal


def assign(struct: Expr, **fields: Expr) -> list[Expr]:
    return [struct[name].eq(value) for name, value in fields.items()]


def choose(m: Module, name: str, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """`Mux` that keeps the layout of `if_true`."""
    return wire(m, name, Mux(condition, if_true, if_false), if_true.shape())


def minimum(a: Expr, b: Expr) -> Expr:
    return Mux(a < b, a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return Mux(a < b, b, a)


def low_mask(count: Expr, width: int) -> Expr:
    """`count` ones, in `width` bits."""
    return ~(Const(-1, width) << count)[:width]


def one_of(value: Expr, choices: Iterable[int]) -> Expr:
    return value.matches(*map(int, choices))


def any_of(conditions: Iterable[Expr]) -> Expr:
    return Cat(*conditions).any()


def rotate_right(value: Expr, places: Expr, unit: int = 1) -> Expr:
    """By `places` groups of `unit` bits, where `unit` is a power of two."""
    return (Cat(value, value) >> places.shift_left(log2(unit)))[: len(Value.cast(value))]


def log2(power: int) -> int:
    return power.bit_length() - 1
