"""The layers that become one task each, and the tensors between them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ane_arch.modes import Format, PeOp
from ane_arch.table import Table
from ane_arch.tensors import Layout, Shape

Nonlinearity = Table | Literal["relu"] | None


@dataclass(frozen=True)
class Tensor:
    """In the DRAM buffer at `bar`, or, with no `bar`, in L2."""

    shape: Shape
    layout: Layout
    bar: int | None
    format: Format = Format.FP16


@dataclass(frozen=True)
class Convolution:
    """Pads on top and on the left as stated, and elsewhere as the result's size implies."""

    weights: NDArray[np.float16]
    """Output channel, input channel within the group, row, column."""
    bias: NDArray[np.float16] | None = None
    groups: int = 1
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    activation: Nonlinearity = None


@dataclass(frozen=True)
class Pointwise:
    """A scale and an activation, or with neither, a copy."""

    activation: Nonlinearity = None
    scale: float = 1.0


@dataclass(frozen=True)
class Elementwise:
    op: PeOp
    negate_second: bool = False


Layer = Convolution | Pointwise | Elementwise
