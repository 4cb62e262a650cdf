"""A test cannot drop out of the suite unnoticed."""

import subprocess
import sys
from pathlib import Path

_TESTS = """
import pytest
def test_offline(): pytest.skip("cannot fetch a model")
def test_at_will(): pytest.skip("not today")
@pytest.mark.skipif(True, reason="nor tomorrow")
def test_marked(): pass
"""


def test_only_a_listed_reason_lets_a_test_skip(tmp_path):
    (tmp_path / "test_some.py").write_text(_TESTS)
    (tmp_path / "test_all.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    options = ["-p", "tb.skips", "-q", "--continue-on-collection-errors", "--rootdir", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tmp_path],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 skipped, 2 errors" in done.stdout and "not today" in done.stdout
