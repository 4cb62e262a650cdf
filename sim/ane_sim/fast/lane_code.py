"""Translates the netlist of one lane into C++ that steps many lanes, a vector at a time.

Every value is at most 32 bits wide. One that depends on shared inputs alone is the same in every
lane, and is worked out once, as a scalar. lane_expressions.py writes the operations.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ane_rtl.lib.lane_array import Lane
from ane_sim.fast.lane_expressions import WORD, Expressions
from ane_sim.fast.netlist import Memory, Netlist, Register
from ane_sim.fast.retiming import Retimer
from ane_sim.fast.words import Bits, Node, constant


@dataclass
class _Step:
    """What a step stores, and what a capture shows."""

    output: Bits
    registers: dict[Node, Bits]
    writes: dict[Memory, tuple[Bits, Bits, Bits]]
    """An enable, an address and a row."""
    remembered: dict[Bits, int]
    """For so many steps."""

    @property
    def stored(self) -> list[Bits]:
        writes = (bits for write in self.writes.values() for bits in write)
        return [*self.registers.values(), *writes, *self.remembered]


class LaneCode:
    """`state` declares the members of a struct `s`. The rest are function bodies: `start` gives
    a zeroed `s` its initial values, `step` clocks every lane, `capture` reads some outputs, and
    `scramble` fills `s` with noise from a `seed`."""

    def __init__(self, lane: Lane) -> None:
        self._netlist = netlist = Netlist(lane, WORD)
        if any(len(memory.writes) != 1 for memory in netlist.storage if isinstance(memory, Memory)):
            raise NotImplementedError("a lane's memory needs one write port")
        registers = [node for node in netlist.nodes if node.op == "register"]
        self._following = {node: self._next_value(node) for node in registers}
        self._varying: set[Node | Memory] = set()
        self._find_varying()
        varying = {node for node in self._varying if isinstance(node, Node)}
        forms = [lambda bits: bits, Retimer(netlist, self._following, varying).value]
        steps = [self._gather(form) for form in forms]
        self._find_varying()
        self._step = min(steps, key=self._cost)
        self.state, self.start = "\n".join(self._state()), "\n".join(self._start())
        self.step, self.capture = self._step_all(), self._capture()
        self.scramble = "\n".join(self._scramble())

    def _next_value(self, register: Node) -> Bits:
        assert isinstance(register.detail, Register)
        bits = register.bits
        for when, value in register.detail.writes:
            bits = self._netlist.mux(self._netlist.all(when), value, bits)
        return bits

    def _find_varying(self) -> None:
        """The nodes and memories that differ from lane to lane."""
        netlist, varying = self._netlist, self._varying
        needs: dict[Node | Memory, list[Node | Memory]] = {}
        for node in netlist.nodes:
            needs[node] = [*netlist.sources([*node.args, self._following.get(node, ())])]
            match node.op, node.detail:
                case "input", ("i" | "index", _):
                    varying.add(node)
                case "read", (Memory(writes=[(when, address, row)]) as memory, _):
                    needs[node].append(memory)
                    needs[memory] = [*netlist.sources([when, address, row])]
        count = 0
        while count != len(varying):
            count = len(varying)
            varying.update(item for item, needed in needs.items() if not varying.isdisjoint(needed))

    def _gather(self, form: Callable[[Bits], Bits]) -> _Step:
        """All that the output depends on, with each value in that form."""
        step, done = _Step(form(self._netlist.outputs["o"]), {}, {}, {}), set[Node]()
        while new := [n for n in self._netlist.cone([step.output, *step.stored]) if n not in done]:
            done.update(new)
            for node in new:
                match node.op, node.detail:
                    case "register", _:
                        step.registers[node] = form(self._following[node])
                    case "read", (Memory(writes=[(when, address, row)]) as memory, _):
                        enable = (self._netlist.all(when),)
                        step.writes[memory] = form(enable), form(address), form(row)
                    case "past", int(steps):
                        (bits,) = node.args
                        step.remembered[bits] = max(steps, step.remembered.get(bits, 0))
        return step

    def _cost(self, step: _Step) -> int:
        """Retiming saves loads and stores, but may need a value at two different times."""
        code = Expressions(self._netlist, self._varying)
        nodes = [*code.needs(step.stored), *code.needs([step.output]), *step.registers]
        return sum(node in self._varying for node in nodes)

    def _storage(self) -> Iterable[tuple[str, str, bool]]:
        """Each member's name and dimensions, and whether it varies."""
        for node in self._step.registers:
            yield f"v{node.number}", "", node in self._varying
        for bits, steps in self._step.remembered.items():
            node, depth = self._netlist.source(bits[0]), 1 << (steps - 1).bit_length()
            yield f"past{node.number}", f"[{depth}]", node in self._varying
        for memory in self._step.writes:
            rows, words = 1 << memory.address_bits, -(-memory.width // WORD)
            yield memory.name, f"[{rows}][{words}]", memory in self._varying

    def _state(self) -> Iterable[str]:
        yield "U steps;"
        # Scalars come first, and so share a few lines of the host's cache.
        for name, dimensions, varies in sorted(self._storage(), key=lambda member: member[2]):
            yield f"V {name}{dimensions}[COUNT / WIDTH];" if varies else f"U {name}{dimensions};"

    def _start(self) -> Iterable[str]:
        initial: list[tuple[str, Bits, bool]] = []
        for node in self._step.registers:
            assert isinstance(node.detail, Register)
            bits = constant(node.detail.init, node.width)
            initial.append((f"v{node.number}", bits, node in self._varying))
        for memory in self._step.writes:
            for row, value in enumerate(memory.init):
                for n, bits in enumerate(self._netlist.split(constant(value, memory.width))):
                    name = f"{memory.name}[{row}][{n}]"
                    initial.append((name, bits, memory in self._varying))
        code = Expressions(self._netlist, self._varying)
        for name, bits, varies in initial:
            if any(bits):
                target = f"for (V& block : s.{name}) block" if varies else f"s.{name}"
                code.lines[False].append(f"{target} = {code.stored(bits, varies)};")
        return code.lines[False]

    def _scramble(self) -> Iterable[str]:
        code, step = Expressions(self._netlist, self._varying), self._step
        for node in self._netlist.nodes:
            if node in step.registers or node.bits in step.remembered:
                width = WORD if code.is_flag(node) else node.width
                names = ["v"] * (node in step.registers) + ["past"] * (node.bits in step.remembered)
                yield from (f"fill(s.{name}{node.number}, {width}, seed);" for name in names)
        for memory in step.writes:
            for n, low in enumerate(range(0, memory.width, WORD)):
                width = min(memory.width - low, WORD)
                width = WORD if width == 1 and memory in self._varying else width
                yield f"for (auto& row : s.{memory.name}) fill(row[{n}], {width}, seed);"

    def _step_all(self) -> str:
        code, step = Expressions(self._netlist, self._varying), self._step
        code.define(step.stored)
        updates: dict[bool, list[str]] = {False: [], True: []}

        def store(target: str, bits: Bits, varies: bool) -> None:
            updates[varies].append(f"{target}{'[b]' * varies} = {code.stored(bits, varies)};")

        for node, bits in step.registers.items():
            store(f"s.v{node.number}", bits, node in self._varying)
        for bits in step.remembered:
            node = self._netlist.source(bits[0])
            place, varies = f"ago(s.past{node.number}, s.steps, 0)", node in self._varying
            updates[varies].append(
                f"{f'{code.hoisted(place)}[b]' if varies else place} = v{node.number};"
            )
        for memory, (enable, address, row) in step.writes.items():
            target = code.hoisted(f"s.{memory.name}[{code.scalar(address)}]")
            place = f"if ({code.scalar(enable)}) {target}"
            for n, bits in enumerate(self._netlist.split(row)):
                store(f"{place}[{n}]", bits, memory in self._varying)
        loop = _loop("unsigned b = 0; b < COUNT / WIDTH", code.lines[True] + updates[True])
        return "\n".join([*code.lines[False], loop, *updates[False], "++s.steps;"])

    def _capture(self) -> str:
        code = Expressions(self._netlist, self._varying)
        code.define([self._step.output])
        lines = code.lines
        for n, bits in enumerate(self._netlist.split(self._step.output)):
            lines[True].append(f"store<OUT_PITCH, {n}>(o, b - first, {code.vector(bits)});")
        blocks = "unsigned b = first; b < first + VISIBLE / WIDTH"
        return "\n".join([*lines[False], _loop(blocks, lines[True])])


def _loop(blocks: str, lines: list[str]) -> str:
    return "".join([f"for ({blocks}; ++b) {{\n", *(f"  {line}\n" for line in lines), "}"])
