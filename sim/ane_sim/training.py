"""The job on which a large engine's build is profiled, so that the C++ compiler can lay its code
out for the common case: python -m ane_sim.training LIBRARY

It is two convolutions and the sum of their results, which stay in L2 until then. Their 14 x 14
outputs make whole, half and quarter work units.
"""

import sys
from pathlib import Path

import numpy as np

from ane_arch import kernel
from ane_arch.config import LOGICAL_CORES, Config
from ane_arch.memory import DeviceMemory
from ane_arch.modes import ONE, Activation, Format, Route, SecondSource, TaskType
from ane_arch.program import KERNEL_BAR, Port, Program
from ane_arch.task import Task
from ane_arch.tensors import Layout
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine

_INPUTS, _CHANNELS, _SIZE = 16, 128, 14
_RESULT_BYTES = 2 * _CHANNELS * _SIZE * _SIZE


def program() -> Program:
    x = Port.packed("x", 5, False, Format.FP16, (1, _INPUTS, 2 * _SIZE, 2 * _SIZE))
    y = Port.packed("y", 4, True, Format.FP16, (1, _CHANNELS, _SIZE, _SIZE))
    first, second = _convolution(_INPUTS, stride=2), _convolution(_CHANNELS, stride=1)
    total = _task(_CHANNELS, stride=1)
    total.update(task_type=TaskType.BINARY, pre_scale=ONE, pe_scale=ONE)
    total.update(src2_format=Format.FP16, src2_mode=SecondSource.PLAIN)
    for task, name, port in ((first, "src1", x), (total, "result", y)):
        task.update(**{f"{name}_route": Route.DRAM, f"{name}_bar": port.bar})
        task.update(source_dma=not port.is_output, result_dma=port.is_output)
        Layout(0, *port.strides[:3]).write(task, f"{name}_dram")
    Layout(2 * _RESULT_BYTES, 0, 4 * _SIZE, 4 * _SIZE * _INPUTS).write(first, "src1_l2")
    ends = [(first, "result"), (second, "src1"), (total, "src1")]
    for place, users in enumerate((ends, [(second, "result"), (total, "src2")])):
        for task, name in users:
            Layout(place * _RESULT_BYTES, 0, 2 * _SIZE * _SIZE, 2 * _SIZE).write(task, f"{name}_l2")

    # Both read the same numbers, the first only some of them.
    weights = np.random.default_rng(0).normal(0, 0.1, LOGICAL_CORES * second["kernel0_length"] // 2)
    sizes = {port.bar: port.strides[0] for port in (x, y)}
    return Program.linked([first, second, total], weights.astype("<f2").tobytes(), (x, y), sizes)


def _task(inputs: int, stride: int) -> Task:
    task = Task(groups=1, in_depth=1, out_depth=1, in_channels=inputs, out_channels=_CHANNELS)
    task.update(in_width=stride * _SIZE, in_height=stride * _SIZE, tile_height=_SIZE)
    task.update(out_width=_SIZE, out_height=_SIZE)
    task.update(src1_format=Format.FP16, result_format=Format.FP16)
    return task


def _convolution(inputs: int, stride: int) -> Task:
    task = _task(inputs, stride)
    task.update(**dict.fromkeys(["phases_x", "phases_y", "pad_left", "pad_top", "ne_enable"], 1))
    task.update(kernel_width=3, kernel_height=3, stride_x=stride, stride_y=stride)
    task.update(cores_log2=4, round_log2=3, weight_format=Format.FP16, kernel_bar=KERNEL_BAR)
    task.update(binary_point=28, post_scale=ONE, activation=Activation.RELU)
    length = 2 * _CHANNELS // LOGICAL_CORES * len(kernel.taps(task))
    for n in range(LOGICAL_CORES):
        lane = {"enable": 1, "offset": n * length, "length": length}
        task.update(**{f"kernel{n}_{name}": value for name, value in lane.items()})
    return task


def main(library: str) -> None:
    """An engine whose L2 is too small faults, and is then only built without the gain."""
    memory, trained = DeviceMemory(), program()
    job = trained.place(
        memory, {"x": np.random.default_rng(1).normal(size=trained.inputs[0].shape)}
    )
    with NativeEngine(Config(), library=Path(library)) as engine:
        if fault := Driver(engine).run(memory, job).fault:
            print(fault)


if __name__ == "__main__":
    main(*sys.argv[1:])
