"""From the coordinates of an element to its address."""

from amaranth import Module, Mux

from ane_arch.modes import Format
from ane_rtl.lib.logic import Expr, low_mask, wire
from ane_rtl.lib.pipeline import Stages


def size_log2(element: Expr) -> Expr:
    return element == Format.FP16


def locate(
    m: Module,
    p: Stages,
    strides: Expr,
    element: Expr,
    index: tuple[Expr, Expr, Expr, Expr],
    transposed: Expr = 0,
    bits: int = 32,
) -> None:
    """Add three stages to `p`, which then has `p.address` of the element (g, c, y, x)."""
    interleave = strides.interleave_log2
    group, c, y, x = index
    channel = wire(m, "stored_channel", Mux(transposed, x, c))
    column = Mux(transposed, c, x) << interleave | channel & low_mask(interleave, 3)
    p.stage("s", group=group, plane=channel >> interleave, row=y, column=column)
    p.stage(
        "p",
        to_group=(p.group * strides.group[:bits])[:bits],
        to_plane=(p.plane * strides.channel[:bits])[:bits],
        to_row=(p.row * strides.row[:bits])[:bits],
        to_column=(strides.base + (p.column << size_log2(element)))[:bits],
    )
    p.stage("a", address=((p.to_group + p.to_plane) + (p.to_row + p.to_column))[:bits])
