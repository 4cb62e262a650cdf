"""The serial port alone, on a line that is not clean."""

import pytest
from amaranth.sim import Simulator

from ane_fpga.board.uart import Uart

DIVISOR = 25
IDLE = [1] * 12 * DIVISOR


def frames(data, cycles_a_bit=DIVISOR, stop=1):
    bits = [bit for byte in data for bit in (0, *(byte >> n & 1 for n in range(8)), stop)]
    return [bits[int(cycle / cycles_a_bit)] for cycle in range(int(len(bits) * cycles_a_bit))]


def received(levels):
    uart, data = Uart(DIVISOR), bytearray()

    async def drive(context):
        for level in [1, *levels, *IDLE]:
            context.set(uart.rx, level)
            await context.tick()
            if context.get(uart.received.valid):
                data.append(context.get(uart.received.payload))

    simulator = Simulator(uart)
    simulator.add_clock(1e-6)
    simulator.add_testbench(drive)
    simulator.run()
    return bytes(data)


@pytest.mark.parametrize("pace", [0.97, 1, 1.03])
def test_bytes_back_to_back_from_a_clock_that_is_off(pace):
    assert received(frames(b"\x00\xff\x55R\x80", DIVISOR * pace)) == b"\x00\xff\x55R\x80"


@pytest.mark.parametrize("cycles", [1, DIVISOR // 2])
@pytest.mark.parametrize("gap", [DIVISOR, len(IDLE)])
def test_a_glitch_is_no_start_bit(cycles, gap):
    assert received([*frames(b"R"), *[0] * cycles, *[1] * gap, *frames(b"\x12")]) == b"R\x12"


@pytest.mark.parametrize("bits", [10, 15, 34])
def test_a_line_held_low_gives_no_byte(bits):
    assert received([*[0] * bits * DIVISOR, *IDLE, *frames(b"R")]) == b"R"


def test_a_frame_without_its_stop_bit_is_dropped():
    assert received([*frames(b"W", stop=0), *[1] * DIVISOR, *frames(b"R")]) == b"R"
