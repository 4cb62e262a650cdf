"""The experiments of cadamcat/llms-on-apple-neural-engine, on int8 and palettised weights."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from ane_arch.config import Config
from ane_arch.modes import Format
from ane_compiler.graph import compound
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Value
from openane.silicon.experiment import Array, Experiment, Sketch, sha256, words

_CHANNELS, _PIXELS, _PIXELS_ON_CHIP = 512, 16, 4096
_HADAMARD_STEP = 181 / 4096
"""Close to 1 / sqrt(512), so that a layer keeps the norm of its input."""
_GROUP = 32
"""Input channels of each convolution, where the source splits a layer."""


def _through_int8(sketch: Sketch, x: Value, step: float) -> Value:
    grid = constant(step), constant(0)
    return compound.dequantise(sketch, compound.quantise(sketch, x, *grid, Format.INT8), *grid)


def _stepped(sketch: Sketch, codes: Array, steps: ArrayLike) -> Value:
    """With one step, or one for each row. The compiler sizes the palette by the distinct codes."""
    column = constant(np.reshape(steps, (-1, 1)).astype(np.float32))
    return compound.dequantise(sketch, constant(codes), column, constant(0))


def _added_in_pairs(sketch: Sketch, terms: Sequence[Value]) -> Value:
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return sketch.add(*(_added_in_pairs(sketch, half) for half in (terms[:middle], terms[middle:])))


def hadamard_chain(
    config: Config, layers: int, quantised: bool, sign: int = 1, group: int = _CHANNELS
) -> Experiment:
    """1x1 convolutions, each a Hadamard matrix with its rows and columns shuffled and negated.

    With a smaller `group`, each layer is the sum of convolutions over so many of its inputs.
    The chip ran many copies of 16 pixels; one copy is run here, and repeated for the hash.
    """
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (_CHANNELS.bit_length() - 1))
    eighths = np.random.default_rng(20260912).integers(-8, 9, (_CHANNELS, _PIXELS), np.int8)
    sketch, random = Sketch(), np.random.default_rng(20260910)
    x = sketch.input(sign * (eighths[None, :, None] / 8))
    for layer in range(layers):
        rows, columns = (random.permutation(_CHANNELS) for _ in range(2))
        row_signs, column_signs = (random.choice([-1, 1], _CHANNELS) for _ in range(2))
        codes = (hadamard[rows][:, columns] * np.outer(row_signs, column_signs)).astype(np.int8)
        if quantised and layer:
            x = _through_int8(sketch, x, 1 / 8)
        if quantised:
            weights = _stepped(sketch, codes, _HADAMARD_STEP)
        else:
            weights = constant(codes * _HADAMARD_STEP)
        groups = (range(first, first + group) for first in range(0, _CHANNELS, group))
        parts = [sketch.linear(sketch.take(x, 1, g), sketch.take(weights, 1, g), 1) for g in groups]
        x = _added_in_pairs(sketch, parts)
    return sketch.experiment(x, sha256(_PIXELS_ON_CHIP // _PIXELS), config)


def palette_groups(config: Config, sign: int = 1) -> Experiment:
    """The identity through two groups of 4-bit weights, with steps that alternate by channel.

    The source gives the input a step for each channel; here each group has one of its own.
    """
    codes = np.random.default_rng(20260910).integers(-8, 8, (2 * _GROUP, 2 * _GROUP), np.int8)
    sketch = Sketch()
    x, parts = sketch.input(sign * np.eye(2 * _GROUP)[None, :, None]), []
    for group, x_step, w_steps in (
        (range(_GROUP), 1 / 4, [1 / 8, 1 / 4]),
        (range(_GROUP, 2 * _GROUP), 1 / 2, [1 / 4, 1 / 8]),
    ):
        inputs = _through_int8(sketch, sketch.take(x, 1, group), x_step)
        parts.append(sketch.linear(inputs, _stepped(sketch, codes[:, group], w_steps * _GROUP), 1))
    return sketch.experiment(sketch.add(*parts), sha256(), config)


_DOT_INPUTS = (
    -42, -7, 5, 25, -2, 6, 18, 6, -34, 10, -7, 6, 8, 28, 10, 1,
    7, 7, -17, -7, -27, -83, 60, -7, -8, -24, 15, -16, -9, 18, 3, 42,
)  # fmt: skip
_DOT_WEIGHTS = (
    2, -2, 4, -7, 1, 0, -6, -3, 3, 1, -6, 0, -2, -6, -6, 1,
    5, 5, 5, 6, 7, 3, -8, -1, 1, 2, -3, 4, -2, 0, 2, -7,
)  # fmt: skip
_DOT_INPUT_STEP, _DOT_WEIGHT_STEP = 2.0**-8, 245 / 32768


def integer_dot(config: Config, step_by_channel: bool) -> Experiment:
    """One output of a layer, whose codes sum to -2049: a tie at 11 bits.

    A second channel, which is not scored, lets the steps differ.
    """
    sketch = Sketch()
    x = sketch.input(np.reshape(_DOT_INPUTS, (1, -1, 1, 1)) * _DOT_INPUT_STEP)
    steps = [_DOT_WEIGHT_STEP, 1 / 64] if step_by_channel else [_DOT_WEIGHT_STEP]
    weights = _stepped(sketch, np.array([_DOT_WEIGHTS] * 2, np.int8), steps)
    y = sketch.linear(_through_int8(sketch, x, _DOT_INPUT_STEP), weights, 1)
    return sketch.experiment(sketch.take(y, 1, range(1)), words, config)
