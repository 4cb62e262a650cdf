"""Traces a small convolution on the RTL, and draws waveform.png from that trace."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pywellen import Waveform

from ane_arch.config import NAMED
from ane_arch.memory import DeviceMemory
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine

Trace = dict[str, list[int]]
"""Each signal's value in each cycle, by its path below the top."""

CYCLE = 1000
LANE = "datapath.array.core0.lower.lane0.logic."
JOB = [
    *("runner.running", "runner.control_dma.in_packet", "runner.start"),
    *("m_axi_arvalid", "m_axi_rvalid", "datapath.source_dma.busy", "datapath.array.core0.issues"),
    *("datapath.post.busy", "m_axi_wvalid", "irq"),
]
SUM = [
    *("m_update.valid", "m_update.first", "m_product"),
    *("accumulator.a_update.valid", "t_term", "accumulator.a_total"),
]
BUSES = ("m_product", "t_term", "a_total")
INK, SHADE = "#1f5fa8", "#f6d9a8"


def run_traced(path: Path) -> None:
    """The first pixel is 1 * 0.5 + 2 * 0.25 + 3 * -1 = -2."""
    x = np.tile(np.float16([1, 2, 3]).reshape(1, 3, 1, 1), (1, 1, 4, 16))
    builder, memory = Builder(), DeviceMemory()
    layer = Convolution(np.float16([0.5, 0.25, -1]).reshape(1, 3, 1, 1))
    builder.add(layer, [builder.input("x", x.shape)], builder.output("y", (1, 1, 4, 16)))
    with NativeEngine(NAMED["small"], path) as engine:
        Driver(engine).run(memory, builder.finish().place(memory, {"x": x}))


def read(path: Path) -> Trace:
    signals = {v.full_name.removeprefix("ane."): v for v in Waveform(str(path)).all_vars()}
    end = max(time for time, _ in signals["clk"].signal)
    wanted = {name: signals[name].signal for name in (*JOB, *(LANE + name for name in SUM))}
    return {n: [s.value_at(time) for time in range(0, end, CYCLE)] for n, s in wanted.items()}


def draw(axes: Axes, trace: Trace, names: list[str], cycles: range, title: str) -> None:
    for row, name in enumerate(names):
        values = trace[name][cycles.start : cycles.stop]
        if not name.endswith(BUSES):
            levels = row + 0.3 - 0.6 * np.array([*values, values[-1]])
            axes.step([*cycles, cycles.stop], levels, where="post", color=INK, linewidth=1)
            continue
        left = cycles.start
        for value, run in itertools.groupby(values):
            right = left + len(list(run))
            xs = [left, left + 0.06, right - 0.06, right, right - 0.06, left + 0.06]
            axes.fill(xs, row + np.array([0, 1, 1, 0, -1, -1]) * 0.3, fill=False, color=INK)
            axes.text((left + right) / 2, row, f"{value:x}", ha="center", va="center", size=8)
            left = right
    axes.set_yticks(range(len(names)), [name.removeprefix(LANE) for name in names])
    axes.set(xlim=(cycles.start, cycles.stop), ylim=(len(names) - 0.4, -0.6), xlabel="cycle")
    axes.set_title(title, loc="left", size=10)
    axes.tick_params(left=False, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_traced(path := Path(folder) / "run.fst")
        trace = read(path)
    job = range(trace["runner.running"].index(1) - 10, trace["irq"].index(1) + 15)
    first = next(cycle for cycle, product in enumerate(trace[f"{LANE}m_product"]) if product)
    zoom = range(first - 1, first + 8)
    figure = Figure(figsize=(10, 6), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=[len(JOB), len(SUM)])
    draw(top, trace, JOB, job, "One job: a 1x1 convolution of 3 channels, 4x16 pixels")
    top.axvspan(zoom.start, zoom.stop, color=SHADE, zorder=0)
    draw(bottom, trace, [LANE + name for name in SUM], zoom, f"The shaded cycles, in {LANE[:-1]}")
    figure.savefig(Path(__file__).with_name("waveform.png"), dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
