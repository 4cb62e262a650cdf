"""Verilator's counters, by the names that the RTL has in Amaranth, and the waivers of holes."""

import re
import tomllib
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from tb.coverage.verilog import modules, plain

WAIVERS = tomllib.loads(Path(__file__).with_name("waivers.toml").read_text())


class Item(NamedTuple):
    kind: str
    """"functional", "line" or "toggle"."""
    block: str
    name: str
    """Of the bin; of the signal that the line assigns; of the register or its field."""
    number: int = 0
    """Of the line in its module, or of the bit."""
    detail: str = ""


def read_counts(files, source):
    """Instances of a block add up. A bit counts as often as it has both risen and fallen."""
    raw = Counter()
    for file in files:
        for key, count in re.findall(r"^C '(.*)' (\d+)$", file.read_text(), re.MULTILINE):
            raw[key] += int(count)
    places = [(module, n) for module in modules(source) for n in range(len(module.lines))]
    counts, edges = Counter(), {"0->1": Counter(), "1->0": Counter()}
    for key, count in raw.items():
        tags = dict(pair.split("\x02") for pair in key.split("\x01")[1:])
        module, number = places[int(tags["l"]) - 1]
        if not number:  # A loop's shell, whose ports come before coverage is turned off.
            continue
        text = module.lines[number].strip()
        if tags["t"] == "user":
            counts[Item("functional", module.block, text.partition("// ")[2])] += count
        elif tags["t"] == "toggle":
            bit, edge = re.search(r"(?:\[(\d+)\])?:(.->.)$", tags["o"]).groups()
            name, bit = module.bit_names(module.declared(number))[int(bit or 0)]
            edges[edge][Item("toggle", module.block, name, bit)] += count
        else:
            target = plain(module.assigned(number))
            counts[Item("line", module.block, target, number, f"{tags['o']}: {text}")] += count
    return {**counts, **{item: min(n, edges["1->0"][item]) for item, n in edges["0->1"].items()}}


def covers(pattern, item):
    """waivers.toml says what a pattern is."""
    block, name, *part = pattern.split()
    if not fnmatchcase(item.block, block) or not fnmatchcase(item.name, name):
        return False
    if item.kind == "line":
        return not part or fnmatchcase(item.detail, part[0])
    low, _, high = (part or [":"])[0].partition(":")
    return int(low or 0) <= item.number and (not high or item.number < int(high))


def waiver_of(item):
    """Its name and the pattern that matches. A functional point is never waived."""
    for name, waiver in WAIVERS.items():
        for pattern in waiver.get(item.kind, ()) if item.kind != "functional" else ():
            if covers(pattern, item):
                return name, pattern
    return None
