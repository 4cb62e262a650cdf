"""Computes a task piece by piece, to share it among cores and to bound its memory.

Each result depends only on its own window, so the cuts change no bit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ane_arch import kernel, tensors
from ane_arch.arithmetic import Arithmetic
from ane_arch.modes import REDUCING, WINDOWED, Format, NeOp, TaskType
from ane_arch.task import Task
from ane_arch.tensors import Window
from ane_golden import neural, patience, planar, wide
from ane_golden.streams import Streams
from ane_golden.workers import Workers

Elements = NDArray[Any]

PIECE = 1 << 18
"""A task with more elements than this, in its source or its result, is cut in two."""
LEAST_PIXELS = 128
"""Each piece converts the whole kernel again, which smaller planes would not repay."""
LEAST_CHANNELS = 32
"""Nor would fewer output channels repay loading the whole input again."""
LEAST_SHARE = 1 << 23
"""Work, in MACs, that is not worth cutting in two for another core."""

_ELEMENT_WORK, _TAP_WORK = 16, 2000
"""In MACs: of moving and rounding an element, and of each turn of the plain loop over taps."""

_GROUPS, _CHANNELS, _ROWS, _COLUMNS = range(4)
_LENGTHS = (
    ("groups", "groups"),
    ("in_channels", "out_channels"),
    ("in_height", "out_height"),
    ("in_width", "out_width"),
)
_PADS = {_ROWS: "pad_top", _COLUMNS: "pad_left"}


def compute(
    task: Task,
    sources: Sequence[Elements],
    streams: Streams,
    result: Elements,
    arithmetic: Arithmetic,
    workers: Workers,
) -> int:
    """Fills `result`, and gives the number of sums that overflowed. Nothing is transposed."""
    whole = _Piece(task, sources, streams, result, arithmetic)
    work, fill = whole.work, _Piece.fill_plainly
    # A product of many terms needs float64's range.
    is_product = task.task_type == TaskType.NE and task.ne_op == NeOp.PRODUCT
    if not is_product and patience.has_run_out(work + _TAP_WORK * len(streams.taps)):
        fill = _Piece.fill_quickly
    # Each cut repeats some work, so there is about one piece for each core.
    share = max(2 * work // (2 * workers.count - 1), LEAST_SHARE)
    return sum(workers.map(fill, whole.pieces(share), math.ceil(work / share)))


@dataclass(frozen=True)
class _Piece:
    """A task of its own, on views of the whole task's tensors."""

    task: Task
    sources: Sequence[Elements]
    streams: Streams
    result: Elements
    arithmetic: Arithmetic

    @property
    def work(self) -> int:
        moved = self.result.size + self.sources[0].size
        moved += 0 if self.streams.weights is None else self.streams.weights.size
        return self.result.size * len(self.streams.taps) + _ELEMENT_WORK * moved

    def fill_plainly(self) -> int:
        values, overflows = map(wide.load, self.sources), 0
        if self.task.task_type == TaskType.NE:
            y, overflows = neural.compute(self.task, next(values), self.streams, self.arithmetic)
        else:
            y = planar.compute(self.task, *values)
        self.result[...] = wide.store(y, Format(self.task.result_format))
        return overflows

    def fill_quickly(self) -> int:
        from ane_golden.fast import engines  # It loads LLVM.

        if self.task.task_type == TaskType.NE:
            return engines.run_neural(
                self.task, self.sources[0], self.streams, self.result, self.arithmetic
            )
        engines.run_planar(self.task, self.sources, self.result)
        return 0

    def pieces(self, share: int) -> "Iterator[_Piece]":
        """Each is small enough, and is no more work than `share`, or else cannot be cut."""
        halves = self._halves(share)
        for half in halves:
            yield from half.pieces(share)
        if not halves:
            yield self

    def _halves(self, share: int) -> "list[_Piece]":
        is_long = self.result.size > PIECE or self.work > share
        if not is_long and max(source.size for source in self.sources) <= PIECE:
            return []
        task = self.task
        inputs, outputs = tensors.in_shape(task), tensors.out_shape(task)
        shares_input = task.task_type == TaskType.NE and not neural.has_own_channels(task)
        axes = [_GROUPS] if shares_input else [_GROUPS, _CHANNELS]
        if outputs.height * outputs.width > LEAST_PIXELS and task.task_type not in REDUCING:
            axes += [_ROWS, _COLUMNS]
        windows = (Window(), Window(), *tensors.windows(task))
        for axis in axes:
            cut, window = outputs[axis] // 2, windows[axis]
            # A half that reads only padding could not say where the edge lies.
            reads = (
                window.pad < window.span(cut) and cut * window.stride < inputs[axis] + window.pad
            )
            if cut and reads:
                if axis == _CHANNELS and task.task_type == TaskType.NE:
                    window = Window(kernel.fan_in(task), kernel.fan_in(task))
                return [
                    self._part(axis, window, x) for x in (range(cut), range(cut, outputs[axis]))
                ]
        if shares_input and is_long and outputs.channels > LEAST_CHANNELS:
            cut = outputs.channels // 2
            return [self._filters(x) for x in (range(cut), range(cut, outputs.channels))]
        return []

    def _part(self, axis: int, window: Window, outputs: range) -> "_Piece":
        task, whole = self.task, tensors.in_shape(self.task)[axis]
        start = outputs.start * window.stride - window.pad
        inputs = range(max(start, 0), min(start + window.span(len(outputs)), whole))
        fields = dict(zip(_LENGTHS[axis], (len(inputs), len(outputs)), strict=True))
        if window.pad:
            fields[_PADS[axis]] = inputs.start - start

        sources = []
        for number, elements in enumerate(self.sources):
            is_broadcast = task.task_type not in WINDOWED and elements.shape[axis] != whole
            is_gain = number and task.task_type == TaskType.OFFSET_GAIN and axis >= _ROWS
            sources.append(elements if is_broadcast or is_gain else _along(elements, axis, inputs))
        streams = self.streams if axis >= _ROWS else self._streams_along(axis, outputs)
        phases = self.result.shape[axis] // tensors.out_shape(task)[axis]
        result = _along(self.result, axis, range(outputs.start * phases, outputs.stop * phases))
        return _Piece(Task(task.words, **fields), sources, streams, result, self.arithmetic)

    def _filters(self, channels: range) -> "_Piece":
        """Some of the output channels, on the same input."""
        task = Task(self.task.words, out_channels=len(channels))
        streams = self._streams_along(_CHANNELS, channels)
        result = _along(self.result, _CHANNELS, channels)
        return _Piece(task, self.sources, streams, result, self.arithmetic)

    def _streams_along(self, axis: int, positions: range) -> Streams:
        arrays = self.streams.arrays.items()
        parts: dict[str, Any] = {name: _along(array, axis, positions) for name, array in arrays}
        return replace(self.streams, **parts) if parts else self.streams


def _along(elements: Elements, axis: int, positions: range) -> Elements:
    return elements[(slice(None),) * axis + (slice(positions.start, positions.stop),)]
