"""Runs a program on the RTL, and reads its counters on the way."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ane_arch.config import Config
from ane_arch.host import Manager
from ane_arch.memory import DeviceMemory
from ane_arch.program import Program
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from openane.errors import EngineFault
from openane.profiling.spans import Counters


def sample(
    program: Program,
    config: Config,
    inputs: Mapping[str, ArrayLike] | None = None,
    interval: int | None = None,
    progress: Callable[[int, int], None] = lambda ended, cycles: None,
) -> list[Counters]:
    """The counters so far: at the end of each task or chained pair, and after each `interval`
    cycles between. The last are the job's totals. Inputs are zeros by default."""
    if inputs is None:
        inputs = {port.name: np.zeros(port.shape, port.format.dtype) for port in program.inputs}
    memory = DeviceMemory()
    job = program.place(memory, inputs)
    progress(0, 0)
    with NativeEngine(config) as engine:
        driver = Driver(engine)
        engine.record(interval)
        outcome = driver.run(
            memory,
            job,
            progress=lambda cycles: progress(driver.field(Manager.running_task), cycles),
        )
        if outcome.fault:
            raise EngineFault(outcome.fault)
        # The few cycles in which the job closes count with its last task.
        during = [s for s in engine.samples()[1:] if s["tasks"] < program.task_count]
        return [*during, outcome.counters]
