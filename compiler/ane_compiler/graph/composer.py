"""Adds nodes to a graph. Work on constants alone is done at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ane_arch.modes import Format
from ane_arch.sizes import check_memory
from ane_compiler.graph import ops
from ane_compiler.graph.core import Dims, Graph, Node, Origin, Value
from ane_compiler.graph.ops import Array

Operand = Value | float

_BINARY: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[[Array], Any]] = {"sqrt": np.sqrt, "reciprocal": np.reciprocal}


class Unsupported(Exception):
    """Why one node cannot be compiled. Importers gather these into one message."""


def constant(data: ArrayLike, steps: ArrayLike | None = None) -> Value:
    array = np.asarray(data)
    each = None if steps is None else np.broadcast_to(np.asarray(steps, np.float32), array.shape)
    return Value(array.shape, data=array, steps=each)


def row_steps(weights: Value) -> Array | None:
    """Of compressed weights with one step for each output channel."""
    if weights.steps is None:
        return None
    rows = weights.steps.reshape(len(weights.steps), -1)
    return rows[:, 0].copy() if (rows == rows[:, :1]).all() else None


def _moved(x: Value, move: Callable[[Array], Array]) -> Value:
    assert x.data is not None
    return constant(move(x.data), None if x.steps is None else move(x.steps))


def as_float(data: Array) -> Array:
    return data if data.dtype in (np.float32, np.float64) else data.astype(np.float32)


def replaced(shape: Dims, axis: int, *sizes: int) -> Dims:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Composer:
    """Axes may be negative. New nodes are credited to `origin`."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.origin = Origin("", "")

    def emit(
        self,
        op: ops.Op,
        inputs: Sequence[Value],
        shape: Sequence[int],
        format: Format | None = None,
    ) -> Value:
        if min([*shape, *(value.size for value in inputs)]) < 1:
            raise Unsupported("a tensor is empty")
        check_memory(2 * math.prod(shape), f"a tensor of shape {tuple(shape)}")
        if format is None:
            moved = isinstance(op, ops.Rearranging) and not isinstance(op, ops.Pad)
            formats = {value.format for value in inputs}
            format = formats.pop() if moved and len(formats) == 1 else Format.FP16
        output = Value(tuple(shape), format)
        self.graph.nodes.append(Node(op, tuple(inputs), output, (self.origin,)))
        return output

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if tuple(shape) == x.shape:
            return x
        if math.prod(shape) != x.size:
            raise Unsupported(f"shape {x.shape} cannot become {tuple(shape)}")
        if x.data is not None:
            return _moved(x, lambda array: array.reshape(shape))
        return self.emit(ops.Reshape(), [x], shape)

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def along(self, x: Value, axis: int, rank: int) -> Value:
        """A vector, or a scalar, shaped to broadcast along `axis`."""
        return self.reshape(x, replaced((1,) * rank, axis % rank, x.size) if rank else ())

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        x = self.with_rank(x, len(shape))
        if tuple(shape) == x.shape:
            return x
        if x.data is not None:
            return constant(np.broadcast_to(x.data, shape))
        return self.emit(ops.Broadcast(), [x], shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return _moved(x, lambda array: array.transpose(order))
        return self.emit(ops.Transpose(tuple(order)), [x], [x.shape[axis] for axis in order])

    def swap_last(self, x: Value) -> Value:
        return self.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def take(self, x: Value, axis: int, indices: Sequence[int]) -> Value:
        axis %= x.rank
        chosen = indices if isinstance(indices, range) else tuple(indices)
        shape = replaced(x.shape, axis, len(chosen))
        if not math.prod(shape):
            return constant(np.zeros(shape, np.float32))
        if shape == x.shape and all(n == index for n, index in enumerate(chosen)):
            return x
        if x.data is not None:
            return constant(x.data.take(chosen, axis))
        return self.emit(ops.Take(axis, chosen), [x], shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.size] or parts[:1]
        axis %= parts[0].rank
        if len(parts) == 1:
            return parts[0]
        total = sum(part.shape[axis] for part in parts)
        return self.emit(ops.Concat(axis), parts, replaced(parts[0].shape, axis, total))

    def pad(self, x: Value, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Value:
        """Negative amounts crop."""
        for axis, (first, last) in enumerate(zip(before, after, strict=True)):
            x = self.take(x, axis, range(max(-first, 0), x.shape[axis] + min(last, 0)))
        before, after = ([max(amount, 0) for amount in side] for side in (before, after))
        shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
        return x if shape == x.shape else self.emit(ops.Pad(tuple(before), fill), [x], shape)

    def binary(self, kind: ops.BinaryKind, first: Operand, second: Operand) -> Value:
        a, b = (v if isinstance(v, Value) else constant(float(v)) for v in (first, second))
        if a.data is not None and b.data is not None:
            return constant(_BINARY[kind](as_float(a.data), as_float(b.data)))
        if a.data is not None and kind != "sub":
            a, b = b, a
        shape = np.broadcast_shapes(a.shape, b.shape)
        if b.data is not None and kind == "sub":
            kind, b = "add", constant(-as_float(b.data))
        if a.scalar is not None and kind == "sub":
            return self.add(self.mul(b, -1), a)
        if b.data is not None and b.size and (b.data == b.data.flat[0]).all():
            if (kind, b.data.flat[0]) in (("add", 0), ("mul", 1)):
                return self.broadcast(a, shape)
            if math.prod(shape) == a.size:
                b = constant(b.data.flat[0])
        ranked = self.with_rank(a, len(shape))
        other = ranked if b is a else self.with_rank(b, len(shape))
        return self.emit(ops.Binary(kind), [ranked, other], shape)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.binary("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.binary("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.binary("mul", a, b)

    def div(self, a: Operand, b: Value) -> Value:
        return self.mul(a, self.function("reciprocal", b))

    def function(self, name: ops.FunctionName, x: Value) -> Value:
        if x.data is not None and name in _FUNCTIONS:
            return constant(_FUNCTIONS[name](as_float(x.data)))
        return self.emit(ops.Function(name), [x], x.shape)

    def ramp(self, x: Value, ramp: ops.Ramp) -> Value:
        if ramp in (ops.Ramp(lowest=0), ops.Ramp(left_slope=0)):
            return self.function("relu", x)
        return x if ramp == ops.Ramp() else self.emit(ramp, [x], x.shape)

    def exp(self, x: Value) -> Value:
        return self.function("exp2", self.mul(x, math.log2(math.e)))

    def log(self, x: Value) -> Value:
        return self.mul(self.function("log2", x), math.log(2))

    def where(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        """Exact, because the engine's zero times infinity is zero."""
        return self.add(self.mul(condition, if_true), self.mul(self.sub(1, condition), if_false))

    def linear(self, x: Value, weights: Value, axis: int) -> Value:
        assert weights.data is not None
        axis %= x.rank
        op = ops.Linear(weights=as_float(weights.data), steps=row_steps(weights), axis=axis)
        return self.emit(op, [x], replaced(x.shape, axis, weights.shape[0]))
