"""Works around the types for which ONNX Runtime lacks a kernel, as it does `Where` on int16."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from wingspan.graph import Graph, tensor_type
from wingspan.runtime import GRAPH_ERRORS, open_session

Input = tuple[str, np.dtype[Any]] | None

_STAND_INS: dict[np.dtype[Any], np.dtype[Any]] = {
    **{np.dtype(name): np.dtype("int32") for name in ("bool", "int8", "int16", "uint8", "uint16")},
    np.dtype("float64"): np.dtype("float32"),
}
_known: dict[tuple[Any, ...], bool] = {}


def add_node(
    graph: Graph,
    kind: str,
    inputs: Sequence[Input],
    dtype: np.dtype[Any],
    attributes: dict[str, Any],
) -> str:
    """Add a node whose result has the type `dtype`, working in a commoner type if it must."""
    names = [item[0] if item else "" for item in inputs]
    types = [item[1] if item else None for item in inputs]
    first = int(kind == "Where")  # A condition stays as it is.
    own = types[first]
    if own is None or own not in _STAND_INS or _has_kernel(kind, types, attributes):
        return graph.op(kind, *names, **attributes)
    for index in range(first, len(names)):
        if names[index] and types[index] == own:
            names[index] = graph.cast(names[index], _STAND_INS[own])
    return graph.cast(graph.op(kind, *names, **attributes), dtype)


def _has_kernel(kind: str, types: list[np.dtype[Any] | None], attributes: dict[str, Any]) -> bool:
    key = (kind, *map(str, types))
    if key not in _known:
        graph, names = Graph(), ["" if t is None else f"x{i}" for i, t in enumerate(types)]
        result = graph.op(kind, *names, **attributes)
        model = graph.model()
        for name, dtype in zip(names, types, strict=True):
            if dtype is not None:
                info = helper.make_tensor_value_info(name, tensor_type(dtype), None)
                model.graph.input.append(info)
        model.graph.output.append(helper.make_empty_tensor_value_info(result))
        try:
            open_session(model.SerializeToString(), 1)
            _known[key] = True
        except GRAPH_ERRORS:
            _known[key] = False
    return _known[key]
