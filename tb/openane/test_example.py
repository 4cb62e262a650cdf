"""`openane example`. tb/test_docs.py runs the commands that it prints."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import openane
from openane.samples import digits

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_network_knows_digits_that_it_has_not_seen(command):
    status, out, _ = command("example", "-o", "new/folder", "--json")
    written = json.loads(out)
    assert status == 0 and not written["left_out"]
    assert sorted(written["files"]) == sorted(map(str, Path("new/folder").iterdir()))
    images, labels = digits.drawn(100, seed=3)
    program = openane.compile("new/folder/digits.onnx", shapes={"image": images.shape})
    assert (program.run({"image": images}).outputs["digit"] == labels).sum() >= 95
    (run,) = (line for line in written["commands"] if " run new/folder/digits.onnx" in line)
    words = shlex.split(run)
    assert "'digit' (1,) int64: [7]" in command(*words[words.index("run") :])[1]


def test_the_convolution_needs_no_extra_and_no_path():
    absent = "import sys; sys.modules.update(onnx=None, PIL=None, threadpoolctl=None)"
    script = f"{absent}; from openane.cli import main; sys.exit(main(sys.argv[1:]))"
    options = {"capture_output": True, "text": True, "env": os.environ | {"PATH": os.defpath}}
    start = [sys.executable, "-c", script, "example", "-o", "it's $(touch here) a=b"]
    both, one = (subprocess.run(start + name, **options) for name in ([], ["digits"]))
    assert (both.returncode, one.returncode) == (0, 2)
    assert "digits is left out" in both.stderr and "openane[onnx]" in one.stderr
    first = subprocess.run(both.stdout.splitlines()[0], shell=True, **options)
    assert "tasks 1," in first.stdout and os.listdir() == [start[-1]]


@pytest.mark.parametrize("folder", ["-x", "~", "a b", "x=y", "é"])
def test_any_folder_is_printed_so_that_it_is_found(command, folder):
    words = shlex.split(openane.example("conv", folder).commands[0])
    assert command(*words[words.index("run") :], "--output", "y.npz")[0] == 0
    (y,) = np.load("y.npz").values()
    assert y.shape == (1, 16, 8, 16) and y.min() == 0 < y.max()


def test_a_second_time_changes_nothing():
    before = {path: path.stat().st_mtime_ns for path in openane.example("conv").files}
    assert {path: path.stat().st_mtime_ns for path in openane.example("conv").files} == before


@pytest.mark.parametrize(
    "make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("elsewhere")]
)
def test_nothing_is_written_where_a_name_is_taken(command, make):
    make(Path("x.npy"))
    status, out, error = command("example", "conv", "-o", ".")
    assert (status, out) == (2, "") and "would overwrite x.npy" in error
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    ("name", "folder", "cause"),
    [
        ("cnn", ".", "choose from conv, digits"),
        ("conv", "two\nlines", "one line"),
        ("conv", "file", "not a folder"),
        ("conv", "file/below", "Not a directory"),
    ],
)
def test_a_refusal_names_its_cause(name, folder, cause):
    Path("file").touch()
    with pytest.raises(openane.InputError, match=cause):
        openane.example(name, folder)
