"""Random layers on small integers, whose results the engine must give exactly."""

import math

import numpy as np

from tb.compiler.nets import Net


def _choose(net, *options):
    return options[net.random.integers(len(options))]


def _geometry(net):
    """Sizes, strides, dilations, pads and the input's plane."""
    axes = []
    for _ in range(_choose(net, 1, 2, 2, 2)):
        size, stride = _choose(net, 1, 1, 2, 3, 3, 4, 5, 33), _choose(net, 1, 1, 2, 2, 3, 5)
        size = 3 if axes and size * axes[0][0] > 100 else size
        dilation = _choose(net, 1, 1, 1, 2, 3)
        before, after = net.random.integers(0, size, 2).tolist()
        length = max((size - 1) * dilation + 1 - before - after, 1) + _choose(net, 0, 1, 4, 9, 20)
        axes.append((size, stride, dilation, before, after, length))
    sizes, strides, dilations, before, after, plane = map(list, zip(*axes, strict=True))
    return sizes, {"strides": strides, "dilations": dilations, "pads": before + after}, plane


def conv(net):
    sizes, attributes, plane = _geometry(net)
    groups, inputs, outputs = _choose(net, 1, 1, 2, 5), _choose(net, 1, 3), _choose(net, 1, 2, 19)
    x = net.input(net.integers(_choose(net, 1, 1, 2), groups * inputs, *plane, most=2))
    weights = net.integers(groups * outputs, inputs, *sizes, most=1)
    weights = net.input(weights) if math.prod(sizes) < 10 and not _choose(net, 0, 1, 1) else weights
    y = net.Conv(x, weights, net.integers(groups * outputs), group=groups, **attributes)
    return net.Relu(y) if _choose(net, 0, 1) else y


def conv_transpose(net):
    sizes, attributes, _ = _geometry(net)
    plane = [size + _choose(net, 1, 3) for size in sizes]
    groups, inputs, outputs = _choose(net, 1, 1, 3), _choose(net, 1, 2), _choose(net, 1, 2, 9)
    x = net.input(net.integers(_choose(net, 1, 2), groups * inputs, *plane, most=2))
    weights = net.integers(groups * inputs, outputs, *sizes, most=1)
    extra = [int(net.random.integers(stride)) for stride in attributes["strides"]]
    bias = net.integers(groups * outputs)
    return net.ConvTranspose(x, weights, bias, group=groups, output_padding=extra, **attributes)


def pool(net):
    sizes, attributes, plane = _geometry(net)
    plane = [length + size * 3 for length, size in zip(plane, sizes, strict=True)]
    x = net.input(net.integers(_choose(net, 1, 2), _choose(net, 1, 3, 18), *plane, most=9))
    attributes |= {"kernel_shape": sizes, "ceil_mode": _choose(net, 0, 1)}
    if _choose(net, 0, 1):
        return net.MaxPool(x, **attributes)
    return net.AveragePool(x, count_include_pad=_choose(net, 0, 1), **attributes)


def _shape(net, rank):
    return [_choose(net, 1, 2, 3, 4, 6, 11) for _ in range(rank)]


def _disguised(net, shape):
    """An input of this shape that reaches the next node transposed, sliced or broadcast."""
    shape, order = list(shape), net.random.permutation(len(shape)).tolist()
    match _choose(net, "plain", "transposed", "transposed", "sliced", "broadcast"):
        case "transposed":
            x = net.input(net.integers(*(shape[n] for n in order)))
            return net.Transpose(x, perm=np.argsort(order).tolist())
        case "sliced":
            step, axis = _choose(net, 2, 3, -1), order[0]
            shape[axis] *= abs(step)
            ends = ([0], [10**6]) if step > 0 else ([-1], [-(10**6)])
            return net.Slice(net.input(net.integers(*shape)), *ends, [axis], [step])
        case "broadcast":
            small = [1 if n == order[0] else size for n, size in enumerate(shape)]
            return net.Expand(net.input(net.integers(*small)), shape)
    return net.input(net.integers(*shape))


def matmul(net):
    stack = _shape(net, _choose(net, 0, 1, 2))
    rows, depth, columns = (_choose(net, 1, 2, 5, 16, 35) for _ in range(3))
    shapes = [[*stack, rows, depth], [*stack[_choose(net, 0, 0, 1, 2) :], depth, columns]]
    fixed = _choose(net, 0, 1, None, None)
    a, b = (net.integers(*s) if n == fixed else _disguised(net, s) for n, s in enumerate(shapes))
    y = net.MatMul(a, b)
    return net.Add(y, _disguised(net, [*stack, rows, columns])) if _choose(net, 0, 1) else y


def chain(net):
    """A few moves, elementwise operations and reductions in a row."""
    shape = _shape(net, _choose(net, 1, 2, 3, 4, 5))
    x = _disguised(net, shape)
    for _ in range(4):
        axis = int(net.random.integers(len(shape)))
        match _choose(net, *"bbbsrtcpgfu"):
            case "b":
                other = [_choose(net, size, size, 1) for size in shape]
                operand = _choose(net, _disguised, lambda n, s: n.integers(*s))(net, other)
                kind = _choose(net, "Add", "Sub", "Mul", "Max", "Min")
                x = getattr(net, kind)(*[x, operand][:: _choose(net, 1, -1)])
            case "s":
                x = _choose(net, net.Mul, net.Add, net.Sub)(x, _choose(net, 2.0, -1.0, 0.5))
            case "u":
                x = _choose(net, net.Relu, net.Abs, net.Neg)(x)
            case "r":
                axes = sorted({axis, int(net.random.integers(len(shape)))})
                x = _choose(net, net.ReduceSum, net.ReduceMax, net.ReduceMin)(x, axes)
                shape = [1 if n in axes else size for n, size in enumerate(shape)]
            case "t":
                order = net.random.permutation(len(shape)).tolist()
                x, shape = net.Transpose(x, perm=order), [shape[n] for n in order]
            case "c":
                x = net.Concat(x, _disguised(net, shape), x, axis=axis)
                shape[axis] *= 3
            case "p":
                mode = _choose(net, "constant", "reflect", "edge")
                pads = net.random.integers(0, shape[axis], 2).tolist()
                x = net.Pad(x, pads, 2.0, [axis], mode=mode)
                shape[axis] += sum(pads)
            case "g":
                x = net.Gather(x, net.random.integers(-shape[axis], shape[axis], 5), axis=axis)
                shape[axis] = 5
            case "f":
                shape = net.random.permutation(shape).tolist()
                x = net.Reshape(x, shape)
    return x


KINDS = (conv, conv_transpose, pool, matmul, chain)


def check(kind, seed, **options):
    net = Net(opset=22, seed=seed)
    net.agrees(kind(net), within=0.002 if kind is pool else 0, **options)
