"""Computes a task piece by piece, because the arithmetic takes some 60 bytes an element.

Each result depends only on its own window, so the cuts change no bit.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ane_arch import tensors
from ane_arch.modes import REDUCING, Format, TaskType
from ane_arch.task import Task
from ane_arch.tensors import Window
from ane_golden import neural, planar, wide
from ane_golden.streams import Streams

Elements = NDArray[Any]

PIECE = 1 << 19
"""A task with more elements than this, in its source or its result, is cut in two."""
LEAST_PIXELS = 64
"""Each piece converts the whole kernel again, which smaller planes would not repay."""

_GROUPS, _CHANNELS, _ROWS, _COLUMNS = range(4)
_LENGTHS = (
    ("groups", "groups"),
    ("in_channels", "out_channels"),
    ("in_height", "out_height"),
    ("in_width", "out_width"),
)
_PADS = {_ROWS: "pad_top", _COLUMNS: "pad_left"}


def compute(
    task: Task, sources: Sequence[Elements], streams: Streams, counters: Counter[str]
) -> Elements:
    """The elements to store. Neither they nor the `sources` are transposed."""
    stored = tensors.result(task)
    shape = stored.shape.transposed() if stored.transposed else stored.shape
    result = np.empty(shape, stored.format.dtype)
    pending = [_Piece(task, sources, streams, result)]
    while pending:
        piece = pending.pop()
        if halves := piece.halves():
            pending += halves
        else:
            piece.fill(stored.format, counters)
    return result


@dataclass(frozen=True)
class _Piece:
    """A task of its own, on views of the whole task's tensors."""

    task: Task
    sources: Sequence[Elements]
    streams: Streams
    result: Elements

    def fill(self, element: Format, counters: Counter[str]) -> None:
        values = map(wide.load, self.sources)
        if self.task.task_type == TaskType.NE:
            y = neural.compute(self.task, next(values), self.streams, counters)
        else:
            y = planar.compute(self.task, *values)
        self.result[...] = wide.store(y, element)

    def halves(self) -> "list[_Piece]":
        """Empty if the piece is small enough, or cannot be cut."""
        inputs, outputs = tensors.in_shape(self.task), tensors.out_shape(self.task)
        if max(math.prod(inputs), self.result.size) <= PIECE:
            return []
        is_neural = self.task.task_type == TaskType.NE
        axes = [_GROUPS] if is_neural else [_GROUPS, _CHANNELS]
        is_wide = outputs.height * outputs.width > LEAST_PIXELS
        if is_wide and self.task.task_type not in REDUCING:
            axes += [_ROWS, _COLUMNS]
        for axis, window in enumerate((Window(), Window(), *tensors.windows(self.task))):
            cut = outputs[axis] // 2
            # A half that reads only padding could not say where the edge lies.
            reads = (
                window.pad < window.span(cut) and cut * window.stride < inputs[axis] + window.pad
            )
            if axis in axes and cut and reads:
                parts = range(cut), range(cut, outputs[axis])
                return [self._part(axis, window, part) for part in parts]
        return []

    def _part(self, axis: int, window: Window, outputs: range) -> "_Piece":
        whole = tensors.in_shape(self.task)[axis]
        start = outputs.start * window.stride - window.pad
        inputs = range(max(start, 0), min(start + window.span(len(outputs)), whole))
        fields = dict(zip(_LENGTHS[axis], (len(inputs), len(outputs)), strict=True))
        if window.pad:
            fields[_PADS[axis]] = inputs.start - start

        sources = []
        for tensor, elements in zip(tensors.sources(self.task), self.sources, strict=True):
            shape = tensor.shape.transposed() if tensor.transposed else tensor.shape
            is_shared = shape[axis] != whole or (tensor.is_gain and axis >= _ROWS)
            sources.append(elements if is_shared else _along(elements, axis, inputs))
        streams = self.streams
        if axis == _GROUPS:
            own = (x for x in streams.rounds if x.group in outputs)
            rounds = [replace(x, group=x.group - outputs.start) for x in own]
            streams = replace(streams, rounds=rounds)
        phases = self.result.shape[axis] // tensors.out_shape(self.task)[axis]
        result = _along(self.result, axis, range(outputs.start * phases, outputs.stop * phases))
        return _Piece(Task(self.task.words, **fields), sources, streams, result)


def _along(elements: Elements, axis: int, positions: range) -> Elements:
    return elements[(slice(None),) * axis + (slice(positions.start, positions.stop),)]
