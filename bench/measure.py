"""Speeds as multiples of the yardstick, which is measured in the same run."""

import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ane_sim.toolchain import call

T = TypeVar("T")


def yardstick() -> float:
    """MACs per CPU second of the plain C loop: the best of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "yardstick", Path(__file__).with_name("yardstick.c")
        call(["g++", "-x", "c", "-O2", "-fno-tree-vectorize", source, "-o", program])
        return max(float(call([program])) for _ in range(3))


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result, and the CPU seconds of all threads."""
    began = time.process_time()
    return work(), time.process_time() - began


def report(rows: Iterable[tuple[str, float, float]], unit: float) -> int:
    """Each row is a name, MACs per CPU second and the least multiple. Gives an exit status."""
    print(f"{'yardstick':<28}{unit / 1e6:>9,.0f} M MAC/s")
    missed = False
    for name, rate, least in rows:
        verdict = "ok" if rate >= least * unit else "TOO SLOW"
        print(
            f"{name:<28}{rate / 1e6:>9,.0f} M MAC/s {rate / unit:>7.2f}x  (>= {least}x) {verdict}"
        )
        missed |= rate < least * unit
    return int(missed)
