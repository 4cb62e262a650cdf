"""From Verilog to a program or a library, through Verilator and a C++ compiler."""

import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from ane_rtl.verilog.lint import WAIVERS
from ane_sim.tools import cache, sources
from ane_sim.tools.toolchain import call, toolchain

TOP = "ane"
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "--top-module", TOP, "--timescale", "1ns/1ps", "--quiet"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--output-split-cfuncs", "500"),
    *(f"-Wno-{name}" for name in WAIVERS),
)
PROCEDURAL_FLAGS = (
    *("-fno-reorder", "-fno-gate", "-fno-split", "-fno-merge-cond", "--unroll-count", "1"),
    *("-fno-assemble", "-fno-dfg", "-fno-subst"),
)
"""For what procedural.py writes. Verilator would take most of a minute to rearrange it, and only
slow it. And 5.052 loses bits when it joins an output's words and then substitutes them again."""
_JOBS = min(os.cpu_count() or 1, 8)
HASTY: str | None = None
"""An optimisation flag. Set it for a design that is run once: everything is then compiled at that
level, in as few units as can be kept."""

Files = Mapping[str, str]
"""Verilog, Verilator control files and C++, by name."""


@dataclass(frozen=True)
class Recipe:
    """How to build a design, together with the C++ in `harness` and the headers beside that."""

    output: str
    """A library if it ends in `.so`, else a program."""
    harness: Sequence[Path]
    traced: bool = False
    optimisation: str = "-O2"
    verilator_flags: Sequence[str] = ()
    runtime: Sequence[str] = ()
    """Parts of Verilator's run time beyond those that every design needs."""
    compile_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    trainer: str | None = None
    """A Python module that runs the library. With g++, its profile guides a second build. It prints
    something only if the run was not the one that it meant."""


def cached_build(recipe: Recipe, export: Callable[[], Files], key: object, what: str) -> Path:
    """The output, with the files that `export` gives beside it. `key` must change whenever those
    do, and `what` names the design for a run that has to wait.

    The cache has three levels: the export by `key`, the build by what is exported, and each unit
    of C++ by its text. So an edit that leaves the hardware as it was costs an export, one of the
    harness costs its own unit, and one that the design does not import costs nothing.
    """

    def keep_export(folder: Path) -> None:
        (folder / "files.json").write_text(json.dumps(dict(export()), sort_keys=True))

    exported = cache.entry(f"exports/{cache.digest(key, what)}", keep_export, what)
    text = (exported / "files.json").read_text()
    name = f"builds/{cache.digest(_method(recipe), text)}"
    folder = cache.entry(name, lambda folder: build(folder, recipe, json.loads(text)), what)
    return folder / recipe.output


def build(folder: Path, recipe: Recipe, files: Files) -> None:
    tools, work, output = toolchain(), folder / "work", folder / recipe.output
    for name, text in files.items():
        (folder / name).write_text(text)
    design = sorted((name for name in files if not name.endswith(".cpp")), reverse=True)
    call([tools.verilator, *_verilator_flags(recipe), "-Mdir", work.name, *design], cwd=folder)

    units = _units(recipe, work, [folder / name for name in files if name.endswith(".cpp")])
    objects = {unit: cache.find(unit.name) or work for unit in units}
    stale = [unit for unit in units if objects[unit] == work]

    def link(compiled: Sequence[_Unit], *profiling: str) -> None:
        parts = ["verilated", "verilated_threads", "verilated_dpi", *recipe.runtime]
        parts += ["verilated_fst_c"] * recipe.traced
        pool = ThreadPoolExecutor(_JOBS)
        try:
            jobs = [pool.submit(unit.compile, recipe, work, profiling) for unit in compiled]
            runtime = list(pool.map(_runtime_object, parts))
            for job in jobs:
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # After Ctrl-C or an error, begin no further unit.
        own = [objects[unit] / unit.file for unit in units]
        call([*tools.cxx, *profiling, *own, *runtime, "-o", output, *_link_flags(recipe)])

    complaint = ""
    if recipe.trainer and (trained := [unit for unit in stale if unit.trainer]):
        link(stale, "-fprofile-generate", "-fprofile-update=single")
        complaint = call([sys.executable, "-P", "-m", recipe.trainer, output])
        link(trained, "-fprofile-use")
    else:
        link(stale)
    for unit in stale if not complaint else ():  # A poor profile must not slow later builds.
        cache.entry(unit.name, functools.partial(shutil.copy, work / unit.file))
    shutil.rmtree(work)


@dataclass(frozen=True)
class _Unit:
    """C++ files that are compiled as one. `digest` covers all that goes into the object."""

    paths: tuple[Path, ...]
    optimisation: tuple[str, ...]
    trainer: str | None
    digest: str

    @property
    def name(self) -> str:
        return f"units/{self.digest}"

    @property
    def file(self) -> str:
        return f"{self.digest}.o"

    def compile(self, recipe: Recipe, work: Path, profiling: Sequence[str]) -> None:
        source = work / f"{self.digest}.cc"
        source.write_text("".join(f'#include "{path}"\n' for path in self.paths))
        flags = [*_compile_flags(recipe), *self.optimisation, *(profiling if self.trainer else ())]
        flags += [f"-I{folder}" for folder in (work, *_header_folders(recipe))]
        call([*toolchain().cxx, *flags, "-c", source, "-o", work / self.file])


def _units(recipe: Recipe, work: Path, loops: Sequence[Path]) -> list[_Unit]:
    tools = toolchain()
    trainer = recipe.trainer if tools.is_gcc and not HASTY else None

    def unit(paths: Sequence[Path], *flags: str, trainer: str | None = trainer) -> _Unit:
        flags = (HASTY,) if HASTY else flags
        texts = _cpp_digest(recipe, paths, work)
        digest = cache.digest(tools.identity, _compile_flags(recipe), flags, trainer, texts)
        return _Unit(tuple(paths), flags, trainer, digest)

    generated = sorted(work.glob("*.cpp"), key=lambda path: (-path.stat().st_size, path))
    cold = [path for path in generated if "Slow" in path.name or "Trace" in path.name]
    hot = [path for path in generated if path not in cold]
    # Each unit pays for parsing Verilator's headers, so there are only enough to keep all busy.
    model = [unit(hot[n::_JOBS], recipe.optimisation) for n in range(min(_JOBS, len(hot)))]
    return [
        *([unit(generated)] if HASTY else [*model, unit(cold, "-O0", trainer=None)]),
        *(unit([path], *tools.loop_flags) for path in loops),
        unit(_harness(recipe), recipe.optimisation),
    ]


def _method(recipe: Recipe) -> str:
    """A digest of all but the design that goes into a build. No path of a checkout enters it."""
    flags = _verilator_flags(recipe), _compile_flags(recipe), _link_flags(recipe), HASTY
    tools = toolchain().identity, toolchain().loop_flags
    texts = _cpp_digest(recipe, _harness(recipe))
    return cache.digest(tools, replace(recipe, harness=()), texts, flags)


def _cpp_digest(recipe: Recipe, paths: Sequence[Path], *folders: Path) -> str:
    """With their headers, but for those of the tools."""
    folders += (*_header_folders(recipe),)
    forced = [name for flag, name in pairwise(recipe.compile_flags) if flag == "-include"]
    roots = [*paths, *(folder / name for name in forced for folder in folders)]
    return sources.digest(sources.included(roots, folders))


def _header_folders(recipe: Recipe) -> list[Path]:
    named = (Path(flag[2:]) for flag in recipe.compile_flags if flag.startswith("-I"))
    return [*(source.parent for source in recipe.harness), *named]


def _is_library(recipe: Recipe) -> bool:
    return recipe.output.endswith(".so")


def _harness(recipe: Recipe) -> list[Path]:
    return [*recipe.harness, *[Path(__file__).with_name("time_stamp.cpp")] * _is_library(recipe)]


def _verilator_flags(recipe: Recipe) -> list[str]:
    tracing = ("--trace-fst", "--trace-max-width", "8192") if recipe.traced else ()
    return [*_VERILATOR_FLAGS, *tracing, *recipe.verilator_flags]


def _compile_flags(recipe: Recipe) -> list[str]:
    tools = toolchain()
    traces = [f"-D{name}={int(recipe.traced)}" for name in ("VM_TRACE", "VM_TRACE_FST")]
    own = ["-fvisibility=hidden", *traces, *recipe.compile_flags]
    return [*tools.compile_flags, *tools.processor_flags, *own]


def _link_flags(recipe: Recipe) -> list[str]:
    tools = toolchain()
    library = tools.library_flags if _is_library(recipe) else ()
    return [*library, *recipe.link_flags, *tools.thread_flags, *tools.trace_flags * recipe.traced]


def _runtime_object(part: str) -> Path:
    tools = toolchain()
    command = [*tools.cxx, *tools.compile_flags, "-O1", "-c", str(tools.include / f"{part}.cpp")]
    headers = [Path(__file__).with_name("fst_checks.h")] * (part == "verilated_fst_c")
    digest = cache.digest(tools.identity, command, *map(Path.read_text, headers))
    name, command = f"runtime/{part}-{digest}", command + [f"-include{path}" for path in headers]
    return cache.entry(name, lambda folder: call([*command, "-o", folder / "part.o"])) / "part.o"
