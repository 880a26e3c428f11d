"""The frozen encoders that a table's schema holds, for its texts and for the files that it names.

Their features follow the columns' own in the matrix. So whatever varies one column at a time, such
as an explanation, works on the matrix and does not run an encoder again.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.examples import Request
from wingspan.data.kinds import KINDS
from wingspan.data.schema import Schema
from wingspan.data.table.cells import MAX_COLUMNS, trimmed
from wingspan.data.table.tokens import Tokeniser, padded
from wingspan.runtime import available_cores, open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class ColumnEncoder:
    """One encoder, and the columns that it reads. Each of them gets `width` features."""

    name: str
    columns: Annotated[Sequence[str], Meta(min_length=1)]
    width: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]
    # For text, this takes padded pieces, and gives the sum of each one's token vectors. Without
    # a graph, the features are the first tokens themselves, for a network that was fine-tuned.
    graph: bytes = b""
    tokeniser: bytes = b""
    pretrained: Mapping[str, str | None] = field(default_factory=dict)  # Its weights' licences.
    kind: str = ""  # For files: their kind, and the schema that reads them.
    schema: Mapping[str, Any] = field(default_factory=dict)
    fill: Sequence[float] = ()  # The features of a blank cell, which are the training mean.

    def __getstate__(self) -> dict[str, Any]:
        """Leave the session behind, since it cannot be sent to another process."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def feature_type(self) -> str:
        return "embedding" if self.graph else "token"

    @cached_property
    def reader(self) -> Schema:
        return msgspec.convert(self.schema, KINDS[self.kind].schema)

    @cached_property
    def tokens(self) -> Tokeniser:
        return Tokeniser(self.tokeniser)

    def open(self, threads: int) -> None:
        """Load the graph, to run on that many threads, or with 0 on every core."""
        vars(self)["_threads"] = threads or available_cores()
        if self.graph:
            vars(self)["_session"] = self._opened()

    def of_texts(self, texts: pa.Array) -> Floats:
        """Return each text's mean token vector, at length 1. Equal texts are encoded once."""
        coded = pc.dictionary_encode(trimmed(texts).fill_null(""))
        distinct: list[str] = coded.dictionary.to_pylist()
        index: Index = coded.indices.to_numpy()
        if not self.graph:
            first = [self.tokens.pieces(text)[0] for text in distinct]
            return padded(first, self.width).astype(np.float64)[index]
        sums = np.zeros((len(distinct), self.width))
        for start in range(0, len(distinct), _TEXTS_AT_ONCE):
            rows, batches = zip(
                *self.tokens.batches(distinct[start : start + _TEXTS_AT_ONCE]), strict=True
            )
            np.add.at(sums, start + np.concatenate(rows), np.concatenate(self._run_all(batches)))
        sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        if self.fill:
            sums[self.are_blank(distinct)] = self.fill
        return sums[index]

    def are_blank(self, texts: Sequence[str]) -> list[bool]:
        """Say which texts have no tokens. Only one without a letter or digit can be such."""
        return [not any(map(str.isalnum, text)) and not self.tokens.ids(text) for text in texts]

    def of_files(self, paths: np.ndarray, request: Request) -> Floats:
        """Return the features of each file. A blank, or a file that is skipped, gets `fill`."""
        distinct, index = np.unique(paths, return_inverse=True)
        features, named = np.tile(self.fill, (len(distinct), 1)), np.flatnonzero(distinct != "")
        for examples in (
            self.reader.read(list(map(Path, distinct[named])), request) if len(named) else ()
        ):
            found = in_batches(
                self.run, self.reader.for_encoder(examples.x), self.reader.batch_rows
            )
            features[named[examples.table.rows - 1]] = found
        return features[index]

    def run(self, x: np.ndarray) -> Floats:
        return np.asarray(self._session.run(["y"], {"x": x})[0])

    def _run_all(self, batches: Sequence[np.ndarray]) -> list[Floats]:
        if min(len(batches), self._threads) == 1:
            return list(map(self.run, batches))
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(self.run, batches))

    def _opened(self) -> "InferenceSession":
        # Batches of text run side by side. Threads within one would wait on busy cores.
        return open_session(self.graph, self._threads if self.kind else 1)

    @cached_property
    def _session(self) -> "InferenceSession":
        return self._opened()

    @cached_property
    def _threads(self) -> int:
        return available_cores()


def in_batches(run: Callable[[np.ndarray], Floats], x: Batch, size: int) -> Floats:
    return np.concatenate([run(np.asarray(x[i : i + size])) for i in range(0, len(x), size)])
