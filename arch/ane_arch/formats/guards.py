"""What the host checks so that a model's integers, which the engine holds in FP16, are exact."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ane_arch.errors import InputError


@dataclass(frozen=True)
class Guard:
    """The limits within which the integers of one node of the model are exact."""

    name: str
    lowest: int
    highest: int
    input: str | None = None
    """The input that holds them. If none does, the engine reports their least and their most."""

    def check(self, numbers: NDArray[Any]) -> None:
        for number in map(float, (numbers.min(), numbers.max()) if numbers.size else ()):
            if not self.lowest <= number <= self.highest:
                raise InputError(
                    f"with these inputs, node {self.name!r} meets an integer of about "
                    f"{number:,.0f}; on the engine it is exact only from {self.lowest:,} to "
                    f"{self.highest:,}"
                )


def exactly(numbers: NDArray[Any], dtype: DTypeLike, what: str) -> NDArray[Any]:
    """`numbers` as `dtype`, if that changes none."""
    with np.errstate(over="ignore", invalid="ignore"):
        converted = numbers.astype(dtype)
    if len(changed := numbers[converted.astype(np.float64) != numbers]):
        is_half = converted.dtype == np.float16
        raise InputError(
            f"{what} holds {changed[0].item():,}, which "
            + ("the engine's FP16" if is_half else converted.dtype.name)
            + " cannot hold exactly"
            + "; it has every integer up to 2,048" * is_half
        )
    return converted
