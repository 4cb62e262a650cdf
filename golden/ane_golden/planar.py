"""The planar engine. Its operations are `compiler`; its roundings and its reducer are `ours`."""

import math
import struct

import numpy as np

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
from ane_golden.wide import Floats

_GRID_BITS, _TERM_LIMIT = 30, (1 << 62) - 1
"""Terms are cut to multiples of 2^-30 below 2^32, then reduced exactly."""
_KEPT_BITS = 24


def compute(task: Task, first: Floats, second: Floats | None = None) -> Floats:
    """Sources broadcast against the task's shape; the result is not yet transposed."""
    v = wide.multiply(wide.relu(first) if task.src1_relu else first, wide.from_bits(task.pre_scale))
    if task.src1_negate:
        v = -v
    if second is not None:
        v = _combine(task, v, wide.relu(second) if task.src2_relu else second)
    v = wide.add(wide.multiply(v, wide.from_bits(task.pe_scale)), wide.from_bits(task.pe_bias))
    if task.pe_condition == PeCondition.ABSOLUTE:
        v = np.abs(v)
    if task.pe_relu:
        v = wide.relu(v)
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
    """Each channel over H and W. The sum is exact, so its order and width cannot matter."""
    rows = v.reshape(-1, v.shape[2] * v.shape[3])
    scaled = np.clip(rows * 2.0**_GRID_BITS, -(2.0**62), 2.0**62)
    terms = np.clip(scaled.astype(np.int64), -_TERM_LIMIT, _TERM_LIMIT)
    if task.reduction == Reduction.SUM:
        high, low = (terms >> 32).sum(axis=1), (terms & 0xFFFFFFFF).sum(axis=1)
        totals = [(a << 32) + b for a, b in zip(high.tolist(), low.tolist(), strict=True)]
    else:
        totals = (np.max if task.reduction == Reduction.MAXIMUM else np.min)(terms, axis=1).tolist()
    kept = np.array([_leading_bits(total) for total in totals]) / 2.0**_GRID_BITS
    r = wide.add(wide.multiply(kept, _single(task.final_scale)), wide.from_bits(task.epsilon))
    with np.errstate(divide="ignore", invalid="ignore"):
        if task.finish == Finish.RECIPROCAL:
            r = wide.narrow(1 / r)
        elif task.finish == Finish.RSQRT:
            r = wide.narrow(np.where(r < 0, 0.0, 1 / np.sqrt(r)))
    return (r + 0.0).reshape(*v.shape[:2], 1, 1)


def _leading_bits(total: int) -> float:
    cut = max(abs(total).bit_length() - _KEPT_BITS, 0)
    return math.copysign(abs(total) >> cut << cut, total)


def _single(bits: int) -> float:
    """An FP32 word. Subnormals count as zero, and exponent 255 is an ordinary binade."""
    exponent = bits >> 23 & 0xFF
    (significand,) = struct.unpack("<f", struct.pack("<I", bits & 0x807FFFFF | 127 << 23))
    return math.ldexp(significand, exponent - 127) if exponent else 0.0
