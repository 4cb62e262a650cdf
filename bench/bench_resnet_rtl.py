"""ResNet-18 on the `m1` RTL: the cycles for one image, and how fast they are simulated."""

import sys
from functools import partial

import openane
from ane_arch.config import NAMED
from ane_sim.native import build_engine
from bench import models
from bench.measure import COUNT, SHARE, Target, report, speed, timed
from examples import resnet

MOST_CYCLES, LEAST_SPEED = 1_700_000, 0.7


def main() -> int:
    config, program = NAMED["m1"], openane.compile(resnet.build(models.resnet_weights()))
    build_engine(config)
    on_rtl = partial(program.run, models.noise_image(), backend="rtl", compare=False)
    result, seconds = timed(on_rtl)
    cycles = result.counters["cycles"]
    busy = result.macs / (cycles * config.cores * config.lanes)
    return report(
        "bench_resnet_rtl",
        [
            Target("ResNet-18, cycles", cycles, most=MOST_CYCLES, form=COUNT),
            Target("ResNet-18, lane use", busy, form=SHARE),
            speed("ResNet-18 on rtl", result.macs / seconds, LEAST_SPEED),
            Target("A cycle of the RTL, CPU us", seconds / cycles * 1e6, form=".1f"),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
