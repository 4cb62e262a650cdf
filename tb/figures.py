"""A pytest plug-in for tests that measure a row of docs/results.md."""

import pytest

from docs import tables


def pytest_addoption(parser):
    parser.addoption("--publish", action="store_true", help="write the figures to results.md")


@pytest.fixture
def figures(record_property):
    """Takes a row's cells. The first is its name, by which the page must know it."""

    def record(*cells):
        print(*cells, sep=" | ")
        tables.with_row(cells)
        record_property("figures", cells)

    return record


def pytest_terminal_summary(terminalreporter, config):
    """One process writes the page, and only from tests that passed."""
    for report in terminalreporter.stats.get("passed", ()) if config.getoption("publish") else ():
        for name, cells in report.user_properties:
            if name == "figures":
                tables.publish_row(cells)
