"""Sizes the areas through which DRAM sources pass in L2."""

from collections.abc import Sequence
from itertools import product

from ane_arch import tensors
from ane_arch.config import L2_BANK_BYTES
from ane_arch.errors import InputError
from ane_arch.modes import Route
from ane_arch.sizes import round_up
from ane_arch.task import Task
from ane_arch.tensors import Layout

_WORK_UNIT = 128
_ALIGNMENTS = (L2_BANK_BYTES, 2)
"""Apple's, or where that does not fit, an element's."""


def stage(task: Task, free: range) -> None:
    """Set the tile's height, and lay the task's staging areas out in the `free` bytes of L2.

    Tiles keep whole rows if they can, and are then as high as they can be.
    """
    task.tile_height = tensors.out_shape(task).height
    named = zip(("src1", "src2"), tensors.sources(task), strict=False)
    staged = {name: source for name, source in named if source.route == Route.DRAM}
    across = tensors.windows(task)[1]

    def place(columns: int, alignment: int) -> bool:
        base = free.start
        for name, source in staged.items():
            width = source.shape.width
            kept = width if source.transposed else min(width, across.span(columns))
            whole = columns == tensors.out_shape(task).width
            channel = round_up((width if whole else kept) * source.format.size, alignment)
            row = channel * source.shape.channels
            Layout(base, 0, channel, row).write(task, f"{name}_l2")
            base += row * tensors.staged_rows(task, source)
        return base <= free.stop

    height, width = task.tile_height, tensors.out_shape(task).width
    for columns, alignment in product(_narrower(width), _ALIGNMENTS):
        for task.tile_height in _lower(height):
            if place(columns, alignment):
                return
    raise InputError(
        f"one window of {task.in_channels} channels does not fit {len(free)} bytes of L2"
    )


def _lower(height: int) -> Sequence[int]:
    powers = [1 << n for n in reversed(range(height.bit_length()))]
    return [height, *(size for p in powers for size in (p + p // 2, p) if size < height)]


def _narrower(width: int) -> Sequence[int]:
    return [
        width,
        *(size for size in _lower(width)[1:] if size <= _WORK_UNIT or not size % _WORK_UNIT),
    ]
