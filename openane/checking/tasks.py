"""What one task's arithmetic lost, and how well that arithmetic is known."""

from collections.abc import Iterator

import numpy as np

from ane_arch import kernel, tensors
from ane_arch.modes import ONE, REDUCING, Format, NeOp, PeOp, TaskType
from ane_arch.task import Task
from ane_compiler import tables
from ane_golden import mac, wide
from ane_golden.machine import Finished
from ane_golden.wide import Floats

_EXPONENTS = np.arange(-14, 17)
_CLASSES = len(_EXPONENTS) + 1
_DROPPED = np.add.outer(_EXPONENTS, _EXPONENTS) < mac.LEAST_EXPONENT_SUM


def _classes(values: Floats) -> mac.Integers:
    """Zero for a zero, and one class for each exponent."""
    return np.where(values == 0, 0, mac.exponent(values) - _EXPONENTS[0] + 1)


def count_products(finished: Finished) -> tuple[int, int]:
    """The products with no zero factor, and those of them that the multiplier drops."""
    task = finished.task
    if not kernel.reads_weights(task):
        return 0, 0
    taps, (down, across) = kernel.taps(task), tensors.windows(task)
    planes, window = task.groups * task.in_channels, down.padded * across.padded

    # Count exponents by input plane and place in the window, first the weights', then the inputs'.
    keys = []
    for part in finished.streams.rounds:
        assert part.weights is not None
        first = np.array(part.channels)[:, None, None] * kernel.fan_in(task) * task.unicast
        plane = part.group * task.in_channels + first + taps[:, 0]
        place = plane * window + taps[:, 1] * across.padded + taps[:, 2]
        keys.append((place * _CLASSES + _classes(wide.load(part.weights))).ravel())
    weights = np.bincount(np.concatenate(keys), minlength=planes * window * _CLASSES)
    weights = weights.reshape(planes, window, _CLASSES)[..., 1:]

    x = _classes(finished.sources[0])
    x = x.reshape(planes, *x.shape[2:])
    spans = down.span(task.out_height), across.span(task.out_width)
    x = np.pad(x, ((0, 0), (down.pad, spans[0]), (across.pad, spans[1])))[:, : spans[0], : spans[1]]
    x = x + np.arange(planes)[:, None, None] * _CLASSES
    pairs = np.zeros(_DROPPED.shape)
    for place, (row, column) in enumerate(np.ndindex(down.padded, across.padded)):
        if weights[:, place].any():
            behind = x[:, row :: down.stride, column :: across.stride]
            behind = behind[:, : task.out_height, : task.out_width].ravel()
            inputs = np.bincount(behind, minlength=planes * _CLASSES).reshape(planes, _CLASSES)
            pairs += inputs[:, 1:].T.astype(np.float64) @ weights[:, place]
    return int(pairs.sum()), int(pairs[_DROPPED].sum())


def guesses(finished: Finished) -> Iterator[str]:
    """The parts of a task's arithmetic that no result from a real chip pins."""
    task, table = finished.task, finished.streams.table
    if any(t.format is not Format.FP16 for t in (*tensors.sources(task), tensors.result(task))):
        yield "8-bit data"
    if task.task_type != TaskType.NE:
        yield from _planar_guesses(task)
        return
    if task.bias:
        yield "bias"
    if task.post_scale != ONE or task.post_shift or task.channel_scale:
        yield "post-scale"
    if task.unit_kernel and len(kernel.taps(task)) > 1:
        yield "pooling"
    if table and not (table == tables.GELU and task.ne_op == NeOp.BYPASS):
        yield "table"


def _planar_guesses(task: Task) -> Iterator[str]:
    if task.task_type in REDUCING:
        yield "reducer"
    # A lone addition or multiplication is pinned by the Jacobi checksum.
    stages = (task.task_type == TaskType.BINARY, task.pre_scale != ONE, task.pe_scale != ONE)
    if sum(stages) + bool(task.pe_bias) > 1 or task.pe_op == PeOp.SQUARED_SUM:
        yield "fused elementwise"
