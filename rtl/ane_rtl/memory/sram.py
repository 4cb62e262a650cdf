"""The large memories."""

from amaranth.lib.memory import Memory

UNINITIALISED = "uninitialised"
"""The attribute that marks such a memory for the Verilog exporter."""


def sram(width_bytes: int, depth: int) -> Memory:
    """A memory whose contents at power-up are undefined, as is a byte that is read in the cycle in
    which it is written. Synthesis would otherwise put a bypass behind each block RAM."""
    if width_bytes < 1 or depth < 1:
        raise ValueError(f"width and depth must be at least 1, not {width_bytes} and {depth}")
    return Memory(
        shape=8 * width_bytes, depth=depth, init=[], attrs={UNINITIALISED: 1, "no_rw_check": 1}
    )
