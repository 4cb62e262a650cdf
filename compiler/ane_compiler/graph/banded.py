"""Linear maps along one axis whose matrices would grow with the square of its length.

A resize reads only neighbours, and a running sum needs only the total so far. So both go by blocks,
and the weights and the MACs follow the length.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ane_arch.config import LOGICAL_CORES
from ane_arch.sizes import ceil_div, round_up
from ane_compiler.graph import ops
from ane_compiler.graph.allowance import INDEX_COST, check_count
from ane_compiler.graph.composer import Composer, constant, replaced
from ane_compiler.graph.core import Value
from ane_compiler.graph.ops import Array, Slide

_SUM_BLOCK = 64
"""Elements in a block of a running sum. Up to two blocks are still summed as one."""
_RESIZE_BLOCK = 32
"""About so many inputs lie behind a block of a resize."""
_MOST_APART = 256
"""Up to so many blocks or runs take tasks of their own, which saves copying the tensor."""
_DRIFT = 8
"""Evenly spaced windows serve a stretch of blocks until they are so many inputs out of step."""
_LEAST_WEIGHT = 2.0**-24
"""FP16's smallest. Anything less is the rounding error of a position."""


def running_sum(c: Composer, x: Value, axis: int, *, exclusive: bool, reverse: bool) -> Value:
    """Sums within each block, plus the running sum of the totals of the blocks before it."""
    axis %= x.rank
    length = x.shape[axis]
    size = length if length <= 2 * _SUM_BLOCK else _SUM_BLOCK
    terms = np.tri(size, k=-exclusive, dtype=np.float32)
    terms = terms.T if reverse else terms
    if size == length:
        return c.linear(x, constant(terms), axis)
    padded = _stretch(c, x, axis, range(round_up(length, size)))
    blocks = c.reshape(padded, replaced(x.shape, axis, ceil_div(length, size), size))
    sums = c.linear(blocks, constant(np.vstack([terms, np.ones_like(terms[0])])), axis + 1)
    within, totals = (c.take(sums, axis + 1, part) for part in (range(size), [size]))
    carried = running_sum(c, totals, axis, exclusive=True, reverse=reverse)
    return c.take(c.reshape(c.add(within, carried), padded.shape), axis, range(length))


class Filter(NamedTuple):
    """How an interpolation weighs an input by its distance. By default, linearly."""

    weight: Callable[[Array], Array] = lambda distance: 1 - distance
    reach: float = 1
    """Inputs from this distance on have no weight."""
    repeats_edge: bool = True
    """Otherwise, positions outside the tensor are left out."""

    @classmethod
    def cubic(cls, a: float) -> "Filter":
        """Keys's cubic convolution, whose slope at distance 1 is `a`."""
        near, far = [a + 2, -(a + 3), 0, 1], [a, -5 * a, 8 * a, -4 * a]
        return cls(lambda d: np.where(d <= 1, np.polyval(near, d), np.polyval(far, d)), 2)

    def widened(self, factor: float) -> "Filter":
        return self._replace(weight=lambda d: self.weight(d / factor), reach=self.reach * factor)


def listed(c: Composer, count: int) -> Array:
    """The positions 0 to `count`, if the compiler may list that many."""
    c.allowance.check([count, INDEX_COST])
    return np.arange(count)


def interpolate(c: Composer, x: Value, axis: int, points: Array, filter: Filter) -> Value:
    """Each output is `x` at one of the evenly spaced `points`. Its sum is one task's."""
    length, taps = x.shape[axis], math.ceil(2 * filter.reach)
    c.allowance.check([len(points), taps, INDEX_COST])
    reached = np.floor(points - filter.reach).astype(np.int64)[:, None] + 1 + np.arange(taps)
    distances, at = np.abs(reached - points[:, None]), reached.clip(0, length - 1)
    counts = (distances < filter.reach) & (filter.repeats_edge | (at == reached))
    weights = np.where(counts, filter.weight(distances), 0.0)
    weights /= weights.sum(axis=1, keepdims=True)
    weights[np.abs(weights) < _LEAST_WEIGHT] = 0
    nearest = at[np.arange(len(at)), weights.argmax(axis=1)]
    if not weights[at != nearest[:, None]].any():
        return pick(c, x, axis, nearest)

    size = round_up(ceil_div(_RESIZE_BLOCK * len(points), length), LOGICAL_CORES)
    size = len(points) if length < 1.5 * _RESIZE_BLOCK else size
    if len(points) > _MOST_APART * size:
        return _as_groups(c, x, axis, at, weights, size)
    parts = []
    for first in range(0, len(points), size):
        rows = slice(first, first + size)
        behind = range(at[rows].min(), at[rows].max() + 1)
        matrix = _matrix(c, at[rows] - behind.start, weights[rows], len(behind))
        parts.append(c.linear(c.take(x, axis, behind), constant(matrix), axis))
    return c.concat(parts, axis)


def pick(c: Composer, x: Value, axis: int, positions: Array) -> Value:
    """`Composer.take`, by a stride or a broadcast where one will do."""
    length, count = x.shape[axis], len(positions)
    steps = np.diff(positions)
    if count > 1 and steps[0] and (steps == steps[0]).all():
        return c.take(x, axis, range(positions[0], positions[-1] + steps[0], steps[0]))
    times, rest = divmod(count, length)
    if times and not rest and (np.arange(length) == positions.reshape(length, times).T).all():
        spread = c.reshape(x, replaced(x.shape, axis, length, 1))
        repeated = c.broadcast(spread, replaced(x.shape, axis, length, times))
        return c.reshape(repeated, replaced(x.shape, axis, count))
    c.allowance.spend([count, INDEX_COST])
    lanes = 1 if x.constant else _best_lanes(positions)
    if lanes == 1:
        return c.take(x, axis, positions.tolist())
    by_lane = np.pad(positions, (0, -count % lanes), "edge").reshape(-1, lanes).T
    y = c.take(x, axis, by_lane.ravel().tolist())
    y = c.reshape(y, replaced(x.shape, axis, *by_lane.shape))
    y = c.transpose(y, [*range(axis), axis + 1, axis, *range(axis + 2, y.rank)])
    return c.take(c.reshape(y, replaced(x.shape, axis, by_lane.size)), axis, range(count))


def _best_lanes(positions: Array) -> int:
    """Each evenly spaced run of positions takes a task. A resize by 3/2 has a run for every two
    outputs, but only three runs if every third output is taken together."""

    def runs(lanes: int) -> int:
        steps = positions[lanes:] - positions[:-lanes]
        return lanes + int(np.count_nonzero(steps[lanes:] != steps[:-lanes])) // 2

    if runs(1) <= _MOST_APART:
        return 1
    slope = Fraction(int(positions[-1] - positions[0]), len(positions) - 1)
    bounds = (1 << n for n in range(len(positions).bit_length() - 1))
    lanes = min(sorted({slope.limit_denominator(bound).denominator for bound in bounds}), key=runs)
    check_count(runs(lanes), "runs of evenly spaced positions")
    return lanes


def _as_groups(c: Composer, x: Value, axis: int, at: Array, weights: Array, least: int) -> Value:
    """Each block is a group of one convolution. Its input is a window, and those are evenly spaced,
    so a block has the size that comes closest to a whole number of inputs."""
    count, order = len(at), [axis, *(n for n in range(x.rank) if n != axis)]
    slope = (at[-1, 0] - at[least, 0]) / (count - 1 - least)
    size = min(range(least, 2 * least), key=lambda n: round(abs(math.remainder(n * slope, 1)), 2))
    stride = round(size * slope)
    spare = ((0, -count % size), (0, 0))
    at, weights = np.pad(at, spare, "edge"), np.pad(weights, spare)
    at = at.reshape(-1, size, at.shape[1])
    at -= stride * np.arange(len(at))[:, None, None]
    drift = (at[:, 0, 0] - at[0, 0, 0] + _DRIFT // 2) // _DRIFT

    front = c.transpose(x, order)
    columns, parts = c.reshape(front, (x.shape[axis], x.size // x.shape[axis])), []
    for _, alike in groupby(range(len(at)), drift.__getitem__):
        blocks = list(alike)
        own = at[blocks].reshape(len(blocks) * size, -1)
        width, start = np.ptp(own).item() + 1, own.min().item()
        matrix = _matrix(c, own - start, weights[blocks[0] * size :][: len(own)], width)
        windows = _windows(c, columns, start + blocks[0] * stride, len(blocks), width, stride)
        kernel = constant(matrix[..., None, None]).constant
        assert kernel
        op = ops.Conv(weights=kernel, slides=(Slide(), Slide()), groups=len(blocks))
        parts.append(c.emit(op, [windows], (1, len(own), columns.shape[1])))
    y = c.reshape(c.take(c.concat(parts, 1), 1, range(count)), (count, *front.shape[1:]))
    return c.transpose(y, np.argsort(order).tolist())


def _windows(c: Composer, x: Value, start: int, count: int, width: int, stride: int) -> Value:
    """`count` windows of the rows of `x`, one after the other, as the channels of one image."""
    laps, pixels = ceil_div(width, stride), x.shape[1]
    rows = _stretch(c, x, 0, range(start, start + (count + laps - 1) * stride))
    rows = c.reshape(rows, (count + laps - 1, stride, pixels))
    parts = [
        c.take(c.take(rows, 0, range(lap, lap + count)), 1, range(stride)[: width - lap * stride])
        for lap in range(laps)
    ]
    return c.reshape(c.concat(parts, 1), (1, count * width, pixels))


def _stretch(c: Composer, x: Value, axis: int, positions: range) -> Value:
    """With zeros where the positions lie outside."""
    amounts = -positions.start, positions.stop - x.shape[axis]
    before, after = (replaced((0,) * x.rank, axis, amount) for amount in amounts)
    return c.pad(x, before, after)


def _matrix(c: Composer, at: Array, weights: Array, columns: int) -> Array:
    c.allowance.spend([len(at), columns])
    matrix = np.zeros((len(at), columns), np.float32)
    np.add.at(matrix, (np.arange(len(at))[:, None], at), weights.astype(np.float32))
    return matrix
