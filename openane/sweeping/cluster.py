"""Simulating points on a Dask cluster. Only workers need OpenANE; none needs the client's files."""

import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

from ane_arch.errors import ToolError
from openane.backends.interface import Counters, Progress
from openane.errors import PointFailed
from openane.extras import needs
from openane.sweeping.local import Order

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
        self._threads, self._has_begun = 0, False
        self._staffed_at: float | None = None
        """When it was last seen with a worker, or else first given a point."""
        self._topic = f"openane-{uuid.uuid4().hex}"
        self._listeners: dict[str, Progress] = {}
        self._client.subscribe_topic(self._topic, self._hear)
        # A program holds its weights. Scattered, it would be lost with the worker that had it.
        warnings.filterwarnings("ignore", "Sending large graph", module="distributed")

    @property
    def slots(self) -> int:
        """More than it can run, since an adaptive cluster grows only while tasks wait.

        Raises `ToolError` if no worker ever comes.
        """
        if not self._has_begun:
            self._check_patience()
        return max(2 * self._threads, 1)

    def simulate(self, order: Order, tell: Progress) -> list[Counters]:
        """Blocks. Any number of threads may call it."""
        key = f"openane-{uuid.uuid4().hex}"
        self._listeners[key] = tell
        with self._connection() as client:
            plain = order.engine, vars(order.config), order.jobs, self._topic
            future = client.submit(_task(), *plain, key=key)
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
            except distributed.CancelledError:
                raise ToolError("the Dask scheduler was lost, or cancelled a point") from None
            except ImportError as error:
                raise PointFailed(f"the Dask worker lacks this OpenANE: {error}") from None
            except OSError:
                raise ToolError("the connection to the Dask scheduler was lost") from None

    def _count_threads(self) -> None:
        if self._client.status != "running":
            raise ConnectionError
        if self._staffed_at is None:
            self._staffed_at = monotonic()
        if not self._threads or monotonic() - self._staffed_at > _CENSUS_SECONDS:
            self._threads = sum(self._client.nthreads().values())
            if self._threads:
                self._staffed_at, self._has_begun = monotonic(), True
            self._check_patience()

    def _check_patience(self) -> None:
        if not self._threads and self._staffed_at and monotonic() - self._staffed_at > _PATIENCE:
            raise ToolError(f"the cluster has had no worker for {_PATIENCE:.0f} s")

    def _hear(self, event: tuple[float, tuple[str, int, int]]) -> None:
        _, (key, ended, cycles) = event
        self._listeners[key](ended, cycles)


def _task() -> Callable[..., list[Counters]]:
    """The scheduler unpickles each task, and may lack OpenANE. So the task takes only plain data,
    and is a local function, which is pickled whole and not by its module's name."""

    def on_worker(*arguments: Any) -> Any:
        from openane.sweeping.worker import simulate

        return simulate(*arguments)

    return on_worker
