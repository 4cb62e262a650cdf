"""The faults that can be told from a descriptor before its task starts. They are all `ours`."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.utils import exact_log2

from ane_arch import modes
from ane_arch.config import L2_RING, LOGICAL_CORES, SUMS, Config
from ane_arch.faults import FaultCode
from ane_arch.kernel import STREAM_LIMIT
from ane_arch.modes import BY_DMA, Activation, Format, NeOp, Route
from ane_arch.sizes import LINE
from ane_arch.task import Task
from ane_arch.tensors import STRIDES
from ane_rtl.control.products import Products
from ane_rtl.control.traits import Stored, Traits
from ane_rtl.layouts import FAULT
from ane_rtl.lib.logic import Expr
from ane_rtl.memory.locate import size_log2


class Rules:
    """`fault` is good once `products` has finished. `bars` holds each tensor's and the kernel's."""

    def __init__(
        self, m: Module, config: Config, traits: Traits, bars: dict[str, Signal], products: Products
    ) -> None:
        self._config, self._traits, self._task = config, traits, traits.task
        self._bars, self._products = bars, products
        self._sources = (traits.first, traits.second)
        self._tensors = (*self._sources, traits.result)
        self.fault = Signal(FAULT, name="static_fault")
        for code, causes in reversed(
            {
                FaultCode.ZERO_SIZE: self._zeros(),
                FaultCode.UNIMPLEMENTED: self._unimplemented(),
                FaultCode.INCONSISTENT: self._inconsistent(),
                FaultCode.MISALIGNED: self._misaligned(),
                FaultCode.L2_RANGE: [
                    *map(self._beyond_l2, self._tensors),
                    self._kernel_beyond_l2(),
                ],
            }.items()
        ):
            found = Signal(len(causes), name=code.name.lower())
            m.d.sync += [found[n].eq(cause) for n, cause in enumerate(causes)]
            with m.If(found.any()):
                m.d.comb += self.fault.eq(code)

    def _values(self, *names: str) -> list[Expr]:
        return [getattr(self._task, name) for name in names]

    def _lanes(self, name: str) -> list[tuple[Expr, Expr]]:
        """For each kernel lane, whether it is on, and one of its fields."""
        pairs = (
            self._values(f"kernel{n}_enable", f"kernel{n}_{name}") for n in range(LOGICAL_CORES)
        )
        return [(self._traits.is_ne & enable, value) for enable, value in pairs]

    def _zeros(self) -> list[Expr]:
        sizes = (
            f"{side}_{n}"
            for side in ("in", "out")
            for n in ("channels", "height", "width", "depth")
        )
        in_window = self._values("kernel_width", "kernel_height", "stride_x", "stride_y")
        in_ne = [*self._values("phases_x", "phases_y"), self._traits.fan_in]
        return [
            Cat(value == 0 for value in self._values("groups", "tile_height", *sizes)).any(),
            self._traits.has_window & Cat(value == 0 for value in in_window).any(),
            self._traits.is_ne & Cat(value == 0 for value in in_ne).any(),
        ]

    def _unimplemented(self) -> list[Expr]:
        task, traits, config = self._task, self._traits, self._config

        def unnamed(name: str) -> Expr:
            return ~getattr(task, name).matches(*(Task.fields[name].enum or ()))

        def odd_steps(name: str) -> Expr:
            return Cat(
                ~getattr(task, f"{name}_{axis}").matches(*modes.STEPS) for axis in "xy"
            ).any()

        in_ne = [
            unnamed("ne_op") | unnamed("activation"),
            odd_steps("phases"),
            (task.activation == Activation.TABLE) & ~task.ne_enable,
            task.kernel_in_l2 & (not config.l2_to_kmem),
            ~traits.uses_lanes & ~(traits.plain & (task.unit_kernel | (task.ne_op == NeOp.BYPASS))),
        ]
        with_weights = [
            ~task.binary_point.matches(*modes.BINARY_POINTS),
            task.palette & ~(task.palette_bits.matches(*modes.PALETTE_BITS) & config.palettes),
            ~task.palette & ~task.weight_format.matches(Format.INT8, Format.FP16),
            ~task.palette & task.sparse & task.sparse_binary,
            traits.is_integer & (not config.int8_macs),
        ]
        return [
            Cat(
                ~getattr(task, name).matches(*field.implemented)
                for name, field in Task.fields.items()
                if field.implemented is not None
            ).any(),
            traits.is_ne & Cat(in_ne).any(),
            traits.reads_weights & Cat(with_weights).any(),
            ~traits.is_ne & unnamed("pe_condition"),
            task.task_type.matches(*modes.BINARY_TYPES) & unnamed("pe_op"),
            traits.has_second & (task.src2_mode < modes.SecondSource.PLAIN),
            (traits.reduces | traits.pools) & (unnamed("reduction") | unnamed("finish")),
            traits.has_window & odd_steps("stride"),
            traits.pools & Cat(traits.broadcast("src1", axis) for axis in "cyx").any(),
        ]

    def _inconsistent(self) -> list[Expr]:
        task, traits = self._task, self._traits
        phases_log2 = traits.x.phased + traits.y.phased
        crowded = (task.round_log2 + phases_log2 > exact_log2(SUMS)) & (
            task.out_channels << phases_log2 > Const(SUMS) << task.cores_log2
        )
        uneven = self._products.test(
            [(task.out_channels, traits.fan_in)], lambda total: total != task.in_channels
        )
        return [
            Cat(source.goes(*BY_DMA) for source in self._sources).any() & ~task.source_dma,
            traits.result.goes(Route.DRAM) & ~task.result_dma,
            *(source.goes(Route.DRAM) & self._cannot_stage(source) for source in self._sources),
            Cat(on & (length >= STREAM_LIMIT) for on, length in self._lanes("length")).any(),
            traits.is_ne & traits.copies & ~traits.one_pixel,
            traits.has_window & traits.own_channels & uneven,
            traits.uses_lanes & ((task.cores_log2 > exact_log2(LOGICAL_CORES)) | crowded),
        ]

    def _cannot_stage(self, source: Stored) -> Expr:
        traits = self._traits
        columns = traits.staged_columns[source.name]
        too_narrow = (columns < source.width) & (source.transposed | (columns < traits.x.padded))
        rows_overlap = self._products.test(
            [(source.channels, traits.field(source, "l2_channel"))],
            lambda total: total > traits.field(source, "l2_row"),
        )
        return too_narrow | ((traits.staged_rows[source.name] != 1) & rows_overlap)

    def _in_l2(self, tensor: Stored) -> Expr:
        if tensor is self._traits.result:
            return tensor.goes(Route.RESIDENT)
        return tensor.goes(Route.RESIDENT, *BY_DMA)

    def _misaligned(self) -> list[Expr]:
        causes = []
        for tensor in self._tensors:
            odd = {
                (memory, name): self._traits.field(tensor, f"{memory}_{name}")[0]
                for memory in ("dram", "l2")
                for name in STRIDES
            }
            odd["l2", "group"] &= tensor.route != Route.DRAM
            in_dram = Cat(
                self._bars[tensor.name][0], *(odd["dram", name] for name in STRIDES)
            ).any()
            in_l2 = Cat(odd["l2", name] for name in STRIDES).any()
            used = (tensor.goes(*BY_DMA) & in_dram) | (self._in_l2(tensor) & in_l2)
            causes.append(size_log2(tensor.format) & used)
        bar = self._bars["kernel"]
        lanes = (
            on & (bar | offset)[: exact_log2(LINE)].any() for on, offset in self._lanes("offset")
        )
        return [*causes, Cat(lanes).any()]

    def _kernel_beyond_l2(self) -> Expr:
        if not self._config.l2_to_kmem:
            return 0
        return (
            self._task.kernel_in_l2
            & Cat(
                on & (offset + length > self._config.l2_bytes)
                for (on, offset), (_, length) in zip(
                    self._lanes("offset"), self._lanes("length"), strict=True
                )
            ).any()
        )

    def _beyond_l2(self, tensor: Stored) -> Expr:
        """On the ring, a tensor may pass the end, but not come round to its own start."""
        traits, l2_bytes = self._traits, self._config.l2_bytes
        groups, rows, columns = self._task.groups, tensor.height, tensor.width
        if tensor is not traits.result:
            staged = tensor.route == Route.DRAM
            groups = Mux(staged, 1, groups)
            rows = Mux(staged, traits.staged_rows[tensor.name], rows)
            columns = Mux(staged, traits.staged_columns[tensor.name], columns)
        counts = {
            "base": self._task.l2_no_wrap | (l2_bytes != L2_RING),
            "group": groups - 1,
            "channel": tensor.channels - 1,
            "row": rows - 1,
        }
        terms = [(count, traits.field(tensor, f"l2_{name}")) for name, count in counts.items()]
        terms.append((columns, 1 + size_log2(tensor.format)))
        beyond = self._products.test(terms, lambda end: end > l2_bytes)
        if l2_bytes == L2_RING:
            beyond |= traits.field(tensor, "l2_base") >= l2_bytes
        return self._in_l2(tensor) & beyond
