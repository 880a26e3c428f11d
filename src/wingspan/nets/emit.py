"""This module writes the ONNX form of each layer of our architectures, as it predicts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wingspan.graph import Graph
from wingspan.nets.architectures.layers import Arctan, Branches, Residual
from wingspan.nets.architectures.perceptron import Embeddings
from wingspan.nets.architectures.transformer import ClassToken, SelfAttention, Tokens, TokenSummary
from wingspan.nets.scaling import FARTHEST, SOFT_LIMIT, Cast, GridScaler, Resize, TableScaler

# Each of these layers is one operator, whose further inputs are the layer's tensors in order.
_OPERATORS: dict[type, str] = {
    **dict.fromkeys([nn.Identity, nn.Dropout], "Identity"),
    **dict.fromkeys([nn.Conv1d, nn.Conv2d, nn.Conv3d], "Conv"),
    **dict.fromkeys([nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d], "MaxPool"),
    **dict.fromkeys([nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d], "AveragePool"),
    **dict.fromkeys([nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d], "BatchNormalization"),
    **{nn.LayerNorm: "LayerNormalization", nn.Flatten: "Flatten", Arctan: "Atan"},
    **{nn.ReLU: "Relu", nn.GELU: "Gelu", nn.Sigmoid: "Sigmoid", nn.Tanh: "Tanh"},
}


def emit(layer: nn.Module, graph: Graph, x: str) -> str:
    """Add a layer to the graph, and return the name of its output."""
    match layer:
        case nn.Sequential():
            for child in layer:
                x = emit(child, graph, x)
            return x
        case Residual():
            return graph.op("Add", emit(layer.branch, graph, x), emit(layer.shortcut, graph, x))
        case Branches():
            return graph.op("Concat", *(emit(branch, graph, x) for branch in layer), axis=1)
        case nn.Linear():
            product = graph.op("MatMul", x, _array(layer.weight).T)
            return graph.op("Add", product, _array(layer.bias))
        case nn.SiLU():
            return graph.op("Mul", x, graph.op("Sigmoid", x))
        case Tokens() | SelfAttention() | ClassToken() | TokenSummary():
            return _transformer_layer(layer, graph, x)
        case Embeddings():
            return _embeddings(layer, graph, x)
    return _operator(layer, graph, x)


def emit_scaling(layer: nn.Module, graph: Graph, x: str) -> str:
    """Add one of the fixed layers in front of a network."""
    match layer:
        case Cast():
            return graph.cast(x, torch.empty(0, dtype=layer.dtype).numpy().dtype)
        case GridScaler():
            x, layout = graph.cast(x, np.float32), layer.layout
            if "C" in layout:
                sides = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
                x = graph.op("Transpose", x, perm=[0, layout.index("C"), *sides])
            else:
                x = graph.op("Unsqueeze", x, [1])
            return graph.op("Div", graph.op("Sub", x, _array(layer.mean)), _array(layer.scale))
        case Resize():
            for axis, matrix in zip(layer.axes, layer.buffers(), strict=True):
                order = list(range(layer.rank))
                order[axis], order[-1] = order[-1], order[axis]
                resized = graph.op("MatMul", graph.op("Transpose", x, perm=order), _array(matrix))
                x = graph.op("Transpose", resized, perm=order)
        case TableScaler():
            x = graph.cast(x, np.float64)
            return graph.op("Concat", *_numbers(layer, graph, x), *_codes(layer, graph, x), axis=1)
    return x


def _array(values: Tensor) -> np.ndarray:
    return values.detach().numpy()


def _operator(layer: Any, graph: Graph, x: str) -> str:
    tensors = [_array(each) for each in layer.state_dict().values() if each.is_floating_point()]
    attributes = {"epsilon": getattr(layer, "eps", None)}
    if hasattr(layer, "kernel_size"):
        kernel, strides, pads = map(list, (layer.kernel_size, layer.stride, layer.padding))
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads + pads}
    return graph.op(_OPERATORS[type(layer)], x, *tensors, domain="", **attributes)


def _transformer_layer(layer: nn.Module, graph: Graph, x: str) -> str:
    if isinstance(layer, Tokens):
        patches = graph.op("Transpose", graph.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
        # An empty place in front gets the class token along with its position.
        positions = _array(layer.positions).copy()
        positions[:, :1] += _array(layer.token)
        return graph.op("Add", graph.op("Pad", patches, [0, 1, 0, 0, 0, 0]), positions)
    if isinstance(layer, SelfAttention):
        parts = graph.multi_op("Split", 3, emit(layer.qkv, graph, x), axis=2, num_outputs=3)
        q, k, v = (
            graph.op("Transpose", graph.op("Reshape", part, [0, 0, layer.heads, -1]), perm=order)
            for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scale = np.float32((layer.proj.in_features / layer.heads) ** -0.5)
        shares = graph.op("Softmax", graph.op("Mul", graph.op("MatMul", q, k), scale), axis=-1)
        mixed = graph.op("Transpose", graph.op("MatMul", shares, v), perm=[0, 2, 1, 3])
        return emit(layer.proj, graph, graph.op("Reshape", mixed, [0, 0, -1]))
    class_token = graph.op("Gather", x, np.int64(0), axis=1)
    if not isinstance(layer, TokenSummary):
        return class_token
    patches = graph.op("Slice", x, [layer.skip], [2**31], [1])
    return graph.op("Concat", class_token, graph.op("ReduceMean", patches, [1], keepdims=0), axis=1)


def _embeddings(layer: Embeddings, graph: Graph, x: str) -> str:
    columns = layer.columns
    plain, ramps, codes = graph.multi_op("Split", 3, x, layer.sizes, axis=1)
    parts = [graph.op("Mul", plain, _array(layer.scales))] if columns.plain else []
    if columns.binned:
        ramps = graph.op("Reshape", ramps, [0, columns.binned, columns.bins])
        ramps = graph.op("Transpose", ramps, perm=[1, 0, 2])
        vectors = graph.op("MatMul", ramps, _array(layer.slopes))
        parts.append(graph.op("Flatten", graph.op("Transpose", vectors, perm=[1, 0, 2])))
    if columns.categories:
        vectors = graph.op("Gather", _array(layer.levels), graph.cast(codes, np.int64))
        parts.append(graph.op("Flatten", vectors))
    return graph.op("Concat", *parts, axis=1)


def _codes(layer: TableScaler, graph: Graph, x: str) -> list[str]:
    if not len(layer.categories):
        return []
    codes, counts = graph.op("Gather", x, _array(layer.categories), axis=1), _array(layer.counts)
    known = graph.op("And", graph.op("GreaterOrEqual", codes, 0.0), graph.op("Less", codes, counts))
    places = graph.cast(graph.op("Where", known, codes, counts), np.int64)
    return [graph.op("Gather", _array(layer.slots), graph.op("Add", places, _array(layer.offsets)))]


def _numbers(layer: TableScaler, graph: Graph, x: str) -> list[str]:
    if not len(layer.numbers):
        return []
    raw = graph.op("Gather", x, _array(layer.numbers), axis=1)
    missing = graph.op("IsNaN", raw)
    z = graph.op("Mul", graph.op("Sub", raw, _array(layer.centre)), _array(layer.inverse))
    z = graph.op("Clip", graph.op("Where", missing, 0.0, z), -FARTHEST, FARTHEST)
    z = graph.cast(z, np.float32)
    ratio = graph.op("Div", z, np.float32(SOFT_LIMIT))
    damping = graph.op("Sqrt", graph.op("Add", graph.op("Mul", ratio, ratio), np.float32(1)))
    parts = [graph.op("Div", z, damping)]
    if len(layer.gappy):
        flags = graph.op("Gather", missing, _array(layer.gappy), axis=1)
        parts.append(graph.cast(flags, np.float32))
    if len(layer.binned):
        chosen = graph.op("Gather", z, _array(layer.binned)[:, None], axis=1)
        ramps = graph.op("Sub", chosen, _array(layer.starts))
        ramps = graph.op("Mul", ramps, _array(layer.steepness))
        parts.append(graph.op("Flatten", graph.op("Clip", ramps, np.float32(0), np.float32(1))))
    return parts
