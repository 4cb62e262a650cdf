"""An engine that keeps programs and arrays in its memory from one job to the next."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ane_arch.config import Config, load_config
from ane_arch.errors import InputError
from ane_arch.formats.anez import Model, Variable
from ane_arch.memory import DeviceMemory, Job, Outcome
from ane_arch.modes import Format
from ane_arch.sizes import check_memory
from openane.api import Program, Result
from openane.backends.golden import Golden
from openane.errors import EngineFault

_SLOTS = (1, 2)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """FP16 in a device's memory. A slice of its first axis shares that memory."""

    device: "Device"
    address: int
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> "DeviceArray":
        start, stop = rows.start or 0, self.shape[0] if rows.stop is None else rows.stop
        if rows.step not in (None, 1) or not 0 <= start < stop <= self.shape[0]:
            raise InputError(f"{rows} is not a stretch of the array's {self.shape[0]} rows")
        address = self.address + start * math.prod(self.shape[1:]) * Format.FP16.size
        return DeviceArray(self.device, address, (stop - start, *self.shape[1:]))

    def read(self) -> NDArray[np.float16]:
        """A copy, once every job has ended."""
        self.device.wait()
        raw = self.device._memory.mapped_from(self.address)
        return np.ndarray(self.shape, np.float16, raw.data).copy()


class Pending:
    """A job that has been submitted."""

    def __init__(self, device: "Device", model: Model, job: Job, kept: set[str]) -> None:
        self._device, self._model, self._job, self._kept = device, model, job, kept
        self._ended: Result | EngineFault | None = None

    def result(self) -> Result:
        """Waits for the job. Outputs that stay on the device are left out. Raises `EngineFault`."""
        while self._ended is None:
            self._device._finish_oldest()
        if isinstance(self._ended, EngineFault):
            raise self._ended
        return self._ended

    def _end(self, memory: DeviceMemory, outcome: Outcome) -> None:
        outputs = self._model.name_outputs(self._model.program.collect(memory, self._job))
        fetched = {name: array for name, array in outputs.items() if name not in self._kept}
        self._ended = (
            EngineFault(outcome.fault) if outcome.fault else Result(fetched, outcome.counters)
        )


class Device:
    """Runs compiled models in the order submitted. One job can wait in the queue's other slot
    while one runs. A program's weights are loaded once, and a `DeviceArray` can stand for any of
    its FP16 inputs and outputs. The RTL is not compared with the golden model here."""

    def __init__(self, backend: str = "golden", config: Config | str | Path = "m1") -> None:
        if backend not in ("golden", "rtl"):
            raise InputError(f"a device's back end is golden or rtl, not {backend!r}")
        self._memory = DeviceMemory()
        self._engine: Any
        if backend == "rtl":
            from openane.backends.rtl import Rtl  # The golden back end needs no tools.

            self._engine = Rtl(load_config(config), self._memory)
        else:
            self._engine = Golden(load_config(config), self._memory)
        self._loaded: dict[int, tuple[Model, dict[int, Job]]] = {}
        self._running: deque[Pending] = deque()
        self._submitted = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def zeros(self, shape: tuple[int, ...]) -> DeviceArray:
        if min(shape, default=0) < 1:
            raise InputError(f"a device array cannot have shape {shape}")
        size = math.prod(shape) * Format.FP16.size
        check_memory(size, "the array")
        return DeviceArray(self, self._memory.allocate(size).address, tuple(shape))

    def submit(
        self,
        program: Program,
        inputs: Mapping[str, ArrayLike | DeviceArray],
        outputs: Mapping[str, DeviceArray] | None = None,
    ) -> Pending:
        """Waits only if both slots are taken. If an output overlaps an input, the job may read
        either the old elements or the new."""
        model, outputs = program.model, outputs or {}
        if model is None:
            raise InputError("a device runs programs that were compiled from models")
        resident = {name: x for name, x in inputs.items() if isinstance(x, DeviceArray)}
        addresses = {
            self._bar(model, variables, name, array): array.address
            for variables, arrays in ((model.inputs, resident), (model.outputs, outputs))
            for name, array in arrays.items()
        }
        given: dict[str, Any] = dict(inputs)
        given |= {name: np.broadcast_to(np.float16(0), x.shape) for name, x in resident.items()}
        arrays = model.bind(given)
        if len(self._running) == len(_SLOTS):
            self._finish_oldest()
        slot = _SLOTS[self._submitted % len(_SLOTS)]
        job = self._jobs(model, arrays)[slot]
        for port in model.program.inputs:
            if port.bar not in addresses:
                port.view(self._memory, job)[...] = port.convert(arrays[port.name])
        job = replace(job, bars=tuple(addresses.get(n, bar) for n, bar in enumerate(job.bars)))
        self._engine.push(job, slot)
        self._submitted += 1
        self._running.append(Pending(self, model, job, set(outputs)))
        return self._running[-1]

    def wait(self) -> None:
        """Until every job has ended. Raises `EngineFault` if one of those faults."""
        for pending in list(self._running):
            pending.result()

    def _finish_oldest(self) -> None:
        outcome = self._engine.next_outcome()
        self._running.popleft()._end(self._memory, outcome)
        if outcome.fault:
            # Later jobs may read what this one should have written.
            raise EngineFault(outcome.fault)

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

    def _jobs(self, model: Model, arrays: Mapping[str, NDArray[Any]]) -> dict[int, Job]:
        """For each slot. They share the weights and the scratch, and each has its own ports."""
        if id(model) not in self._loaded:
            program = model.program
            first = program.place(self._memory, arrays)
            bars = list(first.bars)
            for port in program.ports:
                bars[port.bar] = self._memory.allocate(program.buffer_bytes[port.bar]).address
            jobs = first, replace(first, bars=tuple(bars))
            self._loaded[id(model)] = model, dict(zip(_SLOTS, jobs, strict=True))
        return self._loaded[id(model)][1]
