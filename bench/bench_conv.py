"""One image of the `conv-256` layer, on the golden model and on the whole `m1` RTL."""

import sys
from functools import partial

from ane_arch.config import NAMED
from ane_sim.native import build_engine
from bench.measure import report, timed, yardstick
from openane.api import Program
from openane.silicon import records

LEAST = {"golden": 8, "rtl": 0.12}


def main() -> int:
    config = NAMED["m1"]
    record, warm_up = records.select(["conv-256", "conv-relu-16to64"])
    build_engine(config)
    warm_up.repeat("golden", config)
    experiment, rows = record.experiment(config.l2_bytes), []
    for backend, least in LEAST.items():
        run = partial(Program(experiment.program).run, backend=backend, compare=False)
        result, seconds = timed(partial(run, experiment.inputs))
        if not record.matches(experiment.score(result.outputs)):
            sys.exit(f"{backend} does not give the M1's figure for conv-256")
        rows.append((f"conv-256 on {backend}", result.macs / seconds, least))
    assert result.cycles
    busy = result.macs / (result.cycles * config.cores * config.lanes)
    print(f"conv-256 takes {result.cycles:,} cycles, with {busy:.1%} of the lanes busy")
    return report(rows, yardstick())


if __name__ == "__main__":
    sys.exit(main())
