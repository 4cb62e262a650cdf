"""The programs of Apple's compiler, against their vectors."""

import numpy as np
import pytest

from ane_arch.formats.containers import read_program
from ane_arch.memory import DeviceMemory
from ane_golden.machine import Machine
from tb.data import DATA, manifest, needs_data
from tb.programs.running import CONFIGS, assert_same

pytestmark = needs_data
VECTORS = {v["file"]: (entry["file"], v) for entry in manifest() for v in entry["vectors"]}


def run(name, execute):
    file, vector = VECTORS[name]
    program, memory = read_program(DATA / "programs" / file), DeviceMemory()
    with np.load(DATA / "programs" / name) as stored:
        arrays = {
            k: np.tile(stored[k], (1, 1, vector["row_repeat"], 1)) for k in stored if "_bar" in k
        }
    job = program.place(memory, {k[3:]: a for k, a in arrays.items() if k.startswith("in_")})
    assert execute(memory, job).fault is None
    (port,) = program.outputs
    got, wanted = port.view(memory, job).astype(float), arrays[f"out_bar{port.bar}"].astype(float)
    assert np.isclose(got, wanted, rtol=vector["rtol"], atol=vector["atol"]).all()


def on_rtl(config, slow_parts):
    return [
        pytest.param(config, name, marks=[pytest.mark.regress] * any(p in name for p in slow_parts))
        for name in VECTORS
    ]


@pytest.mark.parametrize("name", VECTORS)
def test_on_golden(name):
    run(name, Machine(CONFIGS["m1"]).run)


@pytest.mark.parametrize(
    ("config", "name"), on_rtl("m1", ["eiln/"]) + on_rtl("small", ["eiln/", "x750x32", "_f4"])
)
def test_on_rtl_bit_equal_to_golden(drivers, config, name):
    run(name, lambda *job: assert_same(drivers(config), CONFIGS[config], *job, cycle_limit=None))


@pytest.mark.parametrize("config", ["m1", "small"])
def test_a_a_b_a_with_no_reset(drivers, config):
    a = "mil/conv_probe_k3_c64_n64_s8_st1_g1_bias1_same.rand.math.npz"
    for name in (a, a, "tinygrad/sigmoid_w77.silicon.npz", a):
        run(name, lambda *job: assert_same(drivers(config), CONFIGS[config], *job))
        assert not drivers(config).bus.irq
