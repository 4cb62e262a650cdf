"""A trace of the RTL, and its layout, as output files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ane_sim import waves
from openane.io import output


def files_of(trace: Path) -> list[Path]:
    """A stream has no folder for a layout."""
    output.check([trace])
    return [trace] if output.is_stream(trace) else [trace, waves.layout_path(trace)]


def check(trace: Path) -> None:
    output.check_name(trace, ".fst")
    output.check(files_of(trace))


@contextmanager
def tracing(trace: Path) -> Iterator[Path]:
    """Gives the path for the simulator to write to."""
    layouts = files_of(trace.absolute())[1:]
    with output.writing(trace) as draft:
        yield draft
    for layout in layouts:
        output.write(layout, waves.layout_text(waves.ENGINE_LAYOUT).encode())
