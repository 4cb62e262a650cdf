"""Runs a job on the RTL, simulated or on a board, and holds it to the golden model."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ane_arch import tensors
from ane_arch.config import Config
from ane_arch.descriptor import DescriptorError
from ane_arch.host import Manager
from ane_arch.memory import DeviceMemory, Job, Outcome
from ane_arch.program import Program
from ane_fpga.board.link import Board
from ane_sim import waves
from ane_sim.driver import Bus, Driver
from ane_sim.native import NativeEngine
from openane.backends.compare import hold_to_golden
from openane.errors import check_task
from openane.io.files import check_writable

_POLL_CYCLES = 256


class Trace(NamedTuple):
    path: Path
    tasks: range | None
    """None for the whole job, with the host's accesses around it."""

    @classmethod
    def of(cls, program: Program, path: Path, task: int | None) -> "Trace":
        """A chained pair runs as one, and so is traced as one."""
        check_writable(path)
        if task is None:
            return cls(path, None)
        check_task(task, program.task_count)
        is_consumer = False
        with contextlib.suppress(DescriptorError):  # The engine will name the fault.
            *earlier, own = program.first_tasks(task + 1).tasks()
            is_consumer = bool(earlier) and tensors.is_consumer(own)
        return cls(path, range(task - is_consumer, task + 1))


def run_on_rtl(
    program: Program,
    config: Config,
    memory: DeviceMemory,
    job: Job,
    compare: bool,
    trace: Trace | None,
    port: str | None,
    progress: Callable[[int, int], None] | None,
) -> Outcome:
    before = memory.copy() if compare else memory

    def drive(bus: Bus) -> Outcome:
        driver = Driver(bus)

        def report(cycles: int) -> None:
            if progress:
                progress(driver.field(Manager.running_task), cycles)

        return driver.run(memory, job, progress=report)

    if progress:
        progress(0, 0)
    if port is None:
        with NativeEngine(config, trace.path if trace else None) as engine:
            if trace:
                waves.write_layout(trace.path, waves.ENGINE_LAYOUT)
                if trace.tasks:
                    engine.trace_tasks(trace.tasks)
            outcome = drive(engine)
    else:
        with Board(port, config) as board:
            Driver(board).recover()
            outcome = drive(board)
            board.copy_back()
    if compare:
        hold_to_golden(program, config, before, job, memory, outcome, simulated=port is None)
    return outcome


class Rtl:
    """Time passes only while the host waits. Counters are read when a job is seen to have ended,
    so up to `_POLL_CYCLES` of a job that follows at once are counted with the one before."""

    def __init__(self, config: Config, memory: DeviceMemory) -> None:
        self.engine, self.memory = NativeEngine(config), memory
        self.driver = Driver(self.engine)
        self.counted = Counter(self.driver.counters())
        self.outcomes: deque[Outcome] = deque()

    def push(self, job: Job, slot: int) -> None:
        self.engine.attach(self.memory)
        self.driver.enqueue(job, slot=slot)
        self.driver.push(job, slot=slot)

    def next_outcome(self) -> Outcome:
        while not self.outcomes:
            while not self.driver.field(Manager.events):
                self.engine.wait(_POLL_CYCLES)
            for event in self.driver.collect():
                before, self.counted = self.counted, Counter(self.driver.counters())
                counters = {name: count - before[name] for name, count in self.counted.items()}
                self.outcomes.append(Outcome(event.fault, counters))
        return self.outcomes.popleft()

    def close(self) -> None:
        self.engine.close()
