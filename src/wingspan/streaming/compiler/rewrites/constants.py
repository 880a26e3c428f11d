"""Evaluates the nodes that a lowering made from constants alone."""

from collections.abc import Mapping

from wingspan.runtime import open_session
from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Node, Use, constant
from wingspan.streaming.compiler.site import Reader, Site


class _Constants(Reader):
    def __init__(self) -> None:
        self.build = Builder()

    def whole(self, node: Node) -> Value:
        assert node.array is not None
        return self.build.constant(node.array)

    def parts(self, node: Node, use: Use, positions: range, layout: int = 0) -> list[Value]:
        raise AssertionError("A constant has no time axis.")


def evaluate(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
    if not node.inputs or any(item.array is None for item in node.inputs):
        return None
    reader = _Constants()
    value, graph = node.op.emit(Site(reader, node, None, range(1))), reader.build.graph
    graph.output("y", reader.build.name(value), node.dtype, node.shape)
    return constant(open_session(graph.model().SerializeToString(), 1).run(None, {})[0])
