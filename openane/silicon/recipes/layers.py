"""The benchmarks of sbryngelson/ANEForge (bench/) that are one layer, or one repeated.

They draw inputs from a seeded generator and publish the output's relative error to 16 digits,
which one wrong bit in one element changes. So every draw, cast and reference here follows theirs.
The engine gets FP16 casts; the reference gets the values as drawn.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ane_arch.config import Config
from ane_arch.modes import PeOp
from ane_compiler import tables
from ane_compiler.h13.builder import Builder
from ane_compiler.layers import Convolution, Elementwise, Layer, Pointwise
from openane.api import Program
from openane.silicon.experiment import Array, Experiment, normal_draws, relative_error


def _matrix(weights: Array) -> Convolution:
    return Convolution(weights.astype(np.float16)[:, :, None, None])


def _one_layer(layer: Layer, x: Array, reference: Array, config: Config) -> Experiment:
    """`x` and `reference` are CHW."""
    builder = Builder(config.l2_bytes)
    source = builder.input("x", (1, *x.shape))
    builder.add(layer, [source], builder.output("y", (1, *reference.shape)))
    return Experiment(Program(builder.finish()), {"x": x}, relative_error(y=reference))


def gemm(config: Config, m: int, k: int, n: int, scale_type: type[np.floating]) -> Experiment:
    """x times w transposed, of which the first 256 rows are scored."""
    normal, scale = normal_draws(0), scale_type(math.sqrt(k))
    x, w = (normal(m, k) / scale)[:256], normal(n, k) / scale
    reference = w.astype(np.float64) @ x.astype(np.float64).T
    return _one_layer(_matrix(w), x.T[:, None], reference[:, None], config)


def conv3x3(
    config: Config, batch: int, inputs: int, outputs: int, size: int, relu: bool = False
) -> Experiment:
    """The first image of the batch is scored."""
    normal = normal_draws(1)
    x = normal(batch, inputs, size, size)[0]
    w = normal(outputs, inputs, 3, 3) * np.sqrt(2 / (9 * inputs))
    reference = np.tensordot(w, _neighbourhoods(x), axes=([1, 2, 3], [0, 3, 4]))
    layer = Convolution(w.astype(np.float16), padding=(1, 1), activation="relu" if relu else None)
    return _one_layer(layer, x, np.maximum(reference, 0) if relu else reference, config)


def _neighbourhoods(x: Array) -> Array:
    padded = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1)))
    return sliding_window_view(padded, (3, 3), axis=(1, 2))


def last_draw(heights: Sequence[int], width: int) -> Array:
    """The benchmark draws each of its sizes in turn from one generator."""
    normal = normal_draws(11)
    return [normal(1, height, width) for height in heights][-1]


def relu(config: Config, heights: Sequence[int]) -> Experiment:
    x = last_draw(heights, 4096)
    return _one_layer(Pointwise("relu"), x, np.maximum(x, 0).astype(np.float64), config)


def gelu(
    config: Config,
    heights: Sequence[int],
    width: int = 4096,
    precision: type[np.floating] = np.float32,
) -> Experiment:
    """The reference is the tanh form, with its inner polynomial in `precision`."""
    x = last_draw(heights, width)
    inner = x.astype(precision) + 0.044715 * (x.astype(np.float64) ** 3).astype(precision)
    reference = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * inner))
    return _one_layer(Pointwise(tables.GELU), x, reference, config)


def dft(config: Config, size: int) -> Experiment:
    x = np.random.default_rng(2).standard_normal(size)
    angles = -2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    parts = {"real": np.cos(angles), "imaginary": np.sin(angles)}
    builder = Builder(config.l2_bytes)
    source = builder.input("x", (1, size, 1, 1))
    for name, matrix in parts.items():
        builder.add(_matrix(matrix), [source], builder.output(name, source.shape))
    score = relative_error(**{name: matrix @ x for name, matrix in parts.items()})
    return Experiment(Program(builder.finish()), {"x": x}, score)


def stencil(config: Config, steps: int) -> Experiment:
    """Heat diffusion. The reference is float32 with fused multiply-adds, as on Arm."""
    reference = x = normal_draws(3)(1, 256, 256)
    weights = np.float32(0.1) * np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32)
    weights[1, 1] += 1
    builder = Builder(config.l2_bytes)
    field = builder.input("x", (1, *x.shape))
    for step in range(steps):
        after = (
            builder.output("y", field.shape) if step == steps - 1 else builder.scratch(field.shape)
        )
        builder.add(
            Convolution(weights.astype(np.float16)[None, None], padding=(1, 1)), [field], after
        )
        around, field = _neighbourhoods(reference), after
        reference = np.zeros_like(x)
        for (row, column), weight in np.ndenumerate(weights):
            reference = (reference + around[..., row, column] * float(weight)).astype(np.float32)
    return Experiment(Program(builder.finish()), {"x": x}, relative_error(y=reference))


def jacobi(config: Config, steps: int) -> Experiment:
    """x = (b - R x) / d from x = 0, for a matrix with diagonal d and remainder R."""
    normal, size = normal_draws(8), 512
    root = normal(size, size)
    matrix = root @ root.T / size + size * np.eye(size, dtype=np.float32)
    b, diagonal = normal(size), matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)

    builder, shape = Builder(config.l2_bytes), (1, size, 1, 1)
    inputs = {"x": np.zeros(size), "b": b, "inverse": 1 / diagonal}
    guess, target, inverse = (builder.input(name, shape) for name in inputs)
    result, product, residual = (
        builder.output("y", shape),
        builder.scratch(shape),
        builder.scratch(shape),
    )
    reference = np.zeros(size)
    for _ in range(steps):
        builder.add(_matrix(matrix), [guess], product)
        builder.add(Elementwise(PeOp.ADD, negate_second=True), [target, product], residual)
        builder.add(Elementwise(PeOp.MULTIPLY), [residual, inverse], result)
        guess, reference = result, (b - matrix.astype(np.float64) @ reference) / diagonal
    return Experiment(Program(builder.finish()), inputs, relative_error(y=reference))
