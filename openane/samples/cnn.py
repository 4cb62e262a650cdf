"""A small CNN for 8x8 pictures of ten classes, and its training in plain NumPy."""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import numpy_helper
from threadpoolctl import threadpool_limits

Array = NDArray[Any]

_SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 32 * 4 * 4)}
_EPOCHS, _BATCH, _RATE, _MOMENTUM = 10, 32, 0.05, 0.9

_NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
digits (float[N, 1, 8, 8] image) => (float[N, 10] logits) {
    sums1 = Conv<pads = [1, 1, 1, 1]>(image, conv1, conv1_bias)
    features1 = Relu(sums1)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(features1)
    sums2 = Conv<pads = [1, 1, 1, 1]>(pooled, conv2, conv2_bias)
    features2 = Relu(sums2)
    flat = Flatten(features2)
    logits = Gemm<transB = 1>(flat, dense, dense_bias)
}
"""


def _patches(x: Array) -> Array:
    """For NHWC, a last axis with each pixel's 3x3 neighbourhood in all channels."""
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), axis=(1, 2))
    return windows.reshape(*x.shape[:3], -1)


def _gradients(weights: dict[str, Array], images: Array, labels: Array) -> dict[str, Array]:
    """Of the mean cross-entropy."""
    inputs, gradients = {}, {}

    def forward(name: str, x: Array) -> Array:
        inputs[name] = x.reshape(-1, x.shape[-1])
        y = inputs[name] @ weights[name].reshape(-1, x.shape[-1]).T + weights[f"{name}_bias"]
        return np.reshape(y, (*x.shape[:-1], -1))

    def backward(name: str, slope: Array) -> None:
        rows = slope.reshape(-1, slope.shape[-1])
        gradients[name] = (rows.T @ inputs[name]).reshape(_SHAPES[name])
        gradients[f"{name}_bias"] = rows.sum(axis=0)

    count = len(images)
    blocks = forward("conv1", _patches(images.transpose(0, 2, 3, 1))).reshape(count, 4, 2, 4, 2, -1)
    pooled = np.maximum(blocks.max(axis=(2, 4), keepdims=True), 0)
    features = np.maximum(forward("conv2", _patches(pooled[:, :, 0, :, 0])), 0)
    logits = forward("dense", features.transpose(0, 3, 1, 2).reshape(count, -1))

    slope = np.exp(logits - logits.max(axis=1, keepdims=True))
    slope /= slope.sum(axis=1, keepdims=True)
    slope[np.arange(count), labels] -= 1
    slope /= count
    backward("dense", slope)
    slope = (slope @ weights["dense"]).reshape(count, -1, 4, 4).transpose(0, 2, 3, 1) * (
        features > 0
    )
    backward("conv2", slope)
    flipped = weights["conv2"][:, :, ::-1, ::-1].swapaxes(0, 1)
    slope = _patches(slope) @ flipped.reshape(len(flipped), -1).T
    backward("conv1", slope[:, :, None, :, None] * (blocks == pooled) * (pooled > 0))
    return gradients


def train(images: Array, labels: Array) -> onnx.ModelProto:
    """By SGD with momentum, on NCHW images from 0 to 1."""
    with threadpool_limits(1):  # Threads only slow such small products.
        weights = _descend(images, labels)
    model = onnx.parser.parse_model(_NETWORK)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def _descend(images: Array, labels: Array) -> dict[str, Array]:
    random, weights = np.random.default_rng(0), {}
    for name, shape in _SHAPES.items():
        weights[name] = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(shape[0], np.float32)
    velocity = {name: np.zeros_like(array) for name, array in weights.items()}
    for epoch in range(_EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // _BATCH):
            for name, gradient in _gradients(weights, images[batch], labels[batch]).items():
                velocity[name] = _MOMENTUM * velocity[name] + gradient
                weights[name] -= _RATE * (1 - epoch / _EPOCHS) * velocity[name]
    return weights
