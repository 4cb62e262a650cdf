"""Constants that know how they follow from the model's named weights.

The compiler can use one in three ways. An operation extends its formula. `decide` asks about its
values, and notes the answer, which new weights must give too. `read` hands the values over, and so
fixes the weights behind them for good.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ane_arch.formats.recipe import Formula, Literal, Patch, Recipe, Term, Weight, names_in
from ane_compiler.weights.formulas import Array, compute

_WEIGHT_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int32")
_LONGEST_FORMULA = 256


@dataclass(eq=False)
class Ledger:
    """A model's named weights, and what the compiler has made of their values."""

    weights: dict[str, Array] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    decisions: dict[Formula, int] = field(default_factory=dict)

    def named(self, name: str, values: Array) -> "Constant":
        if values.dtype.name not in _WEIGHT_TYPES or not values.size or not isinstance(name, str):
            return Constant(values)
        if name in self.weights:
            self.fixed.add(name)
            return Constant(values)
        self.weights[name] = values
        return Constant(values, name, self)

    def recipe(self, patches: Iterable[Patch]) -> Recipe:
        patches = [patch for patch in patches if set(names_in(patch.term)) - self.fixed]
        free = {name for patch in patches for name in names_in(patch.term)} - self.fixed
        decisions = {q: answer for q, answer in self.decisions.items() if free & set(names_in(q))}
        used = [set(names_in(term)) for term in (*(patch.term for patch in patches), *decisions)]
        kept = {name for names in used for name in names if (names & free) - {name}}
        return Recipe(
            tuple(Weight(n, x.shape, x.dtype.name) for n, x in self.weights.items() if n in free),
            tuple(sorted(self.fixed)),
            tuple(patches),
            decisions,
            {name: values for name, values in self.weights.items() if name in kept},
        )


@dataclass(frozen=True, eq=False)
class Constant:
    now: Array = field(repr=False)
    """Only for work that leaves no mark on the program, or that a patch repeats."""
    term: Term | None = None
    """None if no named weight is behind it."""
    ledger: Ledger | None = field(default=None, repr=False)
    length: int = 1
    """Of the formula."""

    @classmethod
    def of(cls, values: "ArrayLike | Constant") -> "Constant":
        return values if isinstance(values, Constant) else cls(np.asarray(values))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.now.shape

    @property
    def size(self) -> int:
        return self.now.size

    def read(self) -> Array:
        if self.ledger and self.term is not None:
            self.ledger.fixed.update(names_in(self.term))
        return self.now

    def decide(self, question: str, *arguments: Any) -> int:
        """The `arguments` are as for `apply`."""
        answer = self.apply(question, *arguments)
        if answer.ledger and isinstance(answer.term, Formula):
            answer.ledger.decisions[answer.term] = int(answer.now)
        return int(answer.now)

    def apply(self, operation: str, *arguments: Any) -> "Constant":
        """The `arguments` are any further constants, then the operation's settings."""
        operands = [self, *(x for x in arguments if isinstance(x, Constant))]
        settings = tuple(map(_plain, arguments[len(operands) - 1 :]))
        ledger = next((x.ledger for x in operands if x.ledger), None)
        length = 1 + sum(x.length for x in operands)
        if not ledger or length > _LONGEST_FORMULA:
            return Constant(compute(operation, [x.read() for x in operands], settings))
        terms = tuple(Literal.of(x.now) if x.term is None else x.term for x in operands)
        values = compute(operation, [x.now for x in operands], settings)
        return Constant(values, Formula(operation, terms, settings), ledger, length)

    def reshape(self, shape: Sequence[int]) -> "Constant":
        return self if tuple(shape) == self.shape else self.apply("reshape", shape)

    def transpose(self, order: Sequence[int]) -> "Constant":
        return self if list(order) == sorted(order) else self.apply("transpose", order)

    def take(self, indices: Sequence[int], axis: int) -> "Constant":
        return self.apply("take", indices, axis)

    def astype(self, dtype: DTypeLike) -> "Constant":
        return self if self.now.dtype == dtype else self.apply("cast", np.dtype(dtype).name)

    def as_float(self) -> "Constant":
        return self if self.now.dtype == np.float64 else self.astype(np.float32)

    def __add__(self, other: "Constant") -> "Constant":
        return self.apply("add", other)

    def __sub__(self, other: "Constant") -> "Constant":
        return self.apply("sub", other)

    def __mul__(self, other: "Constant | float") -> "Constant":
        return self if other == 1 else self.apply("mul", other)

    def __truediv__(self, other: "Constant") -> "Constant":
        return self.apply("div", other)


def _plain(setting: Any) -> Any:
    """As JSON holds it."""
    if isinstance(setting, np.generic):
        return setting.item()
    is_list = isinstance(setting, Iterable) and not isinstance(setting, str)
    return tuple(map(int, setting)) if is_list else setting
