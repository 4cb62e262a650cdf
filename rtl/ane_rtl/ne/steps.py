"""The words in which the schedule talks to the cores, the window and the drain."""

from amaranth import Module, Mux
from amaranth.lib import data, enum

from ane_arch.config import LOGICAL_CORES
from ane_rtl.layouts import CHANNEL, GROUP, POSITION, SIZE
from ane_rtl.lib.logic import Expr, minimum, wire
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


Share = data.StructLayout({"each": 6, "total": 10})
"""One turn of a round: cores take `each` channels, in order, until `total` are taken."""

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
        "share": Share,
        "banks": Banks,
    }
)


def uses_window(kind: Expr) -> Expr:
    return (kind == Kind.BIAS) | (kind == Kind.TAP) | (kind == Kind.SUM_BIAS)


def channels_of(m: Module, share: Expr, core: Expr) -> Expr:
    left = wire(m, "channels_left", share.total - share.each * core)
    return wire(m, "channels", Mux(left < 0, 0, minimum(left, share.each)), len(share.each))


def sum_address(banks: Expr, slot: Expr) -> Expr:
    return (slot >> banks.dual)[:5] ^ banks.bank.shift_left(4)


def bank_mask(banks: Expr) -> Expr:
    return Mux(banks.both, 0b11, 1 << banks.bank)
