"""An encoder whose weights are stored in half precision, which halves its file."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wingspan.arrays import Batch
from wingspan.data.table.encoders import in_batches
from wingspan.features.encoder import Encoder
from wingspan.runtime import open_session

_LEAST_SIZE = 1024  # Smaller tensors, such as scales and biases, keep all their digits.
_BATCH = 16


@dataclass(frozen=True)
class HalfPrecision:
    """Its features come from the rounded graph, so a model learns from those that it will get."""

    encoder: Encoder
    threads: int

    @property
    def key(self) -> str:
        return f"{self.encoder.key}, in half precision"

    @property
    def licence(self) -> str | None:
        return self.encoder.licence

    def transform(self, X: Batch, /) -> np.ndarray:
        session = open_session(self._graph, self.threads)
        return in_batches(lambda some: session.run(["y"], {"x": some})[0], X, _BATCH)

    def to_onnx(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._graph)

    @cached_property
    def _graph(self) -> bytes:
        model = self.encoder.to_onnx()
        for tensor in model.graph.initializer:
            values, name = numpy_helper.to_array(tensor), tensor.name
            is_large = values.dtype == np.float32 and values.size >= _LEAST_SIZE
            if is_large and np.abs(values).max() < np.finfo(np.float16).max:
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name} half"))
                widening = helper.make_node("Cast", [tensor.name], [name], to=tensor.FLOAT)
                model.graph.node.insert(0, widening)
        return bytes(model.SerializeToString())
