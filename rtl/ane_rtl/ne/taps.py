"""Counts through the taps of a kernel, in the order in which its weights are stored."""

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_rtl.layouts import CHANNEL
from ane_rtl.lib import loops
from ane_rtl.lib.logic import Expr, registered
from ane_rtl.plan import Geometry


class TapCounter(wiring.Component):
    """Shows the current tap; `next` moves on, and from the last tap back to the first.
    `useful` is clear on a tap that only pads the kernel to its stride."""

    def __init__(self) -> None:
        super().__init__(
            {
                "geometry": In(Geometry),
                "next": In(1),
                "channel": Out(CHANNEL),
                "row": Out(6),
                "column": Out(6),
                "first": Out(1),
                "last": Out(1),
                "useful": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, geometry = Module(), self.geometry

        def along(name: str, axis: Expr, offset: Expr) -> tuple[loops.Loop, loops.Loop]:
            size = registered(m, f"size_{name}", Mux(geometry.padded_taps, axis.padded, axis.size))
            phase = loops.Loop(m, f"phase_{name}", Mux(axis.strided & (size > 1), 2, 1))
            within = loops.Loop(m, f"within_{name}", (size - phase.index)[:6], 1 + axis.strided)
            m.d.comb += offset.eq(phase.index + within.index)
            return phase, within

        channel = loops.Loop(m, "fan", geometry.fan_in)
        phase_y, rows = along("y", geometry.y, self.row)
        phase_x, columns = along("x", geometry.x, self.column)
        nest = (channel, phase_y, phase_x, rows, columns)
        with m.If(self.next):
            loops.advance(m, *nest)
        m.d.comb += [
            self.channel.eq(channel.index),
            self.first.eq(channel.first & (self.row == 0) & (self.column == 0)),
            self.last.eq(loops.all_last(*nest)),
            self.useful.eq((self.row < geometry.y.size) & (self.column < geometry.x.size)),
        ]
        return m


def input_position(axis: Expr, output: Expr, tap: Expr = 0) -> Expr:
    return (output << axis.strided) + tap - axis.pad
