"""Strided views of buffers. Reshapes, transposes, slices and broadcasts only change the view."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ane_arch.modes import Format
from ane_compiler.graph.composer import replaced
from ane_compiler.graph.core import Dims
from ane_compiler.weights.constants import Constant


@dataclass(eq=False)
class Buffer:
    """Elements that are each written once."""

    size: int
    format: Format
    in_dram: bool = False
    """A port, a constant, or a kernel that cannot be read from L2. Any other may be put there."""
    data: Constant | None = None
    home: "tuple[Buffer, int] | None" = None
    """The buffer that this one is a part of, and where it starts there."""
    alignment: int = 1
    """Of its place, in bytes."""

    @property
    def bytes(self) -> int:
        return self.size * self.format.size


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements."""

    buffer: Buffer
    shape: Dims
    strides: Dims
    offset: int = 0

    @classmethod
    def dense(cls, buffer: Buffer, shape: Dims, order: Sequence[int] | None = None) -> "View":
        """`order` lists the axes from the outermost to the innermost."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer, shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> Dims:
        """The strides, with zero for the axes of length 1."""
        return tuple(s * (n > 1) for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """The axes from the outermost to the innermost; those without a step come first."""
        steps = self.steps
        return sorted(range(len(steps)), key=lambda axis: -(steps[axis] or math.inf))

    @property
    def is_dense(self) -> bool:
        return self.steps == View.dense(self.buffer, self.shape, self.order).steps

    @property
    def is_whole(self) -> bool:
        return self.size == self.buffer.size and self.is_dense

    def rooted(self) -> "View":
        """The same elements, in the buffer that has a place of its own."""
        buffer, offset = self.buffer, self.offset
        while buffer.home:
            buffer, start = buffer.home
            offset += start
        return replace(self, buffer=buffer, offset=offset)

    def transpose(self, order: Iterable[int]) -> "View":
        order = list(order)
        shape, strides = (tuple(dims[n] for n in order) for dims in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def take(self, axis: int, positions: range) -> "View":
        return self.split(axis, positions.start, (len(positions), positions.step))

    def split(self, axis: int, start: int, *parts: tuple[int, int]) -> "View":
        """Replace an axis by several, each a length and a step along the old one."""
        stride = self.strides[axis]
        return View(
            self.buffer,
            replaced(self.shape, axis, *(length for length, _ in parts)),
            replaced(self.strides, axis, *(step * stride for _, step in parts)),
            self.offset + start * stride,
        )

    def broadcast(self, shape: Dims) -> "View":
        return replace(self, shape=shape, strides=self.steps)

    def distinct(self) -> "View":
        """Without the repeats of a broadcast."""
        shape = tuple(n if s else 1 for n, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape)

    def reshape(self, shape: Sequence[int]) -> "View | None":
        """None if the elements would have to move."""
        runs = [
            (axis.size, axis.strides[0]) for axis in merged_axes([self], range(len(self.shape)))
        ]
        strides, (left, step) = [], (1, 1)
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))


@dataclass(frozen=True)
class Axis:
    """One loop over several views at once."""

    size: int
    strides: Dims


def merged_axes(views: Sequence[View], order: Iterable[int]) -> list[Axis]:
    """The fewest loops that walk these axes of all the views, outermost first."""
    axes: list[Axis] = []
    for index in order:
        size, strides = views[0].shape[index], tuple(view.strides[index] for view in views)
        if size == 1:
            continue
        if axes and axes[-1].strides == tuple(size * stride for stride in strides):
            size *= axes.pop().size
        axes.append(Axis(size, strides))
    return axes
