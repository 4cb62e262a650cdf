"""The loop nest of a convolution: round, turn, work unit, tap."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_arch.config import LOGICAL_CORES, Config
from ane_rtl.layouts import CHANNEL, Tile
from ane_rtl.lib import loops
from ane_rtl.lib.logic import Expr, assign, low_mask, minimum, registered, wire
from ane_rtl.ne.accumulator import BANK_SUMS
from ane_rtl.ne.steps import (
    ROUND_CHANNELS,
    Banks,
    ChannelOwner,
    Kind,
    Patch,
    Seek,
    Share,
    Step,
    Tap,
    Unit,
)
from ane_rtl.ne.taps import TapCounter, input_position
from ane_rtl.plan import Geometry, WeightPlan
from ane_rtl.streams import Sink, Source


class Schedule(wiring.Component):
    """Turns each tile into steps for the cores, taps for the window and units for the drain.

    A step a cycle, while all three outputs are ready; their `ready` must not wait for `valid`.
    A tile is taken when its last step is out. `start` begins a task, and loads its table.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "geometry": In(Geometry),
                "weights": In(WeightPlan),
                "start": In(1),
                "tiles": Sink(Tile),
                "steps": Source(Step),
                "taps": Source(Tap),
                "units": Source(Unit),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, weights, tile = Module(), self._config, self.weights, self.tiles.payload
        m.submodules.counter = counter = TapCounter()
        m.d.comb += counter.geometry.eq(self.geometry)
        step, tap = self.steps.payload, self.taps.payload
        go = wire(m, "go", self.steps.ready & self.taps.ready & self.units.ready)

        # A work unit is as narrow as the tile allows, and as high as the lanes allow.
        width_log2 = Signal(4)
        dual = Signal()
        ys = loops.Loop(m, "y", tile.height, wire(m, "unit_height", config.lanes >> width_log2))
        xs = loops.Loop(m, "x", tile.width, wire(m, "unit_width", Const(1) << width_log2, 9))
        patch, rows, columns = Signal(Patch, name="patch"), ys.size(), xs.size()
        y = Signal.like(tile.y)
        x = Signal.like(tile.x)
        pixels = registered(m, "pixels", patch.rows * patch.columns, len(step.pixels))
        first_unit, last_unit = ys.first & xs.first, loops.all_last(ys, xs)

        channel = Signal(CHANNEL)
        input_base = Signal(CHANNEL)
        dealt = Signal(Share)
        in_round = Signal(ROUND_CHANNELS)
        in_turn = Signal(ROUND_CHANNELS)
        turn = Signal(range(LOGICAL_CORES))
        share = Signal(Share)
        banks = Signal(Banks)
        first_round = Signal()
        palette_loaded = Signal()
        remaining = Signal(CHANNEL)
        one_turn = weights.cores_log2 <= exact_log2(config.cores)

        # With unicast, each tap is repeated for every channel of the turn, on its own input.
        unicast = self.geometry.own_channels
        channels = loops.Loop(m, "turn_channel", Mux(unicast, in_turn, 1))
        owner = ChannelOwner(m, share)
        input_offset = Signal(CHANNEL)
        turn_inputs = Signal(CHANNEL)
        second = Signal()
        earlier_useful = Signal()

        m.d.comb += [
            *assign(step, turn=turn, share=share, banks=banks, last_unit=last_unit),
            *assign(step, core=owner.core, member=owner.member),
            *assign(tap, group=tile.group, channel=input_base + input_offset + counter.channel),
            tap.y.eq(input_position(self.geometry.y, y, counter.row)),
            tap.x.eq(input_position(self.geometry.x, x, counter.column)),
            *assign(tap.tag, ones=1, first=1, last=1),
            *assign(self.units.payload, group=tile.group, channel=channel, y=y, x=x),
            *assign(self.units.payload, patch=patch, channels=in_turn, share=share, banks=banks),
        ]

        def state(name: str, then: str, kind: Expr, when: Expr = 1, **fields: Expr) -> None:
            """A state that sends one step, or none."""
            with m.State(name):
                m.d.comb += assign(step, kind=kind, **fields)
                with m.If(go):
                    m.d.comb += self.steps.valid.eq(when)
                    if kind in (Kind.BIAS, Kind.SUM_BIAS):
                        m.d.comb += self.taps.valid.eq(when)
                    m.next = then

        new_group = (tile.y == 0) & (tile.x == 0)
        group_start = Mux(tile.group == 0, Seek.FIRST_GROUP, Seek.NEXT_GROUP)
        round_start = Mux(
            first_round, Mux(new_group, group_start, Seek.SAME_GROUP), Seek.NEXT_ROUND
        )
        core0 = Share.const({"each": 0, "extra": 1})

        with m.FSM() as fsm:
            with m.State("idle"):
                with m.If(self.start):
                    m.d.sync += [palette_loaded.eq(0), turn.eq(0)]
                    with m.If(weights.has_table):
                        m.next = "find_table"
                with m.Elif(self.tiles.valid):
                    wider = Cat(tile.width > 1 << n for n in range(exact_log2(config.lanes)))
                    m.d.sync += [width_log2.eq(sum(wider)), first_round.eq(1)]
                    m.d.sync += [
                        channel.eq(0),
                        input_base.eq(0),
                        remaining.eq(self.geometry.channels),
                    ]
                    m.next = "round"
            state("find_table", "table", Kind.SEEK, seek=Seek.TABLE, share=core0)
            state("table", "idle", Kind.TABLE, share=core0)

            with m.State("round"):
                each = remaining >> weights.cores_log2
                with m.If((each >> weights.round_log2).any()):
                    m.d.sync += assign(dealt, each=Const(1) << weights.round_log2, extra=0)
                with m.Else():
                    extra = remaining & low_mask(weights.cores_log2, len(dealt.extra))
                    m.d.sync += assign(dealt, each=each, extra=extra)
                if config.dual_weights:
                    plain = ~(weights.sparse | weights.palette | weights.paired | unicast)
                    m.d.sync += dual.eq(plain & (tile.height << width_log2 <= config.lanes // 2))
                m.next = "deal"
            with m.State("deal"):
                m.d.sync += [
                    in_round.eq(dealt.each << weights.cores_log2 | dealt.extra),
                    turn.eq(0),
                ]
                m.next = "turn"
            with m.State("turn"):
                extra = minimum(dealt.extra, config.cores)
                m.d.sync += assign(share, each=dealt.each, extra=extra)
                m.d.sync += in_turn.eq(Mux(one_turn, in_round, dealt.each * config.cores + extra))
                m.d.sync += palette_loaded.eq(one_turn)
                with m.If(weights.palette & ~palette_loaded):
                    m.next = "find_palette"
                with m.Else():
                    m.next = "unit"
            state("find_palette", "palette", Kind.SEEK, seek=Seek.PALETTE)
            state("palette", "unit", Kind.PALETTE)

            with m.State("unit"):
                most = share.each + share.extra.any()
                both = most << weights.phases_log2 > BANK_SUMS << dual
                m.d.sync += assign(banks, bank=~banks.bank & ~both, both=both, dual=dual)
                m.d.sync += [y.eq(tile.y + ys.index), x.eq(tile.x + xs.index)]
                m.d.sync += assign(patch, rows=rows, columns=columns, width_log2=width_log2)
                m.next = "seek"
            state("seek", "bias", Kind.SEEK, seek=Mux(first_unit, round_start, Seek.SAME_ROUND))
            state("bias", "scale", Kind.BIAS)
            state("scale", "count", Kind.SCALE, when=weights.channel_scale)
            state("count", "taps", Kind.COUNT, when=weights.sparse)
            with m.State("taps"):
                opens_pair = weights.paired & ~second & ~counter.last
                earlier = second & earlier_useful
                useful = Mux(counter.useful | earlier, pixels << (counter.useful & earlier), 0)
                m.d.comb += [
                    *assign(step, kind=Kind.TAP, one_core=unicast, paired=second),
                    *assign(step, last_tap=counter.last, pixels=useful),
                    *assign(tap.tag, ones=0, extra=second, first=~second, last=~opens_pair),
                    tap.patch.eq(patch),
                ]
                with m.If(go):
                    m.d.comb += [self.taps.valid.eq(1), self.steps.valid.eq(~opens_pair)]
                    m.d.sync += [second.eq(opens_pair), earlier_useful.eq(counter.useful)]
                    channels.step()
                    owner.step(ends_turn=channels.last)
                    following = input_offset + self.geometry.fan_in
                    m.d.sync += input_offset.eq(following)
                    with m.If(channels.last):
                        m.d.sync += input_offset.eq(0)
                        m.d.sync += turn_inputs.eq(Mux(unicast, following, 0))
                        m.d.comb += counter.next.eq(1)
                        with m.If(counter.last):
                            m.next = "sum_bias"
            state("sum_bias", "finish", Kind.SUM_BIAS, when=weights.sum_bias != 0)
            with m.State("finish"), m.If(go):
                m.d.comb += [step.kind.eq(Kind.FINISH), self.steps.valid.eq(1)]
                m.d.comb += self.units.valid.eq(1)
                loops.advance(m, ys, xs)
                m.next = "unit"
                with m.If(last_unit):
                    m.next = "next_turn"

            with m.State("next_turn"):
                m.d.sync += [
                    channel.eq(channel + in_turn),
                    remaining.eq(remaining - in_turn),
                    input_base.eq(input_base + turn_inputs),
                    in_round.eq(in_round - in_turn),
                    dealt.extra.eq(dealt.extra - share.extra),
                    turn.eq(turn + 1),
                ]
                with m.If(in_round != in_turn):
                    m.next = "turn"
                with m.Elif(remaining != in_turn):
                    m.d.sync += first_round.eq(0)
                    m.next = "round"
                with m.Else():
                    m.d.comb += self.tiles.ready.eq(1)
                    m.next = "idle"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m
