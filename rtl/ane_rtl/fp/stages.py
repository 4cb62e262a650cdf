"""Operations on `Wide` values, as stages of a pipeline.

Each adds stages whose prefixes start with `name`, and gives its result half a stage's worth of
logic after the last. So an addition may follow directly, but a multiplication needs a register.
"""

from amaranth import Module

from ane_rtl.fp import wide
from ane_rtl.lib.logic import Expr, registered
from ane_rtl.lib.pipeline import Stages


def round_off(m: Module, p: Stages, name: str, unrounded: Expr, signed_zero: bool = True) -> Expr:
    """One stage."""
    p.stage(name, unrounded=unrounded)
    return wide.rounded(m, f"{name}_result", p.unrounded, signed_zero=signed_zero)


def multiply(m: Module, p: Stages, name: str, a: Expr, b: Expr) -> Expr:
    """One stage."""
    return round_off(m, p, name, wide.product(m, f"{name}_product", a, b))


def add(m: Module, p: Stages, name: str, a: Expr, b: Expr) -> Expr:
    """Three stages: order, align and add, normalise. A sum of zero is +0 (`silicon`, M1)."""
    p.stage(f"{name}1", addends=wide.order(m, f"{name}_order", a, b))
    p.stage(f"{name}2", sum=wide.align(m, f"{name}1_aligned", p.addends))
    normalised = wide.normalise_sum(m, f"{name}2_normalised", p.sum)
    return round_off(m, p, f"{name}3", normalised, signed_zero=False)


def store(m: Module, p: Stages, name: str, value: Expr, element: Expr) -> Expr:
    """One stage, from a register. Gives the stored bits."""
    p.stage(name, value=value, units=wide.count_units(m, f"{name}_count", value, element))
    return wide.store(m, f"{name}_bits", p.value, p.units, element)


def constant(m: Module, name: str, half: Expr, power: Expr = 0) -> Expr:
    """An FP16 word of the plan, times 2 ** `power`. It is ready after three cycles."""
    operand = registered(m, f"{name}_operand", wide.unpack_half(m, f"{name}_half", half))
    unrounded = registered(m, f"{name}_unrounded", wide.widen(m, f"{name}_parts", operand, power))
    return registered(m, name, wide.rounded(m, f"{name}_rounded", unrounded))
