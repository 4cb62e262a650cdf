"""Gives each buffer a place: in L2 while there is room, and otherwise in DRAM scratch."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ane_arch.config import L2_BANK_BYTES, L2_RING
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
    """For each step, free bytes of L2. On the ring they may run on past its end."""
    scratch_bytes: int = 0
    spilled_bytes: int = 0
    """Written to scratch, and read from it."""


class _Heap:
    """Best fit. The gaps are kept merged and in order of size, so no step walks the live blocks.

    In a `ring`, a gap or a block may run on past the end.
    """

    def __init__(self, size: int, alignment: int, ring: bool = False) -> None:
        self.size, self.alignment, self.ring = size, alignment, ring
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
            start, length = block.start, len(block)
            if below := self._by_stop.get(self._wrapped(block.start)):
                self._close(below)
                start, length = below.start, length + len(below)
            if above := self._by_start.get(self._wrapped(block.stop)):
                self._close(above)
                length += len(above)
            self._open(range(start, start + length) if self.taken else range(self.size))

    def _wrapped(self, address: int) -> int:
        return address % self.size if self.ring else address

    def _open(self, gap: range) -> None:
        if gap:
            start = self._wrapped(gap.start)
            gap = range(start, start + len(gap))
            insort(self._by_size, (len(gap), start))
            self._by_start[start] = self._by_stop[self._wrapped(gap.stop)] = gap

    def _close(self, gap: range) -> None:
        del self._by_size[bisect_left(self._by_size, (len(gap), gap.start))]
        del self._by_start[gap.start], self._by_stop[self._wrapped(gap.stop)]


def units(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Steps that run together: one, or the two of a chain."""
    first = 0
    while first < len(steps):
        count = 1 + steps[first].chained
        yield steps[first : first + count]
        first += count


def _reads(unit: Sequence[Step]) -> list[tuple[Step, View]]:
    return [(s, view) for s in unit for n, view in enumerate(s.sources) if n != s.streamed]


def plan(steps: Sequence[Step], ports: Mapping[Buffer, Place], l2_bytes: int) -> Plan:
    """Constants are left without a place. The ring is used only where it keeps more in L2."""
    together = list(units(steps))
    straight = _plan(together, ports, _Heap(l2_bytes, L2_BANK_BYTES))
    if l2_bytes != L2_RING or not straight.spilled_bytes:
        return straight
    wrapped = _plan(together, ports, _Heap(l2_bytes, L2_BANK_BYTES, ring=True))
    return wrapped if wrapped.spilled_bytes < straight.spilled_bytes else straight


def _plan(together: list[Sequence[Step]], ports: Mapping[Buffer, Place], l2: _Heap) -> Plan:
    last_use: dict[Buffer, int] = {}
    traffic: Counter[Buffer] = Counter()
    last_base: Counter[Buffer] = Counter()
    for time, unit in enumerate(together):
        for view in (*(view for _, view in _reads(unit)), *unit[0].kernels, unit[-1].result):
            buffer, offset = (root := view.rooted()).buffer, root.offset
            last_use[buffer] = time
            traffic[buffer] += view.distinct().size * buffer.format.size
            last_base[buffer] = max(last_base[buffer], offset * buffer.format.size)
        for buffer in (view.rooted().buffer for view in unit[0].kernels):
            last_base[buffer] = buffer.bytes  # The KernelDMA knows no ring.
    dying = defaultdict(list)
    for buffer, time in last_use.items():
        dying[time].append(buffer)

    # Each half of a chain stages in its own half of the free bytes.
    least = max(
        len(unit) * sum(least_staging(step.layer, view) for step, view in _reads(unit))
        for unit in together
    )
    reserved = round_up(max(least, l2.size // _RESERVED_SHARE), 2 * L2_BANK_BYTES)
    scratch, found = _Heap(_SCRATCH_LIMIT, LINE), Plan(dict(ports))
    for time, unit in enumerate(together):
        buffer = unit[-1].result.rooted().buffer
        if buffer not in found.places:
            wanted = sum(
                min(least_staging(step.layer, view.distinct()) * _WANTED_PIXELS, 2 * view.size)
                for step, view in _reads(unit)
                if view.rooted().buffer not in l2.taken
            )
            wanted = max(min(wanted, len(l2.widest_gap()), l2.size // 2), reserved)
            # Every task names a base ahead of the seam, so that a larger L2 gives the same results.
            past_seam = buffer.bytes - last_base[buffer] - 1 if l2.ring else -reserved
            fits = not buffer.in_dram and l2.take(buffer, l2.size + past_seam)
            if fits and len(l2.widest_gap()) >= wanted:
                found.places[buffer] = Place(None, l2.taken[buffer].start)
            else:
                l2.free(buffer)
                scratch.take(buffer, _SCRATCH_LIMIT)
                found.places[buffer] = Place(SCRATCH_BAR, scratch.taken[buffer].start)
                found.scratch_bytes = max(found.scratch_bytes, scratch.taken[buffer].stop)
                found.spilled_bytes += traffic[buffer]
        free = l2.widest_gap()
        half = len(free) // (2 * L2_BANK_BYTES) * L2_BANK_BYTES
        found.staging += [free] if len(unit) == 1 else [free[:half], free[half:]]
        for dead in dying[time]:
            l2.free(dead)
            scratch.free(dead)
    return found
