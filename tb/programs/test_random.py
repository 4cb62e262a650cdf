"""Random legal programs: golden against float64, and the RTL against golden."""

import random

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from ane_golden.machine import Machine
from tb.programs.generator import generate
from tb.programs.reference import Estimate
from tb.programs.running import CONFIGS, assert_same, cycle_bound, place, seeded, view


def for_seeds(count, shard, check):
    """A seed cannot be made simpler, so a failure is reported as it is."""

    @seed(shard)
    @settings(max_examples=count, phases=[Phase.generate])
    @given(st.integers(0, 2**64))
    def run(number):
        check(seeded(shard, number))

    run()


def tight_share(sample):
    """Holds each step's result to its meaning, and gives how many bounds were within 2%."""
    memory, job = place(sample)
    machine, shares = Machine(CONFIGS["m1"]), []
    assert machine.run(memory, job).fault is None

    def read(stored):
        return Estimate.exactly(view(stored, memory, job, machine.l2).read())

    for step in sample.steps:
        estimate = None
        for operation, sources in zip(step.operations, step.sources, strict=True):
            estimate = operation.meaning(*(read(s) if s else estimate for s in sources))
        got = read(step.result).low
        assert got.shape == estimate.low.shape
        outside = (got < estimate.low) | (got > estimate.high)
        assert not outside.any(), (operation.task, got[outside], estimate.low[outside])
        shares.append(np.mean(estimate.high - estimate.low <= 0.02 * (1 + np.abs(got))))
    return shares


@pytest.mark.parametrize(
    ("count", "shard"), [(150, 0), pytest.param(2000, 1, marks=pytest.mark.regress)]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_golden_lies_within_the_float64_bounds(count, shard):
    shares = []
    for_seeds(count, shard, lambda r: shares.extend(tight_share(generate(r, CONFIGS["m1"], True))))
    assert np.mean(shares) > 0.85, "the bounds are too wide to show anything"


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(
    ("count", "shard"),
    [(100, 0), *(pytest.param(500, n, marks=pytest.mark.regress) for n in range(1, 5))],
)
def test_rtl_matches_golden_under_stalls(drivers, config, count, shard):
    driver = drivers(config)

    def check(r):
        sample = generate(r, CONFIGS[config])
        latency, stalls = r.choice([1, 5, 40]), r.choice([0, 20, 60])
        driver.bus.set_timing(latency, r.choice([8, 64, 256]), stalls, r.getrandbits(31))
        bound = cycle_bound(sample.program, CONFIGS[config], 2 * latency + 20)
        outcome = assert_same(driver, CONFIGS[config], *place(sample), cycle_limit=bound)
        assert outcome.fault is None
        assert outcome.counters["cycles"] < bound

    try:
        for_seeds(count, shard, check)
    finally:
        driver.bus.set_timing(CONFIGS[config].dram_latency, CONFIGS[config].dram_bytes_per_cycle)


def test_the_generator_reaches_every_feature():
    samples = (generate(random.Random(n), CONFIGS["m1"]) for n in range(500))
    features = set().union(*(sample.features for sample in samples))
    families = {"table": 10, "palette": 4, "phases": 4, "stride": 4, "op": 5, "reduce": 3}
    families |= {"finish": 3, "chain": 9, "source": 4, "resident": 2, "unit-kernel": 7}
    families |= {"pool": 6, "padding": 3, "streamed": 2, "kept": 2}
    assert {name: sum(f.split()[0] == name for f in features) for name in families} == families
    assert features >= {
        *("sparse", "sparse_binary", "unicast", "bias", "channel_scale", "int8 x int8 in pairs"),
        *("uneven round", "uneven unicast round", "across the seam", "two areas"),
        *("cut along W", "run-time kernel", "result interleave 8", "OFFSET_GAIN"),
        *("ne_transpose", "pe_transpose", "src1_transpose", "src2_transpose", "src2_broadcast_y"),
        *("src1 INT8", "src1 UINT8", "result INT8", "result UINT8", "src1_relu", "src2_relu"),
    }
