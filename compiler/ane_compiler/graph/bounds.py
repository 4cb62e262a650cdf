"""The least and the most that each tensor can hold, as far as the graph alone shows."""

import math
from typing import NamedTuple

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.core import Graph, Node, Value


class Interval(NamedTuple):
    lowest: float = -math.inf
    highest: float = math.inf

    @classmethod
    def of_type(cls, dtype: str) -> "Interval":
        if np.dtype(dtype).kind in "iu":
            return cls(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return cls(0, 1) if dtype == "bool" else cls()

    @classmethod
    def around(cls, *numbers: float) -> "Interval":
        """Infinity times zero, or minus infinity, could be anything."""
        return cls() if any(map(math.isnan, numbers)) else cls(min(numbers), max(numbers))

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(max(self.lowest, other.lowest), min(self.highest, other.highest))

    def covers(self, other: "Interval") -> bool:
        return self.lowest <= other.lowest and other.highest <= self.highest


class Bounds:
    """Follows a graph as it grows."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes_seen = graph, 0
        self._known: dict[Value, Interval] = {}

    def __getitem__(self, value: Value) -> Interval:
        for node in self._graph.nodes[self._nodes_seen :]:
            self._known[node.output] = _result(node, list(map(self._look_up, node.inputs)))
        self._nodes_seen = len(self._graph.nodes)
        return self._look_up(value)

    def narrow(self, value: Value, limits: Interval) -> None:
        self._known[value] = self[value] & limits

    def _look_up(self, value: Value) -> Interval:
        if value.constant is not None:
            # Named weights can be given other values later.
            data = value.constant.now
            is_fixed = value.constant.term is None and data.size
            return Interval.around(float(data.min()), float(data.max())) if is_fixed else Interval()
        if value in self._known:
            return self._known[value]
        types = (given.dtype for given in self._graph.inputs.values() if given.value is value)
        return Interval.of_type(next(types, "float32"))


def _result(node: Node, inputs: list[Interval]) -> Interval:
    a, b = inputs[0], inputs[-1]
    match node.op:
        case ops.Binary("add"):
            return Interval.around(a.lowest + b.lowest, a.highest + b.highest)
        case ops.Binary("sub"):
            return Interval.around(a.lowest - b.highest, a.highest - b.lowest)
        case ops.Binary("mul"):
            return Interval.around(*(x * y for x in a for y in b))
        case ops.Binary(kind):
            return Interval(*map(max if kind == "max" else min, a, b))
        case ops.Reduce(kind, _, scale):
            terms = node.inputs[0].size // node.output.size if kind == "sum" else 1
            return Interval.around(*(x * terms * scale for x in a))
        case ops.Function("step"):
            return Interval(0, 1)
        case ops.Function("abs"):
            return Interval(0, max(map(abs, a)))
        case ops.Function("relu"):
            return Interval(*(max(x, 0) for x in a))
        case ops.Function("trunc"):
            return Interval(float(np.floor(a.lowest)), float(np.ceil(a.highest)))
        case ops.Ramp(lowest=lowest, highest=highest):
            return Interval(lowest, highest)
        case ops.Round():
            return Interval.of_type(node.output.format.dtype)
        case ops.Pad(fill=fill):
            return Interval.around(*a, fill)
        case ops.Rearranging() | ops.Pool(kind="max"):
            return Interval.around(*(x for each in inputs for x in each))
    return Interval()
