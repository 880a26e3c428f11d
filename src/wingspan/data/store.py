"""Arrays of examples that move to a temporary file once they outgrow a little memory."""

import math
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike

MEMORY_BYTES = 128 * 2**20


@dataclass(frozen=True)
class DiskArray:
    """Examples in a file. Indexing reads them; a memory map would keep all that it had touched."""

    file: IO[bytes]
    lock: threading.Lock
    positions: np.ndarray  # Where this array's examples are in the file.
    example_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.example_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> np.ndarray:
        positions = self.positions[rows]
        batch = np.empty((positions.size, *self.example_shape), self.dtype)
        with self.lock:
            for example, position in zip(batch, positions.ravel().tolist(), strict=True):
                self.file.seek(position * example.nbytes)
                self.file.readinto(example.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return batch.reshape(positions.shape + self.example_shape)

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, positions=self.positions[rows])


def subset(x: Any, rows: np.ndarray) -> Any:
    """Return the examples at `rows`, left on disk if that is where they are."""
    return x.subset(rows) if hasattr(x, "subset") else x[rows]


def store(
    examples: Iterable[np.ndarray], most: float, shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray | DiskArray:
    """Collect up to `most` examples of one shape. `most` may be infinite."""
    dtype, count = np.dtype(dtype), 0
    if most * math.prod(shape) * dtype.itemsize <= MEMORY_BYTES:
        array = np.empty((int(most), *shape), dtype)
        for count, example in enumerate(examples, 1):
            array[count - 1] = example
        return array[:count]
    file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the array.
    for example in examples:
        file.write(np.ascontiguousarray(example, dtype).data)
        count += 1
    return DiskArray(file, threading.Lock(), np.arange(count), shape, dtype)
