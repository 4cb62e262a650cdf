"""One image of the `conv-256` layer, on the golden model and on the whole `m1` RTL."""

import sys
from functools import partial

from ane_arch.config import NAMED
from ane_sim.native import build_engine
from bench.measure import COUNT, SHARE, Target, report, speed, timed, yardstick
from openane.silicon import records

LEAST_SPEEDS, LEAST_BUSY = {"golden": 8, "rtl": 1.0}, 0.9


def main() -> int:
    config = NAMED["m1"]
    record, warm_up = records.select(["conv-256", "conv-relu-16to64"])
    build_engine(config)
    warm_up.repeat("golden", config)
    experiment, targets = record.experiment(config), []
    for backend, least in LEAST_SPEEDS.items():
        run = partial(experiment.program.run, backend=backend, compare=False)
        result, seconds = timed(partial(run, experiment.inputs))
        if not record.matches(experiment.score(result.outputs)):
            sys.exit(f"{backend} does not give the M1's figure for conv-256")
        targets.append(speed(f"conv-256 on {backend}", result.macs / seconds, least))
    assert result.cycles
    busy = result.macs / (result.cycles * config.cores * config.lanes)
    cycles = Target("conv-256, cycles", result.cycles, form=COUNT)
    use = Target("conv-256, lane use", busy, LEAST_BUSY, form=SHARE)
    measure = Target("The yardstick, M MAC/s", yardstick() / 1e6)
    return report("bench_conv", [cycles, use, *targets, measure])


if __name__ == "__main__":
    sys.exit(main())
