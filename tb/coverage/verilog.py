"""Reads the Verilog that Yosys writes: each module's block, signals and registers."""

import re
from dataclasses import dataclass, field

from ane_sim.tools.build import TOP

_NAME = r"\\?([\w.\[\]]+?) ?"
DECLARATION = re.compile(
    rf"  (?:input|output|wire|reg) (?:signed )?(?:\[(\d+):0\] )?{_NAME}(?: = .*| \[.*)?;"
)
_REGISTER = re.compile(r"    (\\\S+|\w+) ?(?:\[[\d:]+\])? <= (\w+)?.*")
_TARGET = re.compile(r" +(\\\S+|\w+) ?(?:\[.*\])? <?= ")
_SLICE = re.compile(r"  assign (\\\S+|\w+) +=  ?(\\\S+|\w+) ?(?:\[(?:\d+:)?(\d+)\])?;")


def plain(name):
    """Without the escape, and the number that tells apart signals of one name."""
    return re.sub(r"__\d+(?=$|\.)", "", name.lstrip("\\"))


@dataclass
class Module:
    block: str
    """Its path in the Amaranth hierarchy. All cores are one `core`, and all DARTs one `dart`."""
    lines: list[str]
    widths: dict[str, int] = field(default_factory=dict)
    ports: set[str] = field(default_factory=set)
    registers: set[str] = field(default_factory=set)
    feeds: dict[str, str] = field(default_factory=dict)
    """The register that each temporary is the next value of."""
    sources: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For a signal that only renames part of another: that one, and the lowest bit."""

    def __post_init__(self):
        self._bit_names = {}
        for line in self.lines:
            if found := DECLARATION.fullmatch(line):
                self.widths[found[2]] = int(found[1] or 0) + 1
                if line.startswith(("  input ", "  output ")):
                    self.ports.add(found[2])
            elif found := _SLICE.fullmatch(line):
                self.sources[found[1].lstrip("\\")] = found[2].lstrip("\\"), int(found[3] or 0)
            elif found := _REGISTER.fullmatch(line):
                self.registers.add(found[1].lstrip("\\"))
                self.feeds[found[2]] = found[1]

    def reference(self, name):
        """In Verilog. A block's port comes before its submodules' ports, which have the same names.
        A name that two different signals still share is refused."""
        named = [n for n in self.widths if plain(n) == name]
        named = [n for n in named if n in self.ports] or named
        nets = {self.sources.get(n, (n, 0)) for n in named}
        if len(nets) != 1:
            raise LookupError(f"{self.block} has {len(nets)} signals named {name}")
        return f"\\{named[0]} "

    def declared(self, number):
        return DECLARATION.fullmatch(self.lines[number])[2]

    def assigned(self, number):
        """What the process that holds this line assigns: a wire, a register or a memory. Outside
        a process, most targets have no name, and all go by `assign`."""
        if self.lines[number].startswith("  assign "):
            return "assign"
        start = next(n for n in range(number, 0, -1) if not self.lines[n].startswith("   "))
        target = next(filter(None, map(_TARGET.match, self.lines[start + 1 :])))[1]
        return self.feeds.get(target, target)

    def bit_names(self, name):
        """Each bit of a signal, as the innermost field that holds it and the place there."""
        if name in self._bit_names:
            return self._bit_names[name]
        bits = [(name, n) for n in range(self.widths[name])]
        fields = [(n, low) for n, (whole, low) in self.sources.items() if whole == name]
        for part, low in sorted(fields, key=lambda pair: -self.widths[pair[0]]):
            if part.startswith((f"{name}.", f"{name}[")):
                bits[low : low + self.widths[part]] = [(part, n) for n in range(self.widths[part])]
        return self._bit_names.setdefault(name, [(plain(part), n) for part, n in bits])


def modules(text):
    for found in re.finditer(r"^module (\w+).*?^endmodule$", text, re.MULTILINE | re.DOTALL):
        path = found[1].removeprefix(TOP).lstrip("_").replace("__", ".") or "engine"
        yield Module(re.sub(r"(core|dart)\d+", r"\1", path), found[0].splitlines())
