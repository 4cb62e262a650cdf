"""Pipelines whose registers are named after their stage, and carried forward on demand."""

from collections.abc import Iterator
from contextlib import contextmanager

from amaranth import Module, Signal

from ane_rtl.lib.logic import Expr


class Stages:
    """`p.name` is that value as of the current stage; `p.next("x", ...)` starts stage x."""

    def __init__(self, inputs: dict[str, Expr]) -> None:
        self._prefixes: list[str] = []
        self._values = {name: (0, value) for name, value in inputs.items()}
        self._updates: list[Expr] = []
        self._valids: list[Expr] = []

    @property
    def depth(self) -> int:
        return len(self._prefixes)

    @property
    def occupied(self) -> list[Expr]:
        """The `valid` register of each stage so far."""
        self.valid  # noqa: B018 (carries it to this stage)
        return list(self._valids)

    def let(self, **values: Expr) -> None:
        """Make combinational values of this stage available to later ones."""
        self._values |= {name: (self.depth, value) for name, value in values.items()}

    def next(self, prefix: str, **values: Expr) -> None:
        self.let(**values)
        self._prefixes.append(prefix)

    def __getattr__(self, name: str) -> Expr:
        stage, value = self._values[name]
        for prefix in self._prefixes[stage:]:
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
