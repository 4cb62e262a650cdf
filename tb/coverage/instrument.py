"""Designs built with a Verilator counter for each functional bin, branch and register bit."""

import dataclasses
import re
from pathlib import Path

from ane_rtl.verilog import rams
from ane_rtl.verilog.export import WAKE, Exporter
from ane_sim import design, native
from ane_sim.fast.lane_loops import LoopExporter
from ane_sim.tools.build import TOP, cached_build
from tb.coverage.plan import PLAN
from tb.coverage.verilog import DECLARATION, modules

SOURCE = "engine.sv"


def is_counted(block, config):
    """Of a design with the platform, only that: the engine in it is counted without."""
    return block.startswith("platform") == config.platform


def bins(module):
    """Each as its name and its condition in Verilog."""
    for name, point in PLAN.get(module.block, {}).items():
        condition, values = (point, [None]) if isinstance(point, str) else point
        if isinstance(values, str):
            module.reference(values)
            values = range(module.widths[values])
        for value in values:
            label = name if value is None else f"{name}[{getattr(value, 'name', value)}]"
            text = condition.format(value)
            yield label, re.sub(r"(?<![$\w])[a-z][\w.]*", lambda n: module.reference(n[0]), text)


def instrumented(config):
    """Wires only rename or combine registers, so toggles are counted on those and on the pins."""
    exporter = LoopExporter() if config.platform else Exporter()
    lines, blocks = [], set()
    for module in modules(exporter.convert(design.top(config, probe=False), TOP)):
        is_macro = module.lines[0].startswith(f"module {rams.MODULE} ")
        if is_macro or not is_counted(module.block, config):
            lines += [module.lines[0], "/*verilator coverage_off*/", *module.lines[1:-1]]
            lines += ["/*verilator coverage_on*/", "endmodule"]
            continue
        blocks.add(module.block)
        counted = set(module.registers)
        if module.block == "engine":
            counted |= {name for name in module.widths if re.match("s_axil_|m_axi_|irq$", name)}
        for line in module.lines[:-1]:
            if WAKE in line:  # An empty branch that Yosys starts each process with.
                continue
            declared = DECLARATION.fullmatch(line)
            if declared and (declared[2] not in counted or line.endswith("];")):
                line = f"/*verilator coverage_off*/\n{line}\n/*verilator coverage_on*/"
            lines.append(line)
        lines += [
            f"  cover property (@(posedge clk) !rst && ({condition}));  // {label}"
            for label, condition in bins(module)
        ]
        lines.append("endmodule")
    if missing := {block for block in PLAN if is_counted(block, config)} - blocks:
        raise LookupError(f"the design has no block named {missing}")
    loops = {"lanes.cpp": exporter.code} if config.platform else {}
    return {SOURCE: "\n".join([*lines, ""]), **loops}


def library(config) -> Path:
    """For `NativeEngine`, with `SOURCE` beside it."""
    here = Path(__file__).parent
    plain = native.recipe(config, probe=False)
    recipe = dataclasses.replace(
        plain,
        harness=[*plain.harness, here / "save.cpp"],
        optimisation="-O1",
        verilator_flags=[
            *("--coverage-line", "--coverage-toggle", "--coverage-user"),
            *("--coverage-max-width", "8192"),
        ],
        runtime=["verilated_cov"],
        compile_flags=[*plain.compile_flags, "-include", "wide_toggles.h"],
    )
    own = [(here / name).read_text() for name in ("instrument.py", "verilog.py")]
    plan = {block: points for block, points in PLAN.items() if is_counted(block, config)}
    sources = native.sources_digest(), config, own, plan
    return cached_build(recipe, lambda: instrumented(config), sources, "the counting engine")
