"""What each task means, in float64 interval arithmetic that shares nothing with the golden model.

Each value is a range that holds every result which the engine's roundings could give.
"""

from dataclasses import dataclass

import numpy as np

from ane_arch.modes import (
    REDUCING,
    Activation,
    Finish,
    Format,
    NeOp,
    Padding,
    PeOp,
    Reduction,
    TaskType,
)
from ane_arch.table import Negative, TableMode

ULP = 2.0**-11
UNKNOWN = 1e30


def half(bits):
    return float(np.uint16(bits).view(np.float16))


@dataclass
class Estimate:
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def exactly(cls, values):
        if isinstance(values, cls):
            return values
        values = np.clip(np.asarray(values, np.float64), -65536, 65536)
        return cls(values, values)

    @classmethod
    def around(cls, *candidates):
        """Holds them all, and their roundings to 11 bits."""
        stack = np.clip(np.stack(np.broadcast_arrays(*candidates)), -UNKNOWN, UNKNOWN)
        low, high = stack.min(axis=0), stack.max(axis=0)
        return cls(low - np.abs(low) * ULP, high + np.abs(high) * ULP)

    def each(self, function):
        """For a function that never decreases, or that only moves elements."""
        return Estimate(function(self.low), function(self.high))

    def __add__(self, other):
        other = Estimate.exactly(other)
        return Estimate.around(self.low + other.low, self.high + other.high)

    def __mul__(self, other):
        other = Estimate.exactly(other)
        return Estimate.around(*(a * b for a in vars(self).values() for b in vars(other).values()))

    def __neg__(self):
        return Estimate(-self.high, -self.low)

    def __abs__(self):
        return Estimate(
            np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high)
        )

    def relu(self, enabled=True):
        return self.each(lambda v: np.maximum(v, 0)) if enabled else self

    def pairwise(self, function, other):
        return Estimate(function(self.low, other.low), function(self.high, other.high))

    def unless(self, unsure):
        return Estimate(np.where(unsure, -UNKNOWN, self.low), np.where(unsure, UNKNOWN, self.high))

    def stored(self, task, transposed):
        if task.result_format == Format.FP16:
            y = Estimate(self.low - 2.0**-25, self.high + 2.0**-25)
            y = y.each(lambda v: np.where(np.abs(v) > 65504, np.sign(v) * 65536, v))
        else:
            limits = np.iinfo(Format(task.result_format).dtype)
            y = Estimate(np.ceil(self.low - 0.5), np.floor(self.high + 0.5))
            y = y.each(lambda v: np.clip(v, limits.min, limits.max))
        return y.each(lambda v: v.swapaxes(1, 3)) if transposed else y


def _under_taps(task, x, rows, columns, outside=0.0):
    """Axes (group, channel, row of the kernel, column of the kernel, y, x)."""
    ys = np.add.outer(np.arange(rows), np.arange(task.out_height) * task.stride_y) - task.pad_top
    xs = np.add.outer(np.arange(columns), np.arange(task.out_width) * task.stride_x) - task.pad_left
    ys, xs = ys[:, None, :, None], xs[None, :, None, :]
    inside = (ys >= 0) & (ys < task.in_height) & (xs >= 0) & (xs < task.in_width)
    values = x[:, :, ys.clip(0, task.in_height - 1), xs.clip(0, task.in_width - 1)]
    return np.where(inside | (task.padding == Padding.EDGE), values, outside)


def _by_output(task, taps):
    """Splits the channel axis into (output channel, the inputs that it reads)."""
    if task.unicast:
        return taps.reshape(task.groups, task.out_channels, -1, *taps.shape[2:])
    return np.broadcast_to(taps[:, None], (task.groups, task.out_channels, *taps.shape[1:]))


def _summed(task, x, weights, bias):
    """With axes (group, channel, phase, y, x)."""
    taps = x.each(lambda v: _by_output(task, _under_taps(task, v, *weights.shape[-2:])))

    def dot(w, v):
        return np.einsum("gopcji,gocjiyx->gopyx", w, v, optimize=True)

    up, down = np.maximum(weights, 0), np.minimum(weights, 0)
    start = half(task.sum_bias) + (0 if bias is None else bias.astype(float)[..., None, None])
    # A product is off by half a step of the grid, or by up to 2^-15 if it is dropped.
    slack = (np.prod(weights.shape[3:]) + 2) * 2.0**-15
    low = dot(up, taps.low) + dot(down, taps.high) + start - slack
    high = dot(up, taps.high) + dot(down, taps.low) + start + slack
    return Estimate.around(low, high).unless(dot(np.abs(weights), abs(taps).high) > 32000)


def _finish(task, y, table):
    y = y * (half(task.post_scale) / 2**task.post_shift)
    y = _table(table, y) if table else y.relu(task.activation == Activation.RELU)
    return y.stored(task, task.ne_transpose)


def convolution(task, weights, bias, scale, table):
    def meaning(x):
        both_int8 = task.src1_format == task.weight_format == Format.INT8 and not task.palette
        w = weights.astype(np.float64) / (65536 if both_int8 else 1)
        y = _summed(task, x.relu(task.src1_relu), w, bias)
        if scale is not None:
            y = y * Estimate.around(scale.astype(float)[..., None, None])

        def interleave_phases(v):
            out = np.empty((*v.shape[:2], v.shape[3] * task.phases_y, v.shape[4] * task.phases_x))
            for n, (row, column) in enumerate(np.ndindex(task.phases_y, task.phases_x)):
                out[:, :, row :: task.phases_y, column :: task.phases_x] = v[:, :, n]
            return out

        return _finish(task, y.each(interleave_phases), table)

    return meaning


def unit_kernel(task, table):
    def meaning(x):
        x, size = x.relu(task.src1_relu), (task.kernel_height, task.kernel_width)
        lowest = task.ne_op == NeOp.MAXIMUM and task.padding == Padding.LOWEST
        taps = x.each(lambda v: _by_output(task, _under_taps(task, v, *size, -65536.0 * lowest)))
        if task.ne_op == NeOp.SUM:
            ones = np.ones((task.groups, task.out_channels, 1, *taps.low.shape[2:5]))
            y = _summed(task, x, ones, None).each(lambda v: v[:, :, 0])
        elif task.ne_op == NeOp.PRODUCT:
            y = Estimate.exactly(1.0)
            for tap in np.ndindex(taps.low.shape[2:5]):
                y = y * taps.each(lambda v, tap=tap: v[:, :, tap[0], tap[1], tap[2]])
                y = Estimate(y.low - 1e-38, y.high + 1e-38).unless(abs(y).high >= UNKNOWN)
        else:
            y = taps.each(lambda v: v.max(axis=(2, 3, 4)))
        return _finish(task, y, table)

    return meaning


def _table(table, x):
    """Tables need not be smooth, so try every 11-bit value in each range that is narrow."""
    quantum = 2.0 ** (np.frexp(np.minimum(np.abs(x.low), np.abs(x.high)))[1] - 11)
    first, last = np.ceil(x.low / quantum), np.floor(x.high / quantum)
    steps = np.arange(24).reshape(-1, *[1] * first.ndim)
    value, size = _look_up(table, np.minimum(first + steps, last) * quantum)
    y = Estimate((value - 4 * ULP * size).min(axis=0), (value + 4 * ULP * size).max(axis=0))
    unsure = (last - first >= len(steps)) | (np.sign(x.low) != np.sign(x.high))
    return y.unless(unsure | (size >= UNKNOWN).any(axis=0))


def _look_up(table, x):
    """The table's value, and the size of the numbers that are rounded on the way to it."""
    words = np.clip([half(word) for word in table.words[:41]], -65536, 65536)
    knots, control, density = words[4:37], table.control, 2.0**table.resolution
    a = np.abs(x) if control.absolute else x
    fraction, exponent = np.frexp(np.abs(a))
    factor, offset = np.ones_like(a), 0.0
    match control.mode:
        case TableMode.SQRT | TableMode.RSQRT:
            fours = np.floor(exponent / 2)
            position = np.abs(a) / 4**fours * density
            factor = 2 ** (fours if control.mode == TableMode.SQRT else -fours)
        case TableMode.RECIPROCAL:
            position, factor = (fraction - 0.5) * density, 0.5**exponent
        case TableMode.LOG2:
            position, offset = (fraction - 0.5) * density, exponent
        case TableMode.EXP2:
            position, factor = a % 1 * density, 2 ** np.floor(a).clip(-120, 120)
        case _:
            position = a * density + 16 * control.mode
    y = np.interp(position, np.arange(33), knots) * factor + offset
    size = np.abs(knots).max() * factor + np.abs(offset)
    if control.mode <= TableMode.TO_ZERO:
        for beyond, (slope, intercept) in (
            (position < 0, words[37:39]),
            (position > 32, words[39:]),
        ):
            y = np.where(beyond, slope * a + intercept, y)
            size = np.where(beyond, np.abs(slope * a) + abs(intercept), size)
    elif control.mode <= TableMode.INTEGER:
        y, size = np.modf(a)[control.mode - TableMode.FRACTION], 0 * size
    y = np.select([a <= words[0], a >= words[1]], words[2:4], y)
    rule = {Negative.NEGATE: -y, Negative.ZERO: 0}.get(control.negative, y)
    return np.where(x < 0, rule, y), size + 1e-30


def planar(task):
    def meaning(first, second=None):
        def load(source, name):
            swapped = (
                source.each(lambda v: v.swapaxes(1, 3)) if task[f"{name}_transpose"] else source
            )
            return swapped.relu(task[f"{name}_relu"])

        v, pools = load(first, "src1"), task.task_type == TaskType.POOL
        if pools:
            size, lowest = (task.kernel_height, task.kernel_width), task.padding == Padding.LOWEST
            v = v.each(lambda values: _under_taps(task, values, *size, -65536.0 * lowest))
        v = v * (half(task.pre_scale) * (-1) ** task.src1_negate)
        if second is not None:
            plain = load(second, "src2")
            v = _combine(task, v, -plain if task.src2_mode == 3 else plain, plain)
        v = v * half(task.pe_scale) + half(task.pe_bias)
        v = (abs(v) if task.pe_condition else v).relu(task.pe_relu)
        if pools:
            pooled = _reduce(task, v).each(lambda values: values[:, :, 0, 0])
            return pooled.stored(task, task.pe_transpose)
        shape = (task.groups, task.in_channels, task.in_height, task.in_width)
        v = v.each(lambda values: np.broadcast_to(values, shape))
        v = _reduce(task, v) if task.task_type in REDUCING else v
        return v.stored(task, task.pe_transpose)

    return meaning


def _combine(task, a, b, unsigned_b):
    if task.task_type == TaskType.OFFSET_GAIN:
        return (a + b.each(lambda v: v[:, :, :1])) * unsigned_b.each(lambda v: v[:, :, -1:])
    return {
        PeOp.ADD: lambda: a + b,
        PeOp.MULTIPLY: lambda: a * b,
        PeOp.MAXIMUM: lambda: a.pairwise(np.maximum, b),
        PeOp.MINIMUM: lambda: a.pairwise(np.minimum, b),
        PeOp.SQUARED_SUM: lambda: abs(a + b) * abs(a + b),
    }[task.pe_op]()


def _reduce(task, v):
    function = {Reduction.SUM: np.sum, Reduction.MAXIMUM: np.max, Reduction.MINIMUM: np.min}
    r = v.each(lambda values: function[task.reduction](values, axis=(2, 3), keepdims=True))
    r = Estimate.around(r.low - 1e-6, r.high + 1e-6).unless(abs(v).high.max() > 2.0**31)
    r = r * float(np.uint32(task.final_scale).view(np.float32)) + half(task.epsilon)
    if task.finish == Finish.NONE:
        return r
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = [1 / end for end in (r.low, r.high)]
        if task.finish == Finish.RSQRT:
            ends = [np.nan_to_num(np.sqrt(end)) for end in ends]
    return Estimate.around(*ends).unless(np.sign(r.low) != np.sign(r.high))
