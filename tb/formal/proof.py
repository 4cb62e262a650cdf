"""A block's own assertions, and properties that are bound to it from outside."""

from functools import cached_property

from amaranth import Cat, Const, Fragment, Instance, Module, Mux, ResetSignal, Signal, Value
from amaranth.asserts import AnyConst
from amaranth.back import rtlil
from amaranth.lib.wiring import Component

from ane_rtl.lib.logic import wire
from ane_rtl.verilog.export import ports


class Scope:
    """The inside of an elaborated block: its signals and submodules, as attributes."""

    def __init__(self, fragment):
        self._fragment = fragment

    @property
    def block(self):
        origins = self._fragment.origins
        return next((each for each in origins if isinstance(each, Component)), origins[0])

    def below(self):
        """Each block inside this one, at any depth, with its path."""
        for fragment, name, _ in self._fragment.subfragments:
            if name and fragment.origins:
                inner = Scope(fragment)
                yield name, inner
                yield from ((f"{name}_{path}", scope) for path, scope in inner.below())

    def valids(self):
        """The `valid` register of each stage of its pipelines."""
        registers = self._fragment.statements["sync"]._lhs_signals()
        return [signal for signal in registers if signal.name.endswith("_valid")]

    def __getattr__(self, name):
        fragment = self._fragment
        found = [Scope(inner) for inner, label, _ in fragment.subfragments if label == name]
        for statements in fragment.statements.values():
            found += [signal for signal in statements._lhs_signals() if signal.name == name]
        if len(found) != 1:
            raise LookupError(f"a lemma needs one {name!r} in the block, which has {len(found)}")
        return found[0]

    def in_state(self, *names):
        """From the module: a clock gate keeps no FSM's name in the fragment."""
        module = next(each for each in self._fragment.origins if isinstance(each, Module))
        return Cat(module._generated["fsm"].ongoing(name) for name in names).any()

    def peek(self, address):
        """Of a memory, through a port of the proof's own."""
        address = Cat(address, Const(0, 32))[: (self.block.depth - 1).bit_length()]
        word = Signal(self.block.shape, name="peeked")
        self._fragment.read_port(domain="comb", addr=address, data=word, en=1, transparent_for=())
        return word


class Proof:
    """Every input of `block` is free, and so is its reset after the first cycle. Memories, and
    registers without a reset, start with any value. `m` holds the model that the block must follow.

    The assertions in the block are proved too, but for those named in `assumed`: rules that the
    block sets for its surroundings.
    """

    def __init__(self, block, assumed=()):
        self.block, self.m, self._assertions = block, Module(), {}
        self.m.submodules.block = fragment = Fragment.get(block, self)
        self.inside = Scope(fragment)
        self.cells = set()
        self._inputs = [value for value, is_input in ports(block).values() if is_input]
        # Not Amaranth's Initial, which the induction takes as false: the state that follows the
        # first reset would then be checked neither by the base case nor by the step.
        self._started = Signal(name="started", reset_less=True)
        self.m.d.sync += self._started.eq(1)
        self._add("assume", "reset_comes_first", ResetSignal(), ~self._started)
        self.steer("no_further_reset", ~ResetSignal())
        for name in assumed:
            self.assume(name, self._assertions.pop(name))
        for name, holds in self._assertions.items():
            self.ensure(name, holds)

    def add_assertion(self, m, name, condition, when):
        """The proof is the block's platform. Instances of one assertion are proved as one."""
        self._assertions[name] = self._assertions.get(name, Const(1)) & (condition | ~when)

    def assume(self, name, condition, when=1):
        """A rule that the block's surroundings keep."""
        self._add("assume", name, condition, when & self._started)

    def ensure(self, name, condition, when=1):
        """What is proved. `when` is covered too, so that the claim cannot hold vacuously."""
        self._add("assert", name, condition, when & self._started)
        if not isinstance(when, int):
            self.cover(f"when_{name}", when)

    def lemma(self, name, condition, when=1):
        """Ties the block's state to the model's, to make the induction go through. Also proved."""
        self._add("assert", f"lemma_{name}", condition, when & self._started)

    def steer(self, name, condition):
        """Narrows the search for traces, to make it quick. The proof does not assume it."""
        self._add("assume", f"steer_{name}", condition, self._started)

    def cover(self, name, condition):
        """A claim that it never happens, which the proof leaves out and a search must break."""
        self._add("assert", f"never_{name}", ~Value.cast(condition), self._started)

    def any_constant(self, name, shape):
        return wire(self.m, name, AnyConst(Value.cast(Signal(shape)).shape()), shape)

    def any_input(self, name, shape):
        self._inputs.append(Signal(shape, name=name))
        return self._inputs[-1]

    def past(self, value):
        """A cycle ago; zero after a reset."""
        register = Signal(Value.cast(value).shape(), name="past")
        self.m.d.sync += register.eq(value)
        return register

    def tally(self, name, shape, up, down=0):
        count = Signal(shape, name=name)
        self.m.d.sync += count.eq(count + up - down)
        return count

    def streak(self, name, condition):
        """For how many cycles in a row, before this one, `condition` has held."""
        count = Signal(8, name=name)
        self.m.d.sync += count.eq(Mux(condition, count + 1, 0))
        return count

    def _add(self, kind, name, condition, enable):
        assert name not in self.cells and len(Value.cast(condition)) == 1, name
        self.cells.add(name)
        # Amaranth's own Assert has no name for a failure to be reported by.
        self.m.submodules[name] = Instance(f"${kind}", i_A=condition, i_EN=Value.cast(enable)[0])

    @cached_property
    def rtlil(self):
        text = rtlil.convert(self.m, ports=self._inputs, emit_src=False)
        return text.replace("cell \\$", "cell $")  # Yosys's own cells, and not modules.
