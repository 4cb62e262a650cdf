"""The layers of a Core ML NeuralNetwork (apple/coremltools, mlmodel/format/NeuralNetwork.proto).

The first version's layers see the last three axes as C, H and W; later ones take any rank.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ane_compiler.from_coreml import network_indexing, network_spatial, recurrent
from ane_compiler.from_coreml.network_spatial import Converter, planar
from ane_compiler.from_coreml.network_weights import weights
from ane_compiler.from_coreml.operators import Operators, typed_as
from ane_compiler.graph import compound
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Value


def _activation(o: Operators, activation: Any, x: Value) -> Value:
    kind, c = activation.WhichOneof("NonlinearityType"), o.c
    p = getattr(activation, kind)
    plain = {"ReLU": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
    plain |= {"softsign": "Softsign", "softplus": "Softplus"}
    with_alpha = {"leakyReLU": "LeakyRelu", "ELU": "Elu"}
    if kind in plain:
        return o(plain[kind], x)
    if kind in with_alpha:
        return o(with_alpha[kind], x, alpha=p.alpha)
    if kind == "thresholdedReLU":
        return o.thresholded_relu(x, p.alpha)
    if kind == "sigmoidHard":
        return o("HardSigmoid", x, alpha=p.alpha, beta=p.beta)
    if kind == "linear":
        return c.add(c.mul(x, p.alpha), p.beta)
    if kind == "scaledTanh":
        return c.mul(o("Tanh", c.mul(x, p.beta)), p.alpha)
    if kind == "PReLU":
        return o("PRelu", x, weights(o, p, "alpha", -1, 1, 1))
    return c.mul(
        o("Softplus", c.mul(x, weights(o, p, "beta", -1, 1, 1))), weights(o, p, "alpha", -1, 1, 1)
    )


def _inner_product(o: Operators, p: Any, x: Value) -> Value:
    count, lead = p.outputChannels, x.shape[:-1] if x.rank < 4 else x.shape[:-3]
    rows = o.c.reshape(x, (math.prod(lead), p.inputChannels))
    bias = weights(o, p, "bias", count) if p.hasBias else None
    y = o("Gemm", rows, weights(o, p, "weights", count, p.inputChannels), bias, transB=1)
    return o.c.reshape(y, (*lead, count, *(1, 1) * (x.rank >= 4)))


def _batched_matmul(o: Operators, p: Any, a: Value, b: Value | None = None) -> Value:
    if b is not None:
        a, b = (
            o.c.swap_last(x) if flag else x for x, flag in ((a, p.transposeA), (b, p.transposeB))
        )
        return o("MatMul", a, b)
    matrix = weights(o, p, "weights", p.weightMatrixSecondDimension, p.weightMatrixFirstDimension)
    return o.c.add(
        o("MatMul", a, o.c.swap_last(matrix)), weights(o, p, "bias", -1) if p.hasBias else 0
    )


@planar
def _batch_norm(o: Operators, p: Any, x: Value) -> Value:
    gamma, beta = weights(o, p, "gamma", -1), weights(o, p, "beta", -1)
    epsilon = p.epsilon or 1e-5
    if not p.computeMeanVar:
        moments = weights(o, p, "mean", -1), weights(o, p, "variance", -1)
        return o("BatchNormalization", x, gamma, beta, *moments, epsilon=epsilon)
    y = o.standardise(x, [2, 3] if p.instanceNormalization else [0, 2, 3], epsilon)
    return o.c.add(o.c.mul(y, o.c.along(gamma, 1, 4)), o.c.along(beta, 1, 4))


def _planes(o: Operators, p: Any, field: str, shape: Sequence[int]) -> Value:
    """[1] and [C] stand for [1, 1, 1] and [C, 1, 1]."""
    return weights(o, p, field, *(*shape, 1, 1)[:3])


def _unary(o: Operators, p: Any, x: Value) -> Value:
    c = o.c
    x = c.add(c.mul(x, p.scale or 1), p.shift)
    if p.type in (p.RSQRT, p.INVERSE):
        return c.function(
            "rsqrt" if p.type == p.RSQRT else "reciprocal", c.add(x, p.epsilon or 1e-6)
        )
    if p.type in (p.POWER, p.THRESHOLD):
        return o("Pow" if p.type == p.POWER else "Clip", x, p.alpha)
    return o({p.SQRT: "Sqrt", p.EXP: "Exp", p.LOG: "Log", p.ABS: "Abs"}[p.type], x)


@planar
def _reduce(o: Operators, p: Any, x: Value) -> Value:
    axes = ([1, 2, 3], [2, 3], [1], [2], [3])[p.axis]
    if p.mode == p.ARGMAX:
        return o("ArgMax", x, axis=axes[0])
    if p.mode == p.LOGSUM:
        return o("ReduceSum", o.c.log(o.c.add(x, p.epsilon or 1e-6)), axes)
    kinds = ("Sum", "Mean", "Prod", "", "SumSquare", "L1", "L2", "Max", "Min")
    return o(f"Reduce{kinds[p.mode]}", x, axes)


@planar
def _flatten(o: Operators, p: Any, x: Value) -> Value:
    x = o.c.transpose(x, (0, 2, 3, 1)) if p.mode == p.CHANNEL_LAST else x
    return o.c.reshape(x, (x.shape[0], x.size // x.shape[0], 1, 1))


@planar
def _reshape(o: Operators, p: Any, x: Value) -> Value:
    channels, height, width = p.targetShape[-3:]
    if p.mode == p.CHANNEL_FIRST:
        return o.c.reshape(x, (x.shape[0], channels, height, width))
    pixels = o.c.reshape(o.c.transpose(x, (0, 2, 3, 1)), (x.shape[0], height, width, channels))
    return o.c.transpose(pixels, (0, 3, 1, 2))


def _permute(o: Operators, p: Any, x: Value) -> Value:
    """Of the sequence, C, H and W. A sequence of one goes without its axis."""
    whole = o.c.transpose(o.c.with_rank(x, 5), (1, 0, 2, 3, 4))
    y = o.c.transpose(whole, [0, *(axis + 1 for axis in p.axis or range(4))])
    y = o.c.transpose(y, (1, 0, 2, 3, 4))
    return o.c.reshape(y, y.shape[1:]) if x.rank == 4 and y.shape[0] == 1 else y


@planar
def _reorganize(o: Operators, p: Any, x: Value) -> Value:
    if p.mode == p.SPACE_TO_DEPTH:
        return o("SpaceToDepth", x, blocksize=p.blockSize)
    return o(
        "DepthToSpace", x, blocksize=p.blockSize, mode="CRD" if p.mode == p.PIXEL_SHUFFLE else "DCR"
    )


def _layer_norm(o: Operators, p: Any, x: Value) -> Value:
    gamma, beta = (weights(o, p, part, *p.normalizedShape) for part in ("gamma", "beta"))
    return o("LayerNormalization", x, gamma, beta, axis=-len(p.normalizedShape), epsilon=p.eps)


def _constant_pad(o: Operators, p: Any, x: Value, given: Value | None = None) -> Value:
    amounts = np.reshape(o.constants(given, "amounts") if given else p.padAmounts, (-1, 2)).T
    if p.padToGivenOutputSizeMode:
        amounts = (amounts - x.shape).clip(0)
    before, after = amounts.tolist()
    return o.c.pad(x, before, after, p.value)


def _tile(o: Operators, p: Any, x: Value, given: Value | None = None) -> Value:
    return o.sized("Tile", x, given or constant([1] * (x.rank - len(p.reps)) + list(p.reps)))


def _range(o: Operators, p: Any, end: Value, *given: Value) -> Value:
    start, step = (*given, *[constant(p.startValue), constant(p.stepSizeValue)][len(given) :])
    return o.ranged(start, end, step)


def _repeat(o: Operators, p: Any, x: Value) -> Value:
    return o("Tile", o.c.with_rank(x, 5), [p.nRepetitions or 1, 1, 1, 1, 1])


def _filled(o: Operators, p: Any, shape: Value) -> Value:
    return o.filled(constant(np.float32(p.value)), shape)


def _dot(o: Operators, p: Any, a: Value, b: Value) -> Value:
    if p.cosineSimilarity:
        a, b = o.l2_normalise(a, 0), o.l2_normalise(b, 0)
    return compound.reduce(o.c, "sum", o.c.mul(a, b), [-3])


def _mvn(o: Operators, p: Any, x: Value) -> Value:
    axes = [-3, -2, -1] if p.acrossChannels else [-2, -1]
    if p.normalizeVariance:
        return o.standardise(x, axes, p.epsilon or 1e-6)
    return o.c.sub(x, compound.mean(o.c, x, axes))


def _same(kind: str) -> Converter:
    return lambda o, p, *inputs: reduce(lambda a, b: o(kind, a, b), inputs)


def _with_alpha(kind: str) -> Converter:
    return lambda o, p, *inputs: _same(kind)(o, p, *inputs, *[p.alpha] * (len(inputs) == 1))


def _logical(kind: str) -> Converter:
    """Any value but zero is true."""
    return lambda o, p, a, b: o(kind, o.differ(a, 0.0), o.differ(b, 0.0))


def _position(kind: str) -> Converter:
    return lambda o, p, x: o(kind, x, axis=p.axis, keepdims=int(not p.removeDim))


def _function(kind: str) -> Converter:
    return lambda o, p, x: o(kind, x)


def _reduction(kind: str) -> Converter:
    return lambda o, p, x: o(
        f"Reduce{kind}", x, None if p.reduceAll else list(p.axes), keepdims=int(p.keepDims)
    )


_BROADCASTING = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "pow": "Pow",
    "max": "Max", "min": "Min",
}  # fmt: skip
_FUNCTIONS = (
    "ceil", "floor", "sign", "round", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf",
    "asin", "acos", "atan", "asinh", "acosh", "atanh",
)  # fmt: skip
_REDUCTIONS = ("L1", "L2", "Max", "Min", "Sum", "Mean", "LogSum", "SumSquare", "LogSumExp", "Prod")

CONVERTERS: dict[str, Converter] = {
    **{f"{name}Broadcastable": _same(kind) for name, kind in _BROADCASTING.items()},
    **{name: _function(name.title()) for name in _FUNCTIONS},
    **{f"reduce{name}": _reduction(name) for name in _REDUCTIONS},
    "floorDivBroadcastable": lambda o, p, a, b: o.floor_divide(a, b)[0],
    "modBroadcastable": lambda o, p, a, b: o.floor_divide(a, b)[1],
    "gelu": lambda o, p, x: o.gelu(x, p.mode == p.SIGMOID_APPROXIMATION),
    "dot": _dot,
    "activation": _activation,
    "innerProduct": _inner_product,
    "batchedMatmul": _batched_matmul,
    "batchnorm": _batch_norm,
    "layerNormalization": _layer_norm,
    "l2normalize": lambda o, p, x: o.l2_normalise(x, p.epsilon or 1e-6),
    "mvn": _mvn,
    "lrn": planar(
        lambda o, p, x: o("LRN", x, size=p.localSize, alpha=p.alpha, beta=p.beta, bias=p.k or 1.0)
    ),
    "softmax": lambda o, p, x: compound.softmax(o.c, x, -3 if x.rank >= 3 else -1),
    "softmaxND": lambda o, p, x: o("Softmax", x, axis=p.axis),
    "add": _with_alpha("Add"),
    "multiply": _with_alpha("Mul"),
    "max": _same("Max"),
    "min": _same("Min"),
    "greaterThan": _with_alpha("Greater"),
    "lessThan": _with_alpha("Less"),
    "equal": _with_alpha("Equal"),
    "greaterEqual": _with_alpha("GreaterOrEqual"),
    "lessEqual": _with_alpha("LessOrEqual"),
    "notEqual": lambda o, p, a, b=None: o.differ(a, b or p.alpha),
    "logicalAnd": _logical("Min"),
    "logicalOr": _logical("Max"),
    "logicalXor": lambda o, p, a, b: o.differ(o.differ(a, 0.0), o.differ(b, 0.0)),
    "logicalNot": lambda o, p, x: o("Equal", x, 0.0),
    "whereBroadcastable": lambda o, p, condition, a, b: o.c.where(o.differ(condition, 0.0), a, b),
    "average": lambda o, p, *inputs: o("Mean", *inputs),
    "scale": lambda o, p, x: o.c.add(
        o.c.mul(x, _planes(o, p, "scale", p.shapeScale)),
        _planes(o, p, "bias", p.shapeBias) if p.hasBias else 0,
    ),
    "bias": lambda o, p, x: o.c.add(x, _planes(o, p, "bias", p.shape)),
    "unary": _unary,
    "exp2": lambda o, p, x: o.c.function("exp2", x),
    "clip": lambda o, p, x: o("Clip", x, p.minVal, p.maxVal),
    "clampedReLU": lambda o, p, x: o.clamped_relu(x, p.alpha, p.beta),
    "reduce": _reduce,
    "argMax": _position("ArgMax"),
    "argMin": _position("ArgMin"),
    "cumSum": lambda o, p, x, axis=None: o(
        "CumSum",
        x,
        typed_as(axis or constant(p.axis)),
        exclusive=int(p.excludeFinalSum),
        reverse=int(p.reverse),
    ),
    "fillLike": lambda o, p, like: _filled(o, p, o.measured(like)),
    "fillStatic": lambda o, p: _filled(o, p, constant(list(p.targetShape))),
    "fillDynamic": _filled,
    "rangeStatic": lambda o, p: o.counted(p.startValue, p.endValue, p.stepSizeValue),
    "rangeDynamic": _range,
    "matrixBandPart": lambda o, p, x: o.band(x, p.numLower, p.numUpper),
    "lowerTriangular": lambda o, p, x: o("Trilu", x, p.k, upper=0),
    "upperTriangular": lambda o, p, x: o("Trilu", x, p.k, upper=1),
    "reverse": lambda o, p, x: o.reverse(x, np.flatnonzero(p.reverseDim).tolist()),
    "slidingWindows": lambda o, p, x: o.sliding_windows(x, p.axis, p.windowSize, p.step),
    "reshapeDynamic": lambda o, p, x, shape: o.sized("Reshape", x, shape),
    "broadcastToLike": lambda o, p, x, like: o.sized("Expand", x, o.measured(like)),
    "broadcastToDynamic": lambda o, p, x, shape: o.sized("Expand", x, shape),
    "loadConstant": lambda o, p: weights(o, p, "data", 1, *p.shape),
    "loadConstantND": lambda o, p: weights(o, p, "data", *p.shape),
    "getShape": lambda o, p, x: o.measured(x),
    "copy": lambda o, p, x: x,
    "constantPad": _constant_pad,
    "flatten": _flatten,
    "flattenTo2D": lambda o, p, x: o("Flatten", x, axis=p.axis),
    "reshape": _reshape,
    "reshapeStatic": lambda o, p, x: o("Reshape", x, list(p.targetShape)),
    "rankPreservingReshape": lambda o, p, x: o("Reshape", x, list(p.targetShape)),
    "reshapeLike": lambda o, p, x, like: o.c.reshape(x, like.shape),
    "squeeze": lambda o, p, x: o("Squeeze", x, None if p.squeezeAll else list(p.axes)),
    "expandDims": lambda o, p, x: o("Unsqueeze", x, list(p.axes)),
    "broadcastToStatic": lambda o, p, x: o("Expand", x, list(p.targetShape)),
    "tile": _tile,
    "permute": _permute,
    "transpose": lambda o, p, x: o("Transpose", x, perm=list(p.axes)),
    "reorganizeData": _reorganize,
    "concat": lambda o, p, *parts: (
        o.c.concat([o.c.with_rank(part, 5) for part in parts], 0)
        if p.sequenceConcat
        else o("Concat", *parts, axis=-3)
    ),
    "concatND": lambda o, p, *parts: o.concat(parts, p.axis, p.interleave),
    "stack": lambda o, p, *parts: o.stack(parts, p.axis),
    "split": lambda o, p, x: o.many("Split", p.nOutputs, x, axis=-3, num_outputs=p.nOutputs),
    "splitND": lambda o, p, x: o.split(x, p.axis, p.numSplits, list(p.splitSizes)),
    "slice": lambda o, p, x: o(
        "Slice", x, [p.startIndex], [p.endIndex], [p.axis - 3], [p.stride or 1]
    ),
    "sequenceRepeat": _repeat,
    **network_spatial.CONVERTERS,
    **network_indexing.CONVERTERS,
    **recurrent.OF_NETWORKS,
}
ARITHMETIC = {
    *(kind for kind in CONVERTERS if kind.endswith("Broadcastable")),
    *("activation", "add", "ceil", "clip", "cumSum", "floor", "max", "min", "multiply", "round"),
    *("sign", "unary"),
}
MOVES = {
    *("broadcastToDynamic", "broadcastToLike", "broadcastToStatic", "concatND", "copy", "stack"),
    *("expandDims", "reshapeDynamic", "reshapeStatic", "slice", "sliceDynamic", "sliceStatic"),
    *("splitND", "squeeze", "gather", "gatherAlongAxis", "gatherND", "tile", "transpose"),
}
ON_OPEN_SHAPES = {
    *ARITHMETIC,
    *MOVES,
    *_FUNCTIONS,
    *(f"reduce{name}" for name in _REDUCTIONS),
    *(kind for kind in CONVERTERS if kind.startswith(("logical", "greater", "less", "arg"))),
    *("NonMaximumSuppression", "equal", "fillLike", "getShape", "notEqual", "scatterND"),
    *("softmaxND", "topK", "whereNonZero"),
}
"""Those that the host also runs on tensors whose lengths depend on the data."""
