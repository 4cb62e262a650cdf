"""What a block, or the whole engine, costs in logic and how fast it clocks."""

import functools
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from amaranth.lib import wiring

from ane_arch.config import Config
from ane_arch.errors import InputError
from ane_fpga.board.addresses import CLOCK_HZ
from ane_fpga.synth.blocks import BLOCKS
from ane_fpga.synth.critical_path import routed_path
from ane_fpga.synth.fanout import split_wide_nets
from ane_fpga.synth.modules import MARK_DRIVERS, Cost, Json, by_module
from ane_fpga.synth.targets import RESOURCES, SEED, TARGETS, TECHMAPS, Target
from ane_fpga.synth.tools import Progress, find_tool, run_tool
from ane_rtl.verilog.export import Exporter, ports

BOARD = "board"
"""The engine on a ULX3S, with a CPU and SDRAM. It alone yields a bitstream."""
_WHOLE = ("engine", BOARD)
NETLIST, _ROUTED, _PINS, _PACKED = "netlist.json", "routed.json", "pins.lpf", "ecppack.out"
_HARNESS = "harness"
_BLOCK_MHZ = 150
"""Out of reach, so that the tools try their hardest."""
READ_AND_CHECK = (
    f"proc; rename -hide w:_t[0-9]*; {MARK_DRIVERS}",  # Amaranth's temporaries slow every pass.
    "flatten; opt_clean; check -assert; select -assert-none t:$*latch*",
)
"""Fails on a latch, a combinational loop or a wire with two drivers."""


@dataclass
class Report:
    block: str
    target: str
    device: str
    luts: int
    """Sites: those that carry chains and LUT RAM take are included."""
    ffs: int
    dsps: int
    brams: int
    modules: dict[str, Cost] = field(default_factory=dict)
    fmax_mhz: float | None = None
    critical_path: list[str] = field(default_factory=list)
    critical_path_ns: list[float] = field(default_factory=list)
    """To each of those signals, from the one before."""
    bitstream: str | None = None


def synthesise(
    name: str,
    config: Config,
    target_name: str,
    folder: Path,
    *,
    route: bool = True,
    seed: int = SEED,
    progress: Progress = lambda step: None,
) -> Report:
    """Leaves the Verilog, the netlist and the logs in `folder`."""
    check_block(name, target_name)
    target = TARGETS[target_name]
    route = route and bool(target.router)
    if route and name in _WHOLE:
        # Saves an hour of synthesis that could only say the same.
        memory = config.l2_bytes + config.cores * config.kmem_bytes
        least = {"dsps": config.cores * config.lanes, "brams": memory // target.bram_bytes}
        _require_fit(name, target, least, "its lanes and memories alone do")
    if route:
        find_tool(target.router[0])  # Its absence is better told before synthesis than after.

    progress("Amaranth")
    folder.mkdir(parents=True, exist_ok=True)
    netlist = map_to_cells(folder, _write_design(name, config, folder), target, progress)
    modules = by_module(netlist, functools.cache(target.cost), "luts")
    counts = {kind: int(sum(row[kind] for row in modules.values())) for kind in RESOURCES}
    luts, ffs, dsps, brams = counts.values()
    report = Report(name, target_name, target.device, luts, ffs, dsps, brams, modules)
    if route:
        _require_fit(name, target, counts, "it does")
        place_and_route(report, netlist, folder, seed, progress)
    return report


def check_block(name: str, target_name: str) -> None:
    if name not in (*BLOCKS, BOARD):
        raise InputError(f"no block {name!r}; choose from {', '.join([*BLOCKS, BOARD])}")
    if name == BOARD and target_name != "ecp5":
        raise InputError("the board holds an ECP5")


def _write_design(name: str, config: Config, folder: Path) -> str:
    """Gives the name of its top module."""
    if name != BOARD:
        block = BLOCKS[name](config)
        (folder / "design.v").write_text(Exporter().convert(block, "block") + _harness(block))
        return _HARNESS
    from ane_fpga.board import system  # No other block needs LiteX.

    files = system.ulx3s_files(config)
    files["design.v"] = "\n".join(files.pop(n) for n in sorted(files) if n.endswith(".v"))
    files[_PINS] = files.pop(system.CONSTRAINTS)
    for file, text in files.items():
        (folder / file).write_text(text)
    return system.TOP


def map_to_cells(folder: Path, top: str, target: Target, progress: Progress) -> Json:
    """Synthesises `design.v` to NETLIST. Gives its top module or, in a harness, the block."""
    counted = "block" if top == _HARNESS else top
    for name in TECHMAPS:
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    script = [
        "read_verilog design.v",
        f"setattr -mod -set keep_hierarchy 1 {counted}",
        f"{target.synthesis} -top {top} -run :coarse",
        *READ_AND_CHECK,
        *(step.format(synthesis=f"{target.synthesis} -top {top}") for step in target.mapping),
        "blackbox =A:whitebox",
        f"hierarchy -top {top} -purge_lib; write_json {NETLIST}",
    ]
    (folder / "synthesis.ys").write_text("\n".join(script) + "\n")
    run_tool("yosys", ["-s", "synthesis.ys"], folder, progress)
    design = json.loads((folder / NETLIST).read_text())
    if target == TARGETS["ecp5"] and split_wide_nets(design["modules"][counted]):
        (folder / NETLIST).write_text(json.dumps(design))
    return dict(design["modules"][counted])


def modules_in(netlist: Path) -> Any:
    return json.loads(netlist.read_text())["modules"]


def _harness(block: wiring.Component) -> str:
    """Registers on every port, behind three pins. They count in the timing, but not in the cost."""
    pins, width = [".clk(clk)", ".rst(inputs[0])"], {True: 2, False: 0}
    for name, (value, is_input) in ports(block).items():
        pins.append(
            f".{name}({'inputs' if is_input else 'wires'}[{width[is_input]} +: {len(value)}])"
        )
        width[is_input] += len(value)
    return f"""
module {_HARNESS}(input clk, input serial_in, output serial_out);
  reg [{width[True] - 1}:0] inputs;
  wire [{width[False] - 1}:0] wires;
  (* keep *) reg [{width[False] - 1}:0] outputs;
  assign serial_out = outputs[0];
  always @(posedge clk) begin
    inputs <= {{inputs, serial_in}};
    outputs <= wires;
  end
  block block({", ".join(pins)});
endmodule
"""


def _require_fit(name: str, target: Target, needs: dict[str, int], subject: str) -> None:
    if shortages := target.shortages(needs):
        raise InputError(f"{name}: {subject} not fit. {'; '.join(shortages)}")


def place_and_route(
    report: Report, netlist: Json, folder: Path, seed: int, progress: Progress
) -> None:
    """Adds the timing to `report`, and a bitstream if it is of a board that meets its clock."""
    # One run does both: a placement that is saved and loaded again loses the rule that the
    # inputs of LUT RAM and of carry chains must not be permuted.
    router, *flags = TARGETS[report.target].router
    mhz = CLOCK_HZ / 1e6 if report.block == BOARD else _BLOCK_MHZ
    flags += ["--freq", str(mhz), "--timing-allow-fail", "--seed", str(seed)]
    flags += ["--json", NETLIST, "--write", _ROUTED, "--report", "timing.json"]
    if report.block in _WHOLE:
        # The default placer's wires are over a quarter longer, and the default router stalls.
        flags += ["--placer", "static", "--router", "router2"]
    if report.block == BOARD:
        flags += ["--lpf", _PINS, "--textcfg", "board.config"]
    run_tool(router, flags, folder, progress)
    timing = json.loads((folder / "timing.json").read_text())
    report.fmax_mhz = round(min(clock["achieved"] for clock in timing["fmax"].values()), 2)
    (routed,) = modules_in(folder / _ROUTED).values()
    for signal, delay in routed_path(timing, netlist, routed):
        report.critical_path.append(signal)
        report.critical_path_ns.append(delay)
    if report.block == BOARD and report.fmax_mhz * 1e6 >= CLOCK_HZ:
        run_tool("ecppack", ["--compress", "board.config", _PACKED], folder, progress)
        report.bitstream = str(folder / _PACKED)
