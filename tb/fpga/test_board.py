"""The board's logic in simulation, at the far end of a pseudo-terminal."""

import ctypes
import os
import select
import threading
import tty
from pathlib import Path

import numpy as np
import pytest

import openane
from ane_arch.config import NAMED
from ane_arch.errors import BusError
from ane_arch.faults import FaultCode
from ane_fpga.board import protocol
from ane_fpga.board.link import Board
from ane_fpga.board.top import System
from ane_sim.build import TOP, Recipe, cached_build
from ane_sim.lane_loops import LoopExporter
from ane_sim.native import sources_digest
from tb.compiler.nets import Net
from tb.data import DATA, needs_data
from tb.programs.examples import convolutions, normal, relu_program

CONFIG = NAMED["ulx3s"]
DIVISOR = 4
"""The real one only makes the simulation six times as long."""


def build_board():
    def export():
        exporter = LoopExporter()
        design = exporter.convert(System(CONFIG, DIVISOR), TOP)
        return {"board.sv": design, "lanes.cpp": exporter.code}

    harness = Path(__file__).with_name("board.cpp")
    recipe = Recipe("board.so", [harness], compile_flags=[f"-DDIVISOR={DIVISOR}"])
    board = [path.read_bytes() for path in sorted(Path(protocol.__file__).parent.glob("*.py"))]
    return ctypes.CDLL(cached_build(recipe, export, (board, sources_digest()), "the board"))


@pytest.fixture(scope="module")
def port():
    library, (ours, theirs), stop = build_board(), os.openpty(), threading.Event()
    library.board_open.restype = ctypes.c_void_p
    board = ctypes.c_void_p(library.board_open())
    tty.setraw(theirs)

    def serve():
        received = ctypes.create_string_buffer(4096)
        while not stop.is_set():
            sent = os.read(ours, 2048) if select.select([ours], [], [], 0)[0] else b""
            count = library.board_exchange(board, sent, len(sent), 4, received)
            os.write(ours, received.raw[:count])

    thread = threading.Thread(target=serve)
    thread.start()
    yield os.ttyname(theirs)
    stop.set()
    thread.join()
    os.close(ours)
    os.close(theirs)


@needs_data
def test_apples_sigmoid_through_the_command_line(port, command, tmp_path):
    np.save(tmp_path / "x.npy", normal(77) * 4)
    run = ("run", DATA / "programs/tinygrad/sigmoid_w77.hwx", "--input", tmp_path / "x.npy")
    status, out, _ = command(
        *run, "--backend", "fpga", "--port", port, "--output", tmp_path / "a.npz"
    )
    assert status == 0 and "agree on every bit" in out
    command(*run, "--output", tmp_path / "b.npz")
    assert (
        np.load(tmp_path / "a.npz")["probs"].tobytes()
        == np.load(tmp_path / "b.npz")["probs"].tobytes()
    )


def test_a_bus_error_and_then_a_convolution(port):
    builder, x = convolutions(channels=(5, 3), l2_bytes=CONFIG.l2_bytes), {"x": normal(1, 4, 6, 9)}
    program = openane.Program(builder.finish())
    builder.tasks[1].result_bar = 0
    with pytest.raises(openane.EngineFault) as raised:
        openane.Program(builder.finish()).run(x, backend="fpga", port=port)
    assert (raised.value.fault.code, raised.value.fault.task) == (FaultCode.BUS_ERROR, 1)
    on_board = program.run(x, backend="fpga", port=port, compare=False)
    assert on_board.outputs["y"].tobytes() == program.run(x).outputs["y"].tobytes()
    assert on_board.cycles


@pytest.mark.regress
def test_a_device_keeps_an_array_between_jobs_on_the_board(port):
    net = Net()
    x = net.input(np.zeros((1, 8), "f4"), name="x")
    program = openane.compile(net.model(net.Add(x, x, name="y")), config=CONFIG)
    with openane.Device("fpga", port=port, compare=True) as device:
        kept = device.zeros((1, 8))
        device.submit(program, {"x": np.arange(8)}, {"y": kept})
        (y,) = device.submit(program, {"x": kept}).result().outputs["y"]
    assert y.tolist() == list(range(0, 32, 4))


def test_refusals(port):
    with pytest.raises(openane.InputError, match="built from another configuration"):
        Board(port, NAMED["small"])
    with pytest.raises(openane.InputError, match="cannot open the serial port"):
        Board(f"{port}-absent", CONFIG)
    shape = (1, 1, 64, 1024)
    with pytest.raises(openane.InputError, match="needs 288 KiB; the board has 128 KiB"):
        openane.Program(relu_program(shape)).run({"x": normal(*shape)}, backend="fpga", port=port)
    with Board(port, CONFIG) as board:
        for address in (0x40, protocol.RAM_BASE + (128 << 10), protocol.PAGE_TABLE, 1 << 24):
            with pytest.raises(BusError):
                board.read(address)
