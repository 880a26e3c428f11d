"""Running a model's graph on encoded inputs, in batches."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wingspan.arrays import Floats, Inputs
from wingspan.errors import ModelFileError
from wingspan.model.content import Content
from wingspan.runtime import GRAPH_ERRORS, available_cores, open_session

if TYPE_CHECKING:
    from wingspan.model.bulk import BulkRunner

# Batches of this many rows go to `BulkRunner`, once their rows times the graph's bytes reach the
# work that takes ONNX Runtime about as long as starting it does.
_BULK_ROWS, _BULK_WORK = 2000, 5e10


class GraphRunner:
    def __init__(self, content: Content, threads: int | None) -> None:
        self._graph, self._threads, self._work = content.graph, threads, 0
        self._batch_rows, self._width = content.schema.batch_rows, content.task.width
        self._session = open_session(content.graph, threads or 0)
        self._names = [each.name for each in self._session.get_inputs()]

    def run(self, inputs: Inputs) -> Floats:
        rows, size = len(inputs["x"]), self._batch_rows
        outputs = np.empty((rows, self._width))
        try:
            if rows >= _BULK_ROWS and self._names == ["x"] and len(inputs["x"].shape) == 2:
                self._work += rows * len(self._graph)
                if self._work >= _BULK_WORK and self._bulk:
                    return self._bulk.run(np.asarray(inputs["x"])).reshape(outputs.shape)
            for start in range(0, rows, size):
                batch = {name: inputs[name][start : start + size] for name in self._names}
                [found] = self._session.run(["y"], batch)
                outputs[start : start + size] = found.reshape(min(size, rows - start), self._width)
        except GRAPH_ERRORS as error:
            raise ModelFileError(f"The model's graph is damaged ({error}). Refit it.") from error
        return outputs

    @cached_property
    def _bulk(self) -> "BulkRunner | None":
        if b"TreeEnsemble" not in self._graph:
            return None
        from wingspan.model.bulk import BulkRunner

        return BulkRunner(self._graph, self._batch_rows, self._threads or available_cores())
