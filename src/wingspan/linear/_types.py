"""Names for the array types that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Matrix: TypeAlias = Any  # A dense array or a CSR array: SciPy ships no type information.
Fold: TypeAlias = tuple[Ints, Ints]  # Training rows, validation rows.
