"""Checks the descriptor that was fetched ahead, and turns it into the datapath's plan."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import LOGICAL_CORES, Config
from ane_arch.host import BARS
from ane_arch.modes import Activation, Format, NeOp, Padding, Route
from ane_arch.task import Task
from ane_arch.tensors import STRIDES
from ane_rtl import plan
from ane_rtl.control.products import Products
from ane_rtl.control.rules import Rules
from ane_rtl.control.task_registers import Fields
from ane_rtl.control.traits import SETTLING, Stored, Traits, interleave_log2
from ane_rtl.layouts import CHANNEL, FAULT, GROUP, SIZE
from ane_rtl.lib.logic import Expr, assign, minimum, registered, struct
from ane_rtl.memory.fetcher import fetch_limit

_Shape = data.StructLayout(
    {"groups": GROUP, "channels": CHANNEL, "height": SIZE + 1, "width": CHANNEL}
)


class Planner(wiring.Component):
    """Hold `check` until `checked`, some 25 cycles; `fault` is then the task's own. A running task
    is not disturbed by that. With the datapath idle, pulse `adopt` to make the task the plan, or
    `append` to chain it behind the one just adopted, if `can_follow` allows.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "task": In(Fields),
                "bar_index": Out(range(BARS)),
                "bar": In(32),
                "check": In(1),
                "checked": Out(1),
                "fault": Out(FAULT),
                "is_consumer": Out(1),
                "can_follow": Out(1),
                "adopt": In(1),
                "append": In(1),
                "plan": Out(plan.Plan),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        task = self.task
        clock = Signal(5)
        self._traits = traits = Traits(m, task)
        self._bars = {
            name: Signal(32, name=f"{name}_base") for name in ("src1", "src2", "result", "kernel")
        }
        for n, (name, bar) in enumerate(self._bars.items()):
            with m.If(clock == n + 1):
                m.d.comb += self.bar_index.eq(getattr(task, f"{name}_bar"))
            with m.If(clock == n + 2):
                m.d.sync += bar.eq(Mux(task.kernel_in_l2 & (name == "kernel"), 0, self.bar))
        products = Products()
        m.d.comb += self.fault.eq(Rules(m, self._config, traits, self._bars, products).fault)
        m.d.comb += self.checked.eq(clock == products.build(m, clock, SETTLING) + 1)
        m.d.sync += clock.eq(Mux(self.check, clock + ~self.checked, 0))

        self._tile(m)
        self._follow(m)
        with m.If(self.adopt):
            self._take_first(m)
        with m.If(self.append):
            m.d.sync += self.plan.flow.chained.eq(1)
        with m.If(self.adopt | self.append):
            self._take_result(m)
            with m.If(traits.is_ne):
                self._take_ne(m)
            with m.Else():
                self._take_pe(m)
        return m

    def _copy(self, part: Expr, names: tuple[str, ...]) -> list[Expr]:
        return assign(part, **{name: getattr(self.task, name) for name in names})

    def _strides(self, target: Expr, tensor: Stored, memory: str) -> list[Expr]:
        values = {name: self._traits.field(tensor, f"{memory}_{name}") for name in STRIDES}
        if memory == "l2":
            return assign(target, **values, interleave_log2=0)
        is_result = tensor is self._traits.result
        interleave = self.task.result_interleave if is_result else self.task.source_interleave
        values["base"] += self._bars[tensor.name]
        return assign(target, **values, interleave_log2=interleave_log2(interleave))

    def _take_first(self, m: Module) -> None:
        traits, parts = self._traits, self.plan
        self._take_source(m, parts.first, traits.first)
        m.d.sync += [
            *assign(parts.second, staged=0, kept=0),
            *assign(parts.flow, starts_in_ne=traits.is_ne, chained=0, uses_lanes=traits.uses_lanes),
            *assign(
                parts.geometry,
                groups=self.task.groups,
                channels=traits.out_channels,
                height=traits.out_height,
                width=traits.out_width,
                y=traits.y,
                x=traits.x,
                fan_in=traits.fan_in,
                own_channels=traits.own_channels,
                padded_taps=traits.reads_weights,
                pads_edges=self.task.padding == Padding.EDGE,
            ),
        ]

    def _take_source(self, m: Module, part: Expr, source: Stored) -> None:
        task, traits = self.task, self._traits
        is_gain = traits.is_gain if source is traits.second else 0
        m.d.sync += [
            *self._strides(part.dram, source, "dram"),
            *self._strides(part.l2, source, "l2"),
            *assign(part, staged=source.goes(Route.DRAM), kept=source.goes(Route.KEPT)),
            *assign(part, format=source.format, transposed=source.transposed, is_gain=is_gain),
            *assign(part, channels=task.in_channels, width=task.in_width),
            part.height.eq(Mux(is_gain, 2, task.in_height)),
            *(part[f"broadcast_{axis}"].eq(traits.broadcast(source.name, axis)) for axis in "cyx"),
        ]
        with m.If(source.route == Route.DRAM):
            m.d.sync += part.l2.group.eq(0)

    def _take_result(self, m: Module) -> None:
        part, result = self.plan.result, self._traits.result
        m.d.sync += assign(part, format=result.format, transposed=result.transposed)
        m.d.sync += assign(part, to_dram=result.goes(Route.DRAM), alternate=self._traits.x.phased)
        with m.If(result.goes(Route.DRAM)):
            m.d.sync += self._strides(part.strides, result, "dram")
        with m.Else():
            m.d.sync += self._strides(part.strides, result, "l2")

    def _take_pe(self, m: Module) -> None:
        traits, parts = self._traits, self.plan
        with m.If(traits.streams_second):
            self._take_source(m, parts.second, traits.first)
        with m.Else():
            self._take_source(m, parts.second, traits.second)
        m.d.sync += self._copy(parts.planar, plan.PLANAR_REGISTERS)
        m.d.sync += assign(
            parts.planar,
            streams_second=traits.streams_second,
            pads_lowest=self.task.padding == Padding.LOWEST,
            uses_reducer=traits.uses_reducer,
        )

    def _take_ne(self, m: Module) -> None:
        task, traits, parts = self.task, self._traits, self.plan
        sparse, palette = traits.reads_weights & task.sparse, traits.reads_weights & task.palette
        stored_bits = Mux(palette, task.palette_bits, Mux(task.weight_format == Format.FP16, 16, 8))
        integer = traits.is_integer & self._config.int8_macs
        m.d.sync += [
            *self._copy(parts.post, plan.POST_REGISTERS),
            parts.post.from_lanes.eq(traits.uses_lanes),
            parts.post.pads_lowest.eq(
                (task.ne_op == NeOp.MAXIMUM) & (task.padding == Padding.LOWEST)
            ),
            *self._copy(parts.weights, plan.WEIGHT_REGISTERS),
            *assign(
                parts.weights,
                stored=traits.reads_weights,
                sparse=sparse,
                palette=palette & self._config.palettes,
                value_bits=Mux(
                    ~traits.reads_weights | (sparse & task.sparse_binary), 0, stored_bits
                ),
                integer=integer,
                paired=integer & ~task.sparse & ~task.unicast,
                has_table=task.activation == Activation.TABLE,
                phases_log2=traits.x.phased + traits.y.phased,
            ),
            *assign(parts.kernel, base=self._bars["kernel"], in_l2=task.kernel_in_l2),
        ]
        for n in range(LOGICAL_CORES):
            enable, offset, length = (
                getattr(task, f"kernel{n}_{name}") for name in ("enable", "offset", "length")
            )
            m.d.sync += assign(parts.kernel.lanes[n], offset=offset, length=Mux(enable, length, 0))

    def _tile(self, m: Module) -> None:
        """A tile is as large as every staging area allows; a run, as long as every read does."""
        config, task, traits, tiling = self._config, self.task, self._traits, self.plan.tiling
        height = width = Const(Task.in_width.limit)
        fetchable = minimum(
            fetch_limit(config, task.src1_format, traits.x.strided), config.vector_width
        )
        run_limit = Mux(
            self.append, tiling.run_limit, Mux(traits.uses_lanes, config.vector_width, fetchable)
        )
        for source in (traits.first, traits.second):
            name, staged = source.name, source.goes(Route.DRAM)
            columns = traits.staged_columns[name]
            fitting = ((columns - traits.x.padded)[:SIZE] >> traits.x.strided) + 1
            fitting = registered(m, f"{name}_fitting", fitting, SIZE)
            # Whole work units, where there is room for one.
            rounded = Mux(fitting > config.lanes, fitting & -config.lanes, fitting)
            is_cut = staged & (columns < source.width)
            width = registered(
                m, f"{name}_tile_width", Mux(is_cut, minimum(width, rounded), width), SIZE
            )
            height = registered(
                m, f"{name}_tile_height", Mux(staged, minimum(height, task.tile_height), height)
            )
            scattered = source.present & source.transposed & ~traits.broadcast(name, "x")
            run_limit = Mux(scattered, 1, run_limit)
        # The reducer adds across a run, so it pools one output at a time.
        run_limit = Mux(traits.pools & traits.uses_reducer, 1, run_limit)
        with m.If(self.adopt | self.append):
            for name, size in (("height", height), ("width", width)):
                with m.If(self.adopt | (size < tiling[name])):
                    m.d.sync += tiling[name].eq(size)
            m.d.sync += tiling.run_limit.eq(run_limit)
            m.d.sync += tiling.by_channel.eq(traits.reduces | (self.append & tiling.by_channel))

    def _follow(self, m: Module) -> None:
        """Whether this task can take the adopted one's results in the order produced."""
        task, traits, parts = self.task, self._traits, self.plan
        sent = struct(m, "sent", _Shape, groups=task.groups, **_sizes(traits.result))
        taken = struct(m, "taken", _Shape, groups=task.groups, channels=traits.out_channels)
        m.d.comb += assign(taken, height=traits.out_height, width=traits.out_width)
        channelwise = (
            ~traits.uses_lanes & (traits.fan_in == 1) & (task.in_channels == traits.out_channels)
        )
        was_sent = Signal.like(sent)
        was_channelwise = Signal()
        with m.If(self.adopt):
            m.d.sync += [was_sent.eq(sent), was_channelwise.eq(channelwise)]

        def takes(source: Stored) -> Expr:
            same_size = Cat(size == taken[name] for name, size in _sizes(source).items()).all()
            return same_size & ~source.transposed & (source.format == parts.result.format)

        streams_first = traits.first.goes(Route.CHAIN)
        m.d.comb += self.is_consumer.eq(streams_first | traits.streams_second)
        unmoved = Cat(traits.x.strided, traits.y.strided, traits.x.pad, traits.y.pad) == 0
        unphased = ~parts.geometry.x.phased & ~parts.geometry.y.phased
        in_order = Mux(
            traits.is_ne,
            channelwise & traits.one_pixel & unmoved,
            Mux(traits.reduces, was_channelwise, unphased),
        )
        m.d.sync += self.can_follow.eq(
            (traits.is_ne != parts.flow.starts_in_ne)
            & (streams_first != traits.streams_second)
            & Mux(streams_first, takes(traits.first), takes(traits.second) & ~traits.is_gain)
            & ~traits.pools
            & ~traits.result.goes(Route.CHAIN)
            & ~parts.result.transposed
            & (was_sent == taken)
            & in_order
        )


def _sizes(tensor: Stored) -> dict[str, Expr]:
    return {"channels": tensor.channels, "height": tensor.height, "width": tensor.width}
