"""How output channels are dealt to cores, and the bytes that each core is sent.

A stream is a header (the table, then the palette), then each group's rounds, padded to 64 bytes.
A round is its biases, its post-scales, then its weights: by tap, channel and output phase.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ane_arch import table, tensors
from ane_arch.modes import Activation, Format, NeOp, TaskType
from ane_arch.sizes import LINE, round_up
from ane_arch.task import Task

STREAM_LIMIT = 1 << 26
"""A stream is shorter than this many bytes (`ours`)."""
COUNT_BYTES = 3
"""Sparse weights open with the number of bytes that follow."""


class Share(NamedTuple):
    """The output channels of one core in one round."""

    core: int
    channels: range


def deal(channels: int, cores: int) -> list[int]:
    """How many of a round's channels each core takes: equal parts, and one more for the first
    cores where they do not divide (`compiler`). 24 on 16 cores are 2 each on 8, then 1 each."""
    each, extra = divmod(channels, cores)
    return [each + (core < extra) for core in range(cores)]


def rounds(task: Task) -> Iterator[range]:
    """A group's output channels, round by round. Only the last round can be short."""
    size = 1 << task.cores_log2 + task.round_log2
    channels = range(task.out_channels)
    return (channels[first : first + size] for first in channels[::size])


def shares(task: Task) -> Iterator[Share]:
    """A group's shares: in each round, consecutive runs of channels from core 0 upward."""
    for channels in rounds(task):
        first = channels.start
        for core, count in enumerate(deal(len(channels), 1 << task.cores_log2)):
            if count:
                yield Share(core, range(first, first + count))
            first += count


def fan_in(task: Task) -> int:
    """Input channels that one output channel reads."""
    if task.ne_op == NeOp.BYPASS:
        return 1
    return task.unicast_channels if task.unicast else task.in_channels


def uses_lanes(task: Task) -> bool:
    """Whether the task runs on the MAC lanes, rather than straight from L2 to post-processing.

    A unit-kernel sum of a single term skips the lanes, so it keeps its range (`ours`).
    """
    if task.task_type != TaskType.NE or task.ne_op != NeOp.SUM:
        return False
    terms = fan_in(task) * task.kernel_height * task.kernel_width
    plain = terms == 1 and phases(task) == 1 and not task.bias and not task.channel_scale
    return not (task.unit_kernel and plain)


def reads_weights(task: Task) -> bool:
    return uses_lanes(task) and not task.unit_kernel


def is_integer(task: Task) -> bool:
    """int8 x int8, summed at the accumulator's least significant bit (`ours`)."""
    both = task.src1_format == task.weight_format == Format.INT8
    return reads_weights(task) and both and not task.palette


def is_paired(task: Task) -> bool:
    """Whether two neighbouring taps are added together before they enter the sum (`ours`)."""
    return is_integer(task) and not task.sparse and not task.unicast


def phases(task: Task) -> int:
    return task.phases_x * task.phases_y


def taps(task: Task) -> NDArray[np.int64]:
    """Input channel, row and column of each tap, in stream order.

    A unit kernel has no stream, and so no taps that pad it to its stride.
    """
    down, across = tensors.windows(task)
    rows, columns = down.padded // down.stride, across.padded // across.stride
    grid = np.indices((fan_in(task), down.stride, across.stride, rows, columns), np.int64)
    channel, phase_y, phase_x, j, i = grid.reshape(5, -1)
    every = np.stack([channel, j * down.stride + phase_y, i * across.stride + phase_x], axis=1)
    return every if reads_weights(task) else every[within_kernel(task, every)]


def within_kernel(task: Task, taps: NDArray[np.int64]) -> NDArray[np.bool_]:
    inside: NDArray[np.bool_] = (taps[:, 1] < task.kernel_height) & (taps[:, 2] < task.kernel_width)
    return inside


def sparse_slots(task: Task, weights: int) -> int:
    """Mask bits for a tap of so many weights."""
    return round_up(weights, 4 if task.small_source else 2)


def value_bits(task: Task) -> int:
    """Bits in the stream for each stored weight."""
    if task.sparse and task.sparse_binary:
        return 0
    return task.palette_bits if task.palette else 8 * Format(task.weight_format).size


def palette_offset(task: Task) -> int:
    return table.PADDED_BYTES if task.activation == Activation.TABLE else 0


def header_bytes(task: Task) -> int:
    has_palette = task.palette and reads_weights(task)
    return palette_offset(task) + (round_up(2 << task.palette_bits, LINE) if has_palette else 0)


@dataclass(frozen=True)
class Kernel:
    """What a task's streams hold. Arrays start with the axes (group, output channel, phase)."""

    weights: NDArray[Any] | None = None
    """A last axis of taps. FP16 or int8 values, or palette indices."""
    present: NDArray[np.bool_] | None = None
    """Which weights a sparse stream stores; by default, those that are not zero."""
    bias: NDArray[np.float16] | None = None
    scale: NDArray[np.float16] | None = None
    palette: NDArray[np.float16] | None = None
    table: "table.Table | None" = None


def pack(task: Task, kernel: Kernel) -> list[bytes]:
    """The stream of each active core."""
    header = kernel.table.pack() if kernel.table else b""
    if kernel.palette is not None:
        header += kernel.palette.astype("<f2").tobytes()
    header = header.ljust(header_bytes(task), b"\0")
    streams = [bytearray(header) for _ in range(1 << task.cores_log2)]
    for group in range(task.groups if uses_lanes(task) else 0):
        for core, channels in shares(task):
            streams[core] += pack_round(task, kernel, group, channels)
        for stream in streams:
            stream += bytes(-len(stream) % LINE)
    return [bytes(stream) for stream in streams]


def pack_round(task: Task, kernel: Kernel, group: int, share: range) -> bytes:
    """One core's bytes for one round."""
    channels = slice(share.start, share.stop)
    parts = (part for part in (kernel.bias, kernel.scale) if part is not None)
    raw = b"".join(part[group, channels].astype("<f2").tobytes() for part in parts)
    if kernel.weights is None:
        return raw

    def by_tap(array: NDArray[Any]) -> NDArray[Any]:
        return array[group, channels].reshape(-1, array.shape[-1]).T

    weights, bits = by_tap(kernel.weights), value_bits(task)
    if not task.sparse:
        return raw + _pack_values(weights.ravel(), bits)
    present = weights != 0 if kernel.present is None else by_tap(kernel.present)
    spare = ((0, 0), (0, sparse_slots(task, weights.shape[1]) - weights.shape[1]))
    body = _pack_sparse(np.pad(weights, spare).ravel(), np.pad(present, spare).ravel(), bits)
    return raw + len(body).to_bytes(COUNT_BYTES, "little") + body


def _bit_rows(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """A row of `bits` bits for each value, least significant first."""
    raw = np.ascontiguousarray(values, "<f2" if bits == 16 else None)
    raw = raw.view(np.uint8) if bits == 16 else raw.astype(np.uint8)
    return np.unpackbits(raw, bitorder="little").reshape(len(values), -1)[:, :bits]


def _pack_values(values: NDArray[Any], bits: int) -> bytes:
    if bits == 16:
        return values.astype("<f2").tobytes()
    return np.packbits(_bit_rows(values, bits), bitorder="little").tobytes()


def _pack_sparse(values: NDArray[Any], present: NDArray[np.bool_], bits: int) -> bytes:
    """A mask byte for each 8 slots, then the values of its set bits, padded to a byte."""
    spare = (0, -len(values) % 8)
    masks = np.pad(present, spare).reshape(-1, 8)
    stored_first = np.argsort(~masks, axis=1, kind="stable")
    stored = np.where(masks, np.pad(values, spare).reshape(-1, 8), 0)
    chosen = np.take_along_axis(stored, stored_first, axis=1)
    body = _bit_rows(chosen.ravel(), bits).reshape(len(masks), 8 * bits)
    rows = np.packbits(np.hstack([masks, body]), axis=1, bitorder="little")
    lengths = 1 + (masks.sum(axis=1, keepdims=True) * bits + 7) // 8
    return bytes(rows[np.arange(rows.shape[1]) < lengths])
