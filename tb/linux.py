"""The register sequences of the two Linux drivers, on any `Bus`.

The numbers are theirs (ane/src/ane_tm.c of each), and not taken from our register map, so that
they judge it.
"""

TM, QUEUES, PRIORITIES = 0x24000, 0x25000, (1, 2, 3, 4, 5, 6, 0x1E, 0x1F)
PAUSE = 50


class Original:
    """eiln/ane: a job has succeeded if the status shows idle in time."""

    def __init__(self, bus, patience=0):
        self.bus, self.patience, self.jobs = bus, patience, {}
        bus.write(TM + 0x0C, bus.read(TM + 0x0C) | 0x1000)
        for queue, priority in enumerate(PRIORITIES):
            bus.write(QUEUES + 0x148 * queue + 0x10, priority)
        bus.write(TM + 0x68, 0x4000000)
        bus.write(TM + 0x70, 6)

    def run(self, job):
        self.submit(job)
        return self.finish()

    def submit(self, job, queue=4):
        bus, base = self.bus, QUEUES + 0x148 * queue
        bus.write(base, 1)
        for n, bar in enumerate(job.bars):
            bus.write(base + 0x20 + 4 * n, bar)
        bus.write(base + 0x130, job.first_bytes // 4 - 1 << 16)
        bus.write(base + 0x134, job.first_address)
        bus.write(base + 0xA0, job.network_id << 8 | 1)
        self.before_push()
        bus.write(TM, bus.read(base + 0x134))
        bus.write(TM + 4, bus.read(base + 0x130) | job.task_count)
        bus.write(TM + 8, queue << 8 | PRIORITIES[queue])
        self.jobs[base] = job

    def before_push(self):
        pass

    def finish(self):
        """Whether the driver reports success for the jobs that it has submitted."""
        succeeded = self.poll(self.is_idle)
        for line in (0, 1):
            # It counts up while the line counts down, and so leaves half of a backlog.
            taken = 0
            while taken < self.waiting(line):
                self.pop(line)
                taken += 1
            if line == 0:
                self.acknowledge()
        while self.jobs:
            self.bus.write(self.jobs.popitem()[0], 0)
        return succeeded

    def poll(self, is_done):
        for _ in range(self.patience // PAUSE):
            if is_done():
                return True
            self.bus.wait(PAUSE)
        return False

    def is_idle(self):
        return self.bus.read(TM + 0x54) & 1

    def waiting(self, line):
        return self.bus.read(TM + 0x14 + 0x14 * line)

    def pop(self, line):
        """The oldest event's INFO."""
        info, *_ = (self.bus.read(TM + 0x18 + 0x14 * line + 4 * n) for n in range(4))
        return info

    def acknowledge(self):
        self.bus.write(TM + 0x6C, self.bus.read(TM + 0x6C) | 2)


class Maintained(Original):
    """joshuaswarren/omarchy-ane (02fde18): it also wants the job's own event on both lines."""

    def before_push(self):
        if not self.jobs:
            self.seen = set()
            self.take_events()
            self.seen.clear()

    def take_events(self):
        for line in (0, 1):
            count = self.waiting(line)
            assert count <= 64
            self.seen |= {(line, self.pop(line)) for _ in range(count)}
        self.acknowledge()

    def is_done(self):
        self.take_events()
        infos = [5 << 24 | job.network_id << 16 | job.task_count - 1 for job in self.jobs.values()]
        return {(line, info) for line in (0, 1) for info in infos} <= self.seen and self.is_idle()

    def finish(self):
        """After a failure it cuts the power, which the engine alone cannot model. What is left is
        the hardest case: a chip that keeps its state, where it only closes the queue."""
        succeeded = self.poll(self.is_done)
        while self.jobs:
            base, job = self.jobs.popitem()
            word = self.bus.read(base + 0xA0)
            succeeded &= word >> 8 & 0xFF == job.network_id
            if succeeded or word & 1:
                self.bus.write(base + 0xA0, word & ~1)
            self.bus.write(base, 0)
        return succeeded
