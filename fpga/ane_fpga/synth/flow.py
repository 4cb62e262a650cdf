"""What a block, or the whole engine, costs in logic and how fast it clocks."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from amaranth.lib import wiring

from ane_arch.config import Config
from ane_arch.errors import InputError
from ane_fpga.board import protocol
from ane_fpga.board import top as board
from ane_fpga.synth.blocks import BLOCKS
from ane_fpga.synth.critical_path import critical_path
from ane_fpga.synth.targets import SEED, TARGETS, Target
from ane_fpga.synth.tools import Progress, run_tool
from ane_rtl.verilog.export import Exporter, ports

BOARD = "board"
"""The engine on a ULX3S, with its RAM and serial bridge. It alone yields a bitstream."""
_WHOLE = ("engine", BOARD)
NETLIST, _ROUTED = "netlist.json", "routed.json"
_BLOCK_MHZ = 150
"""Out of reach, so that the tools try their hardest."""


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
    fmax_mhz: float | None = None
    critical_path: list[str] = field(default_factory=list)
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
    """Leaves the Verilog, the netlist and the logs in `folder`. Fails on a latch, a combinational
    loop or a wire with two drivers."""
    if name not in (*BLOCKS, BOARD):
        raise InputError(f"no block {name!r}; choose from {', '.join([*BLOCKS, BOARD])}")
    if name == BOARD and target_name != "ecp5":
        raise InputError("the board holds an ECP5")
    target = TARGETS[target_name]
    route = route and bool(target.router)
    if route and name in _WHOLE:
        # Saves an hour of synthesis that could only say the same.
        memory = config.l2_bytes + config.cores * config.kmem_bytes
        least = {"dsps": config.cores * config.lanes, "brams": memory // target.bram_bytes}
        _require_fit(name, target, least, "its lanes and memories alone do")

    progress("Amaranth")
    folder.mkdir(parents=True, exist_ok=True)
    block = board.Ulx3s(config) if name == BOARD else BLOCKS[name](config)
    source = Exporter().convert(block, "block")
    top = "block" if name == BOARD else "harness"
    (folder / "design.v").write_text(source if name == BOARD else source + _harness(block))
    counts = target.count(map_to_cells(folder, top, target, progress))
    report = Report(
        name,
        target_name,
        target.device,
        counts["luts"],
        counts["ffs"],
        counts["dsps"],
        counts["brams"],
    )
    if route:
        _require_fit(name, target, counts, "it does")
        _route(report, target, folder, seed, progress)
    return report


def map_to_cells(folder: Path, top: str, target: Target, progress: Progress) -> dict[str, int]:
    """Synthesises `design.v` to NETLIST. Gives the cells of the module `block`, by type."""
    script = [
        "read_verilog design.v",
        "setattr -mod -set keep_hierarchy 1 block",
        f"{target.synthesis} -top {top} -run :coarse",
        "proc; flatten; opt_clean; check -assert; select -assert-none t:$*latch*",
        *(step.format(synthesis=f"{target.synthesis} -top {top}") for step in target.mapping),
        "blackbox =A:whitebox",
        f"hierarchy -top {top} -purge_lib; write_json {NETLIST}",
    ]
    (folder / "synthesis.ys").write_text("\n".join(script) + "\n")
    run_tool("yosys", ["-s", "synthesis.ys"], folder, progress)
    cells = _modules(folder / NETLIST)["block"]["cells"]
    return Counter(cell["type"] for cell in cells.values())


def _modules(netlist: Path) -> Any:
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
module harness(input clk, input serial_in, output serial_out);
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


def _route(report: Report, target: Target, folder: Path, seed: int, progress: Progress) -> None:
    # One run does both: a placement that is saved and loaded again loses the rule that the
    # inputs of LUT RAM and of carry chains must not be permuted.
    router, *flags = target.router
    mhz = protocol.CLOCK_HZ / 1e6 if report.block == BOARD else _BLOCK_MHZ
    flags += ["--freq", str(mhz), "--timing-allow-fail", "--seed", str(seed)]
    flags += ["--json", NETLIST, "--write", _ROUTED, "--report", "timing.json"]
    if report.block in _WHOLE:
        # The default placer's wires are over a quarter longer, and the default router stalls.
        flags += ["--placer", "static", "--router", "router2"]
    if report.block == BOARD:
        (folder / "pins.lpf").write_text(board.constraints())
        flags += ["--lpf", "pins.lpf", "--textcfg", "board.config"]
    bitstream = folder / "openane.bit"
    bitstream.unlink(missing_ok=True)
    run_tool(router, flags, folder, progress)
    timing = json.loads((folder / "timing.json").read_text())
    report.fmax_mhz = round(min(clock["achieved"] for clock in timing["fmax"].values()), 2)
    (routed,) = _modules(folder / _ROUTED).values()
    report.critical_path = critical_path(timing, _modules(folder / NETLIST)["block"], routed)
    if report.block == BOARD and report.fmax_mhz * 1e6 >= protocol.CLOCK_HZ:
        run_tool("ecppack", ["--compress", "board.config", bitstream.name], folder, progress)
        report.bitstream = str(bitstream)
