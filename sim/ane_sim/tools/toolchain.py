"""Finding the programs that a simulation needs, and installing Verilator if there is none."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ane_arch.errors import ToolError
from ane_sim.tools import cache, conda

OLDEST_VERILATOR = (5, 42)
_INSTALLED_VERILATOR = "5.052"
_GCC_LOOP_FLAGS = (
    *("-funswitch-loops", "--param", "max-unswitch-insns=400"),
    *("-fschedule-insns", "-fsched-pressure"),
    "-fprofile-partial-training",  # Loops that a profile never ran are still built for speed.
)
"""A tenth faster: the loop is copied for each value of a shared condition, and then interleaved."""


@dataclass(frozen=True)
class Toolchain:
    verilator: Path
    include: Path
    """Verilator's run-time sources."""
    cxx: tuple[str, ...]
    """The command that compiles and links C++."""
    is_gcc: bool
    compile_flags: tuple[str, ...]
    processor_flags: tuple[str, ...]
    """To use all the vector instructions of this processor."""
    loop_flags: tuple[str, ...]
    """To optimise the loops of lanes."""
    thread_flags: tuple[str, ...]
    """To link Verilator's run time."""
    library_flags: tuple[str, ...]
    """To link a library that Python can load."""
    trace_flags: tuple[str, ...]
    """To link the compressors of a trace."""
    identity: str
    """Changes when a build by these tools, for this processor, would."""


def call(command: Sequence[str | Path], *, cwd: Path | None = None, text: str = "") -> str:
    done = subprocess.run(command, cwd=cwd, input=text, capture_output=True, text=True)
    if done.returncode:
        report = "\n".join((done.stderr or done.stdout).splitlines()[:30])
        raise ToolError(f"{Path(command[0]).name} failed:\n{report}")
    return done.stdout


def compiler() -> tuple[str, ...]:
    """The user's `CXX`, which may hold options too, or g++."""
    try:
        command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    except ValueError as error:
        raise ToolError(f"CXX is not a command: {error}") from None
    _require(command[0], "g++ 10 or newer, or clang++ as CXX")
    return tuple(command)


@functools.cache
def toolchain() -> Toolchain:
    cxx = compiler()
    _require("perl", "Perl 5")
    headers, libraries = [], []
    verilator = _on_path()
    if verilator is None:
        missing = "verilator {}.{:03} or newer is not on PATH".format(*OLDEST_VERILATOR)
        prefix = conda.installed(
            "verilator", _INSTALLED_VERILATOR, ("lz4-c", "zlib"), missing=missing
        )
        verilator = prefix / "bin" / "verilator"
    # Conda and Homebrew keep a trace's compressors beside Verilator, where no compiler looks.
    if (prefix := verilator.parents[1]) != Path("/usr"):
        headers = [prefix / "include"]
        libraries = [f"-L{prefix / 'lib'}", f"-Wl,-rpath,{prefix / 'lib'}"]
    include = Path(call([verilator, "--getenv", "VERILATOR_ROOT"]).strip()) / "include"
    headers += [include, include / "vltstd"]

    # The compiler's own macros name its version, its target and the processor's features.
    def macros(*flags: str) -> list[str]:
        return sorted(call([*cxx, *flags, "-dM", "-E", "-x", "c++", "-"]).splitlines())

    target = {line.split()[1] for line in macros()}
    # Every 64-bit Arm has NEON, and Apple's older compilers refuse this flag there.
    processor = ("-march=native",) if "__x86_64__" in target else ()
    return Toolchain(
        verilator,
        include,
        cxx,
        is_gcc := "__clang__" not in target,
        compile_flags=("-std=gnu++17", "-fPIC", "-w", *(f"-I{folder}" for folder in headers)),
        processor_flags=processor,
        loop_flags=("-O2", *_GCC_LOOP_FLAGS * is_gcc),
        # For libstdc++'s atomics, clang calls a function where g++ knows the answer.
        thread_flags=("-pthread", *["-latomic"] * ("__ELF__" in target and not is_gcc)),
        library_flags=("-shared", *(_elf_flags(cxx) if "__ELF__" in target else ())),
        trace_flags=(*libraries, "-llz4", "-lz"),
        identity=cache.digest(verilator, call([verilator, "--version"]), cxx, macros(*processor)),
    )


def _elf_flags(cxx: Sequence[str]) -> list[str]:
    # Each engine binds to its own copy of Verilator's run time, as it always does in Mach-O.
    flags = ["-Wl,-Bsymbolic"]
    # Python has loaded the system's libstdc++, which may be older than the compiler's own.
    if Path(call([*cxx, "-print-file-name=libstdc++.a"]).strip()).is_absolute():
        flags += ["-static-libstdc++", "-Wl,--exclude-libs,ALL"]
    return flags


def _require(program: str, needed: str) -> None:
    if not shutil.which(program):
        raise ToolError(f"{program} is not on PATH; simulating the RTL needs {needed}")


def _on_path() -> Path | None:
    found = shutil.which("verilator")
    if not found:
        return None
    answer = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
    version = re.match(r"Verilator (\d+)\.(\d+)", answer)
    suitable = version and (int(version[1]), int(version[2])) >= OLDEST_VERILATOR
    return Path(found).absolute() if suitable else None
