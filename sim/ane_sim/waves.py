"""GTKWave layouts to go with traces."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from ane_sim.build import TOP

Layout = Mapping[str, Sequence[str]]
"""Groups of signals, by their paths below the top. A bus is written `name[high:0]`."""

ENGINE_LAYOUT: Layout = {
    "job": ["clk", "irq", "runner.running", "runner.start", "runner.job__tasks_done[15:0]"],
    "host": ["s_axil_awvalid", "s_axil_awaddr[21:0]", "s_axil_wdata[31:0]", "s_axil_arvalid"],
    "ControlDMA": [
        "runner.control_dma.word[31:0]",
        "runner.control_dma.word_counter[8:0]",
        "runner.control_dma.packet_counter[5:0]",
        "runner.control_dma.loaded__valid",
    ],
    "DRAM": [
        *("m_axi_arvalid", "m_axi_arid[4:0]", "m_axi_araddr[31:0]", "m_axi_rvalid"),
        *("m_axi_awvalid", "m_axi_awaddr[31:0]", "m_axi_wvalid"),
    ],
    "datapath": [
        *("datapath.working", "datapath.source_dma.busy", "datapath.fetcher1.busy"),
        *("datapath.array.busy", "datapath.post.busy", "datapath.planar.busy"),
        "datapath.scatter.busy",
    ],
    "core 0, lane 0": [
        "datapath.array.core0.issues",
        "datapath.array.core0.lower.lane0.logic.m_product[28:0]",
        "datapath.array.core0.lower.lane0.logic.accumulator.a_total[31:0]",
        "datapath.array.core0.lower.lane0.logic.accumulator.a_wraps",
    ],
}


def layout_path(trace: Path) -> Path:
    return trace.with_suffix(".gtkw")


def layout_text(layout: Layout) -> str:
    lines = ["[timestart] 0", f"[treeopen] {TOP}."]
    for group, signals in layout.items():
        lines += ["@200", f"-{group}", "@22", *(f"{TOP}.{signal}" for signal in signals)]
    return "\n".join(lines) + "\n"


def viewer_command(trace: Path) -> str:
    return shlex.join(["gtkwave", str(trace), str(layout_path(trace))])
