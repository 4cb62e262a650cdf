"""Splits each factor that the compiler worked out, and that FP16 cannot hold, into several.

A division by 1e-5 is a multiplication by 100,000, which would become infinity; it becomes one by 4
and one by 25,000. The model's own constants stay as they are written.
"""

from collections.abc import Iterator
from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Graph, Node, Value


def split_factors(graph: Graph) -> Graph:
    return graph.with_nodes(part for node in graph.nodes for part in _split(node))


def _split(node: Node) -> Iterator[Node]:
    """All the factors of an element are on one side of 1, so no partial product is further out of
    range than the operand or the result."""
    x, factor = node.inputs[0], node.inputs[-1].constant
    if not (isinstance(node.op, ops.Binary) and node.op.derived and factor):
        yield node
        return
    while not factor.decide("held"):
        factor = factor.apply("effective")
        power = factor.apply("excess")
        partial = Value(node.output.shape)
        yield replace(node, inputs=(x, constant(power)), output=partial)
        x, factor = partial, factor / power
    yield replace(node, inputs=(x, constant(factor)))
