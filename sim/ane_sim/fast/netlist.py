"""A design's netlist, taken from Amaranth, as operations on words and the state that they update.

Only what an output depends on is kept. A register's conditions stay apart from its values, so that
a simulator need not work out a value that nothing takes.
"""

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from typing import Any

from amaranth.hdl import Fragment, _ir, _nir
from amaranth.lib import wiring

from ane_rtl.verilog.export import directed_ports
from ane_rtl.verilog.shortcuts import BITWISE, shortcuts
from ane_sim.fast.words import Bit, Bits, Node, Words, common_start, constant, fitted

When = tuple[Bit, ...]
"""Conditions that must all hold, the outermost first."""
_DEEPEST_LOGIC = 20_000
"""In Python's calls, of which an operator takes about six."""


@dataclass(eq=False)
class _Stored:
    order: tuple[int, int]
    """Its cell's number, and its lowest bit there."""
    place: tuple[str, ...]
    """The submodules around it, and its number in the last."""
    width: int
    copies: int = field(default=1, kw_only=True)

    @property
    def name(self) -> str:
        return "{}{}_{}".format(type(self).__name__[0].lower(), *self.order)


@dataclass(eq=False)
class Register(_Stored):
    """At most a word. Of its `writes`, the last that applies wins."""

    init: int
    writes: list[tuple[When, Bits]] = field(default_factory=list)


@dataclass(eq=False)
class Memory(_Stored):
    """Each of `writes` has an address and a whole row."""

    init: tuple[int, ...]
    address_bits: int
    writes: list[tuple[When, Bits, Bits]] = field(default_factory=list)

    @property
    def rows(self) -> int:
        """Copies have a spare one, or a row of each would fall in one set of the host's cache."""
        return (1 << max(self.address_bits, 1)) + (self.copies > 1)


@dataclass(eq=False)
class Loop(_Stored):
    """An array of lanes that `lane_loops.py` has made into C++, named after its `kind`."""

    kind: str
    inputs: dict[str, Bits] = field(default_factory=dict)
    step: When = ()
    capture: When = ()


Storage = Register | Memory | Loop


def owner(node: Node) -> Storage | None:
    detail = node.detail[0] if isinstance(node.detail, tuple) and node.detail else node.detail
    return detail if isinstance(detail, Register | Memory | Loop) else None


class Netlist(Words):
    """Of a block with one clock. An input's node has its name and lowest bit as its `detail`, a
    register's has the `Register`, and a read or a captured word has its owner and its number."""

    def __init__(self, block: wiring.Component, size: int, platform: object = None) -> None:
        super().__init__(size)
        self.storage: list[Storage] = []
        self._memory, self._loop = cache(self._find_memory), cache(self._find_loop)
        self._bits: dict[int, Bit] = {0: 0, 1: 1}
        self._begun: set[tuple[int, int]] = set()
        self._later: list[Callable[[], None]] = []
        self._when, self._bounds = cache(self._find_when), cache(self._find_bounds)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_LOGIC))
        with shortcuts():
            self._nir = nir = _nir.Netlist()
            _ir._emit_netlist(nir, Fragment.get(block, platform).prepare(directed_ports(block)))
            nir.check_comb_cycles()
            self._write_ports: dict[int, list[int]] = {}
            for index, cell in enumerate(nir.cells):
                if isinstance(cell, _nir.SyncWritePort):
                    self._write_ports.setdefault(cell.memory, []).append(index)
            self.inputs: dict[str, int] = {}
            for name, (start, width) in nir.top.ports_i.items():
                self.inputs[name] = width
                for low in range(0, width, size):
                    bits = self.node("input", [], min(size, width - low), (name, low))
                    self._bits.update(enumerate(bits, start + low))
            self.outputs = {name: self._value(nets) for name, nets in nir.top.ports_o.items()}
            while self._later:
                self._later.pop()()

    def _resolved(self, net: int) -> int:
        while net < 0:
            net = self._nir.connections[net]
        return net

    def _value(self, nets: Iterable[int]) -> Bits:
        return tuple([self._bit(net) for net in nets])

    def _bit(self, net: int) -> Bit:
        """Translates the word or the field that the net is part of."""
        if net not in self._bits:
            driver = self._resolved(net)
            if driver not in self._bits:
                index, place = divmod(driver, 1 << 16)
                cell = self._nir.cells[index]
                low, high = next(pair for pair in self._bounds(index) if place < pair[1])
                if _is_bitwise(cell) and (index, low) in self._begun:
                    low, high = place, place + 1  # One bit of the word feeds another.
                self._begun.add((index, low))
                bits = self._translate(index, cell, low, high)
                self._bits.update(enumerate(bits, (index << 16) + low))
            self._bits[net] = self._bits[driver]
        return self._bits[net]

    def _find_bounds(self, index: int) -> list[tuple[int, int]]:
        """A cell's result in words, which end also where its assignments do."""
        cell = self._nir.cells[index]
        if isinstance(cell, _nir.PriorityMatch):
            return list(pairwise(range(len(cell.inputs) + 1)))
        ends = {0, len(cell.output_nets(index))}
        choice = self._next_state(cell) if isinstance(cell, _nir.FlipFlop) else cell
        if isinstance(choice, _nir.AssignmentList):
            ends |= {end for a in choice.assignments for end in (a.start, a.start + len(a.value))}
        fields = pairwise(sorted(ends))
        return [(n, min(n + self.size, b)) for a, b in fields for n in range(a, b, self.size)]

    def _translate(self, index: int, cell: Any, low: int, high: int) -> Bits:
        match cell:
            case _nir.Operator():
                return self._operator(cell.operator, cell.inputs, low, high)
            case _nir.Part():
                places, log2 = self._value(cell.offset), cell.stride.bit_length() - 1
                if cell.stride == 1 << log2:
                    places = (0,) * log2 + places
                else:
                    stride = constant(cell.stride, log2 + 1)
                    places = self.arithmetic("*", places, stride, 0, len(places + stride))
                value = self._value(cell.value)
                # As in the exported Verilog, a sign reaches no further than the part is wide.
                value += value[-1:] * (cell.width - len(value)) * cell.value_signed
                return self.shift(">>", value, places, low, high - low)
            case _nir.Matches():
                return (self.any(tuple([self._match(cell.value, p) for p in cell.patterns])),)
            case _nir.PriorityMatch():
                return (self.all(self._when((index << 16) + low)),)
            case _nir.AssignmentList():
                bits = self._value(cell.default[low:high])
                for when, value in self._assignments(cell, low, high):
                    bits = self.mux(self.all(when), value, bits)
                return bits
            case _nir.AsyncReadPort():
                return self._read(cell.memory, self._value(cell.addr), low, [])
            case _nir.FlipFlop() | _nir.SyncReadPort():
                self._check_clock(cell)
                init = getattr(cell, "init", 0) >> low & (1 << high - low) - 1
                register = Register((index, low), self._place(index), high - low, init)
                bits = self.node("register", [], high - low, register)
                self.storage.append(register)
                self._later.append(partial(self._connect_register, register, cell, bits))
                return bits
            case _nir.Instance():
                return self.node("captured", [], high - low, (self._loop(index), low // self.size))
        raise NotImplementedError(f"the fast simulator has no {type(cell).__name__}")

    def _operator(self, op: str, inputs: list[Any], low: int, high: int) -> Bits:
        if op == "m":
            select = self._bit(inputs[0][0])
            return self.mux(select, *[self._value(nets[low:high]) for nets in inputs[1:]])
        if op in BITWISE:
            parts = [self._value(nets[low:high]) for nets in inputs]
            return self.invert(*parts) if op == "~" else self.bitwise(op, *parts)
        values = [self._value(nets) for nets in inputs]
        a, b = values[0], values[-1]
        match op:
            case "b" | "r|":
                return (self.any(a),)
            case "r&":
                return (self.matches(a, (1,) * len(a)),)
            case "r^":
                return self.node("parity", [a], 1)
            case "==" | "!=":
                same = (self.equal(a, b),)
                return same if op == "==" else self.invert(same)
            case "u<" | "u>" | "u<=" | "u>=" | "s<" | "s>" | "s<=" | "s>=":
                pair = [a, b] if op[1:] in ("<", ">=") else [b, a]
                less = self.node("s<" if op[0] == "s" else "<", pair, 1)
                return self.invert(less) if op.endswith("=") else less
            case "<<":
                return self.shift(op, a, b, low, high - low)
            case "u>>" | "s>>":
                return self._shift_right(a, op == "s>>", b, low, high)
            case "+" | "-" | "*" | "u//" | "u%":
                a = a if len(values) == 2 else ()
                return self.arithmetic(op[-1], a, b, low, high - low)
        raise NotImplementedError(f"the fast simulator has no operator {op}")

    def _shift_right(self, value: Bits, signed: bool, places: Bits, low: int, high: int) -> Bits:
        """A negative number is inverted before the shift and after it."""
        sign = value[-1] if signed else 0

        def flipped(bits: Bits) -> Bits:
            return self.bitwise("^", bits, (sign,) * len(bits))

        size = sum(map(flipped, self.split(value)), ()) if sign else value
        return flipped(self.shift(">>", size, places, low, high - low))

    def _match(self, nets: Any, pattern: str) -> Bit:
        digits = zip(nets, reversed(pattern), strict=True)
        cares = [(self._bit(net), int(digit)) for net, digit in digits if digit != "-"]
        return self.matches(tuple(bit for bit, _ in cares), tuple(digit for _, digit in cares))

    def _find_when(self, net: int) -> When:
        """The conditions of nested `If`s and `Case`s, or of nested enables on a port."""
        index, place = divmod(self._resolved(net), 1 << 16)
        cell = self._nir.cells[index]
        if isinstance(cell, _nir.PriorityMatch):
            own = cell.inputs[place]
            rivals = [other for other in cell.inputs[:place] if not self._exclusive(other, own)]
            unmet = [self.invert((self._bit(other),))[0] for other in rivals]
            when = (*self._when(cell.en), *unmet, self._bit(own))
        elif isinstance(cell, _nir.Operator) and cell.operator == "&":
            when = (self._bit(cell.inputs[1][place]), *self._when(cell.inputs[0][place]))
        elif isinstance(cell, _nir.Operator) and cell.operator == "m" and not cell.inputs[2][place]:
            when = (self._bit(cell.inputs[0][0]), *self._when(cell.inputs[1][place]))
        else:
            when = (self._bit(net),)
        return tuple(bit for bit in when if bit != 1)

    def _exclusive(self, *nets: int) -> bool:
        """Whether these cases of one switch name different numbers."""
        cells = [self._nir.cells[net >> 16] for net in nets]
        if not all(isinstance(cell, _nir.Matches) for cell in cells):
            return False
        patterns = [pattern for cell in cells for pattern in cell.patterns]
        return "-" not in "".join(patterns) and len(set(patterns)) == len(patterns)

    def _assignments(self, cell: Any, low: int, high: int) -> list[tuple[When, Bits]]:
        return [
            (self._when(a.cond), self._value(a.value[low - a.start : high - a.start]))
            for a in cell.assignments
            if a.start <= low < a.start + len(a.value)
        ]

    def _next_state(self, flip_flop: Any) -> Any:
        """The list of assignments that is its input, if any."""
        index = flip_flop.data[0] >> 16
        cell = self._nir.cells[max(index, 0)]
        is_whole = flip_flop.data == tuple(range(index << 16, (index << 16) + len(flip_flop.data)))
        is_list = isinstance(cell, _nir.AssignmentList) and len(cell.default) == len(flip_flop.data)
        return cell if is_whole and is_list else None

    def _connect_register(self, register: Register, cell: Any, bits: Bits) -> None:
        low = register.order[1]
        high = low + len(bits)
        if isinstance(cell, _nir.SyncReadPort):
            word = self._read(cell.memory, self._value(cell.addr), low, cell.transparent_for)
            register.writes = [(self._when(cell.en), word)]
        elif choice := self._next_state(cell):
            default = self._value(choice.default[low:high])
            register.writes = [((), default)] * (default != bits)
            register.writes += self._assignments(choice, low, high)
        else:
            register.writes = [((), self._value(cell.data[low:high]))]

    def _place(self, index: int) -> tuple[str, ...]:
        module = self._nir.modules[self._nir.cells[index].module_idx]
        return *module.name, str(bisect_left(module.cells, index))

    def _find_loop(self, index: int) -> Loop:
        cell = self._nir.cells[index]
        self.storage.append(
            loop := Loop((index, 0), self._place(index), cell.ports_o["o"][1], cell.type)
        )
        self._later.append(partial(self._connect_loop, loop, cell))
        return loop

    def _find_memory(self, index: int, address_bits: int) -> Memory:
        cell = self._nir.cells[index]
        memory = Memory((index, 0), self._place(index), cell.width, cell.init, address_bits)
        self.storage.append(memory)
        self._later.append(partial(self._connect_memory, memory))
        return memory

    def _connect_loop(self, loop: Loop, cell: Any) -> None:
        loop.inputs = {name: self._value(cell.ports_i[name]) for name in ("i", "shared", "select")}
        loop.step, loop.capture = (self._when(cell.ports_i[n][0]) for n in ("step", "capture"))

    def _read(self, index: int, address: Bits, low: int, after: Iterable[int]) -> Bits:
        """The word of a row that begins at bit `low`, once the write ports `after` have acted."""
        memory = self._memory(index, len(address))
        width = min(self.size, memory.width - low)
        word = self.node("read", [address], width, (memory, low // self.size))
        for port in (self._nir.cells[n] for n in after):
            is_hit = self.equal(address, self._value(port.addr))
            word = self.mux(is_hit, self._merged(port, word, low), word)
        return word

    def _merged(self, port: Any, old: Bits, low: int) -> Bits:
        """A word with those bits of the port's data that it enables."""
        place = slice(low, low + len(old))
        changes = self.bitwise("^", old, self._value(port.data[place]))
        return self.bitwise("^", old, self.bitwise("&", changes, self._value(port.en[place])))

    def _connect_memory(self, memory: Memory) -> None:
        ports = self._write_ports.get(memory.order[0], [])
        for n, port in enumerate(self._nir.cells[index] for index in ports):
            self._check_clock(port)
            enables, address = list(dict.fromkeys(port.en)), self._value(port.addr)
            when = common_start(map(self._when, enables))
            if len(enables) == 1:
                row = self._value(port.data)
            else:
                when, row = (*when, self.any(self._value(enables))), ()
                for low in range(0, memory.width, self.size):
                    old = self._read(memory.order[0], address, low, ports[:n])
                    row += self._merged(port, old, low)
            memory.writes.append((when, fitted(address, memory.address_bits), row))

    def _check_clock(self, cell: Any) -> None:
        clock = self._nir.top.ports_i.get("clk", [None])[0], "pos", 0
        if (self._resolved(cell.clk), cell.clk_edge, getattr(cell, "arst", 0)) != clock:
            raise NotImplementedError("a block has a clock of its own, or an asynchronous reset")


def _is_bitwise(cell: Any) -> bool:
    is_operator = isinstance(cell, _nir.Operator) and cell.operator in BITWISE
    return is_operator or isinstance(cell, _nir.AssignmentList)
