"""The executor: walks a job's descriptors and runs each task, or each chained pair."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ane_arch import descriptor, tensors
from ane_arch.arithmetic import Arithmetic
from ane_arch.config import Config
from ane_arch.descriptor import DescriptorError
from ane_arch.faults import FaultCode
from ane_arch.memory import Buffer, DeviceMemory, Job, Outcome
from ane_arch.modes import BY_DMA, WINDOWED, Padding, Route
from ane_arch.sizes import check_tensor
from ane_arch.task import Task
from ane_arch.tensors import Tensor
from ane_golden import checks, pieces, wide
from ane_golden.access import View
from ane_golden.job_runner import JobEnded, steps
from ane_golden.kept_streams import streams_of
from ane_golden.streams import Streams
from ane_golden.workers import Workers


class Finished(NamedTuple):
    """A task whose result has just been stored."""

    number: int
    task: Task
    sources: list[wide.Floats]
    streams: Streams
    saturations: int
    arithmetic: Arithmetic


class Machine:
    """An engine without time. L2 keeps its contents from job to job."""

    def __init__(self, config: Config, observe: Callable[[Finished], None] | None = None) -> None:
        self.config, self.observe = config, observe
        self.l2 = np.zeros(config.l2_bytes, np.uint8)

    def run(self, memory: DeviceMemory, job: Job) -> Outcome:
        counters: Counter[str] = Counter(tasks=0, macs=0, saturations=0)
        workers = Workers()
        try:
            for step in steps(lambda: _walk(memory, job), job.bars, self.config):
                bound = [_BoundTask(number, task, self, memory, job) for number, task in step]
                chained = None
                for task in bound:
                    chained = task.run(chained, counters, workers)
                counters["tasks"] += len(step)
        except JobEnded as ended:
            return Outcome(ended.fault, dict(counters))
        finally:
            workers.close()
        return Outcome(None, dict(counters))


def _walk(memory: DeviceMemory, job: Job) -> Iterator[Task]:
    def fetch(address: int, length: int) -> bytes:
        raw = memory.mapped_from(address % (1 << 32) & ~3)[:length]
        if len(raw) < length:
            raise DescriptorError(FaultCode.FETCH_ERROR, "unmapped")
        return raw.tobytes()

    if job.task_count:
        first = fetch(job.first_address, job.first_bytes)
        yield from descriptor.walk(
            first, job.task_count, lambda offset, length: fetch(job.bars[0] + offset, length)
        )


class _BoundTask:
    """A task with its kernel read and its tensors found. Raises any fault that running it would."""

    def __init__(
        self, number: int, task: Task, machine: Machine, memory: DeviceMemory, job: Job
    ) -> None:
        self.task, self.l2, self.memory, self.bars = task, machine.l2, memory, job.bars
        self.number, self.observe, self.config = number, machine.observe, machine.config
        kernel_memory = DeviceMemory([Buffer(0, self.l2, False)]) if task.kernel_in_l2 else memory
        self.streams = streams_of(task, kernel_memory, checks.kernel_base(task, job.bars))
        self.faults = set(self.streams.faults)
        self.sources = [(t, self._find(t, self._needed(t))) for t in tensors.sources(task)]
        self.result = tensors.result(task)
        self.destination = self._find(self.result, self.result.shape, writing=True)
        if self.faults:
            raise JobEnded(min(self.faults), number)

    def _needed(self, source: Tensor) -> tensors.Shape:
        """Rows and columns that no tap reaches are not fetched, unless the source is kept."""
        if self.task.task_type not in WINDOWED or source.route == Route.KEPT:
            return source.shape
        whole, (down, across) = tensors.in_shape(self.task), tensors.windows(self.task)
        least = int(self.task.padding == Padding.EDGE)
        height = down.span(self.task.out_height) - down.pad
        width = across.span(self.task.out_width) - across.pad
        needed = whole._replace(
            height=min(max(height, least), whole.height), width=min(max(width, least), whole.width)
        )
        return needed.transposed() if source.transposed else needed

    def _find(self, tensor: Tensor, shape: tensors.Shape, *, writing: bool = False) -> View | None:
        if tensor.route == Route.CHAIN:
            return None
        if tensor.route not in BY_DMA:
            return View.in_l2(self.l2, tensor.l2, shape, tensor.format)
        bar = self.bars[tensor.bar]
        view = View.in_dram(self.memory, bar, tensor.dram, shape, tensor.format, writing=writing)
        if view is None:
            self.faults.add(FaultCode.BUS_ERROR)
        return view

    def run(
        self, chained: NDArray[Any] | None, counters: Counter[str], workers: Workers
    ) -> NDArray[Any]:
        task, result = self.task, self.result
        for shape in (tensors.out_shape(task), *(view.shape for _, view in self.sources if view)):
            check_tensor(shape, "a task's tensor")
        sources = self._read_sources(chained)
        values = list(map(wide.load, sources)) if self.observe else []

        # The result is computed in its place, unless that would overwrite a source.
        place = self.destination.array() if self.destination else None
        if place is not None and not any(np.may_share_memory(place, x) for x in sources):
            stored = place
        else:
            stored = np.empty(result.shape, result.format.dtype)
        y = stored.swapaxes(1, 3) if result.transposed else stored
        saturations = pieces.compute(
            task, sources, self.streams, y, self.config.arithmetic, workers
        )
        if self.destination and stored is not place:
            self.destination.write(stored)

        counters["macs"] += self.streams.useful * task.out_height * task.out_width
        counters["saturations"] += saturations
        if self.observe:
            arithmetic = self.config.arithmetic
            self.observe(Finished(self.number, task, values, self.streams, saturations, arithmetic))
        return stored

    def _read_sources(self, chained: NDArray[Any] | None) -> list[NDArray[Any]]:
        # Kept sources first: the other source may be the same tensor, named as resident.
        for tensor, view in self.sources:
            if view and tensor.route == Route.KEPT:
                View.in_l2(self.l2, tensor.l2, tensor.shape, tensor.format).write(view.read())
        sources = []
        for tensor, view in self.sources:
            elements = view.array() if view else chained
            if elements is None:
                assert view
                elements = view.read()
            sources.append(elements.swapaxes(1, 3) if tensor.transposed else elements)
        return sources
