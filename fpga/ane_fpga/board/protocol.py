"""What the host and the board say to each other over the serial line.

A request is a command byte, a 32-bit address and a byte with the number of words minus one; words
follow a WRITE. The answer is the words of a READ, then a status byte. All is little-endian.
"""

import zlib
from enum import IntEnum

from ane_arch.config import NAMED, Config
from ane_arch.fields import OURS, Field, Registers

BAUD = 2_000_000
CLOCK_HZ = NAMED["ulx3s"].clock_mhz * 1_000_000
MOST_WORDS = 256
SILENCE_BITS = 1 << 17
"""After so many bit times of silence (66 ms), the board drops a request that is not complete."""


class Command(IntEnum):
    READ = ord("R")
    WRITE = ord("W")
    ZERO = ord("Z")


class Status(IntEnum):
    DONE = ord("+")
    REFUSED = ord("-")


RAM_BASE = 0x4000_0000
"""Addresses below this are the engine's registers."""
RAM_PAGES = 8
PAGE_TABLE = 0x8000_0000
"""A word for each page of the RAM, write-only."""
IDENTITY = 0xC000_0000


class PageEntry(Registers):
    """Plays the IOMMU: an access of the engine's that no entry maps is a bus error."""

    mapped = Field(0, 0, 0, OURS, "The entry counts")
    writable = Field(0, 1, 1, OURS, "The engine may write the page")
    page = Field(0, 31, 14, OURS, "The device address of this page of the RAM, in pages")


def identity(config: Config) -> int:
    """Tells an engine from those that would refuse other programs, or count differently."""
    sizes = (config.cores, config.lanes, config.kmem_bytes, config.l2_bytes)
    return zlib.crc32(repr((*sizes, config.int8_macs, config.palettes)).encode())
