"""Set-up, `make sim` and its traces."""

import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from pywellen import Waveform

from ane_arch.formats.anec import write_anec
from ane_golden import mac
from ane_rtl.verilog.export import Exporter
from ane_sim.traces.trace import CYCLE, Trace
from ane_sim.traces.view import Group
from tb import summary
from tb.programs.examples import convolutions, normal
from tb.rtl import benches

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("missing", ["python3", "g++", "perl"])
def test_a_missing_prerequisite_is_named_at_once(tmp_path, missing):
    for program in {"python3", "g++", "perl"} - {missing}:
        (tmp_path / program).symlink_to(shutil.which(program))
    command = [shutil.which("make"), "-C", ROOT, "sim"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode and f"{missing} is not on PATH" in done.stderr


def test_make_looks_for_the_users_compiler():
    command = ["make", "-C", ROOT, "prerequisites"]
    done = subprocess.run([*command, "CXX='no such++' -O1"], capture_output=True, text=True)
    assert done.returncode and "no such++ is not on PATH" in done.stderr


def test_ctrl_c_during_elaboration_leaves_no_warnings(recwarn):
    class Interrupted(wiring.Component):
        def elaborate(self, platform):
            m = Module()
            m.submodules.never_reached = Module()
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        Exporter().convert(Interrupted({}), "top")
    gc.collect()
    assert not recwarn


@pytest.mark.parametrize("through", [lambda x: x[5] + x[:4], lambda x: x.bit_select(x[6:], 7)])
def test_export_refuses_a_combinational_loop_through_any_bit_of_a_word(through):
    class Looped(wiring.Component):
        x: wiring.Out(8)

        def elaborate(self, platform):
            m = Module()
            m.d.comb += self.x[5].eq(through(self.x)[3])
            return m

    with pytest.raises(Exception, match="Combinational cycle detected"):
        Exporter().convert(Looped(), "top")


@pytest.mark.parametrize("selection", ["", "mak"])
def test_selecting_no_bench_fails(selection):
    with pytest.raises(SystemExit, match="selects no bench; choose from "):
        summary.main(["--only", selection])


def test_selecting_no_test_fails(monkeypatch):
    monkeypatch.setenv("COCOTB_TEST_FILTER", "no_such_test")
    assert summary.main(["--only", "accumulator"]) == 1


def test_a_wrong_expectation_fails(tmp_path, monkeypatch, capsys):
    change = f"import {mac.__name__} as mac\nmac.read_out = lambda sums: sums.value * 0.0\n"
    (tmp_path / "sitecustomize.py").write_text(change)
    monkeypatch.syspath_prepend(tmp_path)
    assert summary.main(["--only", "accumulator"]) == 1
    assert "FAIL" in capsys.readouterr().out


def assert_layout_is_in(trace):
    """Gives the time of the clock's last change."""
    waves, signals = Waveform(str(trace)), {}
    for variable in waves.all_vars():
        width = 1 if variable.var_type in ("Real", "Int") else variable.bitwidth
        signals[variable.full_name + (f"[{width - 1}:0]" if width > 1 else "")] = variable
    layout = [
        line for line in trace.with_suffix(".gtkw").read_text().splitlines() if line[0].isalpha()
    ]
    assert layout and [name for name in layout if name not in signals] == []
    assert [name for name in signals if "$" in name.removeprefix("$rootio")] == []
    return max(time for time, _ in signals["ane.clk"].signal)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.regress] * (n != "accumulator")) for n in benches.BENCHES],
)
def test_a_bench_writes_a_trace_and_its_layout(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr(summary, "WAVES_FOLDER", tmp_path)
    assert summary.main(["--only", name, "--waves"]) == 0
    assert f"gtkwave {tmp_path / name}.fst {tmp_path / name}.gtkw" in capsys.readouterr().out
    assert assert_layout_is_in(tmp_path / f"{name}.fst") > 0
    layout, trace = import_module(benches.BENCHES[name]).WAVES, Trace(tmp_path / f"{name}.fst")
    assert trace.groups == {k: list(x.rows) for k, x in layout.items() if isinstance(x, Group)}
    assert all(next(trace.events(group), None) for group in trace.groups)


def interrupt(command, cwd, wait):
    """Ctrl-C, once `wait(process)` has returned. Gives the status and the output."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A test run in the background would pass on that it ignores the signal.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=cwd, env=environment, process_group=0, **options) as process:
        wait(process)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    return process.returncode, output


@pytest.mark.regress
def test_ctrl_c_leaves_a_readable_trace_of_a_bench(tmp_path):
    trace = tmp_path / summary.WAVES_FOLDER / "lut.fst"
    command = [sys.executable, "-m", "tb.summary", "--only", "lut", "--waves"]

    def for_some_cycles(process):
        while not (trace.exists() or any(trace.parent.glob("openane-draft-*/*"))):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        time.sleep(5)  # A bench opens its trace before it starts Python.

    status, output = interrupt(command, tmp_path, for_some_cycles)
    assert status and "gtkwave" in output
    assert assert_layout_is_in(trace) > 0


@pytest.mark.parametrize("config", ["small", pytest.param("m1", marks=pytest.mark.regress)])
def test_run_with_waves_to_the_end_and_interrupted(tmp_path, command, config):
    def arguments(shape, channels, trace):
        (tmp_path / "conv.anec").write_bytes(write_anec(convolutions(shape, channels).finish()))
        np.save(tmp_path / "x.npy", normal(*shape))
        inputs = ["--input", tmp_path / "x.npy", "--config", config]
        return ["run", tmp_path / "conv.anec", *inputs, "--waves", tmp_path / trace]

    status, _, err = command(*arguments((1, 4, 6, 9), [5], "short.fst"))
    assert status == 0 and "gtkwave" in err
    assert_layout_is_in(tmp_path / "short.fst")
    reported = []

    def for_progress(process):
        counts = filter(None, (re.search(r"done: ([1-9][\d,]*)", line) for line in process.stdout))
        reported.append(int(next(counts)[1].replace(",", "")))

    long_run = [sys.executable, "-m", "openane", *arguments((1, 256, 64, 64), [512], "long.fst")]
    status, output = interrupt(long_run, tmp_path, for_progress)
    assert status == 130 and "gtkwave" in output
    assert assert_layout_is_in(tmp_path / "long.fst") >= reported[0] * CYCLE
