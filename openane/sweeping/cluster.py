"""Simulating points on a Dask cluster. Workers need OpenANE, and none of the client's files."""

import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

from ane_arch.config import Config
from ane_arch.errors import ToolError
from openane.errors import PointFailed
from openane.extras import needs
from openane.profiling.spans import Counters
from openane.sweeping.local import Order, Processes, Tell

with needs("cluster"):
    import distributed

_PATIENCE = 60.0
"""Seconds for which the cluster may be without workers."""
_POLL_SECONDS, _CENSUS_SECONDS = 0.1, 2.0


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._client: Any = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ToolError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._lock, self._is_closed = threading.Lock(), False
        self._threads, self._staffed_at = 0, monotonic()
        self._topic = f"openane-{uuid.uuid4().hex}"
        self._listeners: dict[str, Tell] = {}
        self._client.subscribe_topic(self._topic, self._hear)
        # A program holds its weights. Scattered, it would be lost with the worker that had it.
        warnings.filterwarnings("ignore", "Sending large graph", module="distributed")

    @property
    def slots(self) -> int:
        while True:
            with self._connection():
                if self._threads:
                    return self._threads
            sleep(_POLL_SECONDS)

    def simulate(self, order: Order, tell: Tell) -> list[Counters]:
        """Blocks. Any number of threads may call it."""
        key = f"openane-{uuid.uuid4().hex}"
        self._listeners[key] = tell
        with self._connection() as client:
            future = client.submit(_on_worker, *order, self._topic, key=key)
        while True:
            with self._connection():
                if future.done():
                    return list(future.result())
            sleep(_POLL_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._client.close()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """The client, while it is open and has workers. Dask itself would wait for ever."""
        with self._lock:
            if self._is_closed:
                raise PointFailed("the sweep was stopped")
            try:
                self._count_threads()
                yield self._client
            except distributed.KilledWorker:
                raise PointFailed("each Dask worker that took this point died") from None
            except OSError:
                raise ToolError("the connection to the Dask scheduler was lost") from None

    def _count_threads(self) -> None:
        if self._client.status != "running":
            raise ConnectionError
        if not self._threads or monotonic() - self._staffed_at > _CENSUS_SECONDS:
            self._threads = sum(self._client.nthreads().values())
            if self._threads:
                self._staffed_at = monotonic()
            elif monotonic() - self._staffed_at > _PATIENCE:
                raise ToolError(f"the cluster has had no worker for {_PATIENCE:.0f} s")

    def _hear(self, event: tuple[float, tuple[str, int, int]]) -> None:
        _, (key, ended, cycles) = event
        self._listeners[key](ended, cycles)


def _on_worker(engine: str, config: Config, program: bytes, topic: str) -> list[Counters]:
    worker: Any = distributed.get_worker()
    key = worker.get_current_task()

    def tell(ended: int, cycles: int) -> None:
        # Dask cannot stop a running task.
        if worker.state.tasks[key].state == "cancelled":
            raise PointFailed("the sweep was stopped")
        worker.log_event(topic, (key, ended, cycles))

    return Processes().simulate(Order(engine, config, program), tell)
