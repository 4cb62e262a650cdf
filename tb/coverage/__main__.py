"""`make coverage`: runs the whole-engine tests with counters on, and fails on a hole."""

import argparse
import ctypes
import itertools
import shutil
import sys
import uuid
from collections import ChainMap, Counter
from pathlib import Path
from unittest import mock

import pytest

from ane_sim import native
from docs.tables import publish
from tb import one_engine
from tb.coverage import instrument
from tb.coverage.counts import WAIVERS, read_counts, waiver_of
from tb.sim.platform import jobs

FOLDER = Path("build/coverage")
DESIGNS = {
    "engine": (
        *(one_engine.CONFIG, one_engine.SUITE),
        # These would take longer than all the others together.
        "not corrupted and not any_moment and not (size_of_kmem and not 700)",
    ),
    "platform": (
        *(jobs.CONFIG, ["tb/sim/platform"]),
        # These need the probe, whose noise after a loss of power would count as toggles.
        "not scrambled and not energy and not governor and not nanoseconds and not its_tasks",
    ),
}
"""Each with its configuration, its tests, and which of those are run."""
KINDS = ("functional", "line", "toggle")


def run_tests(library, config, folder, arguments):
    """On the counting design. Each engine saves its counts as it closes."""
    save, close = ctypes.CDLL(str(library)).ane_save_coverage, native.NativeEngine.close

    def save_and_close(engine):
        if engine.chip.handle:
            save(ctypes.c_void_p(engine.chip.handle), bytes(folder / f"{uuid.uuid4()}.dat"))
        close(engine)

    plugins = [] if config.platform else [one_engine.OneEngine(lambda *_, **__: library)]
    with (
        mock.patch.object(native.NativeEngine, "close", save_and_close),
        mock.patch.object(native, "build_engine", return_value=library),
    ):
        return pytest.main(["--quiet", *arguments], plugins=plugins)


def count(name, added):
    """Gives whether a test failed, and the counts. With `added` tests, the last counts stay."""
    config, tests, selection = DESIGNS[name]
    library, folder = instrument.library(config), FOLDER / name
    source, copy = library.with_name(instrument.SOURCE).read_text(), folder / instrument.SOURCE
    if added is None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        copy.write_text(source)
    elif not copy.exists() or copy.read_text() != source:
        sys.exit("there are no counts of this design to add to")
    else:
        tests = [test for test in added if ("sim/platform" in test) == config.platform]
    failed = tests and run_tests(library, config, folder, ["-k", selection, *tests])
    return failed, read_counts(folder.glob("*.dat"), source)


def report(counts):
    """Prints the holes and the waivers, and gives how many holes are unexplained."""
    holes = {item: waiver_of(item) for item, hits in sorted(counts.items()) if not hits}
    unexplained = [item for item, waiver in holes.items() if not waiver]
    for (kind, block, name), items in itertools.groupby(unexplained, lambda item: item[:3]):
        places = (item.detail or str(item.number) for item in items if kind != "functional")
        print(f"{kind} hole: {block} {name}", *places)

    used = {waiver[1] for waiver in holes.values() if waiver}
    sizes = Counter(waiver[0] for waiver in holes.values() if waiver)
    for name, waiver in WAIVERS.items():
        print(f"{sizes[name]:>6} waived: {waiver['reason']}")
        for pattern in (p for kind in KINDS for p in waiver.get(kind, ()) if p not in used):
            print(f"{'':>7}no longer needed: {pattern}")
    return len(unexplained)


def totals(counts):
    for kind in KINDS:
        holes = [item for item, hits in counts.items() if item.kind == kind and not hits]
        total, waived = (
            sum(item.kind == kind for item in counts),
            sum(map(bool, map(waiver_of, holes))),
        )
        yield [kind, *(f"{n:,}" for n in (total, total - len(holes), waived, len(holes) - waived))]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", nargs="*", metavar="TEST", help="add these to the last counts")
    options = parser.parse_args(arguments)
    failures, counts = zip(*(count(name, options.add) for name in DESIGNS), strict=True)
    unexplained = report(both := ChainMap(*counts))
    publish("`make coverage`", ["Kind", "Points", "Hit", "Waived", "Unexplained"], totals(both))
    return int(bool(unexplained or any(failures)))


if __name__ == "__main__":
    sys.exit(main())
