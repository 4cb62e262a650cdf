"""Runs a program on the RTL, and reads its counters on the way."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ane_arch.program import Program
from openane.backends.choice import Choice
from openane.backends.interface import Counters, Progress


def sample(
    program: Program,
    choice: Choice,
    inputs: Mapping[str, ArrayLike] | None = None,
    progress: Progress | None = None,
) -> list[Counters]:
    """The counters so far: at the end of each task or chained pair, and after each of the choice's
    intervals between. The last are the job's totals. Inputs are zeros by default."""
    if inputs is None:
        inputs = {port.name: np.zeros(port.shape, port.format.dtype) for port in program.inputs}
    _, ended = choice.run(program, inputs, progress)
    return list(ended.samples)
