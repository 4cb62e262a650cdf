"""The blocks of common networks, with random weights."""

import numpy as np
import pytest

import openane
from tb.compiler.nets import Net


def conv(net, x, inputs, outputs, size=1, stride=1, groups=1, dilation=1):
    geometry = {
        "strides": [stride] * 2,
        "dilations": [dilation] * 2,
        "pads": [size // 2 * dilation] * 4,
    }
    y = net.Conv(x, net.weights(outputs, inputs // groups, size, size), group=groups, **geometry)
    return norm(net, y, outputs)


def norm(net, x, channels):
    small = [net.normal(channels, scale=0.1) for _ in range(4)]
    return net.BatchNormalization(x, 1 + small[0], small[1], small[2], 1 + small[3])


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def mobilenet(net, x):
    wide = net.HardSwish(conv(net, net.Clip(conv(net, x, 8, 24), 0.0, 6.0), 24, 24, 5, groups=24))
    squeezed = net.Relu(conv(net, net.GlobalAveragePool(wide), 24, 6))
    y = net.Add(x, conv(net, net.Mul(wide, net.HardSigmoid(conv(net, squeezed, 6, 24))), 24, 8))
    pooled = net.Flatten(net.GlobalAveragePool(conv(net, y, 8, 8, 3, 2, groups=8)))
    return net.Sigmoid(net.Gemm(pooled, net.weights(5, 8), net.normal(5), transB=1))


def densenet(net, x):
    parts = [x]
    for channels in (8, 12, 16):
        joined = net.Concat(*parts, axis=1)
        parts.append(conv(net, net.Relu(norm(net, joined, channels)), channels, 4, 3))
    y = net.MaxPool(net.Concat(*parts, axis=1), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    return net.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2])


def shufflenet(net, x):
    for _ in range(2):
        kept, changed = net.Split(x, axis=1, num_outputs=2, results=2)
        x = net.Concat(kept, net.Relu(conv(net, changed, 4, 4, 3, groups=2)), axis=1)
        x = net.Transpose(net.Reshape(x, [0, 2, 4, 16, 16]), perm=[0, 2, 1, 3, 4])
        x = net.Reshape(x, [0, -1, 16, 16])
    return net.ReduceMean(x, [2, 3], keepdims=0)


def yolo(net, x):
    quarters = [net.Slice(x, [r, c], [99, 99], [2, 3], [2, 2]) for r in (0, 1) for c in (0, 1)]
    x = silu(net, conv(net, net.Concat(*quarters, axis=1), 32, 8, 3))
    x = net.Concat(x, net.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4), axis=1)
    scales = (x, net.Resize(x, "", [1.0, 1, 2, 2]))
    heads = net.Concat(*(net.Reshape(conv(net, s, 16, 19), [0, 19, -1]) for s in scales), axis=2)
    bins, classes = net.Split(heads, [16, 3], axis=1, results=2)
    bins = net.Softmax(net.Transpose(net.Reshape(bins, [0, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    boxes = net.Reshape(net.Conv(bins, np.arange(4.0).reshape(1, 4, 1, 1)), [0, 4, -1])
    return net.Concat(net.Add(boxes, net.normal(4, 320)), net.Sigmoid(classes), axis=1)


def unet(net, x):
    low = net.LeakyRelu(conv(net, net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 16, 3))
    low = conv(net, low, 16, 16, 3, dilation=6)
    up = net.ConvTranspose(low, net.weights(16, 8, 4, 4), strides=[2, 2], pads=[1] * 4)
    smooth = net.Resize(low, "", [1.0, 1, 2, 2], mode="linear")
    return conv(net, net.Concat(x, net.Relu(norm(net, up, 8)), smooth, axis=1), 32, 2, 3)


def vision_transformer(net, x):
    def linear(x, inputs, outputs):
        return net.Add(
            net.MatMul(x, net.weights(outputs, inputs).T), net.normal(outputs, scale=0.1)
        )

    def normalised(x):
        return net.LayerNormalization(x, 1 + net.normal(24, scale=0.1), net.normal(24, scale=0.1))

    patches = net.Reshape(net.Conv(x, net.weights(24, 8, 4, 4), strides=[4, 4]), [0, 24, -1])
    x = net.Concat(net.normal(2, 1, 24), net.Transpose(patches, perm=[0, 2, 1]), axis=1)
    x = net.Add(x, net.normal(17, 24))
    heads = net.Transpose(
        net.Reshape(linear(normalised(x), 24, 72), [0, 0, 3, 3, 8]), perm=[2, 0, 3, 1, 4]
    )
    q, k, v = (net.Gather(heads, n) for n in range(3))
    scores = net.Softmax(net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 8**0.5))
    mixed = net.Reshape(net.Transpose(net.MatMul(scores, v), perm=[0, 2, 1, 3]), [0, 0, 24])
    x = net.Add(x, linear(mixed, 24, 24))
    x = net.Add(x, linear(net.Gelu(linear(normalised(x), 24, 48)), 48, 24))
    return linear(net.Gather(normalised(x), 0, axis=1), 24, 10)


@pytest.mark.parametrize("build", [mobilenet, densenet, shufflenet, yolo, unet, vision_transformer])
def test_it_runs_on_the_rtl_and_passes_its_check(build):
    net = Net(opset=20)
    y = build(net, net.input(net.normal(2, 8, 16, 16)))
    net.agrees(y, within=0.01, backend="rtl")
    trial = openane.check(net.model(y), net.inputs).as_written
    assert trial.passed and max(layer.error.relative for layer in trial.layers) < 0.02
