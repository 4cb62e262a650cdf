"""A layer's weights in FP16, or as a palette where the model stores them compressed."""

import math

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.ops import Array
from ane_compiler.layers import Convolution
from ane_compiler.lowering.activations import nonlinearity
from ane_compiler.lowering.steps import Steps

_PALETTE_SIZE = 256
_LARGEST_BIAS, _LEAST_SCALE = 8192, 2.0**-14
_CODE_ERROR = 1e-3


def convolution(steps: Steps, op: ops.Weighted) -> Convolution:
    gain, scale = 2.0**op.shift, None
    weights = op.weights * gain if op.shift else op.weights
    bias = None if op.bias is None else op.bias * gain
    palettised = steps.palettes and op.steps is not None
    if palettised and op.steps is not None and (shared := _shared(weights, bias, op.steps * gain)):
        weights, bias, scale = shared
    return Convolution(
        steps.halves(weights, "weights").reshape(*weights.shape, *(1,) * (4 - weights.ndim)),
        None if bias is None else steps.halves(bias, "bias"),
        activation=nonlinearity(op.activation),
        shift=op.shift,
        palettised=palettised,
        scale=None if scale is None else scale.astype(np.float16),
    )


def _shared(
    weights: Array, bias: Array | None, steps: Array
) -> tuple[Array, Array | None, Array] | None:
    """Weights from one palette, and the bias and post-scale that give each channel its own step.

    The palette takes the coarsest channel's size, so the sums keep their range. Plain int8 weights
    would make them up to 127 times the input, which overflows the accumulator.
    """
    if (steps == steps[0]).all() or not steps.all():
        return None
    codes = (weights.T / steps).T
    codes = np.where(np.abs(codes - codes.round()) < _CODE_ERROR, codes.round(), codes)
    unit = 2.0 ** math.floor(math.log2(np.abs(steps).max()))
    with np.errstate(over="ignore"):
        shared, scale = (codes * unit).astype(np.float16), steps / unit
    bias = None if bias is None else bias / scale
    in_range = np.abs(scale).min() >= _LEAST_SCALE and (
        bias is None or np.abs(bias).max() < _LARGEST_BIAS
    )
    fits = np.isfinite(shared).all() and len(np.unique(shared)) <= _PALETTE_SIZE
    return (shared, bias, scale) if in_range and fits else None
