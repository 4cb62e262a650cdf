"""The board's whole system in simulation, driven by the host or by its own firmware."""

import os
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest

import openane
from ane_arch.config import NAMED
from ane_arch.faults import Fault, FaultCode
from ane_arch.formats.anec import write_anec
from ane_arch.host import counter_address
from ane_arch.memory import Buffer, DeviceMemory, pages
from ane_arch.sizes import PAGE
from ane_fpga.board import firmware, serial_bus
from ane_fpga.board.addresses import MAILBOX, PAGES, SDRAM
from ane_fpga.board.firmware import Firmware
from ane_fpga.board.link import Board
from ane_sim.driver import Driver
from tb.compiler.nets import Net
from tb.compiler.test_real_models import Trained
from tb.data import DATA, needs_data
from tb.fpga.system import CONFIG, simulated_system
from tb.manual.pages import ROOT
from tb.programs.examples import convolutions, normal, relu_program

needs_compiler = pytest.mark.skipif(
    not shutil.which(firmware.COMPILER), reason=firmware.NO_COMPILER
)
X = normal(1, 4, 6, 9)


@pytest.fixture(scope="module")
def ports():
    with pytest.MonkeyPatch.context() as patch, simulated_system() as opened:
        # The simulation is some hundred times slower than a board.
        patch.setattr(serial_bus, "_TIMEOUT_SECONDS", 300)
        patch.setattr(firmware, "_START_SECONDS", 300)
        yield opened


@pytest.fixture
def board(ports):
    with Board(ports.quick, CONFIG) as opened:
        yield opened


def two_layers(**second):
    builder = convolutions(channels=(5, 3), l2_bytes=CONFIG.l2_bytes)
    builder.tasks[1].update(**second)
    return builder.finish()


def golden(program, **inputs):
    (output,) = openane.Program(program).run(inputs, config=CONFIG).outputs.values()
    return output.tobytes()


def test_the_serial_line_reaches_all_of_the_sdram_at_its_own_rate(ports):
    """Each address bit in turn, so that none is lost or folded onto another."""
    offsets = [0, *(1 << bit for bit in range(2, 25))]
    burst = np.random.default_rng(0).bytes(1100)
    with Board(ports.line, CONFIG) as board:
        for offset in offsets:
            board.bus.write_word(SDRAM.start + offset, ~offset % 2**32)
        found = [board.bus.read_word(SDRAM.start + offset) for offset in offsets]
        board.bus.write(SDRAM.stop - len(burst), burst)
        assert board.bus.read(SDRAM.stop - len(burst), len(burst)) == burst
    assert found == [~offset % 2**32 for offset in offsets]


@needs_data
def test_apples_sigmoid_through_the_command_line(ports, command, tmp_path):
    np.save(tmp_path / "x.npy", normal(77) * 4)
    run = ("run", DATA / "programs/tinygrad/sigmoid_w77.hwx", "--input", tmp_path / "x.npy")
    on_board = ("--backend", "fpga", "--port", ports.quick)
    status, out, _ = command(*run, *on_board, "--output", tmp_path / "a.npz")
    assert status == 0 and "agree on every bit" in out
    command(*run, "--output", tmp_path / "b.npz")
    got, wanted = (np.load(tmp_path / name)["probs"] for name in ("a.npz", "b.npz"))
    assert got.tobytes() == wanted.tobytes()


def test_a_bus_error_and_then_a_convolution(ports):
    on_board = {"backend": "fpga", "port": ports.quick}
    with pytest.raises(openane.EngineFault) as raised:
        openane.Program(two_layers(result_bar=0)).run({"x": X}, **on_board)
    assert raised.value.fault == Fault(FaultCode.BUS_ERROR, 1)
    result = openane.Program(two_layers()).run({"x": X}, **on_board, compare=False)
    assert result.outputs["y"].tobytes() == golden(two_layers(), x=X)


@pytest.mark.regress
def test_the_guard_judges_each_page_by_its_own_bits(board):
    """Each place in a word of the table, with each pair of bits; and then an address beyond the
    SDRAM, which would fold onto a page that the job may use."""
    memory, program, driver = DeviceMemory(), relu_program((1, 1, 1, 4)), Driver(board)
    job = program.place(memory, {"x": np.ones(4)})
    board.attach(memory)
    (source,), (result,) = program.inputs, program.outputs
    ones, mark = np.ones(4, "f2").tobytes(), np.full(4, 2, "f2").tobytes()

    def runs(port, address):
        bars = list(job.bars)
        bars[port.bar] = address
        driver.enqueue(moved := replace(job, bars=tuple(bars)))
        driver.push(moved)
        driver.wait()
        (event,) = driver.collect()
        assert event.fault in (None, Fault(FaultCode.BUS_ERROR, 0))
        return not event.fault

    def check(address, may_read, may_write):
        folded = SDRAM.start + address % len(SDRAM)
        board.bus.write(folded, mark)
        assert runs(result, address) == may_write
        assert board.bus.read(folded, len(mark)) == (ones if may_write else mark)
        assert runs(source, address) == may_read

    for place in range(16):
        word = 1 + 8 * place
        for no_read, no_write in ((1, 0), (0, 1)):
            others = 0xAAAA_AAAA if no_read else 0x5555_5555
            board.bus.write_word(PAGES + 4 * word, others ^ 3 << 2 * place)
            check(SDRAM.start + (16 * word + place) * PAGE, not no_read, not no_write)
    check(job.bars[result.bar] + len(SDRAM), False, False)


@pytest.mark.regress
def test_a_device_keeps_an_array_between_jobs_on_the_board(ports):
    net = Net()
    x = net.input(np.zeros((1, 8), "f4"), name="x")
    program = openane.compile(net.model(net.Add(x, x, name="y")), config=CONFIG)
    with openane.Device("fpga", port=ports.quick, compare=True) as device:
        kept = device.zeros((1, 8))
        device.submit(program, {"x": np.arange(8)}, {"y": kept})
        (y,) = device.submit(program, {"x": kept}).result().outputs["y"]
    assert y.tolist() == list(range(0, 32, 4))


@pytest.mark.regress
@pytest.mark.parametrize(
    ("title", "program"),
    [
        ("ReLU of 32 KiB, from SDRAM to SDRAM", relu_program((1, 4, 16, 256))),
        ("Two small convolutions", two_layers()),
    ],
    ids=["copy", "conv"],
)
def test_the_configurations_dram_is_near_the_systems(ports, title, program, figures):
    run, inputs = openane.Program(program).run, {"x": normal(*program.inputs[0].shape)}
    measured = run(inputs, backend="fpga", port=ports.quick).cycles
    modelled = run(inputs, backend="rtl", config=CONFIG).cycles
    figures(title, f"{measured:,}", f"{modelled:,}")
    assert modelled == pytest.approx(measured, rel=0.1)


def test_refusals(ports):
    with pytest.raises(openane.InputError, match="built from another configuration"):
        Board(ports.quick, NAMED["small"])
    with pytest.raises(openane.InputError, match="cannot open the serial port"):
        Board(f"{ports.quick}-absent", CONFIG)
    memory = DeviceMemory([Buffer(SDRAM.stop, pages(1), writable=True)])
    with Board(ports.quick, CONFIG) as board:
        with pytest.raises(openane.InputError, match="needs 32,784 KiB; the board has 32,768 KiB"):
            board.attach(memory)


def test_a_port_with_no_board(monkeypatch):
    monkeypatch.setattr(serial_bus, "_TIMEOUT_SECONDS", 0.1)
    ours, theirs = os.openpty()
    with pytest.raises(openane.ToolError, match="no OpenANE board answers"):
        Board(os.ttyname(theirs), CONFIG)
    os.close(ours)
    os.close(theirs)


@pytest.mark.regress
@needs_compiler
@needs_data
def test_the_firmware_runs_resnet_8(board, figures):
    resnet = Trained("resnet8_nhwc")
    shapes = {resnet.input: resnet.shape}
    program = openane.compile(resnet.model, shapes=shapes, config=CONFIG)
    cat = resnet.photo("chelsea.png")
    modelled = program.run({resnet.input: cat}, backend="rtl", config=CONFIG)
    (wanted,) = modelled.outputs.values()
    running, before = Firmware(board), board.read(counter_address("cycles"))
    running.load(write_anec(program.compiled))
    (got,), fault = running.run([cat.reshape(program.compiled.inputs[0].shape)])
    assert fault is None and got.astype(wanted.dtype).tobytes() == wanted.tobytes()
    cycles = board.read(counter_address("cycles")) - before
    figures("ResNet-8, through the firmware", f"{cycles:,}", f"{modelled.cycles:,}")
    assert got.size == 10 and len(np.unique(got)) > 2


@pytest.mark.regress
@needs_compiler
def test_the_firmware_names_what_went_wrong_and_goes_on(board):
    running, program = Firmware(board), two_layers()
    with pytest.raises(openane.InputError, match="says: the program needs more memory"):
        running.load(
            write_anec(replace(program, buffer_bytes={**program.buffer_bytes, 2: 32 << 20}))
        )
    with pytest.raises(openane.InputError, match="no program is loaded"):
        running.run([X])
    running.load(write_anec(two_layers(result_bar=0)))
    assert running.run([X]) == ([], Fault(FaultCode.BUS_ERROR, 1))
    running.load(write_anec(program))
    with pytest.raises(openane.InputError, match="takes 1 inputs, not 2"):
        running.run([X, X])
    for x in (X, -X):
        (y,), _ = running.run([x])
        assert y.tobytes() == golden(program, x=x)


@pytest.mark.regress
@needs_compiler
def test_the_host_takes_over_from_firmware_that_is_busy_in_the_sdram(board):
    program = two_layers()
    file = write_anec(replace(program, buffer_bytes={**program.buffer_bytes, 2: 16 << 20}))
    Firmware(board)
    board.bus.write(SDRAM.start, file)
    for number in range(20):
        board.bus.write(MAILBOX + 4, struct.pack("<2I", len(file), PAGE))
        board.bus.write_word(MAILBOX, firmware._Command.LOAD)
        board.boot(b"")
        board.bus.read(SDRAM.start, 4000 + 4 * number)  # It is clearing that buffer by now.
        board.stop_cpu()
        assert board.bus.read(SDRAM.start, 64) == file[:64]
    assert board.bus.read_word(MAILBOX) == firmware._Command.LOAD


@pytest.mark.regress
@needs_compiler
def test_the_manuals_example_of_the_firmware(ports, command, tmp_path, monkeypatch):
    """On the real line, where a byte is lost if the CPU keeps the host from the bus."""
    monkeypatch.chdir(tmp_path)
    assert command("example", "conv", "-o", "demo")[0] == 0
    blocks = (ROOT / "docs/system.md").read_text().split("```")
    (example,) = (block.removeprefix("text") for block in blocks if "Firmware(board)" in block)
    exec(example.replace("/dev/ttyUSB0", ports.line), names := {})
    program = openane.load("demo/conv.anec").compiled
    wanted = golden(program, **{program.inputs[0].name: np.load("demo/x.npy")})
    assert names["outputs"][0].tobytes() == wanted
