"""What every back end does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ane_arch.faults import Fault
from ane_arch.memory import DeviceMemory, Job
from ane_arch.program import Program

Counters = dict[str, int]
"""By the names of `ane_arch.host.COUNTERS`."""
Progress = Callable[[int, int], None]
"""Is told the tasks ended and the cycles run."""


class Placed(NamedTuple):
    """A program, and the job that runs it where it lies in memory."""

    program: Program
    job: Job


class Ended(NamedTuple):
    """How a job ended. The golden model has only the counters that do not depend on timing."""

    fault: Fault | None
    counters: Counters
    samples: Sequence[Counters] = ()
    """In simulation, the counters so far: at each task's end, and at each interval between."""


class Backend(Protocol):
    """An engine. Its L2 keeps its contents from one run to the next."""

    slots: int
    """The most jobs that `run` takes."""

    def run(
        self, memory: DeviceMemory, jobs: Sequence[Placed], progress: Progress | None = None
    ) -> list[Ended]:
        """Run the jobs in order, each to its end, and leave what they write in `memory`."""

    def close(self) -> None: ...
