"""Names for the types of array that pass between packages."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Index = NDArray[np.intp]
Labels = NDArray[Any]  # The true answers, one for each example, as their task encodes them.


class Batch(Protocol):
    """Examples along a first axis: an array in memory or on disk, or a timeline of recordings."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def size(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


Inputs = Mapping[str, Batch]  # A model's inputs by name. Every model has one called "x".
