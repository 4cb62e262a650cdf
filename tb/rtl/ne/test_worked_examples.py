"""Each number of a block's worked example is that of `ane_arch.kernel`, which golden uses."""

import numpy as np

from ane_arch import kernel
from ane_arch.kernel import Kernel
from ane_arch.memory import DeviceMemory
from ane_arch.modes import Format
from ane_arch.task import Task
from ane_golden.streams import read_streams
from ane_rtl.ne import decoder, drain, schedule, taps
from tb.rtl.test_worked_examples import states


def convolution(**fields):
    task = Task(groups=1, in_channels=1, weight_format=Format.FP16, phases_x=1, phases_y=1)
    return Task(task.words, kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, **fields)


def listed(numbers):
    return ", ".join(map(str, numbers))


def test_the_schedule():
    shares = kernel.shares(convolution(out_channels=56, cores_log2=4, round_log2=1))
    for number, sizes in enumerate(np.reshape([len(s.channels) for s in shares], (2, 16))):
        turns = sizes.reshape(4, 4).sum(axis=1)
        states(
            schedule,
            f"round {number} {sizes.sum()} channels: each {sizes.min()}, "
            f"extra {sum(sizes > sizes.min())}; its turns take {listed(turns)}",
        )


def test_the_tap_counter():
    task = convolution()
    task.update(kernel_width=3, stride_x=2)
    every = kernel.taps(task)
    padding = every[~kernel.within_kernel(task, every), 2]
    states(taps, f"the columns {listed(every[:, 2])}, of which {listed(padding)} pads")


def test_the_drain():
    shares = list(kernel.shares(convolution(out_channels=24, cores_log2=4, round_log2=1)))
    for channel in (15, 17):
        core, channels = next(share for share in shares if channel in share.channels)
        states(drain, f"channel {channel} is member {channels.index(channel)} of core {core}")


def test_the_decoder():
    task, memory = convolution(out_channels=3, round_log2=2, sparse=1), DeviceMemory()
    task.update(in_channels=2, kernel0_enable=1, kernel0_length=64)
    (stream,) = kernel.pack(task, Kernel(np.float16([[1, 0, 2], [0, 0, 3]]).T.reshape(1, 3, 1, 2)))
    (found,) = read_streams(task, memory, memory.allocate(64, contents=stream).address).rounds
    first, second = (
        ", then ".join(f"0x{word:04X} to slot {slot}" for slot, word in enumerate(tap) if word)
        for tap in found.weights[:, 0].view(np.uint16).T
    )
    used = stream.rstrip(b"\0").hex(" ")
    states(decoder, f"bytes {used} mask 0x{stream[3]:02X}", f"tap 0 {first}:", f"tap 1 {second}:")
