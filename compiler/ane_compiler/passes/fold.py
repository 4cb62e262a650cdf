"""Folds constant scales, offsets and padding into the layers beside them.

Apple's compiler folds a scale and an offset in the same way (`compiler`;
eiln.github.io/posts/ane.html).
"""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Graph, Node
from ane_compiler.passes.rewrite import merge_pairs
from ane_compiler.weights.constants import Constant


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
            if a.constant and b.constant and a.size == b.size == 1:
                both = constant(a.constant.astype(np.float64) * b.constant.astype(np.float64))
                return first.absorbing(second, first.op, [x, both])
        case ops.Function("sqrt"), ops.Function("reciprocal"):
            return first.absorbing(second, ops.Function("rsqrt"))
    return None


def _scale_or_offset(first: Node, layer: ops.Weighted, second: Node, kind: str) -> Node | None:
    operand = second.inputs[1]
    if operand.constant is None or second.output.shape != first.output.shape:
        return None
    if operand.size != operand.shape[layer.axis] or not operand.constant.decide("finite"):
        return None
    weights, bias, steps, rows = layer.weights, layer.bias, layer.steps, layer.weights.shape[0]
    values = operand.constant.astype(np.float64).apply("repeat", rows // operand.size)
    if kind == "mul":
        column = values.astype(weights.now.dtype).reshape((rows, *[1] * len(weights.shape[1:])))
        weights, bias = weights * column, bias and bias * values
        steps = steps and steps * values.apply("one_for_zero")
    else:
        bias = bias + values if bias else values
    if bias and _vanishes(bias):
        bias = None
    return first.absorbing(second, replace(layer, weights=weights, bias=bias, steps=steps))


def _vanishes(bias: Constant) -> bool:
    """A named bias of zeros is kept, as it may be replaced; unless it is a single number."""
    return not bias.now.any() and (bias.term is None or bias.size == 1) and not bias.read().any()
