"""Names for the array types that the package passes around."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Matrix: TypeAlias = Floats | sparse.csr_array
Input: TypeAlias = Matrix | ArrayLike  # What a caller may pass as X, a DataFrame included.
RowValues: TypeAlias = ArrayLike | None
CsrRows: TypeAlias = tuple[Floats, Ints, Ints]  # Entries, their columns, and each row's start.
Fold: TypeAlias = tuple[Ints, Ints]  # Training rows and validation rows.
CrossValidation: TypeAlias = int | BaseCrossValidator | Iterable[Fold] | None
ClassWeight: TypeAlias = str | Mapping[Any, float] | None
Seed: TypeAlias = int | np.random.RandomState | None
