"""One layer to one task and its kernel streams."""

import math
from collections.abc import Sequence

import numpy as np

from ane_arch import kernel
from ane_arch.config import SUMS, Config
from ane_arch.errors import InputError
from ane_arch.kernel import Kernel
from ane_arch.modes import (
    ONE,
    PALETTE_BITS,
    SINGLE_ONE,
    STEPS,
    Activation,
    Format,
    NeOp,
    Padding,
    PeCondition,
    Reduction,
    Route,
    SecondSource,
    TaskType,
)
from ane_arch.sizes import ceil_div
from ane_arch.table import Table
from ane_arch.task import Task
from ane_arch.tensors import Layout, Shape
from ane_compiler.layers import (
    Convolution,
    Elementwise,
    Layer,
    Nonlinearity,
    Pointwise,
    Pooling,
    Product,
    Tensor,
)
from ane_compiler.target import cores_for, fitting_kmem
from ane_compiler.weights import order
from ane_compiler.weights.formulas import Array


def lower(
    layer: Layer, sources: Sequence[Tensor], result: Tensor, kmem_bytes: int = Config.kmem_bytes
) -> tuple[Task, list[bytes]]:
    """The task still lacks its staging areas, and the places of its streams."""
    task = Task(in_depth=1, out_depth=1, depth_kernel=0x2041)
    task.update(kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1)
    task.groups, task.in_channels, task.in_height, task.in_width = sources[0].shape
    _, task.out_channels, task.out_height, task.out_width = result.shape
    for name, source in zip(("src1", "src2"), sources, strict=False):
        _connect(task, name, source)
    _connect(task, "result", result)
    task.source_dma = task.source_in_dram = any(source.bar is not None for source in sources)
    task.result_dma = task.result_in_dram = result.bar is not None

    match layer:
        case Convolution():
            return task, kernel.pack(task, _convolution(task, layer, kmem_bytes))
        case Product():
            if layer.transposed:
                _, task.out_channels, task.out_height, task.out_width = result.shape.transposed()
            task.ne_transpose = layer.transposed
            _use_cores(task)
            task.update(run_time_kernel=1, round_log2=layer.per_round.bit_length() - 1)
            table = _post_process(task, layer.activation, shift=layer.shift)
            assert table is None, "a table would have to lie ahead of each written stream"
            return task, []
        case Pooling() if _suits_planar_engine(task, layer):
            _planar_pooling(task, layer)
            return task, []
        case Pooling():
            return task, kernel.pack(task, _pooling(task, layer))
        case Pointwise():
            shape = sources[0].shape
            if result.shape != (shape.transposed() if layer.transposed else shape):
                raise InputError("a Pointwise layer's tensors must all have one shape")
            _, task.out_channels, task.out_height, task.out_width = shape
            task.update(ne_op=NeOp.BYPASS, unit_kernel=1, unicast=1, unicast_channels=1)
            task.ne_transpose = layer.transposed
            table = _post_process(task, layer.activation, layer.scale)
            return task, kernel.pack(task, Kernel(table=table))
        case Elementwise():
            _elementwise(task, layer, sources, result)
            return task, []


def _half(value: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float16(value).view(np.uint16))


def _route(tensor: Tensor) -> Route:
    return Route.CHAIN if tensor.chained else Route.RESIDENT if tensor.bar is None else Route.DRAM


def _connect(task: Task, name: str, tensor: Tensor) -> None:
    task.update(**{f"{name}_format": tensor.format, f"{name}_route": _route(tensor)})
    tensor.layout.write(task, f"{name}_l2" if tensor.bar is None else f"{name}_dram")
    if tensor.bar is not None:
        task.update(**{f"{name}_bar": tensor.bar, f"{name}_bar_valid": 1})


def _post_process(
    task: Task, activation: Nonlinearity, scale: float = 1.0, shift: int = 0
) -> Table | None:
    task.update(ne_enable=1, binary_point=28, weight_format=Format.FP16, palette_bits=8)
    task.update(post_scale=_half(math.ldexp(scale, max(-shift, 0))), post_shift=max(shift, 0))
    if isinstance(activation, Table):
        task.activation = Activation.TABLE
        return activation
    task.activation = Activation.RELU if activation else Activation.NONE
    return None


def _elementwise(task: Task, layer: Elementwise, sources: Sequence[Tensor], result: Tensor) -> None:
    shapes = [tensor.shape for tensor in (*sources, result)]
    shape = Shape(*map(max, *shapes))
    reduces = layer.reduction is not None
    if result.shape != (shape._replace(height=1, width=1) if reduces else shape) or any(
        size not in (1, whole) for own in shapes for size, whole in zip(own, shape, strict=True)
    ):
        raise InputError("an Elementwise layer's tensors must all have one shape, or broadcast")
    _, task.in_channels, task.in_height, task.in_width = shape
    task.groups = shape.groups
    _, task.out_channels, task.out_height, task.out_width = shape
    for name, source in zip(("src1", "src2"), sources, strict=False):
        for axis, size, whole in zip("cyx", source.shape[1:], shape[1:], strict=True):
            task.update(**{f"{name}_broadcast_{axis}": size < whole})
    if layer.op is None:
        task.task_type = TaskType.UNARY_REDUCE if reduces else TaskType.UNARY
    else:
        task.task_type = TaskType.BINARY_REDUCE if reduces else TaskType.BINARY
        sign = SecondSource.NEGATED if layer.negate_second else SecondSource.PLAIN
        task.update(pe_op=layer.op, src2_mode=sign)
    task.update(pre_scale=_half(layer.pre_scale), pe_scale=_half(layer.scale))
    task.update(pe_bias=_half(layer.bias), pe_relu=layer.relu)
    task.pe_condition = PeCondition.ABSOLUTE if layer.absolute else PeCondition.NONE
    if layer.reduction is not None:
        task.update(reduction=layer.reduction, finish=layer.finish, epsilon=_half(layer.epsilon))
        task.final_scale = int(np.float32(layer.final_scale).view(np.uint32))


def _slide(task: Task, layer: Pooling) -> None:
    task.kernel_height, task.kernel_width = layer.size
    task.stride_y, task.stride_x = layer.stride
    task.pad_top, task.pad_left = layer.padding


def _suits_planar_engine(task: Task, layer: Pooling) -> bool:
    """A maximum over a window of one channel, as Apple's compiler sends there. Either engine gives
    the same bits. A sum stays on the MAC lanes, which are much faster at it than the reducer."""
    plain = layer.scale == 1 and not isinstance(layer.activation, Table)
    own_channel = task.in_channels == task.out_channels
    return layer.kind == "max" and layer.size != (1, 1) and own_channel and plain


def _planar_pooling(task: Task, layer: Pooling) -> None:
    _slide(task, layer)
    task.update(task_type=TaskType.POOL, reduction=Reduction.MAXIMUM, padding=Padding.LOWEST)
    task.update(pre_scale=ONE, pe_scale=ONE, final_scale=SINGLE_ONE)
    task.pe_relu = layer.activation == "relu"


def _pooling(task: Task, layer: Pooling) -> Kernel:
    _slide(task, layer)
    task.update(unit_kernel=1, unicast=1, unicast_channels=task.in_channels // task.out_channels)
    if layer.kind == "max":
        task.update(ne_op=NeOp.MAXIMUM, padding=Padding.LOWEST)
    else:
        _use_cores(task)
    return Kernel(table=_post_process(task, layer.activation, layer.scale))


def _convolution(task: Task, layer: Convolution, kmem_bytes: int) -> Kernel:
    rows, fan_in, task.kernel_height, task.kernel_width = layer.weights.shape
    phases, channels = math.prod(layer.phases), task.out_channels
    if (rows, fan_in * layer.groups) != (channels * phases, task.in_channels):
        raise InputError(
            f"weights of shape {layer.weights.shape} in {layer.groups} groups do not take "
            f"{task.in_channels} channels to {task.out_channels}"
        )
    if channels % layer.groups or not {*layer.stride, *layer.phases} <= set(STEPS):
        raise InputError("a task's groups must divide its channels, and its strides be 1 or 2")
    task.stride_y, task.stride_x = layer.stride
    task.pad_top, task.pad_left = layer.padding
    if layer.pads_edges:
        task.update(padding=Padding.EDGE, edge_flag=1)
    task.phases_y, task.phases_x = layer.phases
    task.out_height //= task.phases_y
    task.out_width //= task.phases_x
    task.update(bias=layer.bias is not None, sparse=layer.sparse, kernel_dma_sparse=layer.sparse)
    if layer.groups > 1 and channels == layer.groups:
        task.update(unicast=1, unicast_channels=fan_in)
    else:
        _split_groups(task, layer.groups)

    table = _post_process(task, layer.activation, shift=layer.shift)
    parts: dict[str, Array]
    parts = {name: np.asarray(part.now, np.float16) for name, part in layer.parts.items()}
    parts["weights"] = weights = order.by_tap(task, parts["weights"])
    stored, palette = weights.shape[1], None
    if layer.sparse:
        if layer.stored is None:
            parts["present"] = weights != 0
        else:
            places = np.broadcast_to(layer.stored, layer.weights.shape)
            parts["present"] = order.by_tap(task, places)
        stored = int(parts["present"].sum(axis=1).max()) + stored // 16
    if layer.palettised and len(values := np.unique(weights)) <= 1 << PALETTE_BITS[-1]:
        task.update(palette=1, palette_bits=min(b for b in PALETTE_BITS if len(values) <= 1 << b))
        palette, parts["weights"] = values, order.indexed(weights, values)
    task.channel_scale = layer.scale is not None
    _size_rounds(task, stored * kernel.value_bits(task) // 8 + 4, kmem_bytes)
    arranged = {name: order.by_channel(task, part) for name, part in parts.items()}
    return Kernel(**arranged, palette=palette, table=table)


def _split_groups(task: Task, groups: int) -> None:
    if groups == 1:
        return
    if task.groups > 1:
        raise InputError("a grouped convolution takes one image a task")
    task.update(groups=groups, in_channels=task.in_channels // groups)
    task.out_channels //= groups
    for name, channels in (("src1", task.in_channels), ("result", task.out_channels)):
        for memory in ("dram", "l2"):
            layout = Layout.read(task, f"{name}_{memory}")
            task.update(**{f"{name}_{memory}_group": layout.channel * channels})


def _use_cores(task: Task) -> None:
    task.cores_log2 = cores_for(task.out_channels).bit_length() - 1
    task.powered_cores = task.cores_log2 + 1


def _size_rounds(task: Task, sum_bytes: int, kmem_bytes: int) -> None:
    """As many channels a round as leave a bank free to drain, and as stay in KMem."""
    _use_cores(task)
    pixels = task.out_height * task.out_width
    most = SUMS if pixels <= Config.lanes // 2 else SUMS // 2
    if pixels > Config.lanes:
        most = min(most, fitting_kmem(sum_bytes, kmem_bytes))
    most = max(most // kernel.phases(task), 1)
    wanted = ceil_div(task.out_channels, 1 << task.cores_log2)
    task.round_log2 = min(most.bit_length() - 1, (wanted - 1).bit_length())
