"""A graph that is being exported, with named inputs and outputs and notes for the user."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from wingspan.graph import Graph, Shape, add_prefix


class Draft:
    def __init__(self, labels_by_position: bool = False) -> None:
        self.graph = Graph()
        self.labels_by_position = labels_by_position  # Whether a class is given as its position.
        self.inputs: list[dict[str, Any]] = []
        self.outputs: list[dict[str, Any]] = []
        self.notes: list[str] = []  # These tell the user what the graph does not do.
        self.files: dict[str, bytes] = {}  # These are written beside it, under these suffixes.

    def input(self, name: str, dtype: DTypeLike, shape: Shape, meaning: str, **more: Any) -> str:
        self.inputs.append(_described(name, dtype, shape, meaning) | more)
        return self.graph.input(f"input{len(self.inputs)}", dtype, shape)

    def rename_input(self, name: str) -> None:
        """Rename the latest input, its sizes, and any optional input that goes with it."""
        described = self.inputs[-1]
        if described.get("optional"):
            described["name"], described = f"{name} {described['name']}", self.inputs[-2]
        shape = [f"{name} {size}" if isinstance(size, str) else size for size in described["shape"]]
        described |= {"name": name, "shape": ["batch", *shape[1:]]}

    def optional_input(self, name: str, default: np.ndarray, meaning: str) -> str:
        """Add an input that takes the default unless it is given."""
        while any(item["name"] == name for item in self.inputs):
            name += "_"
        value = self.input(name, default.dtype, default.shape, meaning, optional=True)
        return self.graph.constant(default, value)

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape, meaning: str) -> None:
        if any(item["name"] == name for item in self.inputs):
            usual = name
            while any(item["name"] == name for item in self.inputs):
                name += "_"
            self.notes.append(f"An input is called {usual!r}, so that output is called {name!r}.")
        self.outputs.append(_described(name, dtype, shape, meaning))
        self.graph.output(f"output{len(self.outputs)}", value, dtype, shape)

    def model(self) -> onnx.ModelProto:
        """Return the model. Inner values get a prefix, so that none clashes with a column."""
        model, prefix = self.graph.model(), "wingspan/"
        while any(item["name"].startswith(prefix) for item in self.inputs):
            prefix += "/"
        ends = zip(
            [*model.graph.input, *model.graph.output], self.inputs + self.outputs, strict=True
        )
        for end, item in zip(model.graph.input, self.inputs, strict=True):
            for size, named in zip(end.type.tensor_type.shape.dim, item["shape"], strict=True):
                if isinstance(named, str):
                    size.dim_param = named
        add_prefix(model.graph, prefix, {end.name: item["name"] for end, item in ends})
        return model


def _described(name: str, dtype: DTypeLike, shape: Shape, meaning: str) -> dict[str, Any]:
    kind = "string" if np.dtype(dtype).kind == "O" else np.dtype(dtype).name
    return {"name": name, "type": kind, "shape": list(shape), "meaning": meaning}
