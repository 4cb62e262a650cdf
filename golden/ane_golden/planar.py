"""The planar engine. Its operations are `compiler`.

How a sum of two sources rounds is `silicon` (M1 Max, M5 Pro). The other roundings and the reducer
are `ours`.
"""

import functools
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ane_arch import tensors
from ane_arch.modes import (
    BINARY_TYPES,
    REDUCING,
    Finish,
    PeCondition,
    PeOp,
    Reduction,
    SecondSource,
    TaskType,
)
from ane_arch.task import Task
from ane_golden import wide
from ane_golden.padding import pad
from ane_golden.wide import Floats

_GRID_BITS, _TERM_LIMIT = 30, (1 << 62) - 1
"""Terms are cut to multiples of 2^-30 below 2^32, then reduced exactly."""
_KEPT_BITS = 24


def compute(task: Task, first: Floats, second: Floats | None = None) -> Floats:
    """Sources broadcast against the task's shape; the result is not yet transposed."""
    v, pools = wide.relu(first) if task.src1_relu else first, task.task_type == TaskType.POOL
    v = wide.multiply(pad(task, v) if pools else v, wide.from_bits(task.pre_scale))
    if task.src1_negate:
        v = -v
    if second is not None:
        v = _combine(task, v, wide.relu(second) if task.src2_relu else second)
    v = wide.add(wide.multiply(v, wide.from_bits(task.pe_scale)), wide.from_bits(task.pe_bias))
    if task.pe_condition == PeCondition.ABSOLUTE:
        v = np.abs(v)
    if task.pe_relu:
        v = wide.relu(v)
    if pools:
        return reduce(task, v)
    v = np.broadcast_to(v, tensors.in_shape(task))
    return reduce(task, v) if task.task_type in REDUCING else v


def _combine(task: Task, a: Floats, second: Floats) -> Floats:
    b = -second if task.src2_mode == SecondSource.NEGATED else second
    if task.task_type not in BINARY_TYPES:
        assert task.task_type == TaskType.OFFSET_GAIN
        return wide.multiply(wide.add(a, b[:, :, :1]), second[:, :, -1:])
    match PeOp(task.pe_op):
        case PeOp.ADD:
            return wide.add(a, b)
        case PeOp.MULTIPLY:
            return wide.multiply(a, b)
        case PeOp.MAXIMUM:
            return np.maximum(a, b)
        case PeOp.MINIMUM:
            return np.minimum(a, b)
        case PeOp.SQUARED_SUM:
            total = wide.add(a, b)
            return wide.multiply(total, total)


def reduce(task: Task, v: Floats) -> Floats:
    """Each channel over H and W or, in pooling, each window of the padded `v`.

    The sum is exact, so its order and width cannot matter. That pooling scales and finishes as a
    reduction does is `ours`: Apple's one sample is a plain maximum.
    """
    if task.reduction == Reduction.SUM:
        terms = _on_grid(v)
        high, low = (
            _fold(task, np.add, part).astype(object) for part in (terms >> 32, terms & 0xFFFFFFFF)
        )
        totals = np.frompyfunc(_leading_bits, 1, 1)((high << 32) + low).astype(np.float64)
    else:
        extreme = np.maximum if task.reduction == Reduction.MAXIMUM else np.minimum
        # Only a term at the limit has more bits than are kept.
        limit = _leading_bits(_TERM_LIMIT)
        totals = np.clip(_on_grid(_fold(task, extreme, v)), -limit, limit)
    kept = totals / 2.0**_GRID_BITS
    r = wide.add(wide.multiply(kept, _single(task.final_scale)), wide.from_bits(task.epsilon))
    with np.errstate(divide="ignore", invalid="ignore"):
        if task.finish == Finish.RECIPROCAL:
            r = wide.narrow(1 / r)
        elif task.finish == Finish.RSQRT:
            r = wide.narrow(np.where(r < 0, 0.0, 1 / np.sqrt(r)))
    return r + 0.0


def _on_grid(v: Floats) -> NDArray[np.int64]:
    scaled = np.clip(v * 2.0**_GRID_BITS, -(2.0**62), 2.0**62)
    return np.clip(scaled.astype(np.int64), -_TERM_LIMIT, _TERM_LIMIT)


def _fold(task: Task, combine: np.ufunc, terms: NDArray[Any]) -> NDArray[Any]:
    """One value for each output."""
    if task.task_type != TaskType.POOL:
        whole: NDArray[Any] = combine.reduce(terms, axis=(2, 3), keepdims=True)
        return whole
    taps = (
        terms[..., row :: task.stride_y, column :: task.stride_x]
        for row, column in np.ndindex(task.kernel_height, task.kernel_width)
    )
    return functools.reduce(combine, (t[..., : task.out_height, : task.out_width] for t in taps))


def _leading_bits(total: int) -> float:
    cut = max(abs(total).bit_length() - _KEPT_BITS, 0)
    return math.copysign(abs(total) >> cut << cut, total)


def _single(bits: int) -> float:
    """An FP32 word. Subnormals count as zero, and exponent 255 is an ordinary binade."""
    exponent = bits >> 23 & 0xFF
    (significand,) = struct.unpack("<f", struct.pack("<I", bits & 0x807FFFFF | 127 << 23))
    return math.ldexp(significand, exponent - 127) if exponent else 0.0
