"""The decoded task: what follows from a task's registers, for the planner's checks and its plan.

It is the RTL's own statement of `ane_arch.tensors` (shapes, windows, staging) and of the tests on
a task in `ane_arch.kernel`. Where a name is the same there, so is its meaning.
"""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux

from ane_arch import modes
from ane_arch.modes import Finish, Format, NeOp, Reduction, Route, TaskType
from ane_rtl.layouts import CHANNEL, SIZE
from ane_rtl.lib.logic import Expr, minimum, registered, struct, wire
from ane_rtl.memory.locate import size_log2
from ane_rtl.plan import Axis


@dataclass
class Tensor:
    """A source or the result, with its sizes as stored. `name` is its registers' prefix."""

    name: str
    route: Expr
    format: Expr
    channels: Expr
    height: Expr
    width: Expr
    transposed: Expr
    present: Expr = 1

    def goes(self, *routes: Route) -> Expr:
        """Whether the task has this tensor, and it takes one of these routes."""
        return self.present & self.route.matches(*routes)


SETTLING = 3
"""Cycles from a register's last change to every signal here being right."""


class DecodedTask:
    """Builds its signals in the planner's module. They are right `SETTLING` cycles after the
    registers: a descriptor holds still for many cycles, so long paths are simply registered."""

    def __init__(self, m: Module, task: Expr) -> None:
        self._m, self.task = m, task

        # The kind of task. One without a window is given that of a single pixel.
        self.is_ne = is_ne = wire(m, "is_ne", task.task_type == TaskType.NE)
        self.pools = wire(m, "pools", task.task_type == TaskType.POOL)
        self.has_window = wire(m, "has_window", task.task_type.matches(*modes.WINDOWED))
        self.is_gain = wire(m, "is_gain", task.task_type == TaskType.OFFSET_GAIN)
        self.reduces = wire(m, "reduces", task.task_type.matches(*modes.REDUCING))
        self.has_second = wire(m, "has_second", task.task_type.matches(*modes.TWO_SOURCES))
        self.y = self._axis("y", task.kernel_height, task.stride_y, task.pad_top, task.phases_y)
        self.x = self._axis("x", task.kernel_width, task.stride_x, task.pad_left, task.phases_x)

        # Its taps. `fan_in` is the input channels behind an output; a lone term skips the lanes.
        self.copies = wire(m, "copies", ~is_ne | (task.ne_op == NeOp.BYPASS))
        self.own_channels = wire(m, "own_channels", self.copies | task.unicast)
        fan_in = Mux(self.copies, 1, Mux(task.unicast, task.unicast_channels, task.in_channels))
        self.fan_in = registered(m, "fan_in", fan_in, CHANNEL)
        self.one_pixel = wire(m, "one_pixel", (self.y.size == 1) & (self.x.size == 1))
        self.one_phase = wire(m, "one_phase", (task.phases_x == 1) & (task.phases_y == 1))
        self.plain = wire(m, "plain", self.one_phase & ~task.bias & ~task.channel_scale)
        single = task.unit_kernel & self.plain & self.one_pixel & (self.fan_in == 1)
        self.uses_lanes = registered(m, "uses_lanes", is_ne & (task.ne_op == NeOp.SUM) & ~single)
        self.reads_weights = wire(m, "reads_weights", self.uses_lanes & ~task.unit_kernel)
        both_int8 = (task.src1_format == Format.INT8) & (task.weight_format == Format.INT8)
        self.is_integer = wire(m, "is_integer", self.reads_weights & both_int8 & ~task.palette)

        # The PE's lanes pool a plain maximum or minimum by themselves.
        unscaled = (task.final_scale == modes.SINGLE_ONE) & (task.epsilon == 0)
        only_picks = (task.reduction != Reduction.SUM) & unscaled & (task.finish == Finish.NONE)
        self.uses_reducer = registered(m, "uses_reducer", self.reduces | (self.pools & ~only_picks))

        # Its tensors.
        self.out_channels, self.out_height, self.out_width = (
            wire(
                m,
                f"out_{name}",
                Mux(self.has_window, getattr(task, f"out_{name}"), getattr(task, f"in_{name}")),
            )
            for name in ("channels", "height", "width")
        )
        self.first = self._source("src1", task.src1_route, Const(1), Const(0))
        self.second = self._source("src2", task.src2_route, self.has_second, self.is_gain)
        self.streams_second = wire(m, "streams_second", self.second.goes(Route.CHAIN))
        self.result = self._stored(
            "result",
            task.result_route,
            self.out_channels,
            Mux(self.reduces, 1, self.out_height << self.y.phased),
            Mux(self.reduces, 1, self.out_width << self.x.phased),
            Mux(is_ne, task.ne_transpose, task.pe_transpose),
        )

        # What a staging area holds of its source: a tile's rows, and the columns that fit.
        tile_rows = ((task.tile_height - 1)[:SIZE] << self.y.strided) + self.y.padded
        self.staged_rows, self.staged_columns = {}, {}
        for source in (self.first, self.second):
            rows = minimum(source.height, tile_rows)
            if source is self.second:
                rows = Mux(self.is_gain, source.height, rows)
            columns = self.field(source, "l2_channel") >> size_log2(source.format)
            self.staged_rows[source.name] = registered(m, f"{source.name}_rows", rows, SIZE)
            self.staged_columns[source.name] = registered(
                m, f"{source.name}_columns", minimum(columns, source.width), CHANNEL
            )

    def field(self, tensor: Tensor, name: str) -> Expr:
        return getattr(self.task, f"{tensor.name}_{name}")

    def broadcast(self, source: str, axis: str) -> Expr:
        flag = getattr(self.task, f"{source}_broadcast_{axis}") & ~self.is_ne
        return flag | self.is_gain if (source, axis) == ("src2", "x") else flag

    def _axis(self, name: str, size: Expr, stride: Expr, pad: Expr, phases: Expr) -> Expr:
        strided = stride == 2
        window = struct(
            self._m,
            f"window_{name}",
            Axis,
            size=size,
            padded=size + (strided & Mux(self.is_ne, size[0], size == 1)),
            strided=strided,
            pad=pad,
            phased=self.is_ne & (phases == 2),
        )
        pixel = Axis.const({"size": 1, "padded": 1})
        return registered(self._m, f"axis_{name}", Mux(self.has_window, window, pixel), Axis)

    def _source(self, name: str, route: Expr, present: Expr, is_gain: Expr) -> Tensor:
        task = self.task
        stored = self._stored(
            name,
            route,
            Mux(self.broadcast(name, "c"), 1, task.in_channels),
            Mux(self.broadcast(name, "y"), 1, Mux(is_gain, 2, task.in_height)),
            Mux(self.broadcast(name, "x"), 1, task.in_width),
            getattr(task, f"{name}_transpose") & ~self.is_ne,
        )
        stored.present = present
        return stored

    def _stored(
        self, name: str, route: Expr, channels: Expr, height: Expr, width: Expr, transposed: Expr
    ) -> Tensor:
        m = self._m
        transposed = wire(m, f"{name}_transposed", transposed)
        return Tensor(
            name,
            wire(m, f"{name}_goes", route, 2),
            getattr(self.task, f"{name}_format"),
            registered(m, f"{name}_channels", Mux(transposed, width, channels), CHANNEL),
            registered(m, f"{name}_height", height, SIZE + 1),
            registered(m, f"{name}_width", Mux(transposed, channels, width), CHANNEL),
            transposed,
        )


def interleave_log2(interleave: Expr) -> Expr:
    """Of 1, 2, 4 or 8, where 0 acts as 1."""
    return Cat(interleave[1] | interleave[3], interleave[2] | interleave[3])
