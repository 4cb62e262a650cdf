"""What the tests of the platform share: a job over several pages, and golden's result of it."""

import numpy as np
import pytest

from ane_arch.errors import BusError
from ane_arch.memory import Buffer, DeviceMemory, pages
from ane_golden.machine import Machine
from ane_sim.driver import Driver
from tb.programs.examples import convolutions, normal
from tb.programs.generator import GUARD
from tb.programs.running import CONFIGS

CONFIG = CONFIGS["lopsided"]
"""The least of the engines that are built anyway to have both a platform and fetch-ahead."""
PATIENCE = 500_000


class Placed:
    """Convolutions in a row. The input and the output have two pages each, and all lie behind
    the address `first`."""

    def __init__(self, channels=(4,), shape=(1, 4, 36, 64), first=None):
        program = convolutions(shape, channels, CONFIG.l2_bytes).finish()
        self.memory = DeviceMemory([Buffer(first, pages(1), False)] if first else [])
        self.job = program.place(self.memory, {"x": normal(*shape)})
        bars = (program.inputs[0].bar, program.outputs[0].bar)
        self.x, self.y = (self.memory.find(self.job.bars[bar]) for bar in bars)
        self.y.data[:] = GUARD
        expected = self.memory.copy()
        assert Machine(CONFIG).run(expected, self.job).fault is None
        self.wanted = expected.find(self.y.address).data

    def start(self, engine):
        """With the mappings as they are. Gives the driver."""
        driver = Driver(engine)
        driver.enqueue(self.job)
        driver.push(self.job)
        return driver

    def is_right(self):
        return np.array_equal(self.y.data, self.wanted)

    def run_right(self, engine):
        self.y.data[:] = GUARD
        outcome = Driver(engine).run(self.memory, self.job, cycle_limit=PATIENCE)
        assert outcome.fault is None and self.is_right()
        return outcome.counters


def answers(engine, address):
    try:
        engine.chip.write(address, engine.chip.read(address))
    except BusError:
        with pytest.raises(BusError):
            engine.chip.write(address, 0)
        return False
    return True


def finish(driver):
    """Gives the job's fault."""
    assert driver.wait(PATIENCE)
    (event,) = driver.collect()
    return driver.bus.platform.explain(event.fault)
