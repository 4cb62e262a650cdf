"""An engine that keeps programs and arrays in its memory from one job to the next.

As on a Mac, that memory is the host's. A buffer belongs to its array or its program, and goes when
that does. It has an address on the engine only while a job that uses it is queued.
"""

import math
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ane_arch import program as contract
from ane_arch.config import Config
from ane_arch.errors import InputError
from ane_arch.formats.anez import Model, Variable
from ane_arch.memory import Bytes, DeviceMemory, Job, pages
from ane_arch.modes import Format
from ane_arch.sizes import check_memory
from openane.api import Program, Result
from openane.backends.choice import Choice
from openane.backends.interface import Backend, Ended, Placed
from openane.errors import EngineFault, Mismatch


@dataclass(eq=False)
class _Storage:
    """What an array and its slices share."""

    data: Bytes
    failure: Exception | None = None
    """Of the latest job that should have written here, and failed."""


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """FP16 in a device's memory. A slice of its first axis shares that memory."""

    device: "Device"
    shape: tuple[int, ...]
    _storage: _Storage = field(repr=False)
    _offset: int = field(default=0, repr=False)

    @property
    def address(self) -> int:
        """Of its first element, as the host sees it."""
        return int(self._storage.data.ctypes.data) + self._offset

    def __getitem__(self, rows: slice) -> "DeviceArray":
        start, stop = rows.start or 0, self.shape[0] if rows.stop is None else rows.stop
        if rows.step not in (None, 1) or not 0 <= start < stop <= self.shape[0]:
            raise InputError(f"{rows} is not a stretch of the array's {self.shape[0]} rows")
        offset = self._offset + start * math.prod(self.shape[1:]) * Format.FP16.size
        return replace(self, shape=(stop - start, *self.shape[1:]), _offset=offset)

    def read(self) -> NDArray[np.float16]:
        """A copy, once every job has ended. Raises the error of one that failed to write it."""
        return self.device._read(self)


class Pending:
    """A job that has been submitted."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self._ended: Result | Exception | None = None

    def result(self) -> Result:
        """Waits for the job. Outputs that stay on the device are left out.

        Raises `EngineFault` or `Mismatch`: its own, or that of a job whose output it read.
        """
        return self._device._result(self)


@dataclass(frozen=True)
class _Queued:
    """All that a job needs until it ends, and that its `Pending` must not keep alive."""

    pending: Pending
    model: Model
    job: Job
    inputs: Mapping[str, DeviceArray]
    outputs: Mapping[str, DeviceArray]

    def result(self, memory: DeviceMemory, ended: Ended) -> Result | Exception:
        if ended.fault:
            return EngineFault(ended.fault)
        try:
            outputs = self.model.name_outputs(self.model.program.collect(memory, self.job))
        except InputError as error:
            return error
        fetched = {name: array for name, array in outputs.items() if name not in self.outputs}
        return Result(fetched, ended.counters)


class _Loaded:
    """A program's descriptors and weights, laid out once for all its jobs."""

    def __init__(self, program: contract.Program) -> None:
        memory = DeviceMemory()
        self._job = replace(program, ports=(), buffer_bytes={}).place(memory, {})
        self._code, self._first_descriptor = memory.buffers

    def place(self, memory: DeviceMemory, addresses: Mapping[int, int]) -> Job:
        """`addresses` are those of its ports and its scratch, by BAR."""
        bars = dict(enumerate(self._job.bars)) | dict(addresses)
        moved_by = memory.map(self._code.data, writable=False).address - self._code.address
        for bar in (contract.DESCRIPTOR_BAR, contract.KERNEL_BAR):
            bars[bar] += moved_by
        first = memory.map(self._first_descriptor.data, writable=False)
        return replace(self._job, bars=tuple(bars.values()), first_address=first.address)


class Device:
    """Runs compiled models in the order submitted. A program's weights are loaded once, and a
    `DeviceArray` can stand for any of its FP16 inputs and outputs. Threads may share a device.

    The keywords are those of `Program.run`, but `compare` is off by default, and `trace_task`
    counts the tasks of all the jobs. The waves are complete once the device is closed.
    """

    def __init__(
        self,
        backend: str = "golden",
        config: Config | str | Path | None = None,
        *,
        compare: bool = False,
        waves: str | Path | None = None,
        trace_task: int | None = None,
        port: str | None = None,
    ) -> None:
        if trace_task is not None and trace_task < 0:
            raise InputError(f"there is no task {trace_task}; tasks count from 0")
        self._backend: Backend = Choice(backend, config, compare, waves, trace_task, port).open()
        self._release = weakref.finalize(self, self._backend.close)
        self._lock = threading.RLock()
        self._trace_task, self._tasks = trace_task, 0
        self._loaded: dict[int, tuple[_Loaded, weakref.ref[contract.Program]]] = {}
        self._queue: list[_Queued] = []
        self._mapped = DeviceMemory()
        """The buffers of the jobs in the queue."""
        self._unreported: dict[Exception, None] = {}
        """Failures that no call has raised yet, oldest first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind:
            self._abandon()
        else:
            self.close()

    def close(self) -> None:
        """Ends the jobs that were submitted, whose results stay. Raises a `Mismatch` of theirs
        that no call has raised yet."""
        with self._lock:
            if not self._release.alive:
                return
            try:
                self._run_queue()
            finally:
                self._abandon()
            for failure in self._unreported:
                if isinstance(failure, Mismatch):
                    self._report(failure)
            if self._trace_task is not None and self._trace_task >= self._tasks:
                raise InputError(f"no task {self._trace_task} was traced: {self._tasks} were run")

    def zeros(self, shape: tuple[int, ...]) -> DeviceArray:
        self._check_open()
        if min(shape, default=0) < 1:
            raise InputError(f"a device array cannot have shape {shape}")
        size = math.prod(shape) * Format.FP16.size
        check_memory(size, "the array")
        return DeviceArray(self, tuple(shape), _Storage(pages(size)))

    def submit(
        self,
        program: Program,
        inputs: Mapping[str, ArrayLike | DeviceArray],
        outputs: Mapping[str, DeviceArray] | None = None,
    ) -> Pending:
        """Waits only if the queue is full. If an output overlaps an input, the job may read
        either the old elements or the new."""
        model, outputs = program.model, dict(outputs or {})
        if model is None:
            raise InputError("a device runs programs that were compiled from models")
        resident = {name: x for name, x in inputs.items() if isinstance(x, DeviceArray)}
        by_bar = {
            self._bar(model, variables, name, array): array
            for variables, arrays in ((model.inputs, resident), (model.outputs, outputs))
            for name, array in arrays.items()
        }
        given: dict[str, Any] = dict(inputs)
        given |= {name: np.broadcast_to(np.float16(0), x.shape) for name, x in resident.items()}
        # Only the host can tell whether an array holds the integers that the model may be given.
        whole = (v.name for v in model.inputs if np.dtype(v.dtype).kind != "f")
        given |= {name: resident[name].read() for name in whole if name in resident}
        arrays = model.bind(given)
        with self._lock:
            self._check_open()
            if len(self._queue) == self._backend.slots:
                self._run_queue()
            memory = DeviceMemory(self._mapped.buffers)  # A refusal leaves nothing mapped.
            job = self._place(model.program, memory, by_bar)
            for port in model.program.inputs:
                if port.bar not in by_bar:
                    port.view(memory, job)[...] = port.convert(arrays[port.name])
            self._mapped, self._tasks = memory, self._tasks + job.task_count
            self._queue.append(_Queued(Pending(self), model, job, resident, outputs))
            return self._queue[-1].pending

    def wait(self) -> None:
        """Until every job has ended. Raises the oldest failure that no call has raised yet."""
        with self._lock:
            self._check_open()
            self._run_queue()
            for failure in self._unreported:
                self._report(failure)

    def _read(self, array: DeviceArray) -> NDArray[np.float16]:
        with self._lock:
            self._check_open()
            self._run_queue()
            if failure := self._spoiled_by(array):
                self._report(failure)
            raw = array._storage.data.data
            return np.ndarray(array.shape, np.float16, raw, array._offset).copy()

    def _result(self, pending: Pending) -> Result:
        with self._lock:
            if pending._ended is None:
                self._check_open()
                self._run_queue()
            if isinstance(pending._ended, Exception):
                self._report(pending._ended)
            assert pending._ended
            return pending._ended

    def _run_queue(self) -> None:
        """Time passes on the engine only here, while the host waits."""
        queue, memory = self._queue, self._mapped
        self._queue, self._mapped = [], DeviceMemory()
        if not queue:
            return
        results: list[Result | Exception] = [RuntimeError("the job was interrupted")] * len(queue)
        try:
            endings = self._backend.run(memory, [Placed(x.model.program, x.job) for x in queue])
            for number, queued in enumerate(queue):
                results[number] = queued.result(memory, endings[number])
        except Exception as error:
            results = [error] * len(queue)
        finally:
            for queued, result in zip(queue, results, strict=True):
                self._end(queued, result)

    def _end(self, queued: _Queued, result: Result | Exception) -> None:
        """A job that read what a failed one should have written fails with it."""
        result = next(filter(None, map(self._spoiled_by, queued.inputs.values())), result)
        queued.pending._ended = result
        if isinstance(result, Exception):
            self._unreported[result] = None
            for array in queued.outputs.values():
                array._storage.failure = result

    def _spoiled_by(self, array: DeviceArray) -> Exception | None:
        """Once the caller has been told of a failure, the array is theirs to judge."""
        failure = array._storage.failure
        return failure if failure in self._unreported else None

    def _report(self, failure: Exception) -> NoReturn:
        self._unreported.pop(failure, None)
        raise failure

    def _abandon(self) -> None:
        with self._lock:
            self._release()
            self._loaded.clear()
            self._queue, self._mapped = [], DeviceMemory()

    def _check_open(self) -> None:
        if not self._release.alive:
            raise InputError("the device is closed")

    def _bar(
        self, model: Model, variables: tuple[Variable, ...], name: str, array: DeviceArray
    ) -> int | None:
        variable = next((v for v in variables if v.name == name), None)
        if variable is None:
            choices = ", ".join(repr(v.name) for v in variables)
            raise InputError(f"nothing is named {name!r}; choose from {choices}")
        if array.device is not self:
            raise InputError(f"the array for {name!r} belongs to another device")
        is_bytes = any(p.bar == variable.bar and p.format.size == 1 for p in model.program.ports)
        if is_bytes or any(lookup.indices == name for lookup in model.lookups):
            raise InputError(f"{name!r} is not FP16 on the engine, so it cannot be a device array")
        variable.convert(np.broadcast_to(np.float16(0), array.shape))
        return variable.bar

    def _place(
        self,
        program: contract.Program,
        memory: DeviceMemory,
        arrays: Mapping[int | None, DeviceArray],
    ) -> Job:
        """Each job has its own scratch, and its own ports where no array stands for them."""
        loaded, key = self._loaded, id(program)
        if key not in loaded:
            loaded[key] = _Loaded(program), weakref.ref(program, lambda _: loaded.pop(key, None))
        addresses = {
            bar: memory.map(array._storage.data).address + array._offset
            if (array := arrays.get(bar))
            else memory.allocate(size).address
            for bar, size in program.buffer_bytes.items()
        }
        return loaded[key][0].place(memory, addresses)
