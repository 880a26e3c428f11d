"""A model as its exported graph, which the Open Inference Protocol runs on named tensors."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan.model import Model
from wingspan.runtime import GRAPH_ERRORS, open_session
from wingspan.serve.batching import Batcher
from wingspan.serve.requests import RefusalError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Tensors = Mapping[str, np.ndarray]

_CHARACTERS_AT_ONCE = 100_000  # A graph pads every text of a run to the longest.


class TensorModel:
    """The graph is made on first use, since most servers are never asked for it."""

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        self._session: InferenceSession | None = None
        self.inputs: Sequence[Mapping[str, Any]] = ()  # Each has a name, a type and a shape.
        self.outputs: Sequence[Mapping[str, Any]] = ()
        self.batcher = Batcher(self._run_all)

    @property
    def is_open(self) -> bool:
        return self._session is not None

    @property
    def is_batched(self) -> bool:
        """Whether the first axis of every tensor runs over independent examples."""
        return all(each["shape"][:1] == ["batch"] for each in [*self.inputs, *self.outputs])

    def open(self) -> None:
        from wingspan.model.export import whole_graph

        with self._lock:
            if self._session is None:
                graph, draft = whole_graph(self._model.content)
                self.inputs, self.outputs = draft.inputs, draft.outputs
                self._session = open_session(graph)

    def run(self, tensors: Tensors) -> Tensors:
        if not self.is_batched:
            return self._run(tensors)
        texts = (each for each in tensors.values() if each.dtype == object)
        longest = max((len(text) for each in texts for text in each.flat), default=0)
        size = min(self._model.content.schema.batch_rows, 1 + _CHARACTERS_AT_ONCE // (1 + longest))
        starts = range(0, _rows(tensors), size)
        return _joined([self._run(_part(tensors, start, start + size)) for start in starts])

    def _run_all(self, requests: Sequence[Tensors]) -> list[Tensors]:
        """Run the requests whose examples have the same shapes together."""
        alike, results = defaultdict[object, list[int]](list), dict[int, Tensors]()
        for i, tensors in enumerate(requests):
            alike[tuple(each.shape[1:] for each in tensors.values())].append(i)
        for members in alike.values():
            start, outputs = 0, self.run(_joined([requests[i] for i in members]))
            for i in members:
                results[i] = _part(outputs, start, start := start + _rows(requests[i]))
        return [results[i] for i in range(len(requests))]

    def _run(self, tensors: Tensors) -> Tensors:
        assert self._session is not None
        names = [each["name"] for each in self.outputs]
        try:
            return dict(zip(names, self._session.run(names, tensors), strict=True))
        except GRAPH_ERRORS as error:
            raise RefusalError(400, f"The model cannot take these inputs: {error}") from None


def _rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def _part(tensors: Tensors, start: int, stop: int) -> Tensors:
    return {name: each[start:stop] for name, each in tensors.items()}


def _joined(parts: Sequence[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
