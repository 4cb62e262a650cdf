"""Small experiments whose inputs were published in full, or follow from a formula."""

import numpy as np

from ane_arch.config import Config
from ane_compiler.graph import compound, ops
from ane_compiler.graph.composer import constant
from openane.silicon.experiment import (
    Array,
    Experiment,
    Sketch,
    against,
    halves,
    normal_draws,
    relative_error,
    words,
)


def _channels(values: Array) -> Array:
    return values.reshape(1, -1, 1, 1)


def _sawtooth(count: int, period: int, step: float) -> Array:
    """Centred on zero."""
    return (np.arange(count) % period - period // 2) * step


def repeated_sum(config: Config, word: str) -> Experiment:
    """256 equal terms, each times 1."""
    sketch = Sketch()
    x = sketch.input(_channels(halves(word).repeat(256)))
    return sketch.experiment(sketch.linear(x, constant(np.ones((1, 256))), 1), words, config)


def function(config: Config, name: ops.FunctionName, word: str) -> Experiment:
    sketch = Sketch()
    return sketch.experiment(sketch.function(name, sketch.input(halves(word))), words, config)


def elementwise(config: Config, kind: ops.BinaryKind, a: str, b: str) -> Experiment:
    sketch = Sketch()
    y = sketch.binary(kind, *(sketch.input(_channels(halves(text))) for text in (a, b)))
    return sketch.experiment(y, words, config)


def add_then_multiply(config: Config) -> Experiment:
    """(a + b) * b, which is exact. IEEE arithmetic gives -0 in one place, and the chip +0."""
    sketch, a, b = Sketch(), np.arange(64) / 8, _sawtooth(64, 5, 1 / 8)
    x, y = (sketch.input(_channels(values)) for values in (a, b))
    return sketch.experiment(sketch.mul(sketch.add(x, y), y), against((a + b) * b + 0.0), config)


def run_time_product(config: Config) -> Experiment:
    """Of two inputs. Every sum is exact."""
    sketch = Sketch()
    a, b = (_sawtooth(64 * 64, *form).reshape(64, 64) for form in ((7, 1 / 4), (5, 1 / 8)))
    y = compound.matmul(sketch, sketch.input(a), sketch.input(b))
    return sketch.experiment(y, against(a @ b + 0.0), config)


def channel_softmax(config: Config) -> Experiment:
    sketch, x = Sketch(), _sawtooth(512, 7, 1 / 4)
    y = compound.softmax(sketch, sketch.input(_channels(x)), 1)
    return sketch.experiment(y, against(np.exp(x) / np.exp(x).sum()), config)


def biased_product(config: Config, inputs: int, outputs: int, seed: int) -> Experiment:
    """The source's weights are lost. With any others, the error still counts the roundings."""
    sketch, normal = Sketch(), normal_draws(0)
    w = normal(outputs, inputs).astype(np.float16).astype(np.float32)
    bias = (normal(outputs) / 20).astype(np.float16).astype(np.float32)
    x = normal_draws(seed)(375, inputs).astype(np.float16)
    y = sketch.add(sketch.linear(sketch.input(x), constant(w), 1), constant(bias))
    return sketch.experiment(y, relative_error(y=x.astype(np.float32) @ w.T + bias), config)
