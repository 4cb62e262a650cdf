"""The large memories."""

from amaranth.lib.memory import Memory

UNINITIALISED = "uninitialised"


def sram(width_bytes: int, depth: int) -> Memory:
    """A memory whose contents at power-up are undefined."""
    return Memory(shape=8 * width_bytes, depth=depth, init=[], attrs={UNINITIALISED: 1})
