"""Translates the netlist of one lane into C++ that steps many lanes, a vector at a time.

Every value is at most 32 bits wide, and is kept with zeros above its width. A value that depends
on shared inputs alone is the same in every lane, and is worked out once, as a scalar.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ane_sim.netlist import Bit, Cell, Netlist

_WORD = 32
_OPERATORS = {"$add": "+", "$sub": "-", "$mul": "*", "$and": "&", "$or": "|", "$xor": "^"}
_COMPARISONS = {
    "$eq": "equal({a}, {b})",
    "$ne": "equal({a}, {b}) ^ 1u",
    "$lt": "{less}({a}, {b})",
    "$ge": "{less}({a}, {b}) ^ 1u",
    "$gt": "{less}({b}, {a})",
    "$le": "{less}({b}, {a}) ^ 1u",
}


@dataclass(frozen=True)
class _Word:
    """Bits 32 * `number` and up of a cell's output, or of an input port."""

    source: Cell | str
    number: int
    width: int


class LaneCode:
    """`state` declares the members of a struct `s`. The rest are function bodies: `start` gives
    a zeroed `s` its initial values, `step` clocks every lane, and `capture` reads some outputs."""

    def __init__(self, netlist: Netlist) -> None:
        _check_storage(netlist)
        self._netlist = netlist
        self._names: dict[_Word, str] = {}
        self._drivers: dict[Bit, tuple[_Word, int]] = {}
        sources: list[tuple[Cell | str, list[Bit]]] = [(c, c.output) for c in netlist.cells]
        sources += [(name, bits) for name, bits in netlist.ports.items() if name != "o"]
        for source, bits in sources:
            for n, bit in enumerate(bits):
                word = _Word(source, n // _WORD, min(_WORD, len(bits) - n // _WORD * _WORD))
                self._drivers[bit] = word, n % _WORD
        self._writes = {cell.memory: cell for cell in netlist.cells if cell.kind == "$memwr_v2"}
        self._memories = {name: f"memory{n}" for n, name in enumerate(self._writes)}
        self._varying = self._find_varying()
        self._registers: list[_Word] = []
        self.capture = self._capture()
        self.step = self._step()
        self.state = self._state()
        self.start = self._start()

    def _find_varying(self) -> set[Cell | str]:
        """The cells and ports that differ from lane to lane."""
        varying: set[Cell | str] = {"i", "index"}
        count = 0
        while count != len(varying):
            count = len(varying)
            for cell in self._netlist.cells:
                bits = (bit for pin in cell.inputs.values() for bit in pin if bit in self._drivers)
                sources = [self._drivers[bit][0].source for bit in bits]
                sources += [self._writes[cell.memory]] if cell.kind == "$memrd_v2" else []
                if not varying.isdisjoint(sources):
                    varying.add(cell)
        return varying

    def _begin(self) -> None:
        self._defined: set[_Word] = set()
        self._lines: dict[bool, list[str]] = {False: [], True: []}

    def _body(self, blocks: str, each: Iterable[str], after: Iterable[str] = ()) -> str:
        inner = "".join(f"  {line}\n" for line in (*self._lines[True], *each))
        return "\n".join([*self._lines[False], f"for ({blocks}; ++b) {{\n{inner}}}", *after])

    def _capture(self) -> str:
        self._begin()
        bits = self._netlist.ports["o"]
        words = [self._value(bits[n : n + _WORD], True) for n in range(0, len(bits), _WORD)]
        stores = [f"store<OUT_PITCH, {n}>(o, b - first, {word});" for n, word in enumerate(words)]
        return self._body("unsigned b = first; b < first + VISIBLE / WIDTH", stores)

    def _step(self) -> str:
        self._begin()
        updates: dict[bool, list[str]] = {False: [], True: []}
        for name, port in self._writes.items():
            varies, pins = port in self._varying, port.inputs
            # A write that is not enabled goes to a spare row.
            enable, address = self._value(pins["EN"][:1], False), self._value(pins["ADDR"], False)
            row = f"mux({enable}, {address}, {1 << len(pins['ADDR'])}u)"
            for n in range(_words(pins["DATA"])):
                target = f"s.{self._memories[name]}[{n}][{row}]{'[b]' * varies}"
                updates[varies].append(
                    f"{target} = {self._value(_word_of(pins['DATA'], n), varies)};"
                )
        for register in self._registers:  # Grows as it goes.
            assert isinstance(register.source, Cell)
            varies = register.source in self._varying
            value = self._value(_word_of(register.source.inputs["D"], register.number), varies)
            updates[varies].append(f"s.{self._names[register]}{'[b]' * varies} = {value};")
        return self._body("unsigned b = 0; b < COUNT / WIDTH", updates[True], updates[False])

    def _state(self) -> str:
        def declare(name: str, varies: bool) -> str:
            return f"V {name}[COUNT / WIDTH];" if varies else f"U {name};"

        lines = [declare(self._names[r], r.source in self._varying) for r in self._registers]
        for name, port in self._writes.items():
            rows = (1 << len(port.inputs["ADDR"])) + 1
            words = _words(port.inputs["DATA"])
            lines.append(declare(f"{self._memories[name]}[{words}][{rows}]", port in self._varying))
        return "\n".join(lines)

    def _start(self) -> str:
        initial: list[tuple[str, Cell, list[Bit]]] = []
        for register in self._registers:
            assert isinstance(register.source, Cell)
            bits = _word_of(register.source.output, register.number)
            value: list[Bit] = [str(int(bit in self._netlist.initially_set)) for bit in bits]
            initial.append((self._names[register], register.source, value))
        for cell in self._netlist.cells:
            if cell.kind == "$meminit_v2":
                port, width = self._writes[cell.memory], cell.number("WIDTH")
                for row in range(cell.number("WORDS")):
                    bits = cell.inputs["DATA"][row * width : (row + 1) * width]
                    for n in range(_words(bits)):
                        name = f"{self._memories[cell.memory]}[{n}][{row}]"
                        initial.append((name, port, _word_of(bits, n)))
        return "\n".join(
            f"for (V& block : s.{name}) block = {self._value(bits, True)};"
            if cell in self._varying
            else f"s.{name} = {self._value(bits, False)};"
            for name, cell, bits in initial
            if "1" in bits
        )

    def _value(self, bits: list[Bit], vector: bool) -> str:
        """An expression for up to 32 bits."""
        assert len(bits) <= _WORD
        constant = sum(1 << n for n, bit in enumerate(bits) if bit == "1")
        parts: dict[bool, list[str]] = {False: [f"{constant}u"] * bool(constant), True: []}
        at = 0
        while at < len(bits):
            if bits[at] not in self._drivers:
                at += 1
                continue
            word, low = self._drivers[bits[at]]
            rest = [self._drivers.get(bit) for bit in bits[at:]] + [None]
            run = next(n for n, driver in enumerate(rest) if driver != (word, low + n))
            repeats = next(n for n, driver in enumerate(rest) if driver != (word, low))
            text = f"({self._variable(word)} >> {low})" if low else self._variable(word)
            if low + run < word.width:
                text = f"({text} & {(1 << run) - 1}u)"
            if repeats > 1:
                text, run = f"(-{text} >> {_WORD - repeats})", repeats
            parts[word.source in self._varying].append(f"({text} << {at})" if at else text)
            at += run
        if parts[True] and not vector:
            raise NotImplementedError("lanes with memories of their own must share the addresses")
        if parts[False] or not parts[True]:
            scalar = f"({' | '.join(parts[False] or ['0u'])})"
            parts[True].append(f"all({scalar})" if vector else scalar)
        return f"({' | '.join(parts[True])})"

    def _variable(self, word: _Word) -> str:
        is_new = word not in self._names
        name = self._names.setdefault(word, f"v{len(self._names)}")
        if word not in self._defined:
            self._defined.add(word)
            varies = word.source in self._varying
            if isinstance(word.source, str):
                text = {
                    "i": f"load<IN_PITCH, {word.number}>(i, b)",
                    "index": "indices(b)",
                    "shared": f"shared[{word.number}]",
                }.get(word.source, "0u")
            elif word.source.kind == "$dff":
                self._registers += [word] * is_new
                text = f"s.{name}{'[b]' * varies}"
            else:
                text = self._operation(word.source, word.number, varies)
            exact = word.width == _WORD or self._stays_narrow(word)
            text = text if exact else f"({text}) & {(1 << word.width) - 1}u"
            self._lines[varies].append(f"const {'V' if varies else 'U'} {name} = {text};")
        return name

    def _stays_narrow(self, word: _Word) -> bool:
        selections = ("$dff", "$mux", "$pmux", "$memrd_v2", *_COMPARISONS)
        return isinstance(word.source, Cell) and word.source.kind in selections

    def _operation(self, cell: Cell, number: int, vector: bool) -> str:
        pins, kind = cell.inputs, cell.kind

        def value(bits: list[Bit]) -> str:
            return self._value(bits, vector)

        def operand(pin: str, word: int = number) -> str:
            fill = pins[pin][-1:] if cell.number(f"{pin}_SIGNED") else []
            return value(_word_of(pins[pin] + fill * _WORD * (word + 1), word))

        def whole(pin: str) -> str:
            if len(pins[pin]) > _WORD:
                raise NotImplementedError(f"a lane has a {kind} of {len(pins[pin])} bits")
            return operand(pin, 0)

        if kind in ("$mux", "$pmux"):
            text, width = operand("A"), len(pins["A"])
            for n, select in enumerate(pins["S"]):
                choice = _word_of(pins["B"][n * width : (n + 1) * width], number)
                text = f"mux({value([select])}, {value(choice)}, {text})"
            return text
        if kind in ("$and", "$or", "$xor") or (kind in _OPERATORS and not number):
            return f"{operand('A')} {_OPERATORS[kind]} {operand('B')}"
        if kind == "$not":
            return f"~{operand('A')}"
        if kind == "$memrd_v2" and not cell.number("CLK_ENABLE"):
            memory = f"s.{self._memories[cell.memory]}[{number}]"
            if self._writes[cell.memory] in self._varying:
                return f"{memory}[{self._value(pins['ADDR'], False)}][b]"
            return f"look_up({memory}, {value(pins['ADDR'])})"
        if number:
            raise NotImplementedError(f"a lane uses more than 32 bits of a {kind}")
        if kind in _COMPARISONS:
            less = "less_signed" if cell.number("A_SIGNED") else "less"
            return _COMPARISONS[kind].format(a=whole("A"), b=whole("B"), less=less)
        match kind:
            case "$neg":
                return f"-{operand('A')}"
            case "$reduce_or" | "$reduce_bool" | "$logic_not":
                return f"equal({whole('A')}, {value([])}) ^ {int(kind != '$logic_not')}u"
            case "$reduce_and":
                return f"equal({value(pins['A'])}, {value(['1'] * len(pins['A']))})"
            case "$shl":
                return f"shift_left<{len(pins['B'])}>({operand('A')}, {whole('B')})"
            case "$shr" | "$shift" if len(pins["A"]) > _WORD and len(pins["B"]) <= 5:
                return f"funnel({operand('A', 1)}, {operand('A', 0)}, {whole('B')})"
            case "$shr" | "$shift" if not cell.number("A_SIGNED"):
                return f"shift_right<{len(pins['B'])}>({whole('A')}, {whole('B')})"
        raise NotImplementedError(f"a lane cannot hold this kind of {kind}")


def _check_storage(netlist: Netlist) -> None:
    """A step is one rising edge, in which each memory takes at most one whole row."""
    writes = [cell for cell in netlist.cells if cell.kind == "$memwr_v2"]
    for cell in netlist.cells:
        clock = cell.inputs.get("CLK"), cell.number("CLK_POLARITY")
        if cell.kind in ("$dff", "$memwr_v2") and clock != (netlist.ports.get("clk"), 1):
            raise NotImplementedError("a lane has a clock of its own")
        if cell.kind.startswith("$mem"):
            enables = [set(port.inputs["EN"]) for port in writes if port.memory == cell.memory]
            if [len(bits) for bits in enables] != [1]:
                raise NotImplementedError("a lane's memory needs one write port, for whole rows")


def _words(bits: list[Bit]) -> int:
    return -(-len(bits) // _WORD)


def _word_of(bits: list[Bit], number: int) -> list[Bit]:
    return bits[number * _WORD : (number + 1) * _WORD]
