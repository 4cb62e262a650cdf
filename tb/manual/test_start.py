"""`make sim` installs little, and is never silent for long."""

import subprocess
import time

import pytest

from tb import summary
from tb.manual.pages import ROOT


@pytest.mark.parametrize(
    ("targets", "extras"),
    [([], "benches,onnx"), (["sim"], "benches,onnx"), (["sim", "test"], "dev,fpga")],
)
def test_what_make_installs(targets, extras):
    command = ["make", "-C", ROOT, "--dry-run", "--always-make", *targets]
    planned = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (install,) = (line for line in planned.splitlines() if "pip install" in line)
    assert f"'.[{extras}]'" in install


def test_a_long_check_keeps_saying_so(monkeypatch, capsys):
    monkeypatch.setattr(summary, "LONGEST_SILENCE", 0.01)
    said = []

    def check():
        deadline = time.monotonic() + 10
        while len(said) < 3 and time.monotonic() < deadline:
            said.extend(capsys.readouterr().err.splitlines())
            time.sleep(0.01)
        return summary.Row(True, "", "")

    assert summary.attempt("mac", check).passed
    assert said[0] == "mac: building and running" and said[2].startswith("mac: still building")
    assert capsys.readouterr().err.splitlines()[-1].startswith("mac: passed in")
