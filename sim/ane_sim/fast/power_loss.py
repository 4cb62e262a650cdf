"""Makes simulated storage forget, as it does when its supply goes.

The top gains the input `PORT`, with a bit for each island: 0 the DARTs, 1 the engine. At a clock
edge with its bit set, each of an island's registers, memories and lanes takes the noise of
power_loss.h. A ROM keeps its contents.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ane_sim.fast.netlist import Loop, Memory, Netlist, Register
from ane_sim.fast.word_verilog import WORD

PORT, ISLANDS = "loses_power", 2
PLATFORM = "platform"
"""The block that holds all but the engine."""
_NOISE = '$c64("noise()")'
_NAME = r"\\\S+ |\w+"
_MODULE = re.compile(r"^module (\w+).*?^endmodule$", re.MULTILINE | re.DOTALL)
_CLOCKED = re.compile(r"^  always @\(posedge clk\)(.*\n(?:    .*\n|  end\n)+)", re.MULTILINE)
_TARGET = re.compile(rf"(?<=\s)({_NAME})\s*((?:\[.*\])?)\s+<= ")
_ARRAY = re.compile(rf"\breg \[.*?\] ({_NAME}) *\[.*\];")
_LANES = re.compile(r"chandle (\w+) = (\w+)_new")


def _island(path: Sequence[str]) -> int | None:
    """Of the block with this path. The power manager and the router are always on."""
    if PLATFORM not in path:
        return 1
    return 0 if "iommu" in path else None


def _scramble(first: str, count: int | str, width: int | str) -> str:
    return f'$c("scramble(&", {first}, ",", {count}, ",", {width}, ");");'


def in_procedure(netlist: Netlist, island: int) -> Iterator[str]:
    """Statements for procedural.py, on the variables that it declares."""
    for storage in (storage for storage in netlist.storage if _island(storage.place) == island):
        copies, words = storage.copies, -(-storage.width // WORD)
        first = storage.name + "[0]" * (copies > 1)
        match storage:
            case Register():
                yield _scramble(first, copies, storage.width)
            case Memory() if storage.writes:
                count = copies * storage.rows * words
                yield _scramble(f"{first}[0][0]", count, min(storage.width, WORD))
            case Loop():
                yield _scramble(f"{first}[0]", copies * words, WORD)
                for index in [f"[{n}]" for n in range(copies)] if copies > 1 else [""]:
                    yield f"{storage.kind}_scramble(state_{storage.name}{index}, {_NOISE});"


def in_plain_verilog(text: str, top: str) -> str:
    """For what an `Exporter` writes. The loss ends each clocked process, and so wins."""

    def process(loses: str, arrays: set[str], lanes: list[str], found: re.Match[str]) -> str:
        lost = list(lanes)
        for name, part in dict.fromkeys(_TARGET.findall(found[1])):
            if name in arrays:
                lost.append(_scramble(f"{name}[0]", f"$size({name})", f"$bits({name}[0])"))
            else:
                lost.append(f"{name}{part} <= {{($bits({name}) + 63) / 64 {{64'({_NOISE})}}}};")
        loss = " ".join(dict.fromkeys(lost))
        return f"  always @(posedge clk) begin{found[1]}    if ({loses}) begin {loss} end\n  end\n"

    def module(found: re.Match[str]) -> str:
        body, island = found[0], _island(found[1].split("__"))
        if found[1] == top:
            declared = rf"({PORT}, \1);\n  input [{ISLANDS - 1}:0] {PORT};"
            body = re.sub(r"\((.*?)\);", declared, body, count=1, flags=re.DOTALL)
        if island is None:
            return body
        lanes = [f"{kind}_scramble({state}, {_NOISE});" for state, kind in _LANES.findall(body)]
        rewrite = partial(process, f"{top}.{PORT}[{island}]", set(_ARRAY.findall(body)), lanes)
        return _CLOCKED.sub(rewrite, body)

    return _MODULE.sub(module, text)
