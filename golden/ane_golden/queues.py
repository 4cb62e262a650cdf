"""The task manager's queues, without time: which slot a push takes, and which job runs next.

The protocol is `ours`. It is compatible with the Linux driver, which uses slot 1 only.
"""

from collections import deque
from dataclasses import dataclass, field

from ane_arch.faults import Fault
from ane_arch.host import BARS, EVENTS, QUEUES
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
        self.events: deque[Event] = deque()
        self.flags: set[str] = set()
        """Named as the fields of `host.Manager`."""
        self._pushed: list[deque[Slot]] = [deque() for _ in range(QUEUES)]
        self._longest_unserved_first = list(range(QUEUES))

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
        if slot is None:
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
        assert slot, "no job is running"
        slot.job = None
        if len(self.events) < EVENTS:
            self.events.append(Event(slot.network_id, slot.queue, slot.number, fault))
        else:
            self.flags.add("event_lost")
