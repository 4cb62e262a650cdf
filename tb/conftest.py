import os

import pytest
from hypothesis import HealthCheck, settings

from openane.cli import main
from tb.figures import figures, pytest_addoption, pytest_terminal_summary  # noqa: F401  Hooks.
from tb.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401  Hooks.

# The workers already fill the machine.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,  # A mutant's judge looks for one failed assertion.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def plain_golden(monkeypatch):
    """For a test that changes the plain arithmetic: no change reaches the compiled loops."""
    monkeypatch.setattr("ane_golden.patience.LIMIT", float("inf"))


@pytest.fixture
def command(capsys):
    """Runs `openane` in this process, and gives its status, output and error output."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
