"""Padding and assignment, by ranges of positions, so that their cost is not in their length."""

import numpy as np

from ane_arch.sizes import ceil_div
from ane_compiler.graph import banded
from ane_compiler.graph.composer import Composer, Unsupported, replaced
from ane_compiler.graph.core import Value
from ane_compiler.graph.ops import Array


def extended(c: Composer, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """Padded with its own elements, in the mode `edge`, `reflect` or `wrap`."""
    if mode not in ("edge", "reflect", "wrap"):
        raise Unsupported(f"its mode is {mode!r}")
    if not before and not after:
        return x
    every = range(x.shape[axis])
    if mode == "edge" or len(every) == 1:
        sides = [
            _repeated(c, c.take(x, axis, edge), axis, range(amount))
            for edge, amount in ((every[:1], before), (every[-1:], after))
        ]
    elif mode == "reflect" and max(before, after) < len(every):
        sides = [c.take(x, axis, side) for side in (every[before:0:-1], every[-2::-1][:after])]
    else:
        period = x if mode == "wrap" else c.concat([x, c.take(x, axis, every[-2:0:-1])], axis)
        outside = range(-before, 0), range(len(every), len(every) + after)
        sides = [_repeated(c, period, axis, side) for side in outside]
    return c.concat([sides[0], x, sides[1]], axis)


def _repeated(c: Composer, period: Value, axis: int, positions: range) -> Value:
    """Some positions of the endless repetition of `period`."""
    length = period.shape[axis]
    start = positions.start % length
    times = max(ceil_div(start + len(positions), length), 1)
    spread = c.reshape(period, replaced(period.shape, axis, 1, length))
    tiled = c.broadcast(spread, replaced(period.shape, axis, times, length))
    whole = c.reshape(tiled, replaced(period.shape, axis, times * length))
    return c.take(whole, axis, range(start, start + len(positions)))


def overwritten(c: Composer, x: Value, axis: int, positions: range | Array, new: Value) -> Value:
    """`x`, with the slices of `new` at these distinct positions, which rise or fall."""
    length, first, last = x.shape[axis], positions[0], positions[-1]
    if last - first + 1 == len(positions):
        before, after = (c.take(x, axis, part) for part in (range(first), range(last + 1, length)))
        return c.concat([before, new, after], axis)
    order = banded.listed(c, length)
    order[positions] = length + np.arange(len(positions))
    return banded.pick(c, c.concat([x, new], axis), axis, order)
