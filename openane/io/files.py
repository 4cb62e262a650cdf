"""Arrays in and out. Nothing is ever unpickled."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ane_arch.errors import InputError
from ane_arch.formats.anez import Variable
from ane_arch.program import Port
from ane_arch.sizes import check_memory
from ane_compiler.source import Declared
from openane.extras import needs
from openane.io import images

Arrays = dict[str, NDArray[Any]]
Contents = NDArray[Any] | images.Picture
Slot = Port | Variable | Declared
"""An input of a program, or of a model that is yet to be compiled."""


_MODEL_SUFFIXES = (".onnx", ".mlmodel", ".mlpackage", ".mlmodelc", ".mil")
_PROGRAM_SUFFIXES = (".hwx", ".anec", ".anez", ".ane")
_ONNX_OPENING = b"\x08"
"""The tag of a model's first field."""


def is_model(path: Path) -> bool:
    if path.suffix.lower() in _MODEL_SUFFIXES + _PROGRAM_SUFFIXES:
        return path.suffix.lower() in _MODEL_SUFFIXES
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(1) == _ONNX_OPENING
    return False


def read_inputs(
    arguments: Sequence[str], ports: Sequence[Slot], levels: images.Levels | None = None
) -> Arrays:
    """Each argument is `NAME=FILE` or `FILE`. A bare `.npz` names its arrays; other bare files
    fill the remaining ports in order. `levels` apply to images."""
    named: list[tuple[str, Contents]] = []
    unnamed: list[Contents] = []
    slots = _by_name(ports)
    for argument in arguments:
        name, path = _split(argument)
        arrays = _read(path)
        if name is None and (len(arrays) != 1 or arrays.keys() & slots):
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
    filled = {slots[name].name for name in inputs if name in slots}
    free = [port.name for port in ports if port.name not in filled]
    if len(unnamed) > len(free):
        raise InputError(f"{len(inputs) + len(unnamed)} inputs are given; it takes {len(ports)}")
    inputs |= dict(zip(free, unnamed, strict=False))
    return {name: _as_array(name, given, ports, levels) for name, given in inputs.items()}


def is_image(path: Path) -> bool:
    return isinstance(_read(path).get(""), images.Picture)


def paths_of(arguments: Sequence[str]) -> list[Path]:
    return [_split(argument)[1] for argument in arguments]


def _as_array(
    name: str, given: Contents, ports: Sequence[Slot], levels: images.Levels | None
) -> NDArray[Any]:
    if not isinstance(given, images.Picture):
        return given
    port = _by_name(ports).get(name)
    if port is None:
        choices = ", ".join(repr(port.name) for port in ports)
        raise InputError(f"no input is named {name!r}; choose from {choices}")
    array = given.to_array(port.name, port.shape, levels or images.Levels())
    is_whole = np.dtype(port.format.dtype if isinstance(port, Port) else port.dtype).kind != "f"
    return array.round() if is_whole else array


def _by_name(ports: Sequence[Slot]) -> dict[str, Slot]:
    """A compiled input also goes by its BAR, as `bar5`, unless another has that for its name."""
    bars = {f"bar{p.bar}": p for p in ports if not isinstance(p, Declared) and p.bar is not None}
    return {**bars, **{port.name: port for port in ports}}


def _split(argument: str) -> tuple[str | None, Path]:
    """Both a name and a path may hold `=`, so prefer a reading under which the file exists."""
    cuts = [n for n, character in enumerate(argument) if character == "="]
    readings = [(None, argument), *((argument[:n], argument[n + 1 :]) for n in cuts)]
    paths = [(name, os.path.expanduser(path)) for name, path in readings]
    name, path = next((r for r in paths if os.path.isfile(r[1])), paths[min(len(cuts), 1)])
    return name, Path(path)


def _read(path: Path) -> Mapping[str, Contents]:
    try:
        with path.open("rb") as file:
            opening = file.read(16)
        if opening.startswith(np.lib.format.MAGIC_PREFIX):
            return {"": np.array(np.load(path, mmap_mode="r", allow_pickle=False))}
        if not opening:
            raise ValueError("the file is empty")
        if path.suffix.lower() == ".pb":
            with needs("models"):
                from ane_compiler.from_onnx.model import read_tensor
            return {"": read_tensor(path)}
        if not opening.startswith(b"PK"):
            if path.suffix.lower() in (".npy", ".npz"):
                raise ValueError("not a NumPy .npy or .npz file")
            return {"": images.Picture.open(path)}
        with np.load(path, allow_pickle=False) as archive:
            check_memory(sum(entry.file_size for entry in archive.zip.infolist()), "the archive")
            return {name: np.asarray(archive[name]) for name in archive}
    except InputError:
        raise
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


def check_spares(path: Path, *precious: Path) -> None:
    """That `path` can be written, and is none of the files that the command reads."""
    check_writable(path)
    for other in precious:
        if path.exists() and other.exists() and path.samefile(other):
            raise InputError(f"writing {path} would overwrite {other}, which is being read")


def check_outputs(outputs: Iterable[Path | None], precious: Sequence[Path]) -> None:
    """`check_spares` for each that is asked for, and that no two are the same."""
    paths = list(filter(None, outputs))
    for number, path in enumerate(paths):
        check_spares(path, *precious)
        if path.resolve() in (other.resolve() for other in paths[:number]):
            raise InputError(f"two outputs cannot both be written to {path}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all."""
    is_device = path.exists() and not path.is_file()
    partial = path if is_device else path.with_name(f".openane.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if not is_device:
            partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_device:
            with contextlib.suppress(OSError):
                partial.unlink()


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """An `.npz`. Any text can name an array."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
