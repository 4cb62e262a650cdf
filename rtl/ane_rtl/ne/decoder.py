"""One core's weight decoder: from the bytes in KMem to a weight, or two, a cycle."""

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_arch import table
from ane_arch.config import LOGICAL_CORES, Config
from ane_arch.kernel import COUNT_BYTES
from ane_arch.sizes import LINE
from ane_rtl.logic import Expr, assign, low_mask, minimum, wire
from ane_rtl.memory import kmem
from ane_rtl.memory.kmem import POSITION
from ane_rtl.ne.steps import Kind, Seek, Step, channels_of
from ane_rtl.plan import KernelLanePlan, WeightPlan

Value = data.StructLayout({"valid": 1, "two": 1, "slot": 9, "raw": 16, "raw2": 16})
"""As stored. With `two`, `raw2` is the next slot's; in a paired tap, it is the next tap's."""


class Decoder(wiring.Component):
    """Works on `step` in cycles with `go`, giving up to one `value` in each, and shows `done` in
    its last. `restart` makes it forget the faults of the task before.

    A dense step takes a cycle a slot, or half that with two weights a cycle. A sparse one takes a
    cycle for each stored weight, and one for each part of a mask byte that holds none. It stalls
    until KMem has the bytes. If they will never come, it pulses `ends_early` or `bus_error`, and that
    logical core then does nothing for the rest of the task.
    """

    def __init__(self, config: Config, core: int) -> None:
        self._config, self._core = config, core
        self._turns = LOGICAL_CORES // config.cores
        super().__init__(
            {
                "weights": In(WeightPlan),
                "base": In(32),
                "lanes": In(KernelLanePlan).array(self._turns),
                "restart": In(1),
                "step": In(Step),
                "go": In(1),
                "done": Out(1),
                "value": Out(Value),
                "kmem": Out(kmem.Port),
                "ends_early": Out(1),
                "bus_error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        # Each cycle first works out what it would consume, from registers alone, and then
        # commits that if KMem has it. The position counts bits, for the sake of palettes.
        m, step, weights, port = Module(), self.step, self.weights, self.kmem
        turn = step.turn[: (self._turns - 1).bit_length()]
        dead = Signal(self._turns)
        channels = channels_of(m, step.share, self._core)
        slots = wire(m, "slots", channels << weights.phases_log2, 6)
        addressed = ~step.one_core | (step.core == self._core)
        involved = wire(m, "involved", (channels != 0) & addressed & ~dead.bit_select(turn, 1))

        position, slot, round_end = Signal(POSITION + 3), Signal(9), Signal(POSITION)
        byte = position[3:]
        reads, next_slot, finishes = Signal(6), Signal(9), Signal()
        is_tap = wire(m, "is_tap", step.kind == Kind.TAP)
        run_end, stop = self._bounds(m, slot, slots, is_tap)

        with m.Switch(step.kind):
            with m.Case(Kind.TABLE, Kind.PALETTE, Kind.SCALE):
                m.d.comb += reads.eq(16)
            with m.Case(Kind.BIAS):
                m.d.comb += reads.eq(Mux(weights.bias, 16, 0))
            with m.Case(Kind.TAP):
                m.d.comb += reads.eq(weights.value_bits)
        has_slots = ~step.kind.as_value().matches(Kind.SEEK, Kind.COUNT, Kind.FINISH)
        in_lanes = has_slots & (step.kind != Kind.TABLE) & (step.kind != Kind.PALETTE)
        two = wire(m, "two", in_lanes & step.banks.dual & (slot + 1 < slots))
        m.d.comb += [next_slot.eq(slot + 1 + two), finishes.eq(~has_slots | (next_slot >= stop))]
        value = Signal(Value)
        m.d.comb += assign(
            value, valid=has_slots, two=two, slot=slot, raw=port.near >> position[:3]
        )
        m.d.comb += value.raw2.eq(
            Mux(step.paired, port.far, Mux(reads[4], port.near[16:], port.near[8:]))
        )
        after = Signal.like(position)
        m.d.comb += [after.eq(position + (reads << two)), port.apart.eq(slots)]

        commits = Signal()
        self._sparse(m, position, slot, slots, stop, run_end, commits, value, after, next_slot)
        with m.If((step.kind == Kind.COUNT) & commits):
            m.d.sync += round_end.eq(byte + COUNT_BYTES + port.near[: 8 * COUNT_BYTES])

        needed = wire(m, "needed", _whole_bytes(after) + Mux(step.paired, slots, 0))
        satisfied = wire(m, "satisfied", (after == position) | (needed <= port.available))
        moved_to = Signal.like(position)
        m.d.comb += moved_to.eq(Mux(finishes & step.paired, needed.shift_left(3), after))
        acts = wire(m, "acts", self.go & involved)
        m.d.comb += commits.eq(acts & satisfied)
        self._seek(m, turn, acts, commits, position, moved_to, round_end)

        starves = wire(m, "starves", acts & ~satisfied & port.exhausted)
        unmapped = port.failed & (byte < port.stream.length)
        overruns = (
            (step.kind == Kind.FINISH) & weights.sparse & (_whole_bytes(position) > round_end)
        )
        m.d.comb += [
            self.done.eq(~involved | (commits & finishes)),
            self.bus_error.eq(starves & unmapped),
            self.ends_early.eq((starves & ~unmapped) | (acts & overruns)),
            port.position.eq(Mux(commits, moved_to[3:], byte)),
            self.value.eq(value),
            self.value.valid.eq(value.valid & commits),
        ]
        with m.If(commits):
            m.d.sync += position.eq(moved_to)
            m.d.sync += slot.eq(Mux(has_slots & (next_slot < run_end), next_slot, 0))
        with m.If(self.restart):
            m.d.sync += dead.eq(0)
        with m.Elif(self.ends_early | self.bus_error):
            m.d.sync += [dead.bit_select(turn, 1).eq(1), slot.eq(0)]
        return m

    def _bounds(self, m: Module, slot: Expr, slots: Expr, is_tap: Expr) -> tuple[Expr, Expr]:
        """The slot after the last of this kind, and after the last of this step."""
        step, weights = self.step, self.weights
        spare = wire(m, "spare", Mux(is_tap & weights.sparse, Mux(weights.small_source, 3, 1), 0))
        run_end = wire(m, "run_end", (slots + spare) & ~Cat(spare, Const(0, 7)), 9)
        with m.If(step.kind == Kind.TABLE):
            m.d.comb += run_end.eq(table.WORDS)
        with m.Elif(step.kind == Kind.PALETTE):
            m.d.comb += run_end.eq(Const(1) << weights.palette_bits)
        next_channel = wire(m, "next_channel", (slot | low_mask(weights.phases_log2, 2)) + 1, 9)
        stop = Mux(step.one_core & (next_channel < slots), next_channel, run_end)
        return run_end, wire(m, "stop", stop)

    def _sparse(
        self,
        m: Module,
        position: Expr,
        slot: Expr,
        slots: Expr,
        stop: Expr,
        run_end: Expr,
        commits: Expr,
        value: Expr,
        after: Expr,
        next_slot: Expr,
    ) -> None:
        """The next mask byte is read along with the last value of the one before."""
        step, weights, near = self.step, self.weights, self.kmem.near
        mask, mask_left = Signal(8), Signal(4)
        span = wire(m, "span", minimum(mask_left, (stop - slot)[:6]), 4)
        visible = wire(m, "visible", mask & low_mask(span, 8))
        zeros = Signal(3)
        for n in reversed(range(8)):
            with m.If(visible[n]):
                m.d.comb += zeros.eq(n)
        more = (visible & (visible - 1)).any()
        used = wire(m, "used", Mux(more, zeros + 1, span), 4)
        bits = wire(m, "value_end", position[:3] + Mux(visible.any(), weights.value_bits, 0), 5)
        reloads = wire(
            m, "reloads", (used == mask_left) & ~(step.last_tap & (slot + used == run_end))
        )
        mask_at = wire(m, "mask_at", _whole_bytes(bits), 2)

        with m.If(step.kind == Kind.COUNT):
            m.d.comb += after.eq(position + 8 * (COUNT_BYTES + 1))
            with m.If(commits):
                m.d.sync += [mask.eq(near.word_select(COUNT_BYTES, 8)), mask_left.eq(8)]
        with m.Elif((step.kind == Kind.TAP) & weights.sparse):
            m.d.comb += [
                *assign(value, valid=visible.any() & (slot + zeros < slots), slot=slot + zeros),
                next_slot.eq(slot + used),
                after.eq((position & -8) + Mux(reloads, (mask_at + 1).shift_left(3), bits)),
            ]
            with m.If(commits & reloads):
                m.d.sync += [mask.eq(near.word_select(mask_at, 8)), mask_left.eq(8)]
            with m.Elif(commits):
                m.d.sync += [mask.eq(mask >> used), mask_left.eq(mask_left - used)]

    def _seek(
        self,
        m: Module,
        turn: Expr,
        acts: Expr,
        commits: Expr,
        position: Expr,
        moved_to: Expr,
        round_end: Expr,
    ) -> None:
        """Remember where each logical core's group and next round start, and go there."""
        step, weights, port = self.step, self.weights, self.kmem
        group_starts, next_rounds = (
            Array(Signal(POSITION, name=f"{name}{n}", reset_less=True) for n in range(self._turns))
            for name in ("group_start", "next_round")
        )
        round_start, last_turn, rereads = Signal(POSITION), Signal.like(turn), Signal()
        table_bytes = Mux(weights.has_table, table.PADDED_BYTES, 0)
        palette_bytes = Mux(weights.palette, Mux(weights.palette_bits == 8, 512, LINE), 0)
        next_round = wire(m, "next_round", next_rounds[turn])
        with m.Switch(step.seek):
            for seek, target in {
                Seek.PALETTE: table_bytes,
                Seek.FIRST_GROUP: table_bytes + palette_bytes,
                Seek.NEXT_GROUP: (next_round + (LINE - 1)) & -LINE,
                Seek.SAME_GROUP: group_starts[turn],
                Seek.NEXT_ROUND: next_round,
                Seek.SAME_ROUND: round_start,
            }.items():
                with m.Case(seek):
                    m.d.comb += port.target.eq(target)

        lane = wire(m, "lane", Array(Cat(lane) for lane in self.lanes)[turn], KernelLanePlan)
        too_far = position[3:] - round_start > self._config.kmem_bytes - kmem.HEADROOM
        m.d.comb += [
            *assign(port.stream, address=self.base + lane.offset, length=lane.length),
            port.other_stream.eq(turn != last_turn),
            port.keep.eq(Mux(rereads & ~too_far, round_start, position[3:])),
        ]
        with m.If(step.kind == Kind.SEEK):
            m.d.comb += [port.seek.eq(acts), commits.eq(acts & port.sought)]
            m.d.comb += moved_to.eq(port.target.shift_left(3))
            with m.If(commits):
                m.d.sync += [round_start.eq(port.target), last_turn.eq(turn)]
                m.d.sync += rereads.eq(~step.last_unit)
                with m.If((step.seek == Seek.FIRST_GROUP) | (step.seek == Seek.NEXT_GROUP)):
                    m.d.sync += group_starts[turn].eq(port.target)
        with m.If((step.kind == Kind.FINISH) & commits):
            m.d.sync += next_rounds[turn].eq(Mux(weights.sparse, round_end, _whole_bytes(position)))


def _whole_bytes(bits: Expr) -> Expr:
    return (bits + 7)[3:]
