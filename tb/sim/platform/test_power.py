"""Clock gating keeps the engine's state, power gating loses it, and the driver restores it."""

from unittest import mock

import onnx
import pytest

import openane
from ane_arch.errors import BusError, InputError
from ane_arch.host import ENGINE_BASE, Manager
from ane_arch.iommu import DART_BASE
from ane_arch.power import DOMAINS, POWER_BASE, State
from ane_sim import driver as linux
from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from ane_sim.platform.dart_driver import DartDriver
from ane_sim.platform.power_driver import PowerDriver
from tb.programs.examples import normal
from tb.sim.platform.jobs import CONFIG, Placed, answers, finish

ENABLE = ENGINE_BASE + Manager.enable.address
SECOND = 10**12


def memories(engine):
    driver = Driver(engine)
    return driver.read_l2(0, 256), driver.read_kmem(CONFIG.cores - 1, 0, 256)


def test_a_blocks_registers_answer_only_while_all_its_domains_are_on(engine):
    power = engine.platform.power
    assert {engine.chip.read(POWER_BASE + domain.offset) for domain in DOMAINS.values()} == {0x300}
    for number, domain in enumerate(DOMAINS):
        assert (answers(engine, DART_BASE), answers(engine, ENABLE)) == (number > 0, False)
        power.set_state(domain, State.ON)
    assert engine.chip.read(ENABLE) == 0 and not answers(engine, POWER_BASE - 4)
    power.set_state("ane_set3", State.CLOCK_GATED)
    assert (answers(engine, DART_BASE), answers(engine, ENABLE)) == (True, False)


def test_a_domain_does_not_come_up_before_its_parent(engine):
    with pytest.raises(BusError, match="ane_base cannot come up: its parent ane_sys_cpu"):
        engine.platform.power.set_state("ane_base", State.ON)
    engine.platform.power.up()
    assert answers(engine, ENABLE)


def test_a_job_goes_on_after_its_clocks_were_gated(engine):
    placed, power = Placed((4, 4, 4)), engine.platform.power
    engine.attach(placed.memory)
    driver = placed.start(engine)
    for pause in range(100, 120):
        engine.wait(pause)
        power.down(State.CLOCK_GATED)
        assert engine.bus_is_quiet
        stood = placed.y.data.tobytes(), engine.chip.busy_picoseconds
        engine.chip.wait(200)
        assert stood == (placed.y.data.tobytes(), engine.chip.busy_picoseconds)
        power.up()
    assert not driver.field(Manager.idle)
    assert finish(driver) is None and placed.is_right()


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.regress)])
def test_memories_come_back_scrambled_and_the_next_job_is_right(tmp_path, traced):
    placed = Placed(shape=(1, 4, 6, 9))
    with NativeEngine(CONFIG, tmp_path / "power.fst" if traced else None) as engine:
        seen = []
        for _ in range(2):
            placed.run_right(engine)
            seen += memories(engine)
            engine.platform.suspend()
            seen += memories(engine)
        assert len(set(seen[2:])) == 6
        assert all(len(set(memory)) > 128 for memory in seen[2:4] + seen[6:])


@pytest.mark.parametrize("cycles", [300, 1500, 4000])
def test_losing_power_within_a_job_cuts_no_transfer_short(engine, cycles):
    placed, platform = Placed(), engine.platform
    engine.attach(placed.memory)
    placed.start(engine)
    engine.wait(cycles)
    with pytest.raises(BusError, match="not idle"):
        platform.suspend()
    platform.power.down()
    left = placed.y.data.tobytes()
    engine.chip.wait(500)
    assert engine.bus_is_quiet and not engine.irq and placed.y.data.tobytes() == left
    platform.resume()
    placed.run_right(engine)


def test_the_driver_powers_down_after_an_idle_second(engine):
    placed, platform = Placed(shape=(1, 4, 6, 9)), engine.platform
    placed.run_right(engine)
    start = engine.chip.powered_picoseconds
    platform.idle(0.9)
    assert answers(engine, ENABLE)
    platform.idle(5)
    assert {platform.power.state(domain) for domain in DOMAINS} == {State.OFF}
    assert engine.chip.powered_picoseconds - start == pytest.approx(SECOND, rel=1e-4)
    placed.run_right(engine)


def test_a_device_that_idles_powers_both_engines_down_and_keeps_its_arrays():
    config, x = CONFIG.updated({"engines": 2}), normal(1, 4)
    node = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,4] x) => (float[1,4] y) {y = Neg(x)}'
    )
    program = openane.compile(node, config=config)
    down = mock.patch.object(PowerDriver, "down", autospec=True, side_effect=PowerDriver.down)
    with openane.Device("rtl", config, compare=True) as device, down as downs:
        kept = device.zeros(x.shape)
        device.submit(program, {"x": x}, {"y": kept})
        device.idle(0.6)
        assert downs.call_count == 0
        device.idle(0.6)
        assert downs.call_count == 2
        assert (device.submit(program, {"x": kept}).result().outputs["y"] == x).all()
        for seconds in (-1, float("nan"), 1e30):
            with pytest.raises(InputError, match="idle time"):
                device.idle(seconds)


def without_a_set(power):
    for domain in DOMAINS:
        if domain != "ane_set4":
            power.set_state(domain, State.ON)


@pytest.mark.parametrize(
    ("owner", "step", "instead", "message"),
    [
        (PowerDriver, "up", without_a_set, "left out the domain ane_set4"),
        (DartDriver, "reset", None, "did not restore the STREAMS_ENABLE of DART 0"),
        (DartDriver, "attach", None, "did not restore the TTBR of DART 0"),
        (DartDriver, "refuse", None, "did not restore the refuse bit of DART 0"),
        (linux, "enable", None, "did not restore the task manager's enable"),
        (linux, "PRIORITIES", (), "did not restore the priority of queue 0"),
    ],
)
def test_a_skipped_restore_step_is_named(engine, monkeypatch, owner, step, instead, message):
    placed, driver = Placed(shape=(1, 4, 6, 9)), Driver(engine)
    engine.platform.suspend()
    with monkeypatch.context() as patched, pytest.raises(BusError, match=message):
        patched.setattr(owner, step, (lambda *_: None) if instead is None else instead)
        driver.run(placed.memory, placed.job, cycle_limit=10_000)
    placed.run_right(engine)
