"""The user's cache of tools and builds. It is safe to share between processes, and to delete."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ane_arch.errors import ToolError


def root() -> Path:
    if chosen := os.environ.get("OPENANE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "openane"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled. One process fills it while the others wait, and a folder
    left half full by an interruption is started again."""
    folder = root() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
    except OSError as error:
        raise ToolError(f"cannot fill {folder}: {error}; OPENANE_CACHE moves the cache") from None
    return folder
