"""The steps of random graphs of integers, which must be exact."""

import numpy as np
from onnx import helper

from tb.compiler.graphs import (
    Graph,
    Tensor,
    join,
    move,
    require,
)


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
