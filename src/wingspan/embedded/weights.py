"""Works on a graph's weights: computing those that it derives, and rounding them to signed bytes.

Rounding leaves an ordinary graph, whose weights are whole multiples of one unit for each output.
So ONNX Runtime can score exactly what the C computes, which finds the bytes again.
"""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wingspan.embedded import matrices
from wingspan.embedded.trees import TreeLayout
from wingspan.graph import IR_VERSION
from wingspan.lowering.tape import Array
from wingspan.runtime import open_session


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with a weight in place of each value that depends on no input."""
    model = deepcopy(model)
    for graph in _graphs(model.graph):
        fixed, nodes, rest = {"", *(tensor.name for tensor in graph.initializer)}, [], []
        for node in graph.node:
            has_branches = any(attribute.HasField("g") for attribute in node.attribute)
            if fixed.issuperset(node.input) and not has_branches:
                fixed.update(node.output)
                nodes.append(node)
            else:
                rest.append(node)
        if names := [name for node in nodes for name in node.output if name]:
            outputs = list(map(helper.make_empty_tensor_value_info, names))
            part = helper.make_graph(nodes, "constants", [], outputs, graph.initializer)
            whole = helper.make_model(part, ir_version=IR_VERSION, opset_imports=model.opset_import)
            values = open_session(whole.SerializeToString(), threads=1).run(names, {})
            graph.initializer.extend(map(numpy_helper.from_array, values, names))
            del graph.node[:]
            graph.node.extend(rest)
    return model


def rounded(graph: bytes) -> bytes:
    """Round the weights of products, convolutions and recurrent layers, and the leaves of trees."""
    model = folded(onnx.load_from_string(graph))
    weights = {x.name: (x, part) for part in _graphs(model.graph) for x in part.initializer}
    for part in _graphs(model.graph):
        for node in part.node:
            if node.op_type == "TreeEnsemble":
                _round_leaves(node)
            for place, is_by_row in _matrices(node):
                if node.input[place] in weights:
                    tensor, owner = weights[node.input[place]]
                    values = _rounded(numpy_helper.to_array(tensor), node.op_type, is_by_row)
                    # Another node may read the same weight in another way.
                    node.input[place] = f"{node.output[-1]} weights {place}"
                    owner.initializer.append(numpy_helper.from_array(values, node.input[place]))
    return bytes(model.SerializeToString())


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then the graphs that are inside it once the caller has changed it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _matrices(node: onnx.NodeProto) -> list[tuple[int, bool]]:
    """List the inputs that may be weights, and whether each has a row for each output."""
    if node.op_type in ("MatMul", "Gemm"):
        return [(0, True), (1, any(each.name == "transB" and each.i for each in node.attribute))]
    places = {"Conv": [1], "GRU": [1, 2], "LSTM": [1, 2], "RNN": [1, 2]}.get(node.op_type, [])
    return [(place, True) for place in places]


def _rounded(values: Array, operator: str, is_by_row: bool) -> Array:
    if values.ndim < 2 or values.dtype.kind != "f":
        return values
    rows = values.reshape(len(values), -1) if operator == "Conv" else values
    matrix = rows.swapaxes(-1, -2) if is_by_row else rows
    first = matrix.reshape(-1, *matrix.shape[-2:])[0]
    is_depthwise = operator == "Conv" and values.shape[1] == 1 and first.shape[0] < 32
    is_front_end = matrices.as_spectrum(first) or matrices.as_bands(first)
    if is_depthwise or is_front_end or not matrices.is_worth_rounding(matrix):
        return values
    steps = matrices.step_of_bytes(np.abs(rows).max(axis=-1 if is_by_row else -2, keepdims=True))
    return np.asarray((rows / steps).round() * steps).reshape(values.shape)


def _round_leaves(node: onnx.NodeProto) -> None:
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    layout, values = TreeLayout.of(settings), numpy_helper.to_array(settings["leaf_weights"]).copy()
    steps = layout.steps_of_bytes(values)[layout.owners]
    values[layout.leaves] = (values[layout.leaves] / steps).round() * steps
    settings["leaf_weights"].CopyFrom(numpy_helper.from_array(values))
