"""What the DARTs cost ResNet-50: the `m1` RTL with and without its platform, on the same DRAM."""

import runpy
import sys
from functools import partial

import openane
from ane_arch.config import NAMED
from ane_sim.native import build_engine
from bench import models
from bench.measure import COUNT, SHARE, Target, report, timed

MOST_COST = 0.02


def main() -> int:
    build, _ = runpy.run_path(str(models.reference("bench/networks.py")))["NETWORKS"]["resnet50"]
    model, x = build()
    program = openane.compile(model, shapes={model.graph.input[0].name: x.shape})
    cycles, outputs = {}, set()
    for platform in (True, False):
        build_engine(config := NAMED["m1"].updated({"platform": platform}))
        run = partial(program.run, backend="rtl", config=config, compare=False)
        result, seconds = timed(partial(run, {program.inputs[0].name: x}))
        cycles[platform] = count = result.counters["cycles"]
        outputs.add(b"".join(array.tobytes() for array in result.outputs.values()))
        print(f"platform={platform}: {count:,} cycles, at {seconds / count * 1e6:.2f} us each")
    if len(outputs) > 1:
        sys.exit("the platform changed the output")
    bare = Target("ResNet-50 on the bare engine, cycles", cycles[False], form=COUNT)
    cost = Target(
        "What the DARTs add", cycles[True] / cycles[False] - 1, most=MOST_COST, form=SHARE
    )
    return report("bench_platform", [bare, cost])


if __name__ == "__main__":
    sys.exit(main())
