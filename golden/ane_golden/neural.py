"""The neural engine: a convolution or a unit-kernel operation, then post-processing."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ane_arch import kernel, tensors
from ane_arch.modes import Activation, NeOp
from ane_arch.sizes import check_tensor
from ane_arch.task import Task
from ane_golden import lut, mac, wide
from ane_golden.padding import pad
from ane_golden.streams import Streams
from ane_golden.wide import Floats


def compute(task: Task, x: Floats, streams: Streams, counters: Counter[str]) -> Floats:
    """`x` holds at least the rows and columns that the task reads; the result is not transposed.

    The order (sum, scale, activation) is `compiler`; how the scale rounds is `ours`.
    """
    padded = pad(task, wide.relu(x) if task.src1_relu else x)
    scale = wide.from_bits(task.post_scale) / 2.0**task.post_shift
    if kernel.uses_lanes(task):
        y, channel_scale = _convolve(task, padded, streams, counters)
        y = _spread_phases(task, wide.multiply(y, wide.multiply(channel_scale, scale)))
    else:
        y = wide.multiply(_fold(task, padded), scale)
    if streams.table:
        # Large tensors have few distinct values.
        return _by_distinct_value(streams, y) if y.size > 1 << 17 else lut.apply(streams.table, y)
    return wide.relu(y) if task.activation == Activation.RELU else y


def _by_distinct_value(streams: Streams, y: Floats) -> Floats:
    assert streams.table
    # A float32 holds these values exactly, in its top 19 bits (20 to tell 2^-127's neighbours).
    codes = y.astype(np.float32).view(np.uint32) >> np.uint32(12)
    used = np.zeros(1 << 20, np.bool_)
    used[codes] = True
    values = (np.flatnonzero(used).astype(np.uint32) << np.uint32(12)).view(np.float32)
    results = np.zeros(len(used))
    results[used] = lut.apply(streams.table, values.astype(np.float64))
    return results.take(codes)


def _terms(task: Task, padded: Floats) -> Iterator[Floats]:
    """For each tap in turn, the input behind every output."""
    own_channels = task.unicast or task.ne_op == NeOp.BYPASS
    for channel, row, column in kernel.taps(task).tolist():
        channels = slice(channel, None, kernel.fan_in(task)) if own_channels else [channel]
        view = padded[:, channels, row :: task.stride_y, column :: task.stride_x]
        yield view[:, :, : task.out_height, : task.out_width]


def _fold(task: Task, padded: Floats) -> Floats:
    """The operations that skip the lanes. A copy keeps every bit (`silicon`)."""
    terms = _terms(task, padded)
    y = next(terms)
    for term in terms:
        y = wide.multiply(y, term) if task.ne_op == NeOp.PRODUCT else np.maximum(y, term)
    if task.ne_op != NeOp.BYPASS:
        y = wide.add(y, wide.from_bits(task.sum_bias if task.ne_op == NeOp.SUM else 0))
    return np.broadcast_to(y, tensors.out_shape(task))


def _convolve(
    task: Task, padded: Floats, streams: Streams, counters: Counter[str]
) -> tuple[Floats, Floats]:
    """The sums and their post-scales, with axes (group, channel, phase, pixel)."""
    from ane_golden.fast_mac import gather_dot  # Numba is slow to import.

    taps = kernel.taps(task)
    shape = (task.groups, task.out_channels, kernel.phases(task))
    check_tensor((*shape, len(taps)), "a task's kernel")
    weights = np.ones((*shape, len(taps)), np.float32)
    bias, scale = np.zeros(shape), np.ones(shape)
    useful, stored = kernel.within_kernel(task, taps), 0
    for part in streams.rounds:
        where = part.group, slice(part.channels.start, part.channels.stop)
        for target, found in ((weights, part.weights), (bias, part.bias), (scale, part.scale)):
            if found is not None:
                target[where] = wide.load(found)
        if part.present is None:
            stored += len(part.channels) * shape[2] * int(useful.sum())
        else:
            stored += int(part.present[..., useful].sum())

    _, channels, height, width = padded.shape
    rows = np.arange(task.out_height) * task.stride_y * width
    pixels = np.add.outer(rows, np.arange(task.out_width) * task.stride_x).ravel()
    set_channels = kernel.fan_in(task) if task.unicast else channels
    sets = np.arange(0, task.groups * channels, set_channels) * height * width
    one = np.array(1.0)
    sums = gather_dot(
        padded,
        (sets, pixels, taps @ np.array([height * width, width, 1])),
        weights.reshape(len(sets), -1, len(taps)),
        first=mac.product(one, bias).reshape(len(sets), -1),
        last=int(mac.product(one, wide.from_bits(task.sum_bias))),
        integer=kernel.is_integer(task),
        paired=kernel.is_paired(task),
    )
    counters["macs"] += stored * len(pixels)
    counters["saturations"] += int(sums.overflowed.sum())
    return mac.read_out(sums).reshape(*shape, -1), scale[..., None]


def _spread_phases(task: Task, y: Floats) -> Floats:
    groups, channels, height, width = tensors.out_shape(task)
    by_phase = y.reshape(groups, channels, task.phases_y, task.phases_x, height, width)
    return by_phase.transpose(0, 1, 4, 2, 5, 3).reshape(groups, channels, -1, width * task.phases_x)
