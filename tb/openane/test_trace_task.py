import numpy as np
import pytest
from pywellen import Waveform

import openane
from ane_arch.formats.anec import write_anec
from tb.openane.workloads import SMALL, chained, three_layers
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


def test_a_profile_traces_and_compares_and_its_figures_stay(command):
    plain = openane.profile(chained(), config=SMALL)
    options = "--config small --compare --waves one.fst --trace-task 2"
    status, out, err = command("profile", "four.anec", *options.split())
    assert status == 0 and "agree on every bit" in out and "gtkwave one.fst" in err
    assert f"{plain.total.cycles:,} cycles" in out
    assert busy_cycles("one.fst")[0] == pytest.approx(plain.tasks[1].cycles, abs=4)


@pytest.mark.parametrize("task", [None, 1, 4, 7])
def test_a_device_traces_all_its_jobs_or_one_task_of_them(task):
    program = openane.compile(three_layers(), config=SMALL)
    with openane.Device("rtl", SMALL, waves="all.fst", trace_task=task) as device:
        jobs = [device.submit(program, {"x": normal(1, 4, 8, 8)}) for _ in range(3)]
    cycles, _ = busy_cycles("all.fst")
    if task is None:
        assert cycles == sum(job.result().cycles for job in jobs)
    else:
        assert cycles == pytest.approx(
            openane.profile(program, config=SMALL).tasks[1].cycles, abs=4
        )


def test_a_device_says_that_the_task_to_trace_never_came():
    with pytest.raises(openane.InputError, match="no task 0 was traced: 0 were run"):
        openane.Device("rtl", SMALL, waves="all.fst", trace_task=0).close()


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
