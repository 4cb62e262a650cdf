"""One layer to one task and its kernel streams."""

from collections.abc import Sequence

import numpy as np

from ane_arch import kernel
from ane_arch.config import LOGICAL_CORES, SUMS, Config
from ane_arch.errors import InputError
from ane_arch.kernel import Kernel
from ane_arch.modes import ONE, STEPS, Activation, Format, NeOp, Route, SecondSource, TaskType
from ane_arch.sizes import ceil_div
from ane_arch.table import Table
from ane_arch.task import Task
from ane_arch.tensors import Layout
from ane_compiler.layers import Convolution, Elementwise, Layer, Nonlinearity, Pointwise, Tensor

_KMEM_HEADROOM = 512
"""KMem bytes that a round leaves free, so that the next can be fetched behind it."""


def lower(layer: Layer, sources: Sequence[Tensor], result: Tensor) -> tuple[Task, list[bytes]]:
    """The task still lacks its staging areas, and the places of its streams."""
    task = Task(in_depth=1, out_depth=1, depth_kernel=0x2041)
    task.update(kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1)
    task.groups, task.in_channels, task.in_height, task.in_width = sources[0].shape
    _, task.out_channels, task.out_height, task.out_width = result.shape
    for name, source in zip(("src1", "src2"), sources, strict=False):
        _connect(task, name, source)
    _connect(task, "result", result)
    task.src1_route = Route.RESIDENT if sources[0].bar is None else Route.DRAM
    task.src2_by_dma = len(sources) > 1 and sources[1].bar is not None
    task.source_dma = task.source_in_dram = any(source.bar is not None for source in sources)
    task.result_dma = task.result_in_dram = result.bar is not None
    task.result_route = Route.DRAM if task.result_dma else Route.RESIDENT

    if not isinstance(layer, Convolution) and any(s.shape != result.shape for s in sources):
        raise InputError(f"a {type(layer).__name__} layer's tensors must all have one shape")
    match layer:
        case Convolution():
            return task, kernel.pack(task, _convolution(task, layer))
        case Pointwise():
            task.update(ne_op=NeOp.BYPASS, unit_kernel=1, unicast=1, unicast_channels=1)
            table = _post_process(task, layer.activation, layer.scale)
            return task, kernel.pack(task, Kernel(table=table))
        case Elementwise():
            sign = SecondSource.NEGATED if layer.negate_second else SecondSource.PLAIN
            task.update(task_type=TaskType.BINARY, pe_op=layer.op, src2_mode=sign)
            task.update(pre_scale=ONE, pe_scale=ONE)
            return task, []


def _connect(task: Task, name: str, tensor: Tensor) -> None:
    task.update(**{f"{name}_format": tensor.format})
    tensor.layout.write(task, f"{name}_l2" if tensor.bar is None else f"{name}_dram")
    if tensor.bar is not None:
        task.update(**{f"{name}_bar": tensor.bar, f"{name}_bar_valid": 1})


def _post_process(task: Task, activation: Nonlinearity, scale: float = 1.0) -> Table | None:
    task.update(ne_enable=1, binary_point=28, weight_format=Format.FP16, palette_bits=8)
    task.post_scale = int(np.float16(scale).view(np.uint16))
    if isinstance(activation, Table):
        task.activation = Activation.TABLE
        return activation
    task.activation = Activation.RELU if activation else Activation.NONE
    return None


def _convolution(task: Task, layer: Convolution) -> Kernel:
    channels, fan_in, task.kernel_height, task.kernel_width = layer.weights.shape
    if (channels, fan_in * layer.groups) != (task.out_channels, task.in_channels):
        raise InputError(
            f"weights of shape {layer.weights.shape} in {layer.groups} groups do not take "
            f"{task.in_channels} channels to {task.out_channels}"
        )
    if channels % layer.groups or not set(layer.stride) <= set(STEPS):
        raise InputError("a task's groups must divide its channels, and its strides be 1 or 2")
    task.stride_y, task.stride_x = layer.stride
    task.pad_top, task.pad_left = layer.padding
    task.bias = layer.bias is not None
    batch = task.groups
    if layer.groups > 1 and channels == layer.groups:
        task.update(unicast=1, unicast_channels=fan_in)
    else:
        _split_groups(task, layer.groups)

    table = _post_process(task, layer.activation)
    taps = kernel.taps(task)
    spare = ((0, 0), (0, 0), (0, 1), (0, 1))
    weights = np.pad(layer.weights.astype(np.float16), spare)[:, taps[:, 0], taps[:, 1], taps[:, 2]]
    _size_rounds(task, 2 * (len(taps) + 1))

    def by_group(array: np.ndarray) -> np.ndarray:
        repeated = np.concatenate([array] * batch)
        return repeated.reshape(task.groups, task.out_channels, 1, *array.shape[1:])

    bias = None if layer.bias is None else by_group(layer.bias)
    return Kernel(weights=by_group(weights), bias=bias, table=table)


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


def _size_rounds(task: Task, channel_bytes: int) -> None:
    """As many channels a round as leave a bank free to drain, and as stay in KMem."""
    task.cores_log2 = (min(task.out_channels, LOGICAL_CORES) - 1).bit_length()
    task.powered_cores = task.cores_log2 + 1
    pixels = task.out_height * task.out_width
    most = SUMS if pixels <= Config.lanes // 2 else SUMS // 2
    if pixels > Config.lanes:
        most = min(most, max((Config.kmem_bytes - _KMEM_HEADROOM) // channel_bytes, 1))
    wanted = ceil_div(task.out_channels, 1 << task.cores_log2)
    task.round_log2 = min(most.bit_length() - 1, (wanted - 1).bit_length())
