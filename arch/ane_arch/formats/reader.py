"""Bounds-checked reads from the bytes of a container file."""

import struct
from typing import Any

from ane_arch.errors import InputError


def take(raw: bytes, offset: int, length: int, what: str) -> memoryview:
    """Not a copy, as a file may name the same bytes any number of times."""
    if offset + length > len(raw):
        raise InputError(
            f"truncated: {what} at byte {offset} needs {length} bytes, "
            f"but the file ends at {len(raw)}"
        )
    return memoryview(raw)[offset : offset + length]


def unpack(raw: bytes, offset: int, layout: str, what: str) -> tuple[Any, ...]:
    """Little-endian values, in the notation of `struct`."""
    return struct.unpack("<" + layout, take(raw, offset, struct.calcsize("<" + layout), what))


def text(raw: bytes, offset: int, what: str) -> str:
    """A string that ends in a zero byte."""
    end = raw.find(b"\0", offset)
    if end < 0:
        raise InputError(f"truncated: {what} at byte {offset} has no end")
    return raw[offset:end].decode(errors="replace")
