"""Rounding of sizes, and the limits on them. docs/compiler.md states each."""

import math
from collections.abc import Iterable

from ane_arch.errors import InputError

LINE = 64
"""Rows in DRAM, and the parts of a kernel stream, are padded to this many bytes."""
PAGE = 16 << 10
"""Buffers are mapped in pages of this many bytes."""
MEMORY_LIMIT = 2 << 30
"""Bytes of a file, an archive's members, a tensor, or a program's buffers together."""
WEIGHTS_LIMIT = 2 * MEMORY_LIMIT
"""Bytes read from a model's weight files, which may hold FP32."""
UNPACKED_BYTES, UNPACKED_PER_BYTE = 32 << 20, 16
"""An `.anez` that was compressed may unpack to so many bytes, and so many for each of its own."""
RANK_LIMIT = 32
"""Axes of a tensor."""
NODE_LIMIT = 100_000
"""A model's nodes once its functions are inlined, and the operations that they become."""
NESTING_LIMIT = 64
"""Functions that call functions, and brackets within brackets."""
FOLDED_ELEMENTS, FOLDED_PER_STORED = 1 << 26, 16
"""Constants computed while compiling have so many elements, and so many more for each stored."""
FOLDED_TERMS = 32
"""So many multiply-adds on constants count as one such element."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def check_memory(size: int, what: str, limit: int = MEMORY_LIMIT) -> None:
    """Refuse `size` bytes, before anything is allocated, if they are over the limit."""
    if size > limit:
        raise InputError(f"{what} needs {size:,} bytes; the limit is {limit >> 30} GiB")


def check_tensor(shape: Iterable[int], what: str) -> None:
    """Its rank, and `check_memory` for FP16 elements."""
    lengths = list(map(int, shape))
    if len(lengths) > RANK_LIMIT:
        raise InputError(f"{what} has {len(lengths)} axes; the limit is {RANK_LIMIT}")
    check_memory(2 * math.prod(lengths), what)
