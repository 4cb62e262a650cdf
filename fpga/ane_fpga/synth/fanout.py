"""Copies the drivers of the widest nets, which neither Yosys nor nextpnr does.

One address goes to the RAMs of all lanes, and a sum must come back in the same cycle. So each few
lanes get their own copy of the LUTs that choose it. The bank that the drain reads is an input of
those LUTs, but also goes to a multiplexer for each bit of each lane. So they get their own copy of
that register, and need not wait for the end of its large tree.
"""

import copy
import itertools
from collections import defaultdict
from typing import Any

from ane_fpga.synth.modules import Json

WIDE = 200
"""Loads on a net."""
RAMS = 36
"""LUT RAMs on one copy of an address: a bank of four lanes."""

_Load = tuple[Any, str]


def split_wide_nets(module: Json) -> int:
    """In a mapped ECP5 netlist. Gives how many cells it added."""
    cells = module["cells"]
    loads: dict[int, list[_Load]] = defaultdict(list)
    for _, cell in sorted(cells.items()):  # By name, a lane's RAMs follow one another.
        for port, bits in cell["connections"].items():
            for bit in bits if cell["port_directions"][port] == "input" else ():
                loads[bit].append((cell, port))
    used = (bit for net in module["netnames"].values() for bit in net["bits"])
    free = itertools.count(1 + max(bit for bit in used if isinstance(bit, int)))

    def loads_of(cell: Any, kind: str, output: str) -> list[_Load]:
        return loads[cell["connections"][output][0]] if cell["type"] == kind else []

    def copy_for(moved: list[_Load], name: str, output: str) -> None:
        (old,), new = cells[name]["connections"][output], next(free)
        twin = cells[f"{name}$copy{new}"] = copy.deepcopy(cells[name])
        twin["connections"][output] = [new]
        module["netnames"][f"$copy{new}"] = {"hide_name": 1, "bits": [new], "attributes": {}}
        for cell, port in moved:
            pins = cell["connections"]
            pins[port] = [new if bit == old else bit for bit in pins[port]]

    names = list(cells)
    for name in names:
        found = loads_of(cells[name], "TRELLIS_FF", "Q")
        urgent = [load for load in found if len(loads_of(load[0], "LUT4", "Z")) > WIDE]
        if urgent and len(found) > WIDE:
            copy_for(urgent, name, "Q")
    for name in names:
        rams = [load for load in loads_of(cells[name], "LUT4", "Z") if load[1] == "RAD"]
        for first in range(RAMS, len(rams), RAMS):
            copy_for(rams[first : first + RAMS], name, "Z")
    return len(cells) - len(names)
