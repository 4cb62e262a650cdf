"""Puts tasks, their kernels and their tensors together as a program."""

from collections.abc import Sequence

from ane_arch import descriptor
from ane_arch.config import L2_LIMIT
from ane_arch.errors import InputError
from ane_arch.host import BARS
from ane_arch.modes import Format
from ane_arch.program import FIRST_PORT_BAR, KERNEL_BAR, SCRATCH_BAR, Port, Program
from ane_arch.sizes import LINE, round_up
from ane_arch.task import Task
from ane_arch.tensors import Layout, Shape
from ane_compiler.layers import Layer, Tensor
from ane_compiler.lower import lower
from ane_compiler.staging import stage


class Builder:
    """Declare tensors, `add` layers in the order in which they run, then `finish`.

    Shapes are NCHW. The program will run on any engine with `l2_bytes` of L2.
    """

    def __init__(self, l2_bytes: int = L2_LIMIT) -> None:
        self.l2_bytes = l2_bytes
        self.tasks: list[Task] = []
        self._kernel = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._ports: list[Port] = []
        self._buffer_bytes: dict[int, int] = {}

    def input(self, name: str, shape: Sequence[int], format: Format = Format.FP16) -> Tensor:
        return self._port(name, False, shape, format)

    def output(self, name: str, shape: Sequence[int], format: Format = Format.FP16) -> Tensor:
        return self._port(name, True, shape, format)

    def scratch(self, shape: Sequence[int], format: Format = Format.FP16) -> Tensor:
        return self._place(Port.packed("", SCRATCH_BAR, False, format, tuple(shape)))

    def _port(self, name: str, is_output: bool, shape: Sequence[int], format: Format) -> Tensor:
        bar = FIRST_PORT_BAR + len(self._ports)
        if bar >= BARS:
            raise InputError(f"a program has at most {BARS - FIRST_PORT_BAR} inputs and outputs")
        self._ports.append(Port.packed(name, bar, is_output, format, tuple(shape)))
        return self._place(self._ports[-1])

    def _place(self, port: Port) -> Tensor:
        base = self._buffer_bytes.get(port.bar, 0)
        self._buffer_bytes[port.bar] = base + port.shape[0] * port.strides[0]
        return Tensor(Shape(*port.shape), Layout(base, *port.strides[:3]), port.bar, port.format)

    def add(self, layer: Layer, sources: Sequence[Tensor], result: Tensor) -> Task:
        task, streams = lower(layer, sources, result)
        stage(task, range(self.l2_bytes))
        self.add_task(task, streams)
        return task

    def add_task(self, task: Task, streams: Sequence[bytes] = ()) -> None:
        """A task that is complete but for the places of its streams. Equal streams are shared."""
        for core, stream in enumerate(streams):
            if not stream:
                continue
            length = round_up(len(stream), LINE)
            if stream not in self._offsets:
                self._offsets[stream] = len(self._kernel)
                self._kernel += stream.ljust(length, b"\0")
            lane = {"enable": 1, "offset": self._offsets[stream], "length": length}
            task.update(**{f"kernel{core}_{name}": value for name, value in lane.items()})
            task.update(kernel_dma=1, kernel_bar=KERNEL_BAR, kernel_bar_valid=1)
        self.tasks.append(task)

    def finish(self) -> Program:
        if not self.tasks:
            raise InputError("a program needs at least one task")
        return Program(
            descriptors=descriptor.link(self.tasks),
            first_bytes=len(descriptor.encode(self.tasks[0])),
            task_count=len(self.tasks),
            kernel=bytes(self._kernel),
            ports=tuple(self._ports),
            buffer_bytes=dict(self._buffer_bytes),
        )
