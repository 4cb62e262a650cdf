"""The host's end of the serial line, as a bus for the driver."""

import struct
import time
from collections.abc import Iterator
from typing import Self

import numpy as np

from ane_arch.config import Config
from ane_arch.errors import BusError, InputError, ToolError
from ane_arch.memory import Buffer, Bytes, DeviceMemory
from ane_arch.sizes import PAGE
from ane_fpga.board import protocol
from ane_fpga.board.protocol import Command, PageEntry, Status

_BLOCK = 4 * protocol.MOST_WORDS
_TIMEOUT_SECONDS = 10


class Board:
    """Opens `port`, and checks that the engine at its other end is `config`."""

    def __init__(self, port: str, config: Config) -> None:
        try:
            import serial
        except ImportError:
            raise ToolError("a board needs pyserial: install openane with the fpga extra") from None
        try:
            self._line = serial.Serial(
                port, protocol.BAUD, timeout=_TIMEOUT_SECONDS, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open the serial port {port}: {error}") from None
        self._memory = DeviceMemory()
        try:
            # Lets the board drop what an interrupted run left half sent, or finish answering it.
            time.sleep(2 * protocol.SILENCE_BITS / protocol.BAUD)
            self._line.reset_input_buffer()
            if self.read(protocol.IDENTITY) != protocol.identity(config):
                raise InputError(f"the engine on {port} was built from another configuration")
        except BaseException:
            self._line.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._line.close()

    def read(self, address: int) -> int:
        return int.from_bytes(self._request(Command.READ, address, 1), "little")

    def write(self, address: int, value: int) -> None:
        self._request(Command.WRITE, address, 1, value.to_bytes(4, "little"))

    def wait(self, cycles: int) -> None:
        time.sleep(cycles / protocol.CLOCK_HZ)

    def attach(self, memory: DeviceMemory) -> None:
        """Copies the buffers to the board; `copy_back` fetches what the engine has written."""
        needed, room = sum(b.data.size for b in memory.buffers), protocol.RAM_PAGES * PAGE
        if needed > room:
            raise InputError(
                f"the program needs {needed >> 10} KiB; the board has {room >> 10} KiB"
            )
        self._memory = memory
        entries = [
            PageEntry(mapped=1, writable=buffer.writable, page=address // PAGE).words[0]
            for buffer in memory.buffers
            for address in range(buffer.address, buffer.end, PAGE)
        ]
        table = struct.pack(f"<{len(entries)}I", *entries).ljust(4 * protocol.RAM_PAGES, b"\0")
        self._request(Command.WRITE, protocol.PAGE_TABLE, protocol.RAM_PAGES, table)
        for _, address, block in self._blocks():
            if block.any():
                self._request(Command.WRITE, address, protocol.MOST_WORDS, block.tobytes())
            else:
                self._request(Command.ZERO, address, protocol.MOST_WORDS)

    def copy_back(self) -> None:
        for buffer, address, block in self._blocks():
            if buffer.writable:
                raw = self._request(Command.READ, address, protocol.MOST_WORDS)
                block[:] = np.frombuffer(raw, np.uint8)

    def _blocks(self) -> Iterator[tuple[Buffer, int, Bytes]]:
        blocks = ((b, block) for b in self._memory.buffers for block in b.data.reshape(-1, _BLOCK))
        for n, (buffer, block) in enumerate(blocks):
            yield buffer, protocol.RAM_BASE + n * _BLOCK, block

    def _request(self, command: Command, address: int, words: int, body: bytes = b"") -> bytes:
        expected = 4 * words * (command == Command.READ) + 1
        try:
            self._line.write(struct.pack("<BIB", command, address, words - 1) + body)
            answer: bytes = self._line.read(expected)
        except OSError as error:
            raise ToolError(f"lost the board on {self._line.port}: {error}") from None
        if len(answer) < expected or answer[-1] not in list(Status):
            raise ToolError(f"no OpenANE board answers on {self._line.port}; is it programmed?")
        if answer[-1] == Status.REFUSED:
            raise BusError(f"the board refused an access to {address:#x}")
        return answer[:-1]
