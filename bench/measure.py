"""Targets, and speeds as multiples of the yardstick, which is measured in the same run."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from ane_sim.tools.toolchain import call, compiler
from docs.tables import publish

T = TypeVar("T")


@cache
def yardstick() -> float:
    """MACs per CPU second of the plain C loop: the best of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "yardstick", Path(__file__).with_name("yardstick.c")
        call([*compiler(), "-x", "c", "-O2", "-fno-tree-vectorize", source, "-o", program])
        rate = max(float(call([program])) for _ in range(3))
    print(f"The yardstick runs at {rate / 1e6:,.0f} M MAC/s")
    return rate


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result, and the CPU seconds of all threads."""
    began = time.process_time()
    return work(), time.process_time() - began


class Target(NamedTuple):
    """Without bounds, only a figure."""

    name: str
    figure: float
    least: float = -math.inf
    most: float = math.inf
    form: str = ".3g"
    """As `format` takes it, for the figure and its bounds."""

    @property
    def is_met(self) -> bool:
        return self.least <= self.figure <= self.most

    def row(self) -> list[str]:
        limits = (("at least", self.least), ("at most", self.most))
        bounds = ", ".join(f"{words} {x:{self.form}}" for words, x in limits if math.isfinite(x))
        return [
            self.name,
            f"{self.figure:{self.form}}",
            bounds + ": **missed**" * (not self.is_met),
        ]


COUNT, SHARE = ",.0f", ".1%"


def speed(name: str, macs_per_second: float, least: float) -> Target:
    return Target(f"{name}, in yardsticks", macs_per_second / yardstick(), least)


def status(targets: Sequence[Target]) -> int:
    return int(not all(target.is_met for target in targets))


def report(name: str, targets: Sequence[Target]) -> int:
    """Publishes them under that name, and gives an exit status."""
    publish(name, ["Figure", "Measured", "Target"], (target.row() for target in targets))
    return status(targets)
