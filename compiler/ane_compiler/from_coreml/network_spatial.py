"""The layers of a Core ML NeuralNetwork that slide a window over planes, or change their size."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from ane_compiler.from_coreml.network_weights import weights
from ane_compiler.from_coreml.operators import Operators
from ane_compiler.graph.composer import Unsupported
from ane_compiler.graph.core import Value

Converter = Callable[..., Value | Sequence[Value]]
"""Takes the operators, the layer's parameters, then its inputs."""


def planar(converter: Callable[..., Value]) -> Converter:
    """For a layer that takes NCHW, whatever lies ahead of C."""

    @wraps(converter)
    def convert(o: Operators, p: Any, x: Value, *others: Value) -> Value:
        x = o.c.with_rank(x, max(x.rank, 3))
        y = converter(o, p, o.c.reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:])), *others)
        return o.c.reshape(y, x.shape[:-3] + y.shape[1:])

    return convert


def _borders(amounts: Any) -> list[int]:
    sides = amounts.borderAmounts
    return [s.startEdgeSize for s in sides] + [s.endEdgeSize for s in sides] if sides else [0] * 4


def _window(p: Any) -> dict[str, Any]:
    window: dict[str, Any] = {"strides": list(p.stride) or [1, 1]}
    if p.HasField("same"):
        return {**window, "auto_pad": ("SAME_UPPER", "SAME_LOWER")[p.same.asymmetryMode]}
    return {**window, "pads": _borders(p.valid.paddingAmounts)}


@planar
def _convolution(o: Operators, p: Any, x: Value) -> Value:
    groups, size, window = p.nGroups or 1, list(p.kernelSize) or [3, 3], _window(p)
    window |= {"group": groups, "dilations": list(p.dilationFactor) or [1, 1]}
    bias = weights(o, p, "bias", p.outputChannels) if p.hasBias else None
    if not p.isDeconvolution:
        return o(
            "Conv",
            x,
            weights(o, p, "weights", p.outputChannels, p.kernelChannels, *size),
            bias,
            **window,
        )
    kernel = weights(
        o, p, "weights", p.kernelChannels, p.outputChannels // groups, *size, channel_axis=1
    )
    if p.outputShape and "pads" in window:
        reach = (np.array(size) - 1) * window["dilations"] + 1
        whole = (np.array(x.shape[2:]) - 1) * window["strides"] + reach
        window["pads"][2:] = (whole - window["pads"][:2] - list(p.outputShape)).clip(0).tolist()
        natural = whole - window["pads"][:2] - window["pads"][2:]
        window["output_padding"] = (list(p.outputShape) - natural).tolist()
    elif p.outputShape:
        window["output_shape"] = list(p.outputShape)
    return o("ConvTranspose", x, kernel, bias, **window)


@planar
def _pooling(o: Operators, p: Any, x: Value) -> Value:
    kind = {p.MAX: "MaxPool", p.AVERAGE: "AveragePool", p.L2: "LpPool"}[p.type]
    if p.globalPooling:
        return o(kind, x, kernel_shape=x.shape[2:])
    window = _window(p) | {"kernel_shape": list(p.kernelSize) or [3, 3]}
    if p.HasField("includeLastPixel"):
        window |= {"pads": (list(p.includeLastPixel.paddingAmounts) or [0, 0]) * 2, "ceil_mode": 1}
    if p.type == p.AVERAGE:
        window["count_include_pad"] = int(not p.avgPoolExcludePadding)
    return o(kind, x, **window)


def _volume(p: Any) -> dict[str, Any]:
    """The window of a 3-D convolution or pool."""
    window: dict[str, Any] = {"kernel_shape": _axes(p, "kernel"), "strides": _axes(p, "stride")}
    if p.paddingType == p.SAME:
        return {**window, "auto_pad": "SAME_UPPER"}
    sides = ("Front", "Top", "Left", "Back", "Bottom", "Right")
    is_custom = p.paddingType == p.CUSTOM
    return {**window, "pads": [getattr(p, f"customPadding{side}") * is_custom for side in sides]}


def _axes(p: Any, field: str) -> list[int]:
    return [getattr(p, field + axis) for axis in ("Depth", "Height", "Width")]


def _convolution_3d(o: Operators, p: Any, x: Value) -> Value:
    if p.isDeconvolution:
        raise Unsupported("it is transposed")
    fan_in, size = p.inputChannels // p.nGroups, _axes(p, "kernel")
    kernel = weights(o, p, "weights", p.outputChannels, fan_in, *size)
    bias = weights(o, p, "bias", -1) if p.hasBias else None
    return o("Conv", x, kernel, bias, group=p.nGroups, dilations=_axes(p, "dilation"), **_volume(p))


def _pooling_3d(o: Operators, p: Any, x: Value) -> Value:
    if p.type == p.MAX:
        return o("MaxPool", x, **_volume(p))
    return o("AveragePool", x, count_include_pad=int(not p.countExcludePadding), **_volume(p))


@planar
def _padding(o: Operators, p: Any, x: Value) -> Value:
    top, left, bottom, right = _borders(p.paddingAmounts)
    modes = {"constant": "constant", "reflection": "reflect", "replication": "edge"}
    pads = [0, 0, top, left, 0, 0, bottom, right]
    return o("Pad", x, pads, p.constant.value, mode=modes[p.WhichOneof("PaddingType")])


def _crop(o: Operators, p: Any, x: Value, like: Value | None = None) -> Value:
    top, left, bottom, right = _borders(p.cropAmounts)
    height, width = x.shape[-2] - top - bottom, x.shape[-1] - left - right
    if like is not None:
        (top, left), (height, width) = p.offset, like.shape[-2:]
    rows = o.c.take(x, -2, range(x.shape[-2])[top : top + height])
    return o.c.take(rows, -1, range(x.shape[-1])[left : left + width])


def _upsample(o: Operators, p: Any, x: Value) -> Value:
    factors = list(p.scalingFactor or p.fractionalScalingFactor) or [1, 1]
    size = [int(length * factor) for length, factor in zip(x.shape[-2:], factors, strict=True)]
    grids = ("DEFAULT", "STRICT_ALIGN_CORNERS", "UNALIGN_CORNERS")
    return o.resize(x, size, "NEAREST" if p.mode == p.NN else grids[p.linearUpsampleMode])


def _resize_bilinear(o: Operators, p: Any, x: Value) -> Value:
    grids = ("STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "DEFAULT", "OFFSET_CORNERS")
    return o.resize(x, list(p.targetSize) or [1, 1], grids[p.mode.samplingMethod])


CONVERTERS: dict[str, Converter] = {
    "convolution": _convolution,
    "convolution3d": _convolution_3d,
    "pooling": _pooling,
    "pooling3d": _pooling_3d,
    "globalPooling3d": lambda o, p, x: o(f"Global{'Max' if p.type == p.MAX else 'Average'}Pool", x),
    "padding": _padding,
    "crop": _crop,
    "upsample": _upsample,
    "resizeBilinear": _resize_bilinear,
}
