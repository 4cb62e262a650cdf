"""What became of one point."""

from dataclasses import dataclass

from openane.profiling.report import Profile
from openane.sweeping.points import Point


@dataclass(frozen=True)
class Row:
    """A point, with either its profile or the reason why it has none."""

    point: Point
    profile: Profile | None = None
    error: str | None = None
    reused: bool = False
    """The result came from the store."""
