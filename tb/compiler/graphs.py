"""Random small graphs, with a bound on the error of each element.

Each step applies an operator to tensors that are already there. Its bound is the most that its
operands' errors can do to it, plus its own roundings; it owes nothing to how the compiler lowers
the step. A step is drawn again if it leaves FP16's range, or if its bound would prove little.
Integers have a bound of zero.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from ane_compiler.graph.reference import run_onnx
from tb.compiler.functions import FUNCTIONS, GRAIN, UNIT
from tb.compiler.nets import Net

OPSET = 22
_LARGEST = 30000
"""Within the accumulator's range."""
_LOST_PRODUCT = 2.0**-15
"""The multiplier may drop a product under this."""
_LOOSEST = 0.1
"""Of a tensor's mean bound over its mean magnitude."""
_MOST_ELEMENTS = 2000


class Redraw(Exception):
    """The step does not suit its operand."""


def require(condition):
    if not condition:
        raise Redraw


@dataclass(frozen=True)
class Tensor:
    name: str
    value: np.ndarray
    error: np.ndarray
    grid_error: np.ndarray | float = 0.0
    """The part that comes from the accumulator's grid. A factor may be folded into the weights
    ahead of the grid, and so need not make it smaller."""

    @property
    def shape(self):
        return list(self.value.shape)

    @property
    def size(self):
        """The largest magnitude that the engine can have for each element."""
        return np.abs(self.value) + self.error


def onnxruntime(kind, *operands, **attributes):
    net = Net(OPSET)
    names = [x if isinstance(x, str) else net.input(_as_stored(x)) for x in operands]
    (y,) = run_onnx(net.model(getattr(net, kind)(*names, **attributes), infer=False), net.inputs)
    return y.astype(np.float64) if y.dtype.kind == "f" else y


def _as_stored(x):
    x = np.asarray(x)
    return x.astype(np.float32) if x.dtype == np.float64 else x


class Graph:
    def __init__(self, seed, steps):
        self.net = Net(OPSET, seed)
        self.random = self.net.random
        self.tensors = [self.first_input()]
        wanted = 1 + self.random.integers(2, 8)
        while len(self.tensors) < wanted:
            self._try(self.choose(*steps))
        others = [x for x in self.tensors[1:-1] if self.random.random() < 0.2]
        self.outputs = list({x.name: x for x in (self.tensors[-1], *others)}.values())
        self.model = self.net.model(*(x.name for x in self.outputs))

    def _try(self, step):
        net = self.net
        saved = {k: vars(net)[k].copy() for k in ("nodes", "initializers", "declared", "inputs")}
        try:
            with np.errstate(all="ignore"):
                y = step(self, self.choose(self.tensors[-1], self.tensors[-1], self.earlier()))
            require(0 < y.value.size <= _MOST_ELEMENTS and 0 < y.value.ndim <= 5)
            self.accept(y)
            self.tensors.append(y)
        except Redraw:
            vars(net).update(saved)

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def earlier(self):
        return self.choose(*self.tensors)

    def axis(self, x):
        return int(self.random.integers(-x.value.ndim, x.value.ndim))

    def first_input(self):
        return self.input(
            [self.choose(1, 2, 3, 4, 6, 9) for _ in range(self.choose(1, 2, 3, 4, 4))]
        )

    def partner(self, x):
        """A tensor, an input or a constant that broadcasts to x."""
        shape = [self.choose(size, 1) for size in x.shape][self.choose(0, 0, 1) :]
        match self.choose("tensor", "input", "constant", "channels", "scalar"):
            case "tensor":
                alike = (y for y in self.tensors if y.value.dtype == x.value.dtype)
                return self.choose(*(y for y in alike if y.shape == x.shape))
            case "input":
                return self.input(shape, x)
            case "constant":
                return self.constant(shape, x)
            case "channels":
                return self.constant([*x.shape[1:2], *[1] * len(x.shape[2:])], x)
        return self.constant([], x)

    def apply(self, kind, *operands, **attributes):
        """The node's name, and its result by onnxruntime."""
        names = [x.name if isinstance(x, Tensor) else x for x in operands]
        values = [x.value if isinstance(x, Tensor) else x for x in operands]
        name = getattr(self.net, kind)(*names, **attributes)
        return name, onnxruntime(kind, *values, **attributes)


class RealGraph(Graph):
    def __init__(self, seed):
        super().__init__(seed, REAL_STEPS)

    def accept(self, y):
        require(np.isfinite(y.size).all() and y.size.max() < _LARGEST)
        require(y.error.mean() <= _LOOSEST * np.abs(y.value).mean())

    def input(self, shape, like=None):
        value = self.net.normal(*shape, scale=self.choose(1, 1, 1, 4, 0.01, 300))
        value = np.asarray(value.astype(np.float16), np.float32)
        return Tensor(self.net.input(value), value.astype(np.float64), np.zeros(shape))

    def constant(self, shape, like=None, scale=None):
        return self.given(self.net.normal(*shape, scale=scale or self.choose(1, 1, 1e-3, 300)))

    def given(self, value):
        value = np.asarray(value, np.float32)
        error = np.maximum(UNIT * np.abs(value), GRAIN / 2)
        return Tensor(self.net.constant(value), value.astype(np.float64), error)


def rounded(name, value, error, times=1, grid_error=0.0):
    return Tensor(name, value, error + times * UNIT * (np.abs(value) + error) + GRAIN, grid_error)


def function(g, x):
    f = FUNCTIONS[g.choose(*(name for name in FUNCTIONS if name != "Swish"))]
    # Sampling an interval can miss a pole inside it.
    require(f.kind not in ("Reciprocal", "Pow", "Log") or (np.abs(x.value) > 2 * x.error).all())
    return Tensor(f.node(g.net, x.name), f.of(x.value), f.bound(x.value, x.error))


def arithmetic(g, x):
    kind = g.choose("Add", "Sub", "Mul", "Mul", "Min", "Max")
    a, b = [x, g.partner(x)][:: g.choose(1, 1, -1)]
    name, value = g.apply(kind, a, b)
    grid = a.grid_error + b.grid_error
    if kind == "Mul":
        return rounded(name, value, a.size * b.error + np.abs(b.value) * a.error + grid, 1, grid)
    if kind in ("Add", "Sub"):
        # An offset may be rounded together with a bias, which can be far larger than the sum.
        return rounded(name, value, a.error + b.error + UNIT * (a.size + b.size) + grid, 1, grid)
    return Tensor(name, value, np.maximum(a.error, b.error))


def division(g, x):
    """By a tensor, or by constants whose reciprocals FP16 may not hold."""
    shape = g.choose([], x.shape[-1:])
    far = g.given(g.random.choice([-1, 1], shape) * 10 ** g.random.uniform(-7, 7, shape))
    divisor = g.choose(replace(far, error=UNIT * np.abs(far.value)), g.partner(x))
    least = np.abs(divisor.value) - divisor.error
    require(divisor.name == far.name or 1 / _LARGEST < least.min() <= divisor.size.max() < 2**14)
    name, value = g.apply("Div", x, divisor)
    error = (x.error + np.abs(value) * divisor.error) / least + x.grid_error + GRAIN
    return rounded(name, value, error, 4, x.grid_error)


def factors(g, x):
    """Two in a row, whose product FP16 may not hold."""
    sign = g.choose(1, -1)
    for _ in range(2):
        factor = g.given(10 ** (sign * g.random.uniform(1.5, 4)))
        name, value = g.apply("Mul", x, factor)
        error = x.size * factor.error + factor.value * x.error + x.grid_error + GRAIN
        x = rounded(name, value, error, 1, x.grid_error)
        require(x.size.max() < _LARGEST)
    return x


def powers(g, x):
    exponents = g.random.integers(0, 6, x.shape[-1:]).astype(np.float32)
    name, value = g.apply("Pow", x, exponents)
    return rounded(name, value, x.size**exponents - np.abs(x.value) ** exponents + 4 * GRAIN, 5)


def choice(g, x):
    a, b, other = g.partner(x), g.partner(x), g.partner(x)
    condition, holds = g.apply(g.choose("Less", "GreaterOrEqual"), x, other)
    name, value = g.apply("Where", Tensor(condition, holds, None), a, b)
    doubtful = np.abs(x.value - other.value) <= x.error + other.error
    either = np.abs(a.value - b.value) + a.error + b.error
    return Tensor(name, value, np.where(doubtful, either, np.where(holds, a.error, b.error)))


def quantised(g, x):
    step = np.float32(np.abs(x.value).max() / g.choose(100, 200))
    require(step >= 2**-14)
    zero = g.choose(np.int8(0), np.int8(-9), np.uint8(128))
    codes = Tensor(*g.apply("QuantizeLinear", x, step, zero), None)
    name, value = g.apply("DequantizeLinear", codes, step, zero)
    return rounded(name, value, x.error + 3 * UNIT * x.size + 1.25 * step, 2)


def _products(g, kind, a, b, bias=None, **attributes):
    def summed(first, second):
        return onnxruntime(kind, first, second, **attributes)

    name, value = g.apply(kind, a, b, *filter(None, [bias]), **attributes)
    size, ones = summed(a.size, b.size), (np.ones(a.shape), np.ones(b.shape))
    error = summed(a.size, b.error) + summed(a.error, np.abs(b.value))
    grid = _LOST_PRODUCT * (summed(*ones) + 1) + GRAIN * (summed(a.size, ones[1]))
    grid += GRAIN * summed(ones[0], b.size)
    if bias:
        each = np.reshape(bias.size, [-1, *[1] * (value.ndim - 2)])
        size, error = size + each, error + UNIT * each
    require(size.max() < _LARGEST / 16)  # A factor folded in must not saturate a partial sum.
    return rounded(name, value, error + grid, 1, grid)


def _window(g, x, dilations=(1, 1, 2, 3)):
    require(x.value.ndim in (3, 4))
    sizes, strides, dilated = (
        [g.choose(*options) for _ in x.shape[2:]]
        for options in ((1, 2, 3), (1, 1, 2, 3), dilations)
    )
    pads = [int(g.random.integers(size)) for size in sizes * 2]
    for axis, length in enumerate(x.shape[2:]):
        reach = (sizes[axis] - 1) * dilated[axis] + 1
        require(reach <= length + sum(pads[axis :: len(sizes)]) and dilated[axis] <= length)
    return sizes, {"strides": strides, "dilations": dilated, "pads": pads}


def convolution(g, x):
    sizes, attributes = _window(g, x)
    groups, each = g.choose(1, 1, x.shape[1]), g.choose(1, 2, 5)
    kind, shape = g.choose(
        ("Conv", [groups * each, x.shape[1] // groups]),
        ("Conv", [groups * each, x.shape[1] // groups]),
        ("ConvTranspose", [x.shape[1], each]),
    )
    if kind == "ConvTranspose":
        attributes["pads"] = [pad // 2 for pad in attributes["pads"]]
    weights = g.constant([*shape, *sizes], scale=g.choose(0.3, 0.3, 0.01))
    bias = g.choose(None, g.constant([groups * each], scale=1))
    return _products(g, kind, x, weights, bias, group=groups, **attributes)


def product(g, x):
    require(x.value.ndim >= 2)
    make = g.choose(g.constant, g.constant, g.input)
    if g.choose(0, 1, 1):
        return _products(g, "MatMul", x, make([x.shape[-1], g.choose(1, 3, 20)]))
    return _products(g, "MatMul", make([g.choose(1, 3, 20), x.shape[-2]]), x)


def batch_norm(g, x):
    require(x.value.ndim >= 2)
    scale, offset, mean = (g.constant(x.shape[1:2]).value for _ in range(3))
    variance = 10 ** g.random.uniform(-6, g.choose(1, 8), x.shape[1])
    name, value = g.apply("BatchNormalization", x, scale, offset, mean, variance)
    gain, offset, mean = (
        np.abs(each).reshape([-1, *[1] * len(x.shape[2:])])
        for each in (scale / np.sqrt(variance + 1e-5), offset, mean)
    )
    require((gain * (x.size + mean)).max() < _LARGEST)
    own = 2 * UNIT * (gain * (x.size + mean) + offset) + 2 * x.grid_error + 2 * GRAIN
    return rounded(name, value, gain * x.error + own, 1, x.grid_error)


def pool(g, x):
    kind = g.choose("MaxPool", "AveragePool")
    sizes, attributes = _window(g, x, (1, 1, 2) if kind == "MaxPool" else (1,))
    attributes |= {"kernel_shape": sizes, "ceil_mode": g.choose(0, 1)}
    if kind == "AveragePool":
        attributes["count_include_pad"] = g.choose(0, 1)
        require(x.size.max() * math.prod(sizes) < _LARGEST)
    name, value = g.apply(kind, x, **attributes)
    error = onnxruntime(kind, x.error, **attributes)
    if kind == "MaxPool":
        return Tensor(name, value, error)
    return rounded(name, value, error + math.prod(sizes) * _LOST_PRODUCT, 5)


def reduction(g, x):
    kind = g.choose("Sum", "Mean", "Max", "Min", "L1", "SumSquare")
    axes = sorted({g.axis(x) % x.value.ndim for _ in range(2)})
    keeps = {"keepdims": g.choose(0, 1)}
    name, value = g.apply(f"Reduce{kind}", x, axes, **keeps)
    error = x.error + 2 * UNIT * x.size + GRAIN if kind not in ("Max", "Min") else x.error
    error = error * 2 * x.size + GRAIN if kind == "SumSquare" else error
    spread = {"Max": "Max", "Min": "Max", "Mean": "Mean"}.get(kind, "Sum")
    return rounded(name, value, onnxruntime(f"Reduce{spread}", error, axes, **keeps))


def softmax(g, x):
    axis, is_log = g.axis(x), g.choose(0, 1)
    name, value = g.apply("LogSoftmax" if is_log else "Softmax", x, axis=axis)
    below = x.value.max(axis, keepdims=True) - x.value
    slip = x.error + x.error.max(axis, keepdims=True) + 3 * UNIT * (below + 1)
    require(slip.max() < 0.5)
    shares = np.exp(value) if is_log else value
    of_sum = (shares * np.expm1(slip)).sum(axis, keepdims=True) + x.shape[axis] * _LOST_PRODUCT
    if is_log:
        return rounded(name, value, slip + 2 * of_sum + 4 * UNIT, 4)
    return rounded(name, value, value * np.expm1(slip + 2 * of_sum) + GRAIN, 5)


def layer_norm(g, x):
    scale, offset = (g.constant(x.shape[-1:], scale=1) for _ in range(2))
    name, value = g.apply("LayerNormalization", x, scale, offset, epsilon=1e-3)
    centred = np.abs(x.value - x.value.mean(-1, keepdims=True))
    error = x.error + (x.error + UNIT * x.size).mean(-1, keepdims=True) + UNIT * centred + GRAIN
    deviation = np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-3)
    share = np.sqrt((error**2).mean(-1, keepdims=True)) / deviation + 4 * UNIT
    require(share.max() < 0.2 and deviation.max() < 2**14)
    unit = (error + centred * share) / deviation / (1 - share) + 3 * UNIT * centred / deviation
    return rounded(name, value, scale.size * unit + offset.error)


def _linear(g, kind, x, terms, *settings, **attributes):
    """A sum of so many terms with positive weights."""
    name, value = g.apply(kind, x, *settings, **attributes)
    spread = onnxruntime(kind, x.error + 4 * UNIT * x.size, *settings, **attributes)
    require(x.size.max() * terms < _LARGEST / 16)
    grid = terms * (_LOST_PRODUCT + GRAIN * x.size.max())
    return rounded(name, value, spread + grid, 1, grid)


def running_sum(g, x):
    axis, options = g.axis(x), {"exclusive": g.choose(0, 1), "reverse": g.choose(0, 1)}
    return _linear(g, "CumSum", x, x.shape[axis], np.int64(axis), **options)


def resize(g, x):
    require(x.value.ndim == 4)
    sizes = [*x.shape[:2], g.choose(2, 5, 8), g.choose(2, 7, 12)]
    corners = g.choose("half_pixel", "align_corners", "asymmetric")
    options = {"mode": g.choose("linear", "nearest"), "coordinate_transformation_mode": corners}
    return _linear(g, "Resize", x, 4, "", "", sizes, **options)


def move(g, x):
    rank, axis = x.value.ndim, g.axis(x)
    length, step = x.shape[axis], g.choose(1, 2, 3, -1, -2)
    start = int(g.random.integers(length))
    pads = g.random.integers(0, length, 2)
    kind, settings, attributes = g.choose(
        ("Transpose", [], {"perm": g.random.permutation(rank).tolist()}),
        ("Reshape", [g.random.permutation(x.shape)], {}),
        ("Flatten", [], {"axis": axis}),
        ("Unsqueeze", [[axis]], {}),
        ("Slice", [[start], [99 * step], [axis], [step]], {}),
        ("Gather", [g.random.integers(-length, length, 4)], {"axis": axis}),
        ("Tile", [g.random.integers(1, 3, rank)], {}),
        ("Expand", [[g.choose(1, 3) if size == 1 else size for size in x.shape]], {}),
        ("Pad", [pads, "", [axis]], {"mode": g.choose("constant", "constant", "edge", "reflect")}),
    )
    name, value = g.apply(kind, x, *settings, **attributes)
    return Tensor(name, value, onnxruntime(kind, x.error, *settings, **attributes))


def join(g, x):
    other, axis = g.partner(x), g.axis(x)
    require(other.shape == x.shape)
    name, value = g.apply("Concat", x, other, axis=axis)
    return Tensor(name, value, np.concatenate([x.error, other.error], axis))


REAL_STEPS = (
    *[function, arithmetic, convolution, move] * 4,
    *[product, pool, batch_norm, reduction] * 2,
    division, factors, powers, choice, quantised, softmax, layer_norm, running_sum, resize, join,
)  # fmt: skip


class IntegerGraph(Graph):
    """Its numbers stray beyond 2,048, and beyond their types."""

    def __init__(self, seed):
        super().__init__(seed, INTEGER_STEPS)

    def accept(self, y):
        require(np.abs(y.value.astype(np.float64)).max() < 2**24)  # onnxruntime is exact to here.

    def _numbers(self, shape, like):
        dtype = like.value.dtype if like else np.dtype(self.choose("int32", "int64"))
        most, limits = self.choose(2, 2, 5, 5, 5, 40, 40, 1500, 3000), np.iinfo(dtype)
        numbers = self.random.integers(max(-most, limits.min), min(most, limits.max) + 1, shape)
        return np.asarray(numbers, dtype)

    def input(self, shape, like=None):
        value = self._numbers(shape, like)
        return exact(self.net.input(value), value)

    def constant(self, shape, like):
        value = self._numbers(shape, like)
        return exact(self.net.constant(value), value)


def exact(name, value):
    return Tensor(name, value, np.zeros(value.shape))


def integer_arithmetic(g, x):
    kind = g.choose("Add", "Sub", "Mul", "Min", "Max")
    return exact(*g.apply(kind, *[x, g.partner(x)][:: g.choose(1, -1)]))


def integer_function(g, x):
    low, high = sorted(g.constant([], x).value for _ in range(2))
    kind, *operands = g.choose(
        ["Neg"], ["Abs"], ["Sign"], ["Clip", low, high], ["Pow", 2], ["Pow", 3]
    )
    return exact(*g.apply(kind, x, *operands))


def integer_sum(g, x):
    axis, make = g.axis(x), g.choose(g.constant, g.input)
    match kind := g.choose("ReduceSum", "ReduceMax", "ReduceL1", "CumSum", "MatMul", "ArgMax"):
        case "MatMul":
            return exact(*g.apply(kind, x, make([x.shape[-1], 3], x)))
        case "ArgMax":
            return exact(*g.apply(kind, x, axis=axis, select_last_index=g.choose(0, 1)))
    return exact(*g.apply(kind, x, axis if kind == "CumSum" else [axis]))


def integer_choice(g, x):
    condition = exact(*g.apply(g.choose("Equal", "Less", "GreaterOrEqual"), x, g.partner(x)))
    return exact(*g.apply("Where", condition, g.partner(x), g.partner(x)))


def casts(g, x):
    """There and back."""
    between = np.dtype(g.choose("int8", "uint8", "int16", "int32", "uint32", "float32", "bool"))
    for dtype in (between, x.value.dtype):
        x = exact(*g.apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype)))
    return x


INTEGER_STEPS = (
    *[integer_arithmetic] * 3, integer_function, integer_sum, integer_choice, casts, move, join,
)  # fmt: skip
