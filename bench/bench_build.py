"""What a first run of the `m1` RTL waits for: its export to Verilog, and its build."""

import os
import resource
import sys
import tempfile

from ane_arch.config import NAMED
from ane_rtl.memory.l2 import L2
from ane_rtl.verilog.export import Exporter
from ane_sim.native import build_engine
from ane_sim.tools.toolchain import toolchain
from bench.measure import Target, report, yardstick

MOST = {"export of L2": 2, "build of the engine": 60}
"""In the time that the yardstick takes for 10^9 MACs."""


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main() -> int:
    config, unit, targets = NAMED["m1"], 1e9 / yardstick(), []
    steps = (lambda: Exporter().convert(L2(config, readers=3), "l2"), lambda: build_engine(config))
    toolchain()  # Found, or installed, before the cache is hidden.
    with tempfile.TemporaryDirectory() as empty:
        os.environ["OPENANE_CACHE"] = empty
        for (name, most), step in zip(MOST.items(), steps, strict=True):
            began = cpu_seconds()
            step()
            seconds = cpu_seconds() - began
            targets.append(Target(f"The {name}, CPU s", seconds, most=most * unit))
    return report("bench_build", targets)


if __name__ == "__main__":
    sys.exit(main())
