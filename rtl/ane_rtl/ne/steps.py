"""The words in which the schedule talks to the cores, the window and the drain."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, enum

from ane_arch.config import LOGICAL_CORES, SUMS
from ane_rtl.layouts import CHANNEL, GROUP, POSITION, SIZE
from ane_rtl.lib.logic import Expr, wire
from ane_rtl.memory.fetcher import LANE


class Kind(enum.Enum, shape=4):  # type: ignore[call-arg]
    SEEK = 0
    TABLE = 1
    PALETTE = 2
    BIAS = 3
    """Starts each sum, at zero if the task has no biases."""
    SCALE = 4
    COUNT = 5
    TAP = 6
    SUM_BIAS = 7
    FINISH = 8


class Seek(enum.Enum, shape=3):  # type: ignore[call-arg]
    TABLE = 0
    PALETTE = 1
    FIRST_GROUP = 2
    NEXT_GROUP = 3
    SAME_GROUP = 4
    NEXT_ROUND = 5
    SAME_ROUND = 6


Share = data.StructLayout({"each": range(SUMS + 1), "extra": range(LOGICAL_CORES)})
"""One turn's channels: every active core takes `each`, and the first `extra` take one more."""
ROUND_CHANNELS = range(LOGICAL_CORES * SUMS + 1)

Banks = data.StructLayout({"bank": 1, "both": 1, "dual": 1})
"""Where a work unit's sums lie. With `dual`, odd slots lie in the upper half of the lanes."""

Step = data.StructLayout(
    {
        "kind": Kind,
        "seek": Seek,
        "turn": range(LOGICAL_CORES),
        "share": Share,
        "banks": Banks,
        "one_core": 1,
        "core": range(LOGICAL_CORES),
        "member": 5,
        "paired": 1,
        "last_tap": 1,
        "last_unit": 1,
        "pixels": LANE + 1,
    }
)
"""One thing for every core to do. With `one_core`, only `core` acts, for its channel `member`.
`pixels` is how many useful MACs each weight of the step makes."""

Patch = data.StructLayout({"rows": LANE, "columns": LANE, "width_log2": 4})
"""The live part of a work unit. Pixel (y, x) is in lane (y << `width_log2`) + x."""

FillTag = data.StructLayout({"ones": 1, "extra": 1, "first": 1, "last": 1})
"""`first` and `last` bracket the reads of one window. `extra` marks the second tap of a pair."""

Tap = data.StructLayout(
    {
        "group": GROUP,
        "channel": CHANNEL,
        "y": POSITION,
        "x": POSITION,
        "patch": Patch,
        "tag": FillTag,
    }
)
"""The input under a work unit for one tap, or with `ones`, 1.0 in every lane."""

Unit = data.StructLayout(
    {
        "group": GROUP,
        "channel": CHANNEL,
        "y": SIZE,
        "x": SIZE,
        "patch": Patch,
        "channels": ROUND_CHANNELS,
        "share": Share,
        "banks": Banks,
    }
)


def uses_window(kind: Expr) -> Expr:
    return (kind == Kind.BIAS) | (kind == Kind.TAP) | (kind == Kind.SUM_BIAS)


def channels_of(share: Expr, core: int, cores_log2: Expr) -> Expr:
    is_active = cores_log2 >= core.bit_length()
    return Mux(is_active, share.each, 0) + (core < share.extra)


class ChannelOwner:
    """Follows a turn's channels in order: `core` has the present one, as its channel `member`."""

    def __init__(self, m: Module, share: Expr) -> None:
        self._m = m
        self.core = Signal(range(LOGICAL_CORES), name="core")
        self.member = Signal(range(SUMS), name="member")
        has_extra = self.core < share.extra
        is_last = Mux(has_extra, self.member == share.each, self.member + 1 == share.each)
        self._ends_core = wire(m, "ends_core", is_last)

    def step(self, ends_turn: Expr) -> None:
        self._m.d.sync += [
            self.core.eq(Mux(ends_turn, 0, self.core + self._ends_core)),
            self.member.eq(Mux(ends_turn | self._ends_core, 0, self.member + 1)),
        ]


def sum_address(banks: Expr, slot: Expr) -> Expr:
    return (slot >> banks.dual)[:5] ^ banks.bank.shift_left(4)


def bank_mask(banks: Expr) -> Expr:
    return Mux(banks.both, 0b11, 1 << banks.bank)
