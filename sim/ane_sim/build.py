"""From Verilog to a program or a library, through Verilator and g++."""

import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ane_rtl.verilog.lint import WAIVERS
from ane_sim import cache
from ane_sim.toolchain import call, toolchain

TOP = "ane"
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "--top-module", TOP, "--timescale", "1ns/1ps", "--quiet"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--output-split-cfuncs", "500"),
    *(f"-Wno-{name}" for name in WAIVERS),
)
_JOBS = min(os.cpu_count() or 1, 8)
HASTY: str | None = None
"""An optimisation flag. Set it for a design that is run once and not cached: everything is then
compiled at that level, as one unit."""


@dataclass(frozen=True)
class Recipe:
    """How to build a design into `output`, together with the C++ in `harness`."""

    output: str
    harness: Sequence[Path]
    traced: bool = False
    optimisation: str = "-O2"
    verilator_flags: Sequence[str] = ()
    runtime: Sequence[str] = ()
    """Parts of Verilator's run time beyond those that every design needs."""
    compile_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()


def build(folder: Path, recipe: Recipe, files: Mapping[str, str]) -> None:
    """`files` are Verilog, Verilator control files and C++, by name."""
    tools, work = toolchain(), folder / "work"
    for name, text in files.items():
        (folder / name).write_text(text)
    tracing = ("--trace-fst", "--trace-max-width", "8192") if recipe.traced else ()
    design = sorted((name for name in files if not name.endswith(".cpp")), reverse=True)
    flags = [*_VERILATOR_FLAGS, *tracing, *recipe.verilator_flags, "-Mdir", work.name]
    call([tools.verilator, *flags, *design], cwd=folder)

    common = (
        *("g++", "-std=gnu++17", "-fPIC", "-fvisibility=hidden", "-w", *tools.compile_flags),
        *(f"-I{tools.include}", f"-I{tools.include / 'vltstd'}"),
    )
    traces = [f"-D{name}={int(recipe.traced)}" for name in ("VM_TRACE", "VM_TRACE_FST")]
    local = (*common, "-march=native", *traces, f"-I{work}", *recipe.compile_flags)
    generated = sorted(work.glob("*.cpp"), key=lambda path: -path.stat().st_size)
    cold = [path for path in generated if "Slow" in path.name or "Trace" in path.name]
    hot = [path for path in generated if path not in cold]
    # Each unit pays for parsing Verilator's headers, so there are only enough to keep all busy.
    units = [(hot[n::_JOBS], recipe.optimisation) for n in range(min(_JOBS, len(hot)))]
    units += [([folder / name], "-O2") for name in files if name.endswith(".cpp")]
    units += [(cold, "-O0"), (list(recipe.harness), recipe.optimisation)]
    if HASTY:
        units = [([source for sources, _ in units for source in sources], HASTY)]

    def compile_unit(number: int) -> Path:
        sources, optimisation = units[number]
        unit = work / f"unit{number}.cc"
        unit.write_text("".join(f'#include "{source}"\n' for source in sources))
        call([*local, optimisation, "-c", unit, "-o", unit.with_suffix(".o")])
        return unit.with_suffix(".o")

    parts = ["verilated", "verilated_threads", "verilated_dpi", *recipe.runtime]
    parts += ["verilated_fst_c"] * recipe.traced
    with ThreadPoolExecutor(_JOBS) as pool:
        objects = [pool.submit(compile_unit, number) for number in range(len(units))]
        objects += [pool.submit(_runtime_object, part, common) for part in parts]
    libraries = ("-pthread", *(("-llz4", "-lz") * recipe.traced))
    link = [*recipe.link_flags, *tools.link_flags, *libraries]
    call(["g++", *(done.result() for done in objects), "-o", folder / recipe.output, *link])
    shutil.rmtree(work)


def _runtime_object(part: str, command: Sequence[str]) -> Path:
    tools = toolchain()
    public = [flag for flag in command if flag != "-fvisibility=hidden"]

    def fill(folder: Path) -> None:
        call([*public, "-O1", "-c", tools.include / f"{part}.cpp", "-o", folder / "part.o"])

    return cache.entry(f"runtime/{part}-{cache.digest(tools.identity, public)}", fill) / "part.o"
