"""The kinds of task that the generator draws, each with its meaning in float64."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ane_arch import kernel, tensors
from ane_arch.kernel import Kernel
from ane_arch.modes import (
    BINARY_TYPES,
    ONE,
    REDUCING,
    SINGLE_ONE,
    WINDOWED,
    Activation,
    Finish,
    Format,
    NeOp,
    Padding,
    PeOp,
    Reduction,
    Route,
    TaskType,
)
from ane_arch.table import Negative, Table, TableMode
from ane_arch.task import Task
from ane_compiler import tables
from tb.programs import reference

SIZES = {
    "groups": [1, 1, 1, 2, 3],
    "channels": [1, 2, 3, 17, 4, 6, 8, 33],
    "height": [1, 1, 2, 3, 5, 8, 9],
    "width": [1, 2, 3, 7, 8, 16, 17, 31, 65, 131],
}
_MOST_WORK = 400_000
_FINISHER_WORK = 200


@dataclass
class Operation:
    name: str
    task: Task
    meaning: Callable
    """From the sources' values to a `reference.Estimate` of the result."""
    kernel: Kernel | None = None
    features: set[str] = field(default_factory=set)


def any_format(g):
    return g.random.choice([Format.FP16] * 4 + [Format.UINT8, Format.INT8])


def _half(g, usual):
    if g.chance(0.5):
        return usual
    return int(g.values((1,), Format.FP16).view(np.uint16)[0])


def _task(shape, element, result_format):
    task = Task(in_depth=1, out_depth=1, tile_height=1, src1_format=element)
    task.update(kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1)
    task.groups, task.in_channels, task.in_height, task.in_width = shape
    _, task.out_channels, task.out_height, task.out_width = shape
    task.update(result_format=result_format, ne_enable=1, binary_point=28, post_scale=ONE)
    return task


def copy(g, shape, element):
    task = _task(shape, element, element)
    task.update(ne_op=NeOp.BYPASS, unit_kernel=1)
    return Operation("copy", task, reference.Estimate.exactly)


def draw(g, shape, element):
    while True:
        kinds = [_convolution] * 4 + [_unit_kernel] * 2 + [_planar] * 3 + [_pooling]
        operation = g.random.choice(kinds)(g, shape, element)
        task = operation.task
        terms = len(kernel.taps(task)) * kernel.phases(task) if operation.kernel else 1
        if task.task_type == TaskType.POOL:
            terms = task.kernel_height * task.kernel_width + _FINISHER_WORK
        if terms * np.prod(tensors.out_shape(task)) <= _MOST_WORK:
            return operation


def follower(g, producer):
    """A task that can be chained behind `producer`, if any can."""
    sent = tensors.result(producer.task)
    if sent.transposed:
        return None
    if producer.task.task_type != TaskType.NE:
        return _unit_kernel(g, sent.shape, sent.format, chained=True)
    if kernel.phases(producer.task) > 1:
        return None
    task = producer.task
    channelwise = not kernel.uses_lanes(task) and kernel.fan_in(task) == 1
    may_reduce = channelwise and task.in_channels == task.out_channels
    return _planar(g, sent.shape, sent.format, chained=True, may_reduce=may_reduce)


def _window(g, task, sizes, features):
    task.padding = g.random.choice(list(Padding))
    features.add(f"padding {Padding(task.padding).name}")
    for side, axis, pad in (("height", "y", "pad_top"), ("width", "x", "pad_left")):
        size, stride = g.random.choice(sizes), g.random.choice([1, 1, 2])
        before = g.random.choice([0, size // 2, g.random.randint(0, size + 1)])
        natural = (task[f"in_{side}"] + 2 * before - size) // stride + 1
        outputs = max(natural + g.random.choice([0, 0, 0, -1, 2]), 1)
        task.update(**{f"kernel_{side}": size, f"stride_{axis}": stride, pad: before})
        task.update(**{f"out_{side}": outputs})


def _unicast(g, task):
    divisors = [n for n in (1, 1, 2, 3, 17) if task.in_channels % n == 0]
    task.update(unicast=1, unicast_channels=g.random.choice(divisors))
    task.out_channels = task.in_channels // task.unicast_channels


def _table(g):
    if g.chance(0.3):
        return g.random.choice([tables.GELU, tables.TANH, tables.SIGMOID])
    mode = g.random.choice(list(TableMode))
    natural = {TableMode.SQRT: 4, TableMode.RSQRT: 4, TableMode.EXP2: 5}.get(mode, 6)
    natural = g.random.randint(-1, 4) if mode <= TableMode.TO_ZERO else natural
    odd = not g.tame and g.chance(0.3)
    numbers = g.values((41,), Format.FP16)
    return Table.build(
        numbers[:33],
        mode=mode,
        resolution=g.random.choice([-300, -9, 0, 3, 7, 64, 300]) if odd else natural,
        limits=sorted(numbers[33:35]) if g.chance(0.3) else (-np.inf, np.inf),
        outputs=numbers[35:37],
        low_line=numbers[37:39],
        high_line=numbers[39:41],
        absolute=g.chance(0.3),
        negative=g.random.choice(list(Negative)),
    )


def _post_process(g, task, features):
    task.update(post_scale=_half(g, ONE), post_shift=g.random.choice([0, 0, 0, 1, 7]))
    task.update(sum_bias=_half(g, 0), src1_relu=g.chance(0.15), ne_transpose=g.chance(0.15))
    task.activation = g.random.choice(list(Activation))
    features |= {n for n in ("src1_relu", "ne_transpose", "post_shift") if task[n]}
    features |= {f"{side} {Format(task[f'{side}_format']).name}" for side in ("src1", "result")}
    if task.activation != Activation.TABLE:
        return None
    table = _table(g)
    features.add(f"table {TableMode(table.control.mode).name}")
    return table


def _rounds(g, task):
    task.cores_log2 = g.random.choice([0, 1, 2, 3, 4, 4])
    task.round_log2 = g.random.randint(0, 5 - (kernel.phases(task) - 1).bit_length())


def _convolution(g, shape, element):
    task, features = _task(shape, element, any_format(g)), set()
    _window(g, task, [1, 1, 2, 3, 3, 5], features)
    task.out_channels = g.random.choice([1, 2, 3, 17, 5, 24, 35, 70])
    if g.chance(0.3):
        _unicast(g, task)
    task.update(phases_x=1 + g.chance(0.2), phases_y=1 + g.chance(0.2))
    task.update(bias=g.chance(0.5), channel_scale=g.chance(0.3), small_source=g.chance(0.5))
    task.update(sparse=g.chance(0.35), palette=g.config.palettes and g.chance(0.25))
    task.update(palette_bits=g.random.choice([1, 2, 4, 8]))
    task.sparse_binary = task.sparse and task.palette and g.chance(0.3)
    bytes_likely = 0.8 if element is Format.INT8 else 0.25
    as_bytes = g.chance(bytes_likely) and (g.config.int8_macs or element is not Format.INT8)
    task.weight_format = Format.INT8 if as_bytes else Format.FP16
    _rounds(g, task)
    table = _post_process(g, task, features)
    if kernel.is_integer(task) and g.chance(0.7):
        task.update(post_scale=0x7000, post_shift=0)

    per_channel = (task.groups, task.out_channels, kernel.phases(task))
    down, across = tensors.windows(task)
    full = (*per_channel, kernel.fan_in(task), down.padded, across.padded)
    palette = g.values((1 << task.palette_bits,), Format.FP16, 0.3) if task.palette else None
    if task.palette:
        stored = g.numbers.integers(0, 1 if task.sparse_binary else len(palette), full)
    else:
        stored = g.values(full, Format(task.weight_format), 0.3)
    density = g.random.choice([0.05, 0.5, 0.9, 1]) if task.sparse else 1
    present = g.numbers.random(full) < density
    with np.errstate(invalid="ignore"):
        weights = np.where(present, stored if palette is None else palette[stored], 0)
    bias = g.values(per_channel, Format.FP16) if task.bias else None
    scale = g.values(per_channel, Format.FP16) if task.channel_scale else None

    order = (..., *kernel.taps(task).T)
    packed = Kernel(stored[order], present[order], bias, scale, palette, table)
    flags = ("sparse", "sparse_binary", "unicast", "bias", "channel_scale")
    features |= {name for name in flags if task[name]}
    features |= {
        f"phases {task.phases_y}x{task.phases_x}",
        f"stride {task.stride_y}x{task.stride_x}",
    }
    features |= {f"palette {task.palette_bits}"} if task.palette else set()
    last, cores = len(list(kernel.rounds(task))[-1]), 1 << task.cores_log2
    if last > cores and last % cores:
        features.add("uneven unicast round" if task.unicast else "uneven round")
    features |= {"int8 x int8 in pairs"} if kernel.is_paired(task) else set()
    meaning = reference.convolution(task, weights, bias, scale, table)
    return Operation("convolution", task, meaning, packed, features)


def _unit_kernel(g, shape, element, chained=False):
    task, features = _task(shape, element, any_format(g)), set()
    task.update(unit_kernel=1, ne_op=g.random.choice(list(NeOp)), unicast=1, unicast_channels=1)
    if chained:
        task.update(src1_route=Route.CHAIN, padding=g.random.choice(list(Padding)))
    else:
        _window(g, task, [1] if task.ne_op == NeOp.BYPASS else [1, 1, 2, 3], features)
    if not chained and task.ne_op != NeOp.BYPASS:
        _unicast(g, task)
        if g.chance(0.3):
            task.update(unicast=0, out_channels=g.random.choice([1, 3]))
    _rounds(g, task)
    table = _post_process(g, task, features)
    name = f"unit-kernel {NeOp(task.ne_op).name}"
    features |= {name, f"{name} window"} if task.kernel_width > 1 else {name}
    return Operation(name, task, reference.unit_kernel(task, table), Kernel(table=table), features)


def _planar_task(g, shape, element, kind, terms):
    """With any constants; `terms` go into each mean."""
    task = _task(shape, element, any_format(g))
    task.update(task_type=kind, pe_op=g.random.choice(list(PeOp)))
    task.update(src2_format=any_format(g), src2_mode=g.random.choice([2, 3]))
    task.update(reduction=g.random.choice(list(Reduction)), finish=g.random.choice(list(Finish)))
    task.update(pre_scale=_half(g, ONE), pe_scale=_half(g, ONE), pe_bias=_half(g, 0))
    mean = np.float32(1 / terms).view(np.uint32)
    wild = not g.tame and g.chance(0.2)
    task.update(epsilon=_half(g, 0), final_scale=g.random.getrandbits(32) if wild else int(mean))
    return task


def _some_flags(g, task, flags):
    flags = [*flags, "src1_relu", "src1_negate", "pe_relu", "pe_condition", "pe_transpose"]
    chosen = {flag for flag in flags if g.chance(0.17)}
    task.update(**dict.fromkeys(chosen, 1))
    return chosen


def _planar(g, shape, element, chained=False, may_reduce=True):
    kinds = [k for k in TaskType if k not in WINDOWED and (may_reduce or k not in REDUCING)]
    task = _planar_task(g, shape, element, g.random.choice(kinds), shape.height * shape.width)
    task.padding = g.random.choice(list(Padding))
    moved = list(tensors.source_names(task))
    if chained:
        streamed = moved.pop(task.task_type in BINARY_TYPES and g.chance(0.5))
        task.src1_format = any_format(g)
        task.update(**{f"{streamed}_route": Route.CHAIN, f"{streamed}_format": element})
    flags = ["src2_relu", *(f"{name}_transpose" for name in moved)]
    flags += [f"{name}_broadcast_{axis}" for name in moved for axis in "cyx"]
    features, name = _some_flags(g, task, flags), TaskType(task.task_type).name
    if task.task_type in REDUCING:
        features |= {
            f"reduce {Reduction(task.reduction).name}",
            f"finish {Finish(task.finish).name}",
        }
    if task.task_type in BINARY_TYPES:
        features.add(f"op {PeOp(task.pe_op).name}")
    return Operation(name, task, reference.planar(task), None, features | {name})


def _pooling(g, shape, element):
    task = _planar_task(g, shape, element, TaskType.POOL, 9)
    features = _some_flags(g, task, ["src1_transpose"])
    _window(g, task, [1, 2, 2, 3, 3, 5], features)
    # Nor do the NE's own fields matter, or those of a source that is not there.
    task.update(phases_x=g.random.randrange(4), src2_route=g.random.choice(list(Route)))
    plain = {"final_scale": SINGLE_ONE, "epsilon": 0, "finish": Finish.NONE}
    task.update(**{name: value for name, value in plain.items() if g.chance(0.8)})
    is_plain = all(task[name] == value for name, value in plain.items())
    features.add(f"pool {Reduction(task.reduction).name}{' finished' * (not is_plain)}")
    return Operation("POOL", task, reference.planar(task), None, features)
