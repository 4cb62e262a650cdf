"""How a compiled model's bytes follow from its named weights, so that they can be replaced.

This is data alone. `ane_compiler.weights.formulas` gives the operations their meaning.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Literal(NamedTuple):
    """An array that compares by its contents."""

    dtype: str
    shape: tuple[int, ...]
    raw: bytes

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Literal":
        return cls(array.dtype.name, array.shape, array.tobytes())

    @property
    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.raw, self.dtype).reshape(self.shape)


class Formula(NamedTuple):
    operation: str
    operands: tuple["Term", ...]
    settings: tuple[Any, ...] = ()
    """Numbers, strings and tuples of them."""


Term: TypeAlias = Formula | Literal | str
"""A string is the name of a weight."""


def names_in(term: Term) -> Iterator[str]:
    if isinstance(term, str):
        yield term
    elif isinstance(term, Formula):
        for operand in term.operands:
            yield from names_in(operand)


class Weight(NamedTuple):
    """A constant as the model names, shapes and stores it."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class Patch(NamedTuple):
    part: str
    """`weights`, `bias` or `scale` of a task's kernel; a `constant`; or a lookup's `table`."""
    place: int
    """The task's number, the constant's offset in the kernel section, or the lookup's number."""
    term: Term

    @property
    def is_of_task(self) -> bool:
        return self.part not in ("constant", "table")


@dataclass(frozen=True)
class Recipe:
    weights: tuple[Weight, ...] = ()
    """Those that can be replaced."""
    fixed: tuple[str, ...] = ()
    """Those whose values went into the descriptors, or into work that no formula repeats."""
    patches: tuple[Patch, ...] = ()
    decisions: Mapping[Formula, int] = field(default_factory=dict)
    """What the compiler asked about the weights, and the answers that the tasks rest on."""
    kept: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    """The values of the weights that share a formula with another."""


def describe(recipe: Recipe) -> tuple[dict[str, Any], list[bytes]]:
    """As JSON, and the arrays that it refers to by number."""
    arrays: dict[Literal, int] = {}

    def written(term: Term) -> Any:
        if isinstance(term, Literal):
            number = arrays.setdefault(term, len(arrays))
            return {"array": number, "dtype": term.dtype, "shape": term.shape}
        if isinstance(term, Formula):
            return [term.operation, list(map(written, term.operands)), term.settings]
        return term

    description = {
        "weights": [weight._asdict() for weight in recipe.weights],
        "fixed": recipe.fixed,
        "patches": [[part, place, written(term)] for part, place, term in recipe.patches],
        "decisions": [[written(asked), answer] for asked, answer in recipe.decisions.items()],
        "kept": {name: written(Literal.of(array)) for name, array in recipe.kept.items()},
    }
    return description, [literal.raw for literal in arrays]


def parse(description: Mapping[str, Any], read_array: Callable[[int], bytes]) -> Recipe:
    def literal(x: Mapping[str, Any]) -> Literal:
        return Literal(real_type(x["dtype"]), tuple(map(int, x["shape"])), read_array(x["array"]))

    def formula(x: list[Any]) -> Formula:
        operation, operands, settings = x
        return Formula(str(operation), tuple(map(term, operands)), _frozen(settings))

    def term(x: Any) -> Term:
        return x if isinstance(x, str) else literal(x) if isinstance(x, dict) else formula(x)

    def possible(shape: Any) -> tuple[int, ...]:
        """NumPy refuses a negative length, and too many axes."""
        return np.broadcast_to(0, tuple(map(int, shape))).shape

    return Recipe(
        tuple(
            Weight(str(x["name"]), possible(x["shape"]), real_type(x["dtype"]))
            for x in description["weights"]
        ),
        tuple(map(str, description["fixed"])),
        tuple(Patch(str(part), int(place), term(x)) for part, place, x in description["patches"]),
        {formula(asked): int(answer) for asked, answer in description["decisions"]},
        {name: literal(x).array for name, x in dict(description["kept"]).items()},
    )


def real_type(dtype: str) -> str:
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"{dtype!r} is not a type of real numbers")
    return np.dtype(dtype).name


def _frozen(setting: Any) -> Any:
    return tuple(map(_frozen, setting)) if isinstance(setting, list) else setting
