"""What a model may make the compiler compute, so that a small file cannot take all memory."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ane_arch.errors import InputError
from ane_arch.sizes import (
    FOLDED_ELEMENTS,
    FOLDED_PER_STORED,
    FOLDED_TERMS,
    NODE_LIMIT,
    check_memory,
)
from ane_compiler.graph import ops
from ane_compiler.graph.core import Value

INDEX_COST = 8
"""A position that the compiler lists takes as much memory as so many FP32 elements."""


class OverLimit(InputError):
    """Unlike other causes, it ends the import: every later node would repeat it."""


def check_count(count: int, what: str) -> None:
    """For anything that takes a node each."""
    if count > NODE_LIMIT:
        raise OverLimit(f"there are too many {what}; the limit is {NODE_LIMIT:,}")


class Allowance:
    """The elements of constants that may still be computed. Stored ones add to it."""

    def __init__(self) -> None:
        self._granted, self._spent = FOLDED_ELEMENTS, 0
        self._operations = self._weights = 0

    def grant(self, stored: int) -> None:
        self._granted += FOLDED_PER_STORED * stored

    def check(self, shape: Iterable[int]) -> None:
        """Before a constant of this shape is made."""
        needed = self._spent + math.prod(map(int, shape))
        if needed > self._granted:
            raise OverLimit(
                f"the constants that are computed while compiling would have {needed:,} elements; "
                f"the limit for this model is {self._granted:,}"
            )

    def spend(self, shape: Sequence[int]) -> None:
        self.check(shape)
        self._spent += math.prod(map(int, shape))

    def spend_terms(self, terms: int) -> None:
        """Before constants are multiplied or pooled, which takes more time than memory."""
        self.spend([terms // FOLDED_TERMS])

    def spend_on(self, results: Iterable[Value], operands: Iterable[Value]) -> None:
        """After a node. A view of an operand is free, unless it repeats elements."""
        known = [x.constant.now for x in operands if x.constant]
        for new in (y.constant.now for y in results if y.constant):
            if not any(new.size <= old.size and np.may_share_memory(new, old) for old in known):
                self.spend(new.shape)

    def count(self, op: ops.Op, inputs: Sequence[Value]) -> None:
        """Each operation of the graph, and the FP16 copy of its constants that it will get."""
        self._operations += 1
        check_count(self._operations, "operations")
        self._weights += sum(x.size for x in inputs if x.constant)
        self._weights += op.weights.size if isinstance(op, ops.Weighted) else 0
        try:
            check_memory(2 * self._weights, "a copy of each layer's weights")
        except InputError as error:
            raise OverLimit(error) from None
