"""Arrays in and out. Nothing is ever unpickled."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ane_arch.errors import InputError
from ane_arch.program import Port
from ane_arch.sizes import check_memory

Arrays = dict[str, NDArray[Any]]


def read_inputs(arguments: Sequence[str], ports: Sequence[Port]) -> Arrays:
    """Each argument is `NAME=FILE` or `FILE`. A bare `.npz` names its arrays; bare `.npy` files
    fill the remaining ports in order."""
    named: list[tuple[str, NDArray[Any]]] = []
    unnamed: list[NDArray[Any]] = []
    for argument in arguments:
        name, path = _split(argument)
        arrays = _read(path)
        if name is None and (len(arrays) != 1 or _names_port(arrays, ports)):
            named += arrays.items()
        elif name is None:
            unnamed += arrays.values()
        elif len(arrays) == 1 or name in arrays:
            named.append((name, arrays.get(name, next(iter(arrays.values())))))
        else:
            raise InputError(f"{path} has no array {name!r}; it has {', '.join(map(repr, arrays))}")
    inputs = dict(named)
    if len(inputs) < len(named):
        names = [name for name, _ in named]
        raise InputError(f"input {max(names, key=names.count)!r} is given twice")
    free = [port.name for port in ports if not _names_port(inputs, [port])]
    if len(unnamed) > len(free):
        raise InputError(f"{len(inputs) + len(unnamed)} inputs are given; it takes {len(ports)}")
    return inputs | dict(zip(free, unnamed, strict=False))


def _names_port(arrays: Arrays, ports: Sequence[Port]) -> bool:
    return any(port.name in arrays or f"bar{port.bar}" in arrays for port in ports)


def _split(argument: str) -> tuple[str | None, Path]:
    """Both a name and a path may hold `=`, so prefer a reading under which the file exists."""
    cuts = [n for n, character in enumerate(argument) if character == "="]
    readings = [(None, argument), *((argument[:n], argument[n + 1 :]) for n in cuts)]
    paths = [(name, os.path.expanduser(path)) for name, path in readings]
    name, path = next((r for r in paths if os.path.isfile(r[1])), paths[min(len(cuts), 1)])
    return name, Path(path)


def _read(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            opening = file.read(6)
        if opening == np.lib.format.MAGIC_PREFIX:
            return {"": np.array(np.load(path, mmap_mode="r", allow_pickle=False))}
        if not opening.startswith(b"PK"):
            raise ValueError("not a NumPy .npy or .npz file" if opening else "the file is empty")
        with np.load(path, allow_pickle=False) as archive:
            check_memory(sum(entry.file_size for entry in archive.zip.infolist()), "the archive")
            return {name: np.asarray(archive[name]) for name in archive}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def check_writable(path: Path) -> None:
    """Before a long run, so that its result is not lost."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """An `.npz` that appears whole or not at all. Any text can name an array."""
    is_device = path.exists() and not path.is_file()
    partial = path if is_device else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        if not is_device:
            partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)
