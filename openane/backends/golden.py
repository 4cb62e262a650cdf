"""Runs jobs on the golden model."""

from collections import deque

from ane_arch.config import Config
from ane_arch.memory import DeviceMemory, Job, Outcome
from ane_golden.machine import Machine


class Golden:
    def __init__(self, config: Config, memory: DeviceMemory) -> None:
        self.machine, self.memory = Machine(config), memory
        self.outcomes: deque[Outcome] = deque()

    def push(self, job: Job, slot: int) -> None:
        self.outcomes.append(self.machine.run(self.memory, job))

    def next_outcome(self) -> Outcome:
        return self.outcomes.popleft()

    def close(self) -> None:
        pass
