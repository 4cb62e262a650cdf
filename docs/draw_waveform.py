"""Runs the job of tour.md, and draws waveform.png from its trace."""

import re
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pywellen import Waveform

from docs import tour
from docs.tour import LANE

Trace = dict[str, list[int]]
"""Each signal's value in each cycle, by its path below the top."""

PAGE = Path(__file__).with_name("tour.md")
CYCLE = 1000
JOB = [
    *("runner.running", "runner.control_dma.in_packet", "runner.start"),
    *("m_axi_arvalid", "m_axi_rvalid", "datapath.source_dma.busy", "datapath.array.core0.issues"),
    *("datapath.post.busy", "m_axi_wvalid", "m_axi_bvalid", "irq"),
]
VALID, TERM, CARRY, TOTAL = SUM = [
    LANE + name
    for name in ("accumulator.a_update.valid", "t_term", "t_carry", "accumulator.a_total")
]
INK, MARK, SHADE = "#1f5fa8", "#b3541e", "#f6d9a8"


def read(path: Path) -> Trace:
    """The signals of the tour's layout."""
    signals = {v.full_name.removeprefix("ane."): v for v in Waveform(str(path)).all_vars()}
    times = range(0, max(time for time, _ in signals["clk"].signal), CYCLE)
    names = (name.partition("[")[0] for group in tour.LAYOUT.values() for name in group)
    return {name: list(map(signals[name].signal.value_at, times)) for name in names}


def steps(trace: Trace) -> list[int]:
    """For each step of the page, the first cycle since the step before with the values it gives."""
    cycles = [0]
    for step in re.split(r"^\d+\. ", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
        wanted = re.findall(r"`([\w.]+)` = (\w+)", step.replace("LANE.", LANE))
        later = range(cycles[-1] + 1, len(trace["clk"]))
        found = [n for n in later if all(trace[name][n] == int(x, 0) for name, x in wanted)]
        if not wanted or not found:
            raise LookupError(f"the trace does not show step {len(cycles)}: {wanted}")
        cycles.append(found[0])
    return cycles[1:]


def terms(trace: Trace) -> list[int]:
    """The cycles in which lane 0 adds the eight products of its first sum, after clearing it."""
    return [cycle for cycle, valid in enumerate(trace[VALID]) if valid][1:9]


def draw(axes: Axes, trace: Trace, names: list[str], cycles: range) -> None:
    for row, name in enumerate(names):
        values = trace[name][cycles.start : cycles.stop]
        if name not in (TERM, TOTAL):
            levels = row + 0.3 - 0.6 * np.array([*values, values[-1]])
            axes.step([*cycles, cycles.stop], levels, where="post", color=INK, linewidth=1)
            continue
        for left, value in zip(cycles, values, strict=True):
            if trace[VALID][left]:
                xs = left + np.array([0, 0.06, 0.94, 1, 0.94, 0.06])
                axes.fill(xs, row + np.array([0, 1, 1, 0, -1, -1]) * 0.3, fill=False, color=INK)
                axes.text(left + 0.5, row, f"{value:x}", ha="center", va="center", size=8)
    axes.set_yticks(range(len(names)), [name.replace(LANE, "LANE.") for name in names])
    axes.set(xlim=(cycles.start, cycles.stop), ylim=(len(names) - 0.4, -0.6), xlabel="cycle")
    axes.tick_params(left=False, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tour.run(path := Path(folder) / "tour.fst")
        trace = read(path)
    marks, adds = steps(trace), terms(trace)
    zoom = range(adds[0] - 1, adds[3] + 2)
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=[len(JOB), len(SUM)])
    draw(top, trace, JOB, range(marks[0] - 10, marks[-1] + 10))
    top.axvspan(zoom.start, zoom.stop, color=SHADE, zorder=0)
    for number, cycle in enumerate(marks, 1):
        top.axvline(cycle, color=MARK, linewidth=0.6, linestyle=":")
        top.text(cycle, -0.8, str(number), color=MARK, ha="center", weight="bold", size=9)
    draw(bottom, trace, SUM, zoom)
    bottom.set_title("The shaded cycles: four taps of step 7", loc="left", size=10)
    figure.savefig(PAGE.with_name("waveform.png"), dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
