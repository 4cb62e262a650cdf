"""The task manager's queues, without time: which slot a push takes, and which job runs next.

The protocol is `ours`. It is compatible with the Linux drivers, which use slot 1 only.
"""

from collections import deque
from dataclasses import dataclass, field

from ane_arch.faults import Fault
from ane_arch.host import BARS, EVENTS, FAILURES, LINES, QUEUES
from ane_arch.memory import Event, Job


@dataclass
class Slot:
    queue: int
    number: int
    bars: list[int] = field(default_factory=lambda: [0] * BARS)
    network_id: int = 0
    armed: bool = False
    job: Job | None = None
    """Set while the slot is locked."""


class TaskQueues:
    def __init__(self) -> None:
        self.slots = [(Slot(queue, 1), Slot(queue, 2)) for queue in range(QUEUES)]
        self.priorities = [0] * QUEUES
        self.running: Slot | None = None
        self.lines: list[deque[tuple[Event, int]]] = [deque() for _ in range(LINES)]
        """The events that wait, each with the last task that its job reached."""
        self.flags: set[str] = set()
        """Named as the fields of `host.Manager`."""
        self._pushed: list[deque[Slot]] = [deque() for _ in range(QUEUES)]
        self._longest_unserved_first = list(range(QUEUES))

    @property
    def idle(self) -> bool:
        """As the host reads it."""
        failed = any(field.name in self.flags for field in FAILURES)
        return not (self.running or any(self._pushed) or failed)

    def close(self) -> None:
        """The host writes 0 to a queue's status."""
        self.flags -= {field.name for field in FAILURES}

    def write_bar(self, slot: Slot, index: int, address: int) -> None:
        if self._is_writable(slot):
            slot.bars[index] = address

    def write_network(self, slot: Slot, network_id: int, armed: bool) -> None:
        if self._is_writable(slot):
            slot.network_id, slot.armed = network_id, armed

    def _is_writable(self, slot: Slot) -> bool:
        if slot.job:
            self.flags.add("write_dropped")
        return not slot.job

    def push(self, queue: int, address: int, first_bytes: int, task_count: int) -> None:
        slot = next((slot for slot in self.slots[queue] if slot.armed and not slot.job), None)
        if slot is None or "write_dropped" in self.flags:
            self.flags.add("push_refused")
            return
        slot.armed = False
        slot.job = Job(tuple(slot.bars), address, first_bytes, task_count, slot.network_id)
        self._pushed[queue].append(slot)

    def start(self) -> Job | None:
        """The next job, if one waits and none runs."""
        waiting = [queue for queue in self._longest_unserved_first if self._pushed[queue]]
        if self.running or not waiting:
            return None
        queue = max(waiting, key=self.priorities.__getitem__)
        self._longest_unserved_first.remove(queue)
        self._longest_unserved_first.append(queue)
        self.running = self._pushed[queue].popleft()
        return self.running.job

    def end(self, fault: Fault | None) -> None:
        slot, self.running = self.running, None
        assert slot and slot.job, "no job is running"
        event = Event(slot.network_id, slot.queue, slot.number, fault)
        last_task = fault.task if fault else slot.job.task_count - 1
        slot.job = None
        if fault:
            self.flags.add("job_faulted")
        for line in self.lines:
            if len(line) < EVENTS:
                line.append((event, last_task))
            else:
                self.flags.add("event_lost")
