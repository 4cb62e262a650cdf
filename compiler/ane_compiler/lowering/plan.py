"""Gives each buffer a place: in L2 while there is room, and otherwise in DRAM scratch."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ane_arch.config import L2_BANK_BYTES
from ane_arch.program import SCRATCH_BAR
from ane_arch.sizes import LINE, round_up
from ane_compiler.lowering.steps import Step
from ane_compiler.lowering.views import Buffer, View
from ane_compiler.lowering.windows import least_staging

_SCRATCH_LIMIT = 1 << 40
_RESERVED_SHARE = 32
"""At least this fraction of L2 is always left for staging."""
_WANTED_PIXELS = 256
"""A result stays out of L2 if it would leave its sources smaller tiles than this."""


class Place(NamedTuple):
    bar: int | None
    """None in L2."""
    base: int


@dataclass
class Plan:
    places: dict[Buffer, Place]
    staging: list[range] = field(default_factory=list)
    """For each step, free bytes of L2."""
    scratch_bytes: int = 0


class _Heap:
    """Best fit. The gaps are kept merged and in order of size, so no step walks the live blocks."""

    def __init__(self, size: int, alignment: int) -> None:
        self.alignment = alignment
        self.taken: dict[Buffer, range] = {}
        self._by_size: list[tuple[int, int]] = []
        """Each gap's length and start."""
        self._by_start: dict[int, range] = {}
        self._by_stop: dict[int, range] = {}
        self._open(range(size))

    def widest_gap(self) -> range:
        if not self._by_size:
            return range(0)
        _, start = self._by_size[bisect_left(self._by_size, (self._by_size[-1][0], 0))]
        return self._by_start[start]

    def take(self, buffer: Buffer, limit: int) -> bool:
        """The smallest gap that holds it, below `limit`."""
        size = round_up(buffer.bytes, self.alignment)
        for n in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            gap = self._by_start[self._by_size[n][1]]
            start = round_up(gap.start, buffer.alignment)
            if start + size <= min(gap.stop, limit):
                self._close(gap)
                self._open(range(gap.start, start))
                self._open(range(start + size, gap.stop))
                self.taken[buffer] = range(start, start + size)
                return True
        return False

    def free(self, buffer: Buffer) -> None:
        """If it is here."""
        if block := self.taken.pop(buffer, None):
            below, above = self._by_stop.get(block.start), self._by_start.get(block.stop)
            for gap in filter(None, (below, above)):
                self._close(gap)
            self._open(range((below or block).start, (above or block).stop))

    def _open(self, gap: range) -> None:
        if gap:
            insort(self._by_size, (len(gap), gap.start))
            self._by_start[gap.start] = self._by_stop[gap.stop] = gap

    def _close(self, gap: range) -> None:
        del self._by_size[bisect_left(self._by_size, (len(gap), gap.start))]
        del self._by_start[gap.start], self._by_stop[gap.stop]


def units(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Steps that run together: one, or the two of a chain."""
    first = 0
    while first < len(steps):
        count = 1 + steps[first].chained
        yield steps[first : first + count]
        first += count


def _reads(unit: Sequence[Step]) -> list[tuple[Step, View]]:
    return [(step, view) for n, step in enumerate(unit) for view in step.sources[n:]]


def plan(steps: Sequence[Step], ports: Mapping[Buffer, Place], l2_bytes: int) -> Plan:
    """Constants are left without a place."""
    together = list(units(steps))
    last_use: dict[Buffer, int] = {}
    for time, unit in enumerate(together):
        for view in (*(view for _, view in _reads(unit)), *unit[0].kernels, unit[-1].result):
            last_use[view.rooted().buffer] = time
    dying = defaultdict(list)
    for buffer, time in last_use.items():
        dying[time].append(buffer)

    # Each half of a chain stages in its own half of the free bytes.
    least = max(
        len(unit) * sum(least_staging(step.layer, view) for step, view in _reads(unit))
        for unit in together
    )
    reserved = round_up(max(least, l2_bytes // _RESERVED_SHARE), 2 * L2_BANK_BYTES)
    l2, scratch = _Heap(l2_bytes, L2_BANK_BYTES), _Heap(_SCRATCH_LIMIT, LINE)
    found = Plan(dict(ports))
    for time, unit in enumerate(together):
        buffer = unit[-1].result.rooted().buffer
        if buffer not in found.places:
            wanted = sum(
                min(least_staging(step.layer, view.distinct()) * _WANTED_PIXELS, 2 * view.size)
                for step, view in _reads(unit)
                if view.rooted().buffer not in l2.taken
            )
            wanted = min(wanted, len(l2.widest_gap()), l2_bytes // 2)
            fits = not buffer.in_dram and l2.take(buffer, l2_bytes - reserved)
            if fits and len(l2.widest_gap()) >= wanted:
                found.places[buffer] = Place(None, l2.taken[buffer].start)
            else:
                l2.free(buffer)
                scratch.take(buffer, _SCRATCH_LIMIT)
                found.places[buffer] = Place(SCRATCH_BAR, scratch.taken[buffer].start)
                found.scratch_bytes = max(found.scratch_bytes, scratch.taken[buffer].stop)
        free = l2.widest_gap()
        half = len(free) // (2 * L2_BANK_BYTES) * L2_BANK_BYTES
        found.staging += [free] if len(unit) == 1 else [free[:half], free[half:]]
        for dead in dying[time]:
            l2.free(dead)
            scratch.free(dead)
    return found
