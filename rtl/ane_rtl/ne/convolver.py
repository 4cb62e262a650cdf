"""The MAC array: turns tiles into their sums.

    sum[o][y][x] = bias[o] + SUM over taps (c, j, i) of
                   w[o][c][j][i] * in[c][y * stride_y + j - pad_top][x * stride_x + i - pad_left]

Cores share the output channels o, lanes share the pixels (y, x), and taps take turns in time.
`ane_golden.neural.compute` is the golden twin; post.py does the rest of it.

    schedule -+- taps  -> window <-> L2
              |             v
              +- steps -> cores  <-  KernelDMA
              |             v
              +- units -> drain  ->  o
"""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import Config
from ane_rtl.layouts import RUN_LENGTH, Tile
from ane_rtl.lib.assertions import Assertions
from ane_rtl.lib.clock_gates import ClockGates
from ane_rtl.lib.logic import Expr, assign, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.memory.arbiter import ReadClient
from ane_rtl.memory.fetcher import Fetch, Fetched
from ane_rtl.memory.kernel_dma import Upcoming
from ane_rtl.ne import mac_lane
from ane_rtl.ne.accumulator import BANKS
from ane_rtl.ne.activity import Activity, ActivityCounter
from ane_rtl.ne.core import Core
from ane_rtl.ne.drain import Drain, SumRun
from ane_rtl.ne.schedule import Schedule
from ane_rtl.ne.steps import FillTag, Kind, Step, Tap, Unit, bank_mask, steps_ahead, uses_window
from ane_rtl.ne.table_loader import TableWord
from ane_rtl.ne.window import Window
from ane_rtl.plan import Geometry, KernelPlan, WeightPlan
from ane_rtl.streams import Fifo, Sink, Source, fires, forward

Events = data.StructLayout(
    {
        "macs": 16,
        "activity": Activity,
        **dict.fromkeys(("stall_weights", "stall_window", "stall_drain"), 1),
        **dict.fromkeys(("kernel_short", "bus_error"), 1),
    }
)
"""What this cycle adds to the counters, and the faults that a decoder met."""
KmemPeek = wiring.Signature({"enable": Out(1), "core": Out(4), "address": Out(16), "data": In(32)})
"""The host's view of a word of one core's KMem."""


class Convolver(wiring.Component):
    """The cores move in lockstep: a step ends when the slowest has finished it. One bank of sums
    drains while the other fills, so back-pressure on `o` stops the lanes only when both are full.

    stage    registers  does                                waits for
    next     n_*        the decoders plan the step
    decode   d_*        they give its values, one a cycle   every decoder to be done
    palette  p_*        values become weights
    weight   w_*        weights meet the window             the window, and a free bank

    `start` begins a task, whose table leaves on `table`. `reading` is set while the tile's input
    is still needed. `stop`, once the task is over, ends the reading of its streams, and `fetching`
    lasts until their last burst has come. KMem fills with the `upcoming` streams at any time.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "geometry": In(Geometry),
                "weights": In(WeightPlan),
                "kernel": In(KernelPlan),
                "upcoming": In(Upcoming).array(config.cores),
                "format": In(2),
                "relu": In(1),
                "run_limit": In(RUN_LENGTH),
                "start": In(1),
                "stop": In(1),
                "tiles": Sink(Tile),
                "fetches": Source(Fetch(FillTag)),
                "fetched": Sink(Fetched(config.lanes, FillTag)),
                "dram": Out(ReadClient(config)).array(config.cores),
                "o": Source(SumRun(config)),
                "table": Source(TableWord(config.knots), always_ready=True),
                "peek": In(KmemPeek),
                "events": Out(Events),
                "reading": Out(1),
                "busy": Out(1),
                "fetching": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # The schedule runs ahead, and three FIFOs keep its orders in step: the nth window meets
        # the nth step that uses one, and the nth unit is drained after the nth FINISH.
        m, config = Module(), self._config
        gates = ClockGates(m, config.clock_gating, everything=self.start)
        m.submodules.schedule = schedule = Schedule(config)
        m.submodules.steps = steps = Fifo(Step, steps_ahead(config))
        m.submodules.taps = taps = Fifo(Tap, 2)
        m.submodules.units = units = Fifo(Unit, 4, block_ram=True)
        m.submodules.window = window = Window(config)
        drain = gates.add("drain", Drain(config))
        for source, sink in (
            (self.tiles, schedule.tiles),
            (schedule.steps, steps.i),
            (schedule.units, units.i),
            (schedule.taps, taps.i),
            (taps.o, window.taps),
            (window.fetches, self.fetches),
            (self.fetched, window.fetched),
            (drain.o, self.o),
        ):
            m.d.comb += forward(source, sink)
        m.d.comb += [
            *(block.geometry.eq(self.geometry) for block in (schedule, window, drain)),
            schedule.weights.eq(self.weights),
            schedule.start.eq(self.start),
            window.format.eq(self.format),
            window.relu.eq(self.relu),
            drain.run_limit.eq(self.run_limit),
        ]

        # A step stays in D for as many cycles as it has values; each of them moves on to P and W.
        cores = [Core(config) for _ in range(config.cores)]
        advance = Signal()
        finished = Signal(config.cores)
        done = wire(m, "done", finished | Cat(core.done for core in cores))
        with pipeline(m, steps.o.ready, valid=steps.o.valid, step=steps.o.payload) as p:
            p.stage("n")
            n_step = p.step
            p.stage("d")
            d_valid, d_step, decoding = p.valid, p.step, p.occupied
        m.d.comb += steps.o.ready.eq(~d_valid | (advance & done.all()))
        with m.If(d_valid & advance):
            m.d.sync += finished.eq(Mux(done.all(), 0, done))
        with pipeline(m, advance, valid=d_valid, step=d_step, ends=done.all()) as p:
            p.stage("p")
            p_step = p.step
            p.stage("w")
            w_valid, w_step, w_ends, occupied = p.valid, p.step, p.ends, [*decoding, *p.occupied]

        copies = _spread(m, window.o.payload, w_step.banks.split, config.weights_per_cycle)
        for n, core in enumerate(cores):
            m.submodules[f"core{n}"] = core
            self._connect(m, core, n)
            m.d.comb += [
                core.take.eq(steps.o.ready),
                core.coming.eq(steps.o.payload),
                core.next.eq(n_step),
                core.step.eq(d_step),
                core.go.eq(d_valid & advance & ~finished[n]),
                core.advance.eq(advance),
                core.p_step.eq(p_step),
                core.w_step.eq(w_step),
                *(part.eq(copy) for part, copy in zip(core.window, copies, strict=True)),
                core.draining.eq(drain.draining),
                core.read.eq(drain.read[n]),
                core.readout.eq(drain.readout),
                *(taken.eq(part) for taken, part in zip(drain.sums[n], core.sums, strict=True)),
                drain.scales[n].eq(core.scale),
            ]

        lacks_window = wire(m, "lacks_window", w_valid & uses_window(w_step.kind) & ~window.o.valid)
        retires = wire(m, "retires", advance & w_valid & w_ends)
        full, finished_units = self._hand_over(m, w_step, retires, units.o, drain)
        opens = w_valid & (w_step.kind == Kind.BIAS)
        lacks_bank = wire(m, "lacks_bank", opens & (full & bank_mask(w_step.banks)).any())
        m.d.comb += [
            advance.eq(~lacks_window & ~lacks_bank),
            window.o.ready.eq(retires & uses_window(w_step.kind)),
            self.table.valid.eq(w_valid & (w_step.kind == Kind.TABLE)),
            *assign(self.table.payload, present=cores[0].issued.count.any(), last=w_ends),
            *assign(self.table.payload, index=cores[0].issued.slot, raw=cores[0].issued.raw),
            self.reading.eq(schedule.busy | taps.o.valid | window.fetches.valid),
            self.busy.eq(
                Cat(self.reading, steps.o.valid, *occupied, units.o.valid, drain.busy).any()
            ),
            self.fetching.eq(Cat(core.busy for core in cores).any()),
        ]
        self._count(m, cores, advance & w_valid, w_step)
        m.d.sync += self.events.stall_window.eq(lacks_window & ~lacks_bank)
        m.d.sync += self.events.stall_drain.eq(lacks_bank)
        if config.counters:
            m.submodules.activity = activity = ActivityCounter(config)
            m.d.comb += [
                activity.weights.eq(self.weights),
                activity.start.eq(self.start),
                *(seen.eq(core.issued) for seen, core in zip(activity.issued, cores, strict=True)),
                activity.issuing.eq(advance & w_valid),
                activity.step.eq(w_step),
                activity.factors.eq(window.o.payload),
                activity.retires.eq(retires),
                self.events.activity.eq(activity.o),
            ]

        check = Assertions(m, platform)
        has_units = units.o.valid & (finished_units <= BANKS)
        check.always("a_full_bank_has_its_unit", has_units, when=finished_units)
        check.always(
            "lanes_fill_only_a_free_bank",
            (bank_mask(w_step.banks) & full) == 0,
            when=advance & w_valid & uses_window(w_step.kind),
        )
        return m

    def _connect(self, m: Module, core: Core, n: int) -> None:
        """The core's plan, its KernelDMA lane and its debug window."""
        peek, cores = self.peek, self._config.cores
        wiring.connect(m, core.dram, wiring.flipped(self.dram[n]))
        m.d.comb += [
            core.number.eq(n),
            core.weights.eq(self.weights),
            core.base.eq(self.kernel.base),
            *(lane.eq(self.kernel.lanes[turn * cores + n]) for turn, lane in enumerate(core.lanes)),
            core.upcoming.eq(self.upcoming[n]),
            core.restart.eq(self.start),
            core.stop.eq(self.stop),
            core.peek.eq(peek.enable),
            core.peek_address.eq(peek.address),
        ]
        with m.If(peek.core[: exact_log2(cores)] == n):
            m.d.comb += peek.data.eq(core.peeked)

    def _hand_over(
        self, m: Module, w_step: Expr, retires: Expr, units: Expr, drain: Drain
    ) -> tuple[Expr, Expr]:
        """Banks pass from the lanes to the drain and back. Gives a bit for each that is full, and
        how many units wait for the drain."""
        full = Signal(BANKS)
        finished_units = Signal(range(BANKS + 1))
        finishes = wire(m, "finishes", retires & (w_step.kind == Kind.FINISH))
        # FINISH comes a cycle after the last product, and a read two cycles after this count.
        settling = Signal(mac_lane.LATENCY - 3)
        filled = Mux(finishes, bank_mask(w_step.banks), 0)
        emptied = Mux(drain.done, bank_mask(drain.done_banks), 0)
        m.d.sync += [
            settling.eq(settling << 1 | finishes),
            finished_units.eq(finished_units + settling[-1] - fires(drain.units)),
            full.eq(full & ~emptied | filled),
        ]
        m.d.comb += [
            drain.units.valid.eq(finished_units != 0),
            drain.units.payload.eq(units.payload),
            units.ready.eq(drain.units.ready),
        ]
        return full, finished_units

    def _count(self, m: Module, cores: list[Core], issuing: Expr, w_step: Expr) -> None:
        """Useful MACs are the weights issued, times the pixels that lie in the tile."""
        weights = Signal(range(self._config.weights_per_cycle * len(cores) + 1))
        pixels = Signal.like(w_step.pixels)
        issued = sum(core.issued.count for core in cores)
        m.d.sync += [
            weights.eq(Mux(issuing, issued, 0)),
            pixels.eq(w_step.pixels),
            self.events.macs.eq(weights * pixels),
            self.events.stall_weights.eq(Cat(core.waits for core in cores).any()),
            self.events.kernel_short.eq(Cat(core.ends_early for core in cores).any()),
            self.events.bus_error.eq(Cat(core.bus_error for core in cores).any()),
        ]


def _spread(m: Module, window: Expr, split: Expr, parts: int) -> list[Expr]:
    """The window of each part of the lanes. A split unit lies in the first, and is repeated."""
    pieces = [window.word_select(n, len(window) // parts) for n in range(parts)]
    copies = []
    for n in range(parts):
        copy = pieces[n]
        for level in range(1, exact_log2(parts) + 1):
            if n >= parts >> level:
                copy = Mux(split >= level, pieces[n % (parts >> level)], copy)
        copies.append(wire(m, f"window{n}", copy))
    return copies
