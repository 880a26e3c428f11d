"""These rules give the ONNX form of each layer of our architectures, as it predicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wingspan.graph import Graph
from wingspan.nets.architectures.layers import Arctan, Branches, Residual
from wingspan.nets.architectures.perceptron import Embeddings
from wingspan.nets.architectures.transformer import ClassToken, SelfAttention, Tokens, TokenSummary
from wingspan.nets.scaling import FARTHEST, SOFT_LIMIT, Cast, GridScaler, Resize, TableScaler

_Rule = Callable[[Any, Graph, str], str]
_RULES: dict[type, _Rule] = {}
_PLAIN = {
    nn.Identity: "Identity",
    nn.Dropout: "Identity",
    nn.Flatten: "Flatten",
    nn.ReLU: "Relu",
    nn.GELU: "Gelu",
    nn.Sigmoid: "Sigmoid",
    nn.Tanh: "Tanh",
    Arctan: "Atan",
}


def emit(layer: nn.Module, graph: Graph, x: str) -> str:
    return _RULES[type(layer)](layer, graph, x)


def _rule(*kinds: type) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _array(values: Tensor) -> np.ndarray:
    return values.detach().numpy()


@_rule(*_PLAIN)
def _plain(layer: nn.Module, graph: Graph, x: str) -> str:
    return graph.op(_PLAIN[type(layer)], x)


@_rule(nn.SiLU)
def _silu(layer: nn.SiLU, graph: Graph, x: str) -> str:
    return graph.op("Mul", x, graph.op("Sigmoid", x))


@_rule(nn.Sequential)
def _in_turn(layer: nn.Module, graph: Graph, x: str) -> str:
    for child in layer.children():
        x = emit(child, graph, x)
    return x


@_rule(Residual)
def _residual(layer: Residual, graph: Graph, x: str) -> str:
    return graph.op("Add", emit(layer.branch, graph, x), emit(layer.shortcut, graph, x))


@_rule(Branches)
def _branches(layer: Branches, graph: Graph, x: str) -> str:
    return graph.op("Concat", *(emit(branch, graph, x) for branch in layer), axis=1)


@_rule(nn.Linear)
def _linear(layer: Any, graph: Graph, x: str) -> str:
    product = graph.op("MatMul", x, _array(layer.weight).T)
    return product if layer.bias is None else graph.op("Add", product, _array(layer.bias))


def _window(layer: Any) -> dict[str, Any]:
    return {
        "kernel_shape": list(layer.kernel_size),
        "strides": list(layer.stride),
        "pads": 2 * list(layer.padding),
    }


@_rule(nn.Conv1d, nn.Conv2d, nn.Conv3d)
def _conv(layer: Any, graph: Graph, x: str) -> str:
    return graph.op("Conv", x, *map(_array, layer.parameters()), **_window(layer))


@_rule(nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)
def _max_pool(layer: nn.Module, graph: Graph, x: str) -> str:
    return graph.op("MaxPool", x, **_window(layer))


@_rule(nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)
def _mean_pool(layer: nn.Module, graph: Graph, x: str) -> str:
    return graph.op("AveragePool", x, **_window(layer))


@_rule(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
def _batch_norm(layer: Any, graph: Graph, x: str) -> str:
    values = (layer.weight, layer.bias, layer.running_mean, layer.running_var)
    return graph.op("BatchNormalization", x, *map(_array, values), epsilon=layer.eps)


@_rule(nn.LayerNorm)
def _layer_norm(layer: nn.LayerNorm, graph: Graph, x: str) -> str:
    return graph.op("LayerNormalization", x, *map(_array, layer.parameters()), epsilon=layer.eps)


@_rule(Tokens)
def _tokens(layer: Tokens, graph: Graph, x: str) -> str:
    patches = graph.op("Transpose", graph.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    # An empty place in front gets the class token along with its position.
    positions = _array(layer.positions).copy()
    positions[:, :1] += _array(layer.token)
    return graph.op("Add", graph.op("Pad", patches, [0, 1, 0, 0, 0, 0]), positions)


@_rule(SelfAttention)
def _attention(layer: SelfAttention, graph: Graph, x: str) -> str:
    parts = graph.multi_op("Split", 3, emit(layer.qkv, graph, x), axis=2, num_outputs=3)
    q, k, v = (
        graph.op("Transpose", graph.op("Reshape", part, [0, 0, layer.heads, -1]), perm=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scale = np.float32((layer.proj.in_features / layer.heads) ** -0.5)
    shares = graph.op("Softmax", graph.op("Mul", graph.op("MatMul", q, k), scale), axis=-1)
    mixed = graph.op("Transpose", graph.op("MatMul", shares, v), perm=[0, 2, 1, 3])
    return emit(layer.proj, graph, graph.op("Reshape", mixed, [0, 0, -1]))


@_rule(ClassToken)
def _class_token(layer: ClassToken, graph: Graph, x: str) -> str:
    return graph.op("Gather", x, np.int64(0), axis=1)


@_rule(TokenSummary)
def _token_summary(layer: TokenSummary, graph: Graph, x: str) -> str:
    patches = graph.op("Slice", x, [layer.skip], [2**31], [1])
    mean = graph.op("ReduceMean", patches, [1], keepdims=0)
    return graph.op("Concat", graph.op("Gather", x, np.int64(0), axis=1), mean, axis=1)


@_rule(Embeddings)
def _embeddings(layer: Embeddings, graph: Graph, x: str) -> str:
    columns = layer.columns
    plain, ramps, codes = graph.multi_op("Split", 3, x, layer.sizes, axis=1)
    parts = [graph.op("Mul", plain, _array(layer.scales))] if columns.plain else []
    if columns.binned:
        ramps = graph.op("Reshape", ramps, [0, columns.binned, columns.bins])
        vectors = graph.op(
            "MatMul", graph.op("Transpose", ramps, perm=[1, 0, 2]), _array(layer.slopes)
        )
        parts.append(graph.op("Flatten", graph.op("Transpose", vectors, perm=[1, 0, 2])))
    if columns.categories:
        vectors = graph.op("Gather", _array(layer.levels), graph.cast(codes, np.int64))
        parts.append(graph.op("Flatten", vectors))
    return graph.op("Concat", *parts, axis=1)


@_rule(Cast)
def _cast(layer: Cast, graph: Graph, x: str) -> str:
    return graph.cast(x, torch.empty(0, dtype=layer.dtype).numpy().dtype)


@_rule(GridScaler)
def _grid_scaler(layer: GridScaler, graph: Graph, x: str) -> str:
    x, layout = graph.cast(x, np.float32), layer.layout
    if "C" in layout:
        sides = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
        x = graph.op("Transpose", x, perm=[0, layout.index("C"), *sides])
    else:
        x = graph.op("Unsqueeze", x, [1])
    return graph.op("Div", graph.op("Sub", x, _array(layer.mean)), _array(layer.scale))


@_rule(Resize)
def _resize(layer: Resize, graph: Graph, x: str) -> str:
    for axis, matrix in zip(layer.axes, layer.buffers(), strict=True):
        order = list(range(layer.rank))
        order[axis], order[-1] = order[-1], order[axis]
        resized = graph.op("MatMul", graph.op("Transpose", x, perm=order), _array(matrix))
        x = graph.op("Transpose", resized, perm=order)
    return x


@_rule(TableScaler)
def _table_scaler(layer: TableScaler, graph: Graph, x: str) -> str:
    x, parts = graph.cast(x, np.float64), []
    if len(layer.numbers):
        parts += _numbers(layer, graph, graph.op("Gather", x, _array(layer.numbers), axis=1))
    if len(layer.categories):
        codes, counts = (
            graph.op("Gather", x, _array(layer.categories), axis=1),
            _array(layer.counts),
        )
        known = graph.op(
            "And", graph.op("GreaterOrEqual", codes, 0.0), graph.op("Less", codes, counts)
        )
        places = graph.cast(graph.op("Where", known, codes, counts), np.int64)
        places = graph.op("Add", places, _array(layer.offsets))
        parts.append(graph.op("Gather", _array(layer.slots), places))
    return graph.op("Concat", *parts, axis=1)


def _numbers(layer: TableScaler, graph: Graph, raw: str) -> list[str]:
    missing = graph.op("IsNaN", raw)
    z = graph.op("Mul", graph.op("Sub", raw, _array(layer.centre)), _array(layer.inverse))
    z = graph.op("Clip", graph.op("Where", missing, 0.0, z), -FARTHEST, FARTHEST)
    z = graph.cast(z, np.float32)
    ratio = graph.op("Div", z, np.float32(SOFT_LIMIT))
    damping = graph.op("Sqrt", graph.op("Add", graph.op("Mul", ratio, ratio), np.float32(1)))
    parts = [graph.op("Div", z, damping)]
    if len(layer.gappy):
        parts.append(
            graph.cast(graph.op("Gather", missing, _array(layer.gappy), axis=1), np.float32)
        )
    if len(layer.binned):
        chosen = graph.op("Gather", z, _array(layer.binned)[:, None], axis=1)
        ramps = graph.op("Sub", chosen, _array(layer.starts))
        ramps = graph.op("Mul", ramps, _array(layer.steepness))
        parts.append(graph.op("Flatten", graph.op("Clip", ramps, np.float32(0), np.float32(1))))
    return parts
