"""The samples by name, and writing them to a folder."""

import os
import shlex
import shutil
import sys
import sysconfig
import unicodedata
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from ane_arch.errors import InputError, ToolError
from openane.extras import needs

COMMANDS = {
    "conv": (
        "run conv.anec --input x.npy",
        "disasm conv.anec",
        "run conv.anec --input x.npy --backend rtl",
    ),
    "digits": (
        "run digits.onnx --input seven.png --scale 1/255",
        "check digits.onnx --input seven.png --scale 1/255",
        "profile digits.onnx",
    ),
}
"""What to try on each sample. The module of its name makes its files."""


@dataclass(frozen=True)
class Samples:
    files: list[Path]
    commands: list[str]
    """Quoted for a POSIX shell, to be run in the current folder."""
    left_out: dict[str, str]
    """Samples that need an extra which is not installed, each with the remedy."""


def example(name: str | None = None, folder: str | Path = ".") -> Samples:
    """Write the sample `conv` or `digits` in `folder`; with no `name`, each that can be made.

    A file that is there already is never replaced. Raises `InputError` if one differs from the
    sample's, and `ToolError` if the named sample needs an extra that is not installed.
    """
    if name is not None and name not in COMMANDS:
        raise InputError(f"no example is named {name!r}; choose from {', '.join(COMMANDS)}")
    folder = Path(folder)
    if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in str(folder)):
        raise InputError(f"the folder {str(folder)!r} cannot be printed as text on one line")
    contents: dict[Path, bytes] = {}
    commands, left_out = [], {}
    for sample in [name] if name else COMMANDS:
        try:
            with needs("onnx"):
                made = import_module(f"openane.samples.{sample}").make()
        except ToolError as error:
            if name:
                raise
            left_out[sample] = str(error)
            continue
        contents |= {folder / file: raw for file, raw in made.items()}
        for command in COMMANDS[sample]:
            words = (_argument(folder / word) if word in made else word for word in command.split())
            commands.append(shlex.join([*_openane(), *words]))
    _write(folder, contents)
    return Samples(list(contents), commands, left_out)


def _write(folder: Path, contents: dict[Path, bytes]) -> None:
    from openane.io import output

    def holds(path: Path, raw: bytes) -> bool:
        return path.is_file() and path.stat().st_size == len(raw) and path.read_bytes() == raw

    try:
        missing = [path for path, raw in contents.items() if not holds(path, raw)]
        if taken := [str(path) for path in missing if os.path.lexists(path)]:
            raise InputError(
                f"the example would overwrite {', '.join(taken)}; choose another folder"
            )
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    output.write_folder(folder, {path.name: contents[path] for path in missing})


def _argument(path: Path) -> str:
    """So that it is read as neither an option nor a home folder."""
    return f"./{path}" if str(path).startswith(("-", "~")) else str(path)


def _openane() -> list[str]:
    """The words that start this installation of the command, which need not be on PATH."""
    script, found = Path(sysconfig.get_path("scripts"), "openane"), shutil.which("openane")
    if not script.exists():
        return [sys.executable, "-m", "openane"]
    return ["openane" if found and script.samefile(found) else str(script)]
