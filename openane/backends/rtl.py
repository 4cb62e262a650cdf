"""Runs jobs on the RTL, simulated or on a board, through the driver."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ane_arch import tensors
from ane_arch.config import Config
from ane_arch.descriptor import DescriptorError
from ane_arch.errors import BusError
from ane_arch.faults import Fault
from ane_arch.host import Manager
from ane_arch.memory import DeviceMemory
from ane_arch.program import Program
from ane_fpga.board.link import Board
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from openane.backends.interface import Backend, Counters, Ended, Placed, Progress
from openane.backends.traces import tracing


class Simulated(Backend):
    """`waves` appears when it is closed: whole, or of `trace_task` alone, counted over all
    the jobs. The counters are sampled every `interval` cycles, besides at each task's end."""

    slots = 2
    """Those of a queue: one job waits while the other runs."""

    def __init__(
        self, config: Config, waves: Path | None, trace_task: int | None, interval: int | None
    ) -> None:
        with contextlib.ExitStack() as opened:
            draft = opened.enter_context(tracing(waves)) if waves else None
            self._engine = opened.enter_context(NativeEngine(config, draft))
            self._opened = opened.pop_all()
        self._interval, self._tasks_before_trace = interval, trace_task
        if trace_task is not None:
            self._engine.trace_tasks(range(0))
        self._driver, self._was_interrupted = Driver(self._engine), False

    def run(
        self, memory: DeviceMemory, jobs: Sequence[Placed], progress: Progress | None = None
    ) -> list[Ended]:
        if self._was_interrupted:
            self._driver.recover()
        self._aim_trace([program for program, _ in jobs])
        self._engine.record(self._interval)
        self._was_interrupted = True
        faults, totals = _drive(self._driver, memory, jobs, progress)
        self._was_interrupted = False
        self._engine.attach(DeviceMemory())  # Or it would keep these buffers alive.
        counted = _split(self._engine.samples(), totals, jobs, faults)
        return [Ended(fault, own[-1], own) for fault, own in zip(faults, counted, strict=True)]

    def close(self) -> None:
        self._opened.close()

    def _aim_trace(self, programs: Sequence[Program]) -> None:
        if self._tasks_before_trace is None:
            return
        first, traced = 0, range(0)
        for program in programs:
            if 0 <= (task := self._tasks_before_trace - first) < program.task_count:
                # A chained pair runs as one, and so is traced as one.
                traced = range(first + task - _ends_chain(program, task), first + task + 1)
            first += program.task_count
        self._tasks_before_trace -= first
        self._engine.trace_tasks(traced)


class OnBoard(Backend):
    """Each job's buffers are copied to the board, and back."""

    slots = 1

    def __init__(self, config: Config, port: str) -> None:
        self._opened = contextlib.ExitStack()
        self._board = self._opened.enter_context(Board(port, config))

    def run(
        self, memory: DeviceMemory, jobs: Sequence[Placed], progress: Progress | None = None
    ) -> list[Ended]:
        driver = Driver(self._board)
        driver.recover()
        (fault,), counters = _drive(driver, memory, jobs, progress)
        self._board.copy_back()
        return [Ended(fault, counters)]

    def close(self) -> None:
        self._opened.close()


def _drive(
    driver: Driver, memory: DeviceMemory, jobs: Sequence[Placed], progress: Progress | None
) -> tuple[list[Fault | None], Counters]:
    """Each job's fault, and the counters of them all."""

    def report(cycles: int) -> None:
        if progress:
            progress(driver.field(Manager.running_task), cycles)

    driver.bus.attach(memory)
    before = driver.counters()
    for slot, (_, job) in enumerate(jobs, 1):
        driver.enqueue(job, slot=slot)
        driver.push(job, slot=slot)
    driver.wait(progress=report)
    events = driver.collect()
    if len(events) != len(jobs):
        raise BusError(f"the engine reported the end of {len(events)} jobs, not {len(jobs)}")
    return [event.fault for event in events], _since(before, driver.counters())


def _split(
    samples: Sequence[Counters],
    totals: Counters,
    jobs: Sequence[Placed],
    faults: Sequence[Fault | None],
) -> Iterator[list[Counters]]:
    """Each job's samples, counted from its start; the last are its totals.

    The host cannot read the counters between two jobs, but a sample shows them as the first one's
    last task ends. The few cycles in which that job then closes count with the second.
    """
    start, *rest = samples
    for number, ((_, job), fault) in enumerate(zip(jobs, faults, strict=True), 1):
        tasks = start["tasks"] + (fault.task if fault else job.task_count)
        own = [sample for sample in rest if sample["tasks"] < tasks]
        rest = rest[len(own) :]
        if number == len(jobs):
            own.append(totals)
        elif rest and rest[0]["tasks"] == tasks:  # Not so after a fault in the first task.
            own.append(rest.pop(0))
        own = own or [start]
        yield [_since(start, sample) for sample in own]
        start = own[-1]


def _since(before: Counters, after: Counters) -> Counters:
    return {name: count - before[name] for name, count in after.items()}


def _ends_chain(program: Program, task: int) -> bool:
    try:
        *earlier, own = program.first_tasks(task + 1).tasks()
    except DescriptorError:
        return False  # The engine will name the fault.
    return bool(earlier) and tensors.is_consumer(own)
