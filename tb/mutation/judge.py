"""Runs one bench, suite or test on the source that Python finds, up to its first failure.

It is a process of its own, so that the source can be a mutant's. It prints a `Ruling` as JSON.
"""

import gc
import json
import os
import re
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import openane  # A mutant's copy, before pytest puts the root first on the path.
from ane_arch.errors import BusError
from ane_sim.driver import Driver
from ane_sim.tools import build, cache
from tb.one_engine import SUITE, OneEngine

SUITES = {
    "programs": SUITE,
    "idle": ["tb/sim/test_idle.py"],
    "activity": ["tb/programs/test_activity.py"],
}
"""The judges that are not cocotb benches: tests of the whole engine."""
_LONGEST_JOB = 2_000_000
_FAILED_CHECKS = (AssertionError, BusError, openane.Mismatch, pytest.fail.Exception)


class Ruling(NamedTuple):
    outcome: str
    """"caught" by a check, "survived", or "error": the design did not build, or no test ran."""
    detail: str = ""


def _by_bench(name):
    from tb.rtl import benches  # Slow to import, and a suite does not need it.

    os.environ["COCOTB_MAX_FAILURES"] = "1"
    verdict = benches.run(name)
    if verdict.passed:
        return Ruling("survived")
    if broken := re.search(r"assertion (\w+) is broken", verdict.log):
        return Ruling("caught", f"{name}: assertion {broken[1]}")
    if failed := re.search(r"\.(\w+) failed", verdict.log):
        return Ruling("caught", f"{name}: {failed[1]}")
    return Ruling("error", verdict.log[-2000:])


class _Clerk:
    """A pytest plug-in that rules on the first test that does not pass."""

    ruling = Ruling("error", "no test ran")

    def pytest_runtest_makereport(self, item, call):
        raised = call.excinfo
        if raised is None and call.when == "call":
            self.ruling = Ruling("survived")
        elif raised and not raised.errisinstance(pytest.skip.Exception):
            building = any(entry.name == _build_privately.__name__ for entry in raised.traceback)
            if raised.errisinstance(_FAILED_CHECKS) and not building:
                self.ruling = Ruling("caught", item.name)
            else:
                self.ruling = Ruling("error", raised.exconly())


def _wait_briefly(driver, cycle_limit=None, progress=None, wait=Driver.wait):
    """A mutant that hangs must not take all of a test's patience."""
    limit = _LONGEST_JOB if cycle_limit is None else min(cycle_limit, _LONGEST_JOB)
    return wait(driver, limit, progress)


def _by_suite(name):
    clerk, tests = _Clerk(), SUITES.get(name, [name])
    plugins = [OneEngine(), clerk] if name in SUITES else [clerk]
    options = ["--exitfirst", "--quiet", "--tb=no", "-p", "no:cacheprovider"]
    options += ["-m", ""] * is_test(name)  # One that is named runs, even if it is marked `regress`.
    with redirect_stdout(sys.stderr), mock.patch.object(Driver, "wait", _wait_briefly):
        pytest.main([*options, *tests], plugins=plugins)
    return clerk.ruling


def _build_privately(name, fill, what=None, shared_entry=cache.entry):
    """A mutant's design is hastily built, and must stay out of the user's cache."""
    if not name.startswith(("exports/", "builds/", "units/")):
        return shared_entry(name, fill, what)
    folder = Path(tempfile.gettempdir()) / name
    if not folder.exists():
        folder.mkdir(parents=True)
        fill(folder)
    return folder


def is_test(name):
    """Whether a judge is one test, named as pytest names it."""
    return "::" in name


def judge(name):
    # A bench spends its time in Python, and a suite in the design.
    is_suite = name in SUITES or is_test(name)
    run, build.HASTY = (_by_suite, "-Og") if is_suite else (_by_bench, "-O0")
    with mock.patch.object(cache, "entry", _build_privately):
        return run(name)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Elaboration makes millions of objects, and frees few.
    print(json.dumps(judge(sys.argv[1])))
