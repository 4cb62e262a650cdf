"""The files that a model is read from. A model names its weight files, and whatever they hold ends
up in the program, so they must be the model's own."""

import os
from pathlib import Path

from ane_arch.errors import InputError
from ane_arch.formats.anez import MAGIC as ZIP_MAGIC
from ane_arch.sizes import WEIGHTS_LIMIT, check_memory

_PACKAGES = (".mlpackage", ".mlmodelc")


def read_model(path: Path) -> bytes:
    """A model's own file, whole."""
    check_memory(path.stat().st_size, f"{path}: the file")
    contents = path.read_bytes()
    if contents.startswith(ZIP_MAGIC):
        raise InputError(f"{path} is a zip archive, not a model; if it holds one, unpack it first")
    return contents


class Folder:
    """The folder of a model's `own` file, or of a package's manifest.

    A download cache links each file of a model into one store. So a link may lead out of the
    folder, but only into the one where `own` itself leads.
    """

    def __init__(self, own: Path) -> None:
        self._own, self._bytes = own, 0
        self._homes = own.parent.resolve(), own.resolve().parent

    def files(self, *named: Path) -> list[Path]:
        """The model's own, those that it names, and the rest of a package."""
        folder = self._own.parent
        rest = folder.rglob("*") if self._homes[0].suffix.lower() in _PACKAGES else ()
        return list(filter(os.path.isfile, dict.fromkeys([self._own, *named, *rest])))

    def find(self, base: Path, name: str) -> Path:
        """The file that the model calls `name`, from the folder `base`."""
        path = base / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"the file {name!r} lies outside the model's folder")
        if not any(map(Path(os.path.realpath(path)).is_relative_to, self._homes)):
            raise InputError(
                f"the file {name!r} is a link that leads out of the model's folder; "
                "if it does belong to the model, copy it there"
            )
        if not path.is_file():
            raise InputError(f"the file {name!r} is {'not a file' if path.exists() else 'missing'}")
        return path

    def read(self, base: Path, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Weights: by default, up to the file's end."""
        path = self.find(base, name)
        size = path.stat().st_size
        length = max(size - offset, 0) if length is None else length
        if not 0 <= offset <= offset + length <= size:
            raise InputError(f"the file {name!r} ends at byte {size:,}, before its weights do")
        self._bytes += length
        check_memory(self._bytes, "reading the model's weights", WEIGHTS_LIMIT)
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            raise InputError(f"the file {name!r}: {error.strerror}") from None
