"""The article's memory experiments, on fewer sizes than `make bench` fits."""

import pytest

from ane_arch.config import NAMED
from ane_arch.memory import DeviceMemory
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from bench import bench_dma
from bench.bench_dma import MIB, kernel_bound, slope, tile_bound
from tb.programs.examples import convolutions, normal

M1, SIZES = NAMED["m1"], (1, 2)


def gb_per_s(config, workload):
    with NativeEngine(config) as engine:
        return MIB / slope(engine, workload, SIZES) / 1e9


@pytest.mark.parametrize(
    ("workload", "measured"),
    [(kernel_bound, bench_dma.KERNEL_GB_PER_S), (tile_bound, bench_dma.TILE_GB_PER_S)],
)
def test_a_bandwidth_is_the_articles_and_follows_from_the_latency(workload, measured):
    assert gb_per_s(M1, workload) == pytest.approx(measured, rel=0.05)
    slower = M1.updated({"dram_latency_ns": 2 * M1.dram_latency_ns})
    assert 0.45 < gb_per_s(slower, workload) / measured < 0.6


def test_what_registers_hold_at_power_up_costs_no_cycle():
    program, counted = convolutions((1, 16, 16, 16), (32,)).finish(), []
    for seed in range(8):
        with NativeEngine(M1, seed=seed) as engine:
            job = program.place(memory := DeviceMemory(), {"x": normal(1, 16, 16, 16)})
            counted.append(Driver(engine).run(memory, job).counters)
    assert all(counters == counted[0] for counters in counted)


@pytest.mark.regress
@pytest.mark.parametrize("overlap", [False, True])
def test_the_times_add_only_while_the_dmas_take_turns(overlap):
    config = M1.updated({"dma_overlap": overlap})
    off = [
        name
        for name, ours, measured, margin in bench_dma.experiments(config, (2, 4))
        if ours != pytest.approx(measured, rel=margin)
    ]
    assert off == ["Time of both together, over the sum of their times"] * overlap
