"""Where a sweep's programs wait for their turn: together they may not fit in memory."""

import os
import tempfile
import threading
from typing import BinaryIO

from ane_arch.errors import ToolError


class Spool:
    """One file without a name, which the system takes back however the sweep ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._extents: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._extents

    def put(self, key: str, contents: bytes) -> None:
        try:
            with self._lock, self._buffered() as file:
                start = file.seek(0, os.SEEK_END)
                file.write(contents)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise ToolError(f"cannot keep the program in {folder}: {error.strerror}") from None
        self._extents[key] = start, len(contents)

    def get(self, key: str) -> bytes:
        start, size = self._extents[key]
        with self._lock, self._buffered() as file:
            file.seek(start)
            return file.read(size)

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _buffered(self) -> BinaryIO:
        """A buffer for each access, so that a write that failed is not tried again by the next."""
        return open(self._file.fileno(), "r+b", closefd=False)
