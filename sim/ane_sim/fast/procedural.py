"""A netlist as the Verilog that Verilator runs fastest: one procedure, in machine words.

Of the Verilog that Yosys writes, Verilator evaluates every net in every cycle. This has the same
ports and the same behaviour at them, but no hierarchy and no names, so it is of no use for waves.

At a clock edge the procedure works out what changes (branches.py), and then commits it. A register
that is not read after it is written needs no commit.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from ane_sim.fast import power_loss
from ane_sim.fast.branches import Action, Branch, Branches, Facts
from ane_sim.fast.copies import fold_copies
from ane_sim.fast.netlist import Loop, Memory, Netlist, Register, When
from ane_sim.fast.word_verilog import COPY, WORD, Expressions, named
from ane_sim.fast.words import Bit, Bits

_WORTH_A_TEST = 150
"""Characters of code, for each condition that is tested to skip it."""
_PIECE, _VECTOR_PIECE = 12_000, 500
"""Characters. Of a much longer function or vector loop, g++ makes worse code, and slowly."""


def procedural_verilog(
    netlist: Netlist, name: str, imports: str, *, loses_power: bool = False
) -> str:
    """`imports` declares the functions of the netlist's loops. power_loss.py has `loses_power`."""
    fold_copies(netlist)
    edge, outputs = Branches(netlist), Branches(netlist)
    for when, action in _actions(netlist):
        edge.add(when, action)
    for port, bits in netlist.outputs.items():
        for n, word in enumerate(netlist.split(bits)):
            place = f"{port}[{WORD * n}+:{len(word)}]" if len(bits) > WORD else port
            outputs.add((), Action(place, [word]))
    clocked, combinational = _Procedure(netlist, edge, "t"), _Procedure(netlist, outputs, "w")
    initial = list(clocked.declare_storage())

    ports = [f"input [{width - 1}:0] {port}" for port, width in netlist.inputs.items()]
    ports += [f"output bit [{len(bits) - 1}:0] {port}" for port, bits in netlist.outputs.items()]
    if loses_power:
        ports.append(f"input [{power_loss.ISLANDS - 1}:0] {power_loss.PORT}")
        for island in range(power_loss.ISLANDS):
            losses = list(power_loss.in_procedure(netlist, island))
            clocked.body += _in_pieces(f"if ({power_loss.PORT}[{island}])", losses, _PIECE)
    return "\n".join(
        [
            f"module {name}({', '.join(ports)});".replace("[0:0] ", ""),
            *(imports, *clocked.declarations, *combinational.declarations, *initial),
            *("always @(posedge clk) begin", *clocked.body, "end"),
            *("always_comb begin", *combinational.body, "end"),
            "endmodule\n",
        ]
    )


def _actions(netlist: Netlist) -> Iterator[tuple[When, Action]]:
    """A commit's operands are copies, which no other commit can change."""

    def copy(bits: Bits) -> Bits:
        return netlist.node("copy", [bits], max(len(bits), 1))

    for storage in sorted(netlist.storage, key=lambda storage: storage.order):
        if isinstance(storage, Register):
            writes: list[tuple[When, Bits]] = []
            for when, value in storage.writes:
                if writes and writes[-1][1] == value and len(when) == len(writes[-1][0]) == 1:
                    when = (netlist.any(writes.pop()[0] + when),)  # Two resets.
                writes.append((when, value))
            yield from ((when, Action(storage, [value])) for when, value in writes)
        elif isinstance(storage, Memory):
            for when, address, row in storage.writes:
                yield when, Action(storage, list(map(copy, [address, *netlist.split(row)])))
        else:
            pins = storage.inputs
            buses = [netlist.node("vector", netlist.split(pins[n]), 1) for n in ("i", "shared")]
            yield storage.capture, Action(storage, [*buses, copy(pins["select"])])
            yield storage.step, Action(storage, buses)


class _Procedure(Expressions):
    """`body` does the actions of `branches`."""

    def __init__(self, netlist: Netlist, branches: Branches, prefix: str) -> None:
        branches.place_values()
        super().__init__(netlist, branches.uses, branches.varies, prefix)
        self._branches = branches
        text = "\n".join(self._looped(self._nested(branches.root, self._values, self._write)))
        self._delayed, written = set[str](), set[str]()
        for line in text.splitlines():
            self._delayed |= written.intersection(re.findall(r"(?<!@)\br\d+_\d+", line))
            written.update(re.findall(r"^@(\w+)", line))
        text = re.sub(r"@(\w+)", lambda name: "next_" * (name[1] in self._delayed) + name[1], text)
        commits = self._nested(branches.root, lambda branch: [], self._commit)
        self.body = [text, *self._looped(commits)]

    def declare_storage(self) -> Iterator[str]:
        """Gives the statements that set it up."""
        for storage in self._netlist.storage:
            name, words, first, last = named(storage), -(-storage.width // WORD), [], []
            if isinstance(storage, Register):
                for prefix in ("", "next_")[: 1 + (storage.name in self._delayed)]:
                    self.declare(prefix + name, storage.width)
                first = [f"{name} = 64'h{storage.init:x};"] * bool(storage.init)
            elif isinstance(storage, Memory):
                self.declare(name, min(storage.width, WORD), f"[{storage.rows}][{words}]")
                first = [
                    f"{name}[{row}][{n}] = 64'h{(value >> WORD * n) % 2**WORD:x};"
                    for row, value in enumerate(storage.init)
                    for n in range(words if value else 0)
                ]
            else:
                self.declare(name, WORD, f"[{words}]")
                handle = f"state_{name}"
                self.declarations.append(f"chandle {handle.replace(COPY, f'[{self.copies}]')};")
                first = [f"{handle} = {storage.kind}_new();"]
                last = [f"{storage.kind}_delete({handle});"]
            yield from (f"initial {statement}" for statement in self._looped(first))
            yield from (f"final {statement}" for statement in self._looped(last))

    def _nested(
        self,
        branch: Branch,
        opening: Callable[[Branch], list[str]],
        act: Callable[[Action], list[str]],
    ) -> list[str]:
        statements = opening(branch)
        for part in branch.parts:
            if isinstance(part, Action):
                statements += act(part)
            else:
                inner = self._nested(part, opening, act)
                statements += self._only_if(self.value(part.condition), inner, branch.varies)
        return statements

    def _values(self, branch: Branch) -> list[str]:
        statements, stage, facts = [], self._branches.stage, self._branches.facts
        for users in sorted(branch.values, key=lambda users: (bool(users), -len(users))):
            nodes = sorted(branch.values[users], key=lambda node: (stage(node), node.number))
            lines = []
            for node in nodes:
                # What every copy computes is best left free of branches, to be vectorised.
                by_all = self._branches.varies(node) and not branch.varies
                only_if = self._branches.shared(facts[node]) if by_all else facts[node]
                lines += [(line, only_if) for line in self.define(node, branchless=by_all)]
            parts = (branch.parts[n] for n in sorted(users))
            takers = {self.value(part.condition): 0 for part in parts if isinstance(part, Branch)}
            if 0 < len(takers) * _WORTH_A_TEST <= sum(len(line) for line, _ in lines):
                statements += self._tested(" | ".join(takers), lines, branch.facts, branch.varies)
            else:
                statements += self._skipping(lines, branch.facts, branch.varies)
        return statements

    def _skipping(self, lines: list[tuple[str, Facts]], known: Facts, in_loop: bool) -> list[str]:
        """Neighbours that matter only if one fact holds go behind a test of it."""
        statements, at = [], 0
        while at < len(lines):
            end, shared = at + 1, lines[at][1] - known
            while end < len(lines) and shared & lines[end][1]:
                end, shared = end + 1, shared & lines[end][1]
            if shared and sum(len(line) for line, _ in lines[at:end]) >= _WORTH_A_TEST:
                fact = min(shared)
                statements += self._tested(
                    self._test(*fact), lines[at:end], known | {fact}, in_loop
                )
            else:
                statements += [line for line, _ in lines[at:end]]
            at = end
        return statements

    def _tested(
        self, test: str, lines: list[tuple[str, Facts]], known: Facts, in_loop: bool
    ) -> list[str]:
        return self._only_if(test, self._skipping(lines, known, in_loop or COPY in test), in_loop)

    def _test(self, bit: Bit, value: bool) -> str:
        node = self._netlist.source(bit)
        state = " == ".join(map(self.value, node.args or [(bit,)]))
        return f"{'!' * (not value)}({state})"

    def _only_if(self, condition: str, statements: list[str], in_loop: bool) -> list[str]:
        if not in_loop and COPY not in condition:
            statements = self._looped(statements)
        return _in_pieces(f"if ({condition})", statements, _PIECE)

    def _looped(self, statements: list[str]) -> list[str]:
        """With those that are for each copy inside loops. A branch, a look-up or a call would keep
        a loop from being vectorised, so those have loops of their own."""

        def kind(statement: str) -> tuple[bool, bool]:
            return COPY in statement, not any(s in statement for s in ("\n", f"{COPY}[", "$c"))

        done = []
        for (varies, is_plain), run in groupby(statements, kind):
            if varies:
                opening = f"for (int unsigned n = 0; n < {self.copies}; n++)"
                loops = _in_pieces(opening, list(run), _VECTOR_PIECE if is_plain else _PIECE)
                done += [loop.replace(COPY, "[n]") for loop in loops]
            else:
                done += run
        return done

    def _write(self, action: Action) -> list[str]:
        """With `@` before a register, until it is known whether it must wait for the commit."""
        match action.target:
            case Register() as register:
                return [f"@{named(register)} = {self.value(action.operands[0])};"]
            case str(port):
                return [f"{port} = {self.value(action.operands[0])};"]
        return []

    def _commit(self, action: Action) -> list[str]:
        match action.target:
            case Register() as register if register.name in self._delayed:
                return [f"{named(register)} = next_{named(register)};"]
            case Memory() as memory:
                address, *words = map(self.value, action.operands)
                return [f"{named(memory)}[{address}][{n}] = {w};" for n, w in enumerate(words)]
            case Loop() as loop:
                return [_call(loop, *map(self.value, action.operands))]
        return []


def _call(loop: Loop, i: str, shared: str, select: str | None = None) -> str:
    """A step, or with `select` a capture. It is called as C++, since DPI would copy each bus twice.
    A capture is an assignment, so that Verilator knows that the output changes."""
    o, bus = named(loop), '", (uint32_t*)&", {}[0]'.format
    arguments = f'((void*)", state_{o}, {bus(i)}, {bus(shared)}'
    if select is None:
        return f'$c("{loop.kind}_step{arguments}, ");");'
    capture = f'{loop.kind}_capture{arguments}, ",", {select}, {bus(o)}'
    return f'{o}[0] = $c64("({capture}, "), ", {o}[0], ")");'


def _in_pieces(opening: str, statements: list[str], most: int) -> list[str]:
    """Blocks that all open alike, and that Verilator can put in different functions."""
    pieces: list[str] = []
    for statement in statements:
        if not pieces or len(pieces[-1]) + len(statement) > most:
            pieces.append("")
        pieces[-1] += statement + "\n"
    return [f"{opening} begin\n{piece}end" for piece in pieces]
