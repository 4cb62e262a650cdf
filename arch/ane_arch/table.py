"""The 43-halfword record behind a table activation.

The layout is a reading of ten tables from Apple's compiler (`compiler`); that the knots are
interpolated linearly is `silicon` (eiln.github.io/posts/ane.html).
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ane_arch.errors import InputError
from ane_arch.fields import COMPILER, Field, Registers

SEGMENTS = 32
WORDS = 43
PADDED_BYTES = 128

LOW_LIMIT, HIGH_LIMIT, LOW_OUTPUT, HIGH_OUTPUT = range(4)
KNOTS = range(4, 4 + SEGMENTS + 1)
LOW_SLOPE, LOW_INTERCEPT, HIGH_SLOPE, HIGH_INTERCEPT, RESOLUTION, CONTROL = range(KNOTS.stop, WORDS)


class TableMode(IntEnum):
    FROM_ZERO = 0
    CENTRED = 1
    TO_ZERO = 2
    FRACTION = 3
    INTEGER = 4
    SQRT = 5
    RSQRT = 6
    RECIPROCAL = 7
    LOG2 = 9
    EXP2 = 10


class Negative(IntEnum):
    """What a negative input does to the result. 2 acts as 0 (`ours`)."""

    KEEP = 0
    NEGATE = 1
    ZERO = 3


class Control(Registers):
    """The last word of the record."""

    mode = Field(0, 3, 0, COMPILER, "How the input becomes a position", enum=TableMode)
    absolute = Field(0, 5, 5, COMPILER, "Take the absolute value first")
    negative = Field(0, 7, 6, COMPILER, "The rule for negative inputs", enum=Negative)


@dataclass(frozen=True)
class Table:
    words: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.words) != WORDS:
            raise InputError(f"a table has {WORDS} words, not {len(self.words)}")

    @classmethod
    def build(
        cls,
        knots: Sequence[float],
        *,
        mode: TableMode,
        resolution: int,
        limits: tuple[float, float] = (-np.inf, np.inf),
        outputs: tuple[float, float] = (-np.inf, np.inf),
        low_line: tuple[float, float] = (0, 0),
        high_line: tuple[float, float] = (0, 0),
        absolute: bool = False,
        negative: Negative = Negative.KEEP,
    ) -> "Table":
        """Knots are 2 ** -resolution apart; each line is a slope and an intercept."""
        values = np.array([*limits, *outputs, *knots, *low_line, *high_line], np.float16)
        control = Control(mode=mode, absolute=absolute, negative=negative)
        return cls((*values.view(np.uint16).tolist(), resolution & 0xFFFF, control.words[0]))

    @classmethod
    def from_hex(cls, text: str) -> "Table":
        return cls(tuple(int(word, 16) for word in text.split()))

    @classmethod
    def unpack(cls, raw: bytes) -> "Table":
        return cls(struct.unpack_from(f"<{WORDS}H", raw))

    def pack(self) -> bytes:
        return struct.pack(f"<{WORDS}H", *self.words).ljust(PADDED_BYTES, b"\0")

    @property
    def resolution(self) -> int:
        word = self.words[RESOLUTION]
        return word - (word >> 15 << 16)

    @property
    def control(self) -> Control:
        return Control({0: self.words[CONTROL]})
