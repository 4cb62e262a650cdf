"""Pipelines whose registers are named after their stage (docs/idioms.md)."""

from collections.abc import Iterator
from contextlib import contextmanager

from amaranth import Module, Signal

from ane_rtl.lib.logic import Expr


class Stages:
    """`p.stage("x", a=...)` is a clock edge: it starts stage x, where `p.a` is the register `x_a`.

    A value is carried to the last stage that reads it, through a register in each stage between.
    So `p.a` always belongs to the same item as every other `p.name` on its line.
    """

    def __init__(self, inputs: dict[str, Expr]) -> None:
        self._prefixes: list[str] = []
        self._values = {name: (0, value) for name, value in inputs.items()}
        self._updates: list[Expr] = []
        self._valids: list[Expr] = []

    @property
    def depth(self) -> int:
        """The clock edges so far."""
        return len(self._prefixes)

    @property
    def occupied(self) -> list[Expr]:
        """The `valid` register of each stage so far."""
        self.valid  # noqa: B018 (carries it to this stage)
        return list(self._valids)

    def define(self, **values: Expr) -> None:
        """Name combinational values of this stage, so that later stages can read them."""
        self._values |= {name: (self.depth, value) for name, value in values.items()}

    def stage(self, prefix: str, **values: Expr) -> None:
        """End this stage by registering `values`, and start the one called `prefix`."""
        self.define(**values)
        self._prefixes.append(prefix)

    def wait(self, prefix: str, cycles: int) -> None:
        """Stages that only carry values, alongside a block of that latency."""
        self._prefixes += [f"{prefix}{n + 1}" for n in range(cycles)]

    def __getattr__(self, name: str) -> Expr:
        defined_in, value = self._values[name]
        for prefix in self._prefixes[defined_in:]:
            register = Signal(value.shape(), name=f"{prefix}_{name}", reset_less=name != "valid")
            self._updates.append(register.eq(value))
            if name == "valid":
                self._valids.append(register)
            value = register
        self._values[name] = (self.depth, value)
        return value


@contextmanager
def pipeline(m: Module, advance: Expr = 1, **inputs: Expr) -> Iterator[Stages]:
    """All stages move together, in cycles with `advance` set. Only `valid` is ever reset."""
    stages = Stages(inputs)
    yield stages
    with m.If(advance):
        m.d.sync += stages._updates
