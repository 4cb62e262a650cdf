"""Programs that release 715e746 saved, converted to Apple's order of channels.

That release dealt a short last round differently (`last_round.py`). No container records the
order, but header word 2 is 0 in its tasks, and never in Apple's or in ours since.
"""

import contextlib
from typing import NamedTuple

from ane_arch import descriptor, tensors
from ane_arch.errors import InputError
from ane_arch.formats.upgrade import last_round, stored, written
from ane_arch.host import Manager
from ane_arch.program import KERNEL_BAR, SCRATCH_BAR, Program
from ane_arch.task import Task


class Upgraded(NamedTuple):
    program: Program
    starts: list[int]
    """Old task n is now the tasks from `starts[n]` up to `starts[n + 1]`: copies, then itself."""


def is_old(program: Program) -> bool:
    return not any(program.descriptors[8:12])


def upgrade(program: Program) -> Upgraded:
    """The outputs stay the same. Any other program, and one that must fault, is left as it is."""
    try:
        old_tasks = list(program.tasks()) if is_old(program) else []
    except descriptor.DescriptorError:
        old_tasks = []
    if not old_tasks:
        return Upgraded(program, list(range(program.task_count + 1)))

    section = stored.Section(program.kernel)
    scratch = written.Scratch(program.buffer_bytes.get(SCRATCH_BAR, 0), old_tasks)
    tasks: list[Task] = []
    starts = [0]
    for number, task in enumerate(old_tasks):
        try:
            if last_round.differs(task):
                if task.kernel_bar == KERNEL_BAR and not task.kernel_in_l2:
                    section.repack(task)
                else:
                    for copy in scratch.rearrange(task):
                        tasks.append(copy)
                        if len(tasks) + len(old_tasks) - number > Manager.task_count.limit:
                            raise ValueError("the job would have too many tasks")
        except ValueError as error:
            raise InputError(
                f"task {number} has an earlier release's order of channels, and cannot be "
                f"converted: {error}; compile the model again"
            ) from None
        if task.has_kernel_writer:
            task.kernel_writer = max(len(tasks) - 1, 0)
        tasks.append(task)
        starts.append(len(tasks))

    # That release had no ring: what passes its end was laid out for a larger L2.
    for task in tasks:
        with contextlib.suppress(ValueError):  # A field of no known value; the task will fault.
            task.l2_no_wrap = tensors.passes_ring(task)

    sizes = {**program.buffer_bytes, **({SCRATCH_BAR: scratch.size} if scratch.size else {})}
    converted = Program.linked(tasks, section.finish(tasks), program.ports, sizes)
    return Upgraded(converted, starts)
