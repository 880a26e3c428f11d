"""Evaluates the nodes that a lowering made from constants alone."""

from collections.abc import Mapping

from wingspan.runtime import open_session
from wingspan.streaming.compiler.builder import Builder
from wingspan.streaming.compiler.network import Node, constant
from wingspan.streaming.compiler.site import Whole


def evaluate(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
    if not node.inputs or any(item.array is None for item in node.inputs):
        return None
    build = Builder()
    build.graph.output("y", build.name(Whole(build, {}).whole(node)), node.dtype, node.shape)
    (value,) = open_session(build.graph.model().SerializeToString(), 1).run(None, {})
    return constant(value, recipe=lambda: node)
