"""Runs jobs on the golden model."""

from collections.abc import Sequence

from ane_arch.config import Config
from ane_arch.memory import DeviceMemory
from ane_golden.machine import Machine
from openane.backends.interface import Backend, Ended, Placed, Progress


class Golden(Backend):
    slots = 1

    def __init__(self, config: Config) -> None:
        self._machine = Machine(config)

    def run(
        self, memory: DeviceMemory, jobs: Sequence[Placed], progress: Progress | None = None
    ) -> list[Ended]:
        outcomes = (self._machine.run(memory, job) for _, job in jobs)
        return [Ended(outcome.fault, outcome.counters) for outcome in outcomes]

    def close(self) -> None:
        """It holds only memory."""
