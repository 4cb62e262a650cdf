"""The fixed cost of the `ulx3s` engine: its LUTs, flattened, and extrapolated to no lanes."""

import sys
import tempfile
from pathlib import Path

from ane_arch.config import NAMED
from ane_fpga.synth.flow import Report, synthesise
from ane_fpga.synth.targets import RESOURCES, TARGETS
from bench.measure import COUNT, Target, report
from docs.tables import publish

FEW, MANY = 8, 32


def engine(lanes: int) -> Report:
    config = NAMED["ulx3s"].updated({"lanes": lanes})
    with tempfile.TemporaryDirectory() as folder:
        return synthesise("engine", config, "ecp5", Path(folder), route=False)


def main() -> int:
    found = {lanes: engine(lanes) for lanes in (FEW, MANY)}
    counts = {f"The engine with {lanes} lanes": vars(each) for lanes, each in found.items()}
    counts["The LFE5U-85F has"] = dict(TARGETS["ecp5"].capacity)
    rows = ([name, *(f"{each[kind]:,}" for kind in RESOURCES)] for name, each in counts.items())
    publish("bench_area: sizes", ["Design", *RESOURCES.values()], rows)
    each = (found[MANY].luts - found[FEW].luts) / (MANY - FEW)
    fixed = Target("The fixed cost, LUTs", found[FEW].luts - FEW * each, most=26_000, form=COUNT)
    return report("bench_area", [Target("A further lane, LUTs", each, form=COUNT), fixed])


if __name__ == "__main__":
    sys.exit(main())
