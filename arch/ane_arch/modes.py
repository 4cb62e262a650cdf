"""The values of the mode fields."""

from enum import IntEnum


class TaskType(IntEnum):
    NE = 0
    POOL = 1
    UNARY = 2
    BINARY = 3
    OFFSET_GAIN = 4
    UNARY_REDUCE = 5
    BINARY_REDUCE = 6


TWO_SOURCES = (TaskType.BINARY, TaskType.OFFSET_GAIN, TaskType.BINARY_REDUCE)
BINARY_TYPES = (TaskType.BINARY, TaskType.BINARY_REDUCE)
REDUCING = (TaskType.UNARY_REDUCE, TaskType.BINARY_REDUCE)
"""These reduce each channel to one pixel."""
WINDOWED = (TaskType.NE, TaskType.POOL)
"""These read a window for each output, and have an output size of their own."""


class Format(IntEnum):
    UINT8 = 0
    INT8 = 1
    FP16 = 2

    @property
    def dtype(self) -> str:
        return ("uint8", "int8", "float16")[self]

    @property
    def size(self) -> int:
        return 2 if self is Format.FP16 else 1


class Route(IntEnum):
    """Where a source comes from, or where a result goes."""

    RESIDENT = 0
    KEPT = 1
    """By DMA, and left whole in L2. Sources only."""
    DRAM = 2
    CHAIN = 3
    """Streamed from the task before, or into the task after."""


BY_DMA = (Route.KEPT, Route.DRAM)


class NeOp(IntEnum):
    SUM = 0
    PRODUCT = 2
    MAXIMUM = 3
    BYPASS = 4


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    TABLE = 2


class Padding(IntEnum):
    """What a window reads outside the whole input."""

    ZERO = 0
    LOWEST = 1
    """Minus infinity (`ours`: zero fits Apple's output too). The NE's sums and products read 0."""
    EDGE = 2
    """The nearest element."""


class PeOp(IntEnum):
    ADD = 0
    MULTIPLY = 1
    MAXIMUM = 2
    MINIMUM = 3
    SQUARED_SUM = 4


class PeCondition(IntEnum):
    NONE = 0
    ABSOLUTE = 1


class SecondSource(IntEnum):
    ABSENT = 0
    PLAIN = 2
    NEGATED = 3


class Reduction(IntEnum):
    SUM = 0
    MAXIMUM = 2
    MINIMUM = 3


class Finish(IntEnum):
    NONE = 0
    RECIPROCAL = 1
    RSQRT = 2


INTERLEAVES = (0, 1, 2, 4, 8)
"""0 acts as 1."""
PALETTE_BITS = (1, 2, 4, 8)
STEPS = (1, 2)
"""Strides and output phases."""
BINARY_POINTS = (0, 28)
"""The two values in Apple's output. Neither changes a result."""

ONE = 0x3C00
"""1.0 in FP16."""
SINGLE_ONE = 0x3F800000
"""1.0 in FP32."""
