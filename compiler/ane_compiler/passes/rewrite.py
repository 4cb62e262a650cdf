"""The loop that folding and fusion share."""

from collections.abc import Callable

from ane_compiler.graph.core import Graph, Node, Value

Rule = Callable[[Node, Node], Node | None]
"""Given a node and the only node that reads it, one node that does both, if there is one."""


def merge_pairs(graph: Graph, rule: Rule) -> Graph:
    uses = graph.uses()
    nodes: dict[Value, Node] = {}
    for node in graph.nodes:
        for value in node.inputs:
            if uses[value] == 1 and value in nodes and (merged := rule(nodes[value], node)):
                del nodes[value]
                node = merged
                break
        nodes[node.output] = node
    return graph.with_nodes(nodes.values())
