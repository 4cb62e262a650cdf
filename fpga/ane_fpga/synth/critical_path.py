"""nextpnr's slowest path, in the names that the Amaranth source gave its signals."""

import re
from typing import Any

Json = dict[str, Any]
_UNNAMED = re.compile(r"\$|(^|\.)_t?\d+_?$")


def critical_path(timing: Json, block: Json, routed: Json) -> list[str]:
    """From the register at its start to the one at its end, with those signals between that
    mapping has left. `block` and `routed` are the modules that Yosys and nextpnr wrote."""
    clocked = (p["path"] for p in timing["critical_paths"] if "async" not in p["from"] + p["to"])
    steps = max(clocked, key=lambda path: sum(step["delay"] for step in path))
    nets = [step["net"] for step in steps if "net" in step]
    end = steps[-1]["to"]["cell"]
    stored = routed["cells"][end]["connections"].get("Q")
    # A memory has no single output, but its cell keeps its name.
    nets.append(next((n for n, net in routed["netnames"].items() if net["bits"] == stored), end))
    names = _best_names(block)
    found = (
        names.get(net, net.partition("$")[0]) for net in (n.removeprefix("block.") for n in nets)
    )
    return list(dict.fromkeys(name for name in found if name and not _UNNAMED.search(name)))


def _best_names(block: Json) -> dict[str, str]:
    """For each bit of each wire, the shortest of the given names that it goes by."""
    best: dict[Any, str] = {}
    bits = {}
    for name in sorted(block["netnames"], key=lambda n: (bool(_UNNAMED.search(n)), len(n), n)):
        wire = block["netnames"][name]
        for index, bit in enumerate(wire["bits"], wire.get("offset", 0)):
            best.setdefault(bit, name)
            bits[f"{name}[{index}]" if len(wire["bits"]) > 1 else name] = bit
    return {net: best[bit] for net, bit in bits.items()}
