"""Sounds of any lengths as one batch.

A graph takes them in the shape (batch, samples, 1), where NaN fills each row after its sound ends.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Batch, Index
from wingspan.data.store import MEMORY_BYTES, DiskArray, store

if TYPE_CHECKING:  # `predict` loads this module, and must start without the onnx package.
    from wingspan.graph import Graph

Samples = NDArray[np.float32]  # One channel, on the scale from -1 to 1.

_BLOCK = 2048  # Samples are stored in blocks of this many.


@dataclass(frozen=True)
class Sounds:
    """Indexing gives arrays in a graph's form. A sound of no samples is heard as silence."""

    blocks: np.ndarray | DiskArray
    starts: Index  # Each sound's first block.
    lengths: Index  # In samples.
    rate: int  # The samples in a second.

    @classmethod
    def of(cls, sounds: Iterable[Samples], rate: int) -> Self:
        """Collect sounds, which move to a temporary file once they outgrow a little memory."""
        lengths: list[int] = []

        def blocks() -> Iterator[Samples]:
            for sound in sounds:
                lengths.append(len(sound))
                yield from np.pad(sound, (0, -len(sound) % _BLOCK)).reshape(-1, _BLOCK)

        rest, room = blocks(), MEMORY_BYTES // (4 * _BLOCK)
        held = [block for _, block in zip(range(room), rest, strict=False)]
        most = len(held) if len(held) < room else math.inf
        stored = store(chain(held, rest), most, (_BLOCK,), np.float32)
        counts = -(-np.array(lengths, np.intp) // _BLOCK)
        return cls(stored, np.cumsum(counts) - counts, np.array(lengths, np.intp), rate)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), -1, 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def size(self) -> int:
        return int(self.lengths.sum())

    @property
    def seconds(self) -> NDArray[np.float64]:
        return np.asarray(self.lengths / self.rate)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Samples]:
        return map(self.sound, range(len(self)))

    def __getitem__(self, rows: Any) -> Samples:
        chosen = np.arange(len(self))[rows]
        batch = np.full((chosen.size, self.lengths[chosen].max(initial=1), 1), np.nan, np.float32)
        for padded, row in zip(batch, chosen.ravel().tolist(), strict=True):
            padded[: self.lengths[row], 0] = self.sound(row)
        return batch.reshape(*chosen.shape, *batch.shape[1:])

    def sound(self, row: int) -> Samples:
        start, length = int(self.starts[row]), int(self.lengths[row])
        return self.blocks[start : start - (-length // _BLOCK)].ravel()[:length]

    def subset(self, rows: Index) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])


def sound_at(x: Batch, row: int) -> Samples:
    """Return one sound without its padding, from `Sounds` or from an array in a graph's form."""
    if isinstance(x, Sounds):
        return x.sound(row)
    padded: Samples = np.asarray(x[row], np.float32).ravel()
    return padded[: np.count_nonzero(~np.isnan(padded))]


def add_for_each_sound(graph: "Graph", x: str, add: Callable[["Graph", str], str]) -> str:
    """Stack the float32 results of `add`, which gets each sound in the shape (1, 1, samples).

    So no sound's result depends on the others in its batch, and no time is spent on padding.
    """

    def trimmed(body: "Graph", row: str) -> str:
        is_sound = body.cast(body.op("Not", body.op("IsNaN", row)), np.int64)
        length = body.op("ReduceSum", is_sound, [0], keepdims=0)
        kept = body.op("Slice", row, [0], length, [0])
        shape = body.op("Concat", [1, 1], length, axis=0)
        missing = body.op("Max", body.op("Sub", [1], length), [0])  # An empty sound gets one zero.
        pads = body.op("Concat", [0, 0, 0, 0, 0], missing, axis=0)
        return add(body, body.op("Pad", body.op("Reshape", kept, shape, allowzero=1), pads))

    return graph.map(x, 2, trimmed)
