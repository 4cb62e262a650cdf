"""The lookahead: says when KMem may fill for the next task, and whether what it holds is good.

    stale = any stream of that task shares a page with what has been written since

A task can write a later one's kernel, and need not say so. So the lookahead keeps the lowest and
the highest page that the destination TileDMA has written since the last task with streams began.
It changes only timing, and so has no golden twin. It is `ours`, and built only with `fetch_ahead`.

Worked example: results have gone to 0x5000 and 0x9F00, which are in pages 5 and 9.
    a stream of 0x800 bytes at 0x4800 ends in page 4, and may be fetched
    one at 0x7000 is stale, although nothing was written there: it is fetched when its task starts
"""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import Config
from ane_rtl.control.plan_queue import Streams
from ane_rtl.lib import axi
from ane_rtl.lib.logic import Expr, assign, maximum, minimum, struct, wire
from ane_rtl.memory.kernel_dma import Stream, Upcoming
from ane_rtl.plan import Plan

_PAGE_BITS = exact_log2(axi.PAGE)
"""No burst crosses 4 KiB, so its address tells its page."""


class Lookahead(wiring.Component):
    """`streams` and `opens_streams` are the plan queue's, and `plan` is the running task's. A burst
    that is offered with `writes` counts two cycles later, which is before its task can end.

    Fetching waits while the source TileDMA is `staging`, so that it never takes a turn from the
    running task, and while that task has turns of its own, each of which would throw it away.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "streams": In(Streams),
                "opens_streams": In(1),
                "plan": In(Plan),
                "working": In(1),
                "staging": In(1),
                "writes": In(1),
                "write_address": In(32),
                "o": Out(Upcoming).array(config.cores),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # A core opens a task with the stream of its first turn. One stale stream stops them all:
        # the others of a kernel that is being written are about to be stale too.
        m, plan, coming, kernel = Module(), self.plan, self.streams, self.streams.kernel
        streams = [
            struct(
                m,
                f"stream{n}",
                Stream,
                address=kernel.base + kernel.lanes[n].offset,
                length=Mux(coming.on_lanes | (n == 0), kernel.lanes[n].length, 0),
            )
            for n in range(self._config.cores)
        ]
        stale = self._watch_writes(m, streams)

        takes_turns = plan.weights.cores_log2 > exact_log2(self._config.cores)
        is_in_use = self.working & plan.flow.uses_lanes & takes_turns
        # With `l2_to_kmem`, all lanes read from the memory that the running plan names.
        from_dram = ~kernel.in_l2 & ~plan.kernel.in_l2 if self._config.l2_to_kmem else 1
        fetch = wire(m, "fetch", coming.valid & from_dram & ~stale & ~self.staging & ~is_in_use)
        tiling, geometry = plan.tiling, plan.geometry
        rereads = wire(
            m, "rereads", (tiling.height < geometry.height) | (tiling.width < geometry.width)
        )
        for lane, stream in zip(self.o, streams, strict=True):
            m.d.comb += assign(lane, stream=stream, fetch=fetch, stale=stale, rereads=rereads)
            m.d.comb += lane.begins.eq(self.opens_streams)
        return m

    def _watch_writes(self, m: Module, streams: list[Expr]) -> Expr:
        page = self.write_address[_PAGE_BITS:]
        written = Signal()
        lowest, highest = Signal.like(page, name="lowest"), Signal.like(page, name="highest")
        stale = Signal()

        def is_written(stream: Expr) -> Expr:
            """One that runs past the last address, and so comes round to the first, counts too."""
            first, last = stream.address, stream.address + stream.length - 1
            overlaps = (first[_PAGE_BITS:] <= highest) & (last[_PAGE_BITS:32] >= lowest)
            return stream.length.any() & (overlaps | last[32])

        with m.If(self.writes):
            m.d.sync += [
                written.eq(1),
                lowest.eq(Mux(written, minimum(lowest, page), page)),
                highest.eq(Mux(written, maximum(highest, page), page)),
            ]
        with m.If(written):
            m.d.sync += stale.eq(Cat(is_written(stream) for stream in streams).any())
        with m.If(self.opens_streams):
            m.d.sync += [written.eq(0), stale.eq(0)]
        return stale
