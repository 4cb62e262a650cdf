"""Takes a job through its descriptors: checks each, and pairs the two of a chain."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from ane_arch import tensors
from ane_arch.config import Config
from ane_arch.descriptor import DescriptorError
from ane_arch.faults import Fault, FaultCode
from ane_arch.modes import Route
from ane_arch.task import Task
from ane_golden import checks

Walk = Callable[[], Iterator[Task]]
"""Gives a job's tasks, and raises `DescriptorError` at one that cannot be read."""


class JobEnded(Exception):
    def __init__(self, code: FaultCode, task: int) -> None:
        self.fault = Fault(code, task)


def steps(walk: Walk, bars: Sequence[int], config: Config) -> Iterator[list[tuple[int, Task]]]:
    """Tasks that run together, with their numbers: one, or the two of a chain."""
    tasks = enumerate(_checked(walk, bars, config))
    for number, task in tasks:
        if tensors.is_consumer(task):
            raise JobEnded(FaultCode.BROKEN_CHAIN, number)
        if task.result_route != Route.CHAIN:
            yield [(number, task)]
            continue
        consumer = next(tasks, None)
        if consumer is None or not checks.can_chain(task, consumer[1]):
            raise JobEnded(FaultCode.BROKEN_CHAIN, number)
        yield [(number, task), consumer]


def _checked(walk: Walk, bars: Sequence[int], config: Config) -> Iterator[Task]:
    number = 0
    try:
        for task in walk():
            if code := _static_fault(tuple(task.words.items()), tuple(bars), config):
                raise JobEnded(code, number)
            yield task
            number += 1
    except DescriptorError as error:
        raise JobEnded(error.code, number) from None
    if not number:
        raise JobEnded(FaultCode.ZERO_SIZE, 0)


@lru_cache(1024)
def _static_fault(
    words: tuple[tuple[int, int], ...], bars: tuple[int, ...], config: Config
) -> FaultCode:
    """Kept for a program's next run, since only one core can do this part of it."""
    return checks.static_fault(Task(dict(words)), bars, config)
