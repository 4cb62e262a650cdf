"""The benchmarks of sbryngelson/ANEForge that pass through the planar engine's reducer.

No known rule gives their figures. They are here so that a new rule can be tried on them.
"""

import math
from collections.abc import Sequence

import numpy as np

from ane_arch.config import Config
from ane_compiler.graph import compound
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Value
from openane.silicon.experiment import Array, Experiment, Sketch, normal_draws, relative_error
from openane.silicon.recipes.layers import last_draw

_ROW = 4096
_EPSILON = 1e-5
_TOKENS, _WIDTH, _HEADS = 197, 768, 12


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares


def _standardised(x: Array) -> Array:
    unit: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON)
    return unit


def _gain_and_offset(noise: Array) -> tuple[Array, Array]:
    return noise[0] * 0.1 + 1, noise[1] * 0.1


def _normalise(config: Config, x: Array, rows: int, gain: Array, offset: Array) -> Experiment:
    """Standardises `x` as so many rows."""
    sketch = Sketch()
    unit, *_ = compound.standardise(sketch, sketch.input(x.reshape(rows, -1)), [1], _EPSILON)
    y = sketch.add(sketch.mul(sketch.reshape(unit, x.shape), constant(gain)), constant(offset))
    reference = _standardised(x.reshape(rows, -1)).reshape(x.shape) * gain + offset
    return sketch.experiment(y, relative_error(y=reference), config)


def row_sum(config: Config, heights: Sequence[int]) -> Experiment:
    sketch, x = Sketch(), last_draw(heights, _ROW)[0]
    y = compound.reduce(sketch, "sum", sketch.input(x), [1])
    return sketch.experiment(y, relative_error(y=x.sum(-1)), config)


def row_softmax(config: Config, heights: Sequence[int]) -> Experiment:
    sketch, x = Sketch(), last_draw(heights, _ROW)[0]
    y = compound.softmax(sketch, sketch.input(x), 1)
    return sketch.experiment(y, relative_error(y=_softmax(x)), config)


def row_layer_norm(config: Config, heights: Sequence[int]) -> Experiment:
    x = last_draw(heights, _ROW)[0]
    return _normalise(config, x, len(x), *_gain_and_offset(normal_draws(13)(2, _ROW)))


def layer_norm(config: Config) -> Experiment:
    normal = normal_draws(7)
    x = normal(_TOKENS, _WIDTH)
    return _normalise(config, x, _TOKENS, *_gain_and_offset(normal(2, _WIDTH)))


def group_norm(config: Config) -> Experiment:
    normal = normal_draws(7)
    x = normal(1, 256, 64, 64)
    return _normalise(config, x, 32, *_gain_and_offset(normal(2, 256, 1, 1)))


def rms_norm(config: Config) -> Experiment:
    """The source divides by each row's length, and folds the root of its width into the gain."""
    sketch, normal = Sketch(), normal_draws(7)
    x = normal(_TOKENS, _WIDTH)
    gain, _ = _gain_and_offset(normal(2, _WIDTH))
    rows = sketch.input(x)
    length = sketch.function("sqrt", compound.reduce(sketch, "sum", sketch.mul(rows, rows), [1]))
    unit = sketch.div(rows, sketch.binary("max", length, math.sqrt(_WIDTH * _EPSILON)))
    y = sketch.mul(unit, constant(gain.astype(np.float16).astype(np.float32) * math.sqrt(_WIDTH)))
    reference = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + _EPSILON) * gain
    return sketch.experiment(y, relative_error(y=reference), config)


def attention(config: Config) -> Experiment:
    """One self-attention layer of ViT-Base, with its four projections."""
    sketch, normal = Sketch(), normal_draws(5)
    weights, biases = normal(4, _WIDTH, _WIDTH) * (1 / np.sqrt(_WIDTH)), normal(4, _WIDTH) * 0.01
    x, by_head, swap = normal(_TOKENS, _WIDTH), (_TOKENS, _HEADS, _WIDTH // _HEADS), (1, 0, 2)
    temperature = math.sqrt(_WIDTH // _HEADS)

    def project(rows: Value, n: int) -> Value:
        return sketch.add(sketch.linear(rows, constant(weights[n]), 1), constant(biases[n]))

    rows = sketch.input(x)
    q, k, v = (sketch.transpose(sketch.reshape(project(rows, n), by_head), swap) for n in range(3))
    scores = sketch.mul(compound.matmul(sketch, q, sketch.swap_last(k)), 1 / temperature)
    mixed = compound.matmul(sketch, compound.softmax(sketch, scores, -1), v)
    y = project(sketch.reshape(sketch.transpose(mixed, swap), x.shape), 3)

    queries, keys, values = (
        (x @ weights[n].T + biases[n]).reshape(by_head).transpose(swap) for n in range(3)
    )
    exact = _softmax(queries @ keys.transpose(0, 2, 1) / temperature) @ values
    reference = exact.transpose(swap).reshape(x.shape) @ weights[3].T + biases[3]
    return sketch.experiment(y, relative_error(y=reference), config)
