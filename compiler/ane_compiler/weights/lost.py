"""Constants that FP16 turns into zero, or into infinity."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ane_compiler.weights.formulas import Array


@dataclass(frozen=True)
class LostConstant:
    """Elements of a layer's weights, bias or other constant."""

    role: str
    becomes: str
    elements: int
    total: int
    example: float

    def __str__(self) -> str:
        if self.total == 1:
            return f"the {self.role} {self.example:.3g} rounds to {self.becomes}"
        return (
            f"{self.elements:,} of the {self.total:,} elements of the {self.role} round to "
            f"{self.becomes}, such as {self.example:.3g}"
        )

    @property
    def gravity(self) -> tuple[bool, float]:
        return self.becomes == "infinity", self.elements / self.total


def losses(exact: Array, rounded: Array, role: str) -> Iterator[LostConstant]:
    magnitudes = rounded.view(np.uint16) & 0x7FFF
    for becomes, bits in (("0", 0), ("infinity", 0x7C00)):
        lost = exact[magnitudes == bits]
        if len(lost := lost[(lost != 0) & np.isfinite(lost)]):
            example = float(lost[np.abs(lost).argmax()])
            yield LostConstant(role, becomes, len(lost), exact.size, example)
