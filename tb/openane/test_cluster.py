"""Sweeps on a Dask cluster that the test starts on the loopback interface."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import dask
import distributed
import pytest

import openane
from ane_arch.formats.anec import write_anec
from openane import Point
from openane.errors import PointFailed
from openane.sweeping import cluster
from openane.sweeping.local import Order
from openane.sweeping.store import Identity
from tb.openane.workloads import SMALL, chained, faulting, save
from tb.programs.examples import convolutions

LOOPBACK = "127.0.0.1"


def local_cluster(**options):
    return distributed.LocalCluster(
        **{"n_workers": 1, "threads_per_worker": 1, "processes": False, **options},
        protocol="tcp",
        host=LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        worker_dashboard_address=None,
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield tmp_path


def endless():
    program = convolutions((1, 256, 64, 64), [256]).finish()
    return Order(Identity.of([program], SMALL).engine, SMALL, [write_anec(program)])


def test_a_cluster_gives_the_results_and_the_failures_of_a_local_run(folder, command):
    save("net.onnx")
    (folder / "bad.anec").write_bytes(write_anec(faulting()))
    with local_cluster() as own:
        options = ("--config", "small", "--scheduler", own.scheduler_address, "--store", "kept")
        status, out, _ = command("sweep", "net.onnx", "bad.anec", *options, "--json")
        assert own.workers[0].state.executed_count == 2
    good, bad = json.loads(out)["points"]
    assert status == 1 and bad["error"].startswith("task 1 faulted with KERNEL_SHORT")
    assert good.items() >= openane.profile("net.onnx", config=SMALL).total.figures().items()


def test_progress_comes_back_and_closing_frees_the_worker():
    heard = []
    with local_cluster() as own:
        workers = cluster.Cluster(own.scheduler_address)
        closer = threading.Thread(target=workers.close)

        def tell(ended, cycles):
            heard.append((ended, cycles))
            if len(heard) == 1:
                closer.start()

        with pytest.raises(PointFailed, match="stopped"):
            workers.simulate(endless(), tell)
        closer.join()
        assert heard[0][0] == 0 < heard[0][1]
        # The only thread would still be taken.
        with distributed.Client(own) as client:
            assert client.submit(abs, -1).result(timeout=60) == 1


def test_an_adaptive_cluster_gets_tasks_before_it_has_workers(monkeypatch):
    def slow_to_compile(config):
        nonlocal delay
        delay = 2 * cluster._PATIENCE
        return chained()

    delay = 0
    monkeypatch.setattr(cluster, "monotonic", lambda: time.monotonic() + delay)
    points = Point.grid({"a": slow_to_compile}, [SMALL], {"clock_mhz": [500, 600]})
    with local_cluster(n_workers=0) as own:
        own.adapt(minimum=0, maximum=1, interval="100ms")
        rows = openane.sweep(points, scheduler=own.scheduler_address, store="kept").rows
    assert [row.profile.total.tasks for row in rows] == [range(4)] * 2


BARE_CLUSTER = f"""
import sys
sys.modules.update(openane=None, ane_arch=None)
import distributed
with distributed.LocalCluster(
    n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="{LOOPBACK}",
    dashboard_address=None, scheduler_kwargs={{"dashboard_address": "{LOOPBACK}:0"}},
    worker_dashboard_address=None,
) as own:
    print(own.scheduler_address, flush=True)
    sys.stdin.readline()
    own.scale(0)
    own.sync(own._correct_state)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.regress
def test_a_worker_needs_openane_and_the_scheduler_does_not(folder):
    async def with_a_worker():
        async with distributed.Worker(address, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0"):
            return await asyncio.to_thread(only_row)

    def only_row():
        return openane.sweep([Point("a", chained(), SMALL)], scheduler=address, store="kept").rows[
            0
        ]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen([sys.executable, "-c", BARE_CLUSTER], env=environment, **pipes) as bare:
        address = bare.stdout.readline().strip()
        assert "the Dask worker lacks this OpenANE" in only_row().error
        print(file=bare.stdin, flush=True)
        bare.stdout.readline()
        assert asyncio.run(with_a_worker()).profile.total.tasks == range(4)


def test_a_cluster_without_workers_and_a_bad_address_are_named(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE", 0)
    points = [Point("a", chained(), SMALL)]
    with local_cluster(n_workers=0) as own, pytest.raises(openane.ToolError, match="no worker"):
        openane.sweep(points, scheduler=own.scheduler_address, store="kept")
    with pytest.raises(openane.ToolError, match="cannot reach a Dask scheduler at"):
        openane.sweep(points, scheduler=f"nonsense://{LOOPBACK}:1", store="kept")


@pytest.mark.regress
def test_a_worker_that_dies_fails_its_point_only():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(processes=True) as own,
        closing(cluster.Cluster(own.scheduler_address)) as workers,
    ):
        doomed = [own.workers[0].pid]
        with pytest.raises(PointFailed, match="each Dask worker that took this point died"):
            workers.simulate(endless(), lambda *_: doomed and os.kill(doomed.pop(), signal.SIGKILL))
        order = endless()._replace(jobs=[write_anec(chained())])
        assert workers.simulate(order, lambda *_: None)[-1]["tasks"] == 4


@pytest.mark.regress
def test_a_scheduler_that_goes_away_fails_the_point():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        local_cluster(processes=True) as own,  # A worker in a thread would simulate on.
        closing(cluster.Cluster(own.scheduler_address)) as workers,
    ):
        closers = [threading.Thread(target=own.close)]
        with pytest.raises(openane.ToolError, match="was lost"):
            workers.simulate(endless(), lambda *_: closers and closers.pop().start())


def test_a_point_that_dask_cancels_gives_our_error(monkeypatch, submit=distributed.Client.submit):
    """A lost scheduler shows so too, if Dask notices it first."""

    def cancelled(*arguments, **options):
        (future := submit(*arguments, **options)).cancel()
        return future

    monkeypatch.setattr(distributed.Client, "submit", cancelled)
    with local_cluster(n_workers=0) as own, closing(cluster.Cluster(own.scheduler_address)) as none:
        with pytest.raises(openane.ToolError, match="cancelled a point"):
            none.simulate(endless(), lambda *_: None)
