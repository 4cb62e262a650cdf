"""The reference data's eight networks on the `m1` RTL: their cycles, and how near `estimate` is."""

import runpy
import statistics
import sys

import openane
from bench import models
from bench.measure import COUNT, SHARE, Target, report, status
from docs.tables import publish
from openane.display import units
from openane.profiling.energy import of_work

WORST_ERROR, MEDIAN_ERROR = 0.1, 0.05
"""Of `estimate`'s cycles."""
WORST_ENERGY_ERROR = 0.2
"""It has to guess which activations are zero."""


def main() -> int:
    networks = runpy.run_path(str(models.reference("bench/networks.py")))["NETWORKS"]
    targets, errors, energy_errors, rows = [], [], [], []
    for name, (build, most) in networks.items():
        model, x = build()
        program = openane.compile(model, shapes={model.graph.input[0].name: x.shape})
        result = program.run({program.inputs[0].name: x}, backend="rtl", compare=True)
        cycles = result.counters["cycles"]
        estimate = openane.estimate(program)
        energy = of_work(estimate.config, result.counters)
        errors.append(estimate.cycles / cycles - 1)
        energy_errors.append(estimate.energy.joules / energy.joules - 1)
        targets.append(Target(f"`{name}`", cycles, most=most, form=COUNT))
        power = [units.joules(energy.joules), f"{energy.watts:.2f} W", f"{energy_errors[-1]:+.1%}"]
        rows.append([*targets[-1].row(), f"{errors[-1]:+.1%}", *power])
    headings = [
        "Network",
        "Cycles",
        "Target",
        "Error of `estimate`",
        "Energy",
        "Power",
        "Its error",
    ]
    publish("bench_networks: each", headings, rows)
    sizes, worst_energy = list(map(abs, errors)), max(map(abs, energy_errors))
    limits = {
        "Cycles by `estimate`: worst error": (max(sizes), WORST_ERROR),
        "Cycles by `estimate`: median error": (statistics.median(sizes), MEDIAN_ERROR),
        "Energy by `estimate`: worst error": (worst_energy, WORST_ENERGY_ERROR),
    }
    estimates = [Target(name, x, most=most, form=SHARE) for name, (x, most) in limits.items()]
    return report("bench_networks", estimates) | status(targets)


if __name__ == "__main__":
    sys.exit(main())
