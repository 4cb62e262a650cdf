"""The `.hwx` files that Apple's compiler writes: Mach-O with its own load commands (`compiler`)."""

from collections.abc import Iterator
from dataclasses import replace

from ane_arch.errors import InputError
from ane_arch.formats.reader import take, text, unpack
from ane_arch.host import BARS
from ane_arch.modes import Format
from ane_arch.program import KERNEL_BAR, Port, Program

MAGIC = (0xBEEFFACE).to_bytes(4, "little")
_CPU_TYPE, _H13 = 0x80, 4
_SYMBOLS, _THREAD, _SEGMENT = 0x02, 0x04, 0x19
_PROGRAM_FLAVOUR, _PORT_FLAVOUR = 1, 3
_INPUT, _OUTPUT = 1, 2
_ELEMENTS = {2: Format.INT8, 3: Format.UINT8, 5: Format.FP16}


def read_hwx(raw: bytes) -> Program:
    magic, cpu, generation = unpack(raw, 0, "4sII", "the header")
    if magic != MAGIC or cpu != _CPU_TYPE:
        raise InputError("not a Neural Engine program: bytes 0 to 7 are not those of an .hwx file")
    if generation != _H13:
        raise InputError(
            f"compiled for another generation: the CPU subtype at byte 8 is {generation}, "
            f"and the M1's (H13) is {_H13}"
        )
    text_at = symbols_at = None
    sizes: dict[int, int] = {}
    threads: dict[int, list[int]] = {_PROGRAM_FLAVOUR: [], _PORT_FLAVOUR: []}
    for kind, at in _commands(raw):
        if kind == _SEGMENT:
            name, address, size, offset, stored = unpack(raw, at + 8, "16s4Q", "a segment")
            take(raw, offset, stored, "a segment")
            sizes[address] = size
            if name.rstrip(b"\0") == b"__TEXT":
                text_at = at
        elif kind == _SYMBOLS:
            symbols_at = at
        elif kind == _THREAD:
            threads.setdefault(unpack(raw, at + 8, "I", "a command")[0], []).append(at)
    sections = dict(_sections(raw, text_at)) if text_at else {}
    symbols = dict(_symbols(raw, symbols_at)) if symbols_at else {}
    if "__text" not in sections:
        raise InputError("the file has no __TEXT,__text section of task descriptors")
    if len(threads[_PROGRAM_FLAVOUR]) != 1:
        raise InputError(f"the file describes {len(threads[_PROGRAM_FLAVOUR])} programs, not 1")
    if len(threads[_PORT_FLAVOUR]) > BARS:
        raise InputError(f"the file has {len(threads[_PORT_FLAVOUR]):,} ports, for {BARS} BARs")

    body = threads[_PROGRAM_FLAVOUR][0] + 8
    links = unpack(raw, body + 8, f"{BARS}Q", "the BAR table")
    words_minus_1, task_count = unpack(raw, body + 0x810, "II", "the task count")
    ports = [_port(raw, at, symbols, links) for at in threads[_PORT_FLAVOUR]]
    return Program(
        descriptors=bytes(sections["__text"]),
        first_bytes=4 * (words_minus_1 + 1),
        task_count=task_count,
        kernel=bytes(sections.get("__const", b"")),
        ports=_as_the_model_named(ports),
        buffer_bytes={
            bar: sizes[link]
            for bar, link in enumerate(links)
            if bar > KERNEL_BAR and link and link in sizes
        },
    )


def _commands(raw: bytes) -> Iterator[tuple[int, int]]:
    at = 32
    for _ in range(unpack(raw, 16, "I", "the header")[0]):
        kind, length = unpack(raw, at, "II", "a load command")
        if length < 8:
            raise InputError(f"the load command at byte {at} has an impossible length, {length}")
        take(raw, at, length, "a load command")
        yield kind, at
        at += length


def _sections(raw: bytes, segment: int) -> Iterator[tuple[str, memoryview]]:
    for n in range(unpack(raw, segment + 64, "I", "a segment")[0]):
        name, size, offset = unpack(raw, segment + 72 + 80 * n, "16s24xQI", "a section")
        yield name.rstrip(b"\0").decode(errors="replace"), take(raw, offset, size, "a section")


def _symbols(raw: bytes, command: int) -> Iterator[tuple[str, int]]:
    table, count, strings = unpack(raw, command + 8, "III", "the symbol table")
    characters = 0
    for n in range(count):
        offset, value = unpack(raw, table + 16 * n, "I4xQ", "a symbol")
        characters += len(name := text(raw, strings + offset, "a symbol's name"))
        if characters > len(raw):
            raise InputError("the symbols' names are longer together than the file")
        yield name, value


def _port(raw: bytes, command: int, symbols: dict[str, int], links: tuple[int, ...]) -> Port:
    body = command + 8
    direction, name_at, element = unpack(raw, body + 0x0C, "I8xII", "a port")
    name = text(raw, command + name_at, "a port's name")
    # Newer compilers leave `@output` out of the symbol, so it has a name of its own.
    symbol = text(raw, command + unpack(raw, body + 0x74, "I", "a port")[0], "a port's symbol")
    what = f"port {name!r} at byte {command}"
    if direction not in (_INPUT, _OUTPUT):
        raise InputError(f"{what} has unknown direction {direction}")
    if element not in _ELEMENTS:
        raise InputError(f"{what} has unsupported element type {element}")
    if not symbols.get(symbol) or symbols[symbol] not in links:
        raise InputError(f"{what} is not in the BAR table")
    return Port(
        name=name,
        bar=links.index(symbols[symbol]),
        is_output=direction == _OUTPUT,
        format=_ELEMENTS[element],
        shape=unpack(raw, body + 0x20, "4I", "a port"),
        strides=unpack(raw, body + 0x48, "4Q", "a port"),
    )


def _as_the_model_named(ports: list[Port]) -> tuple[Port, ...]:
    """Core ML appends `@output` to an output's name. It stays where another port has the rest."""
    taken = {port.name for port in ports}
    short = (port.name.removesuffix("@output") for port in ports)
    return tuple(
        port if name in taken else replace(port, name=name)
        for port, name in zip(ports, short, strict=True)
    )
