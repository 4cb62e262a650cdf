"""Folds constant scales, offsets and padding into the layers beside them.

Apple's compiler folds a scale and an offset in the same way (`compiler`;
eiln.github.io/posts/ane.html).
"""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.composer import as_float, constant
from ane_compiler.graph.core import Graph, Node
from ane_compiler.passes.rewrite import merge_pairs


def fold(graph: Graph) -> Graph:
    return merge_pairs(graph.with_nodes(graph.nodes), _fold)


def _fold(first: Node, second: Node) -> Node | None:
    match first.op, second.op:
        case ops.Weighted(sealed=False) as layer, ops.Binary("add" | "mul" as kind):
            return _scale_or_offset(first, layer, second, kind)
        case ops.Pad((0, 0, *before), 0), ops.Conv() as conv:
            if first.inputs[0].shape[:2] != first.output.shape[:2]:
                return None
            pads = zip(conv.slides, [0, *before][-2:], strict=True)
            down, across = (slide._replace(pad=slide.pad + more) for slide, more in pads)
            return first.absorbing(second, replace(conv, slides=(down, across)))
        case ops.Binary("mul"), ops.Binary("mul"):
            (x, a), (_, b) = first.inputs, second.inputs
            if a.scalar is not None and b.scalar is not None:
                both = constant(np.full(a.shape, a.scalar * b.scalar))
                return first.absorbing(second, first.op, [x, both])
        case ops.Function("sqrt"), ops.Function("reciprocal"):
            return first.absorbing(second, ops.Function("rsqrt"))
    return None


def _scale_or_offset(first: Node, layer: ops.Weighted, second: Node, kind: str) -> Node | None:
    operand = second.inputs[1]
    if operand.data is None or second.output.shape != first.output.shape:
        return None
    if operand.size != operand.shape[layer.axis] or not np.isfinite(operand.data).all():
        return None
    rows = len(layer.weights)
    values = as_float(operand.data).astype(np.float64).ravel().repeat(rows // operand.size)
    weights, bias = layer.weights, np.zeros(rows) if layer.bias is None else layer.bias
    if kind == "mul":
        weights, bias = (weights.T * values.astype(weights.dtype)).T, bias * values
        if layer.steps is not None:
            layer = replace(layer, steps=layer.steps * np.where(values, values, 1))
    else:
        bias = bias + values
    return first.absorbing(
        second, replace(layer, weights=weights, bias=bias if bias.any() else None)
    )
