"""The errors that every package raises."""


class InputError(ValueError):
    """A file, an array or a setting that cannot be used. The message names the cause."""


class ToolError(RuntimeError):
    """A program that the simulation needs is missing, or failed."""


class BusError(RuntimeError):
    """The engine refused a register access, or misbehaved on a bus."""
