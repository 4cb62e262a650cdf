import numpy as np
import pytest
from pywellen import Waveform

import openane
from ane_arch.formats.anec import write_anec
from tb.openane.workloads import SMALL, chained
from tb.programs.examples import normal

RUN = ("run", "four.anec", "--input", "x.npy", "--config", "small")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "four.anec").write_bytes(write_anec(chained()))
    np.save("x.npy", normal(1, 4, 6, 9))


def busy_cycles(trace):
    """Those in the trace in which a job runs, and the counts of its ended tasks in them."""
    signals = {variable.full_name: variable for variable in Waveform(trace).all_vars()}
    clock, running, done = (
        signals[f"ane.{name}"].signal
        for name in ("clk", "runner.running", "runner.job__tasks_done")
    )
    times = [time for time, level in clock if level and running.value_at(time)]
    return len(times), {done.value_at(time) for time in times}


@pytest.mark.parametrize(("task", "span"), [(0, 0), (1, 1), (2, 1), (3, 2)])
def test_the_trace_holds_the_task_or_its_chained_pair(command, task, span):
    wanted = openane.profile(chained(), config=SMALL).tasks[span]
    status, out, _ = command(*RUN, "--waves", "one.fst", "--trace-task", task)
    assert status == 0 and "agree on every bit" in out
    cycles, ended = busy_cycles("one.fst")
    assert min(ended) == wanted.tasks.start and max(ended) <= wanted.tasks.stop
    assert cycles == pytest.approx(wanted.cycles, abs=4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--waves one.fst --trace-task 4", "there is no task 4; the program has 0 to 3"),
        ("--waves one.fst --trace-task -1", "there is no task -1"),
        ("--trace-task 1", "needs a file for the waves"),
        ("--waves x.npy", "would overwrite x.npy"),
    ],
)
def test_refusals_keep_the_last_trace(tmp_path, command, arguments, cause):
    (tmp_path / "one.fst").write_text("earlier")
    status, out, err = command(*RUN, *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert (tmp_path / "one.fst").read_text() == "earlier"
