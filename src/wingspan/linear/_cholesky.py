"""A Cholesky factor that is indifferent to the units of its columns."""

import numpy as np
from scipy.linalg import blas, lapack

from wingspan.linear._types import Floats
from wingspan.pacing import checkpoint

_RIDGES = (0.0, 1e-13, 1e-11, 1e-9, 1e-6, 1e-3)  # They are tried in turn, on a unit diagonal.
_NOISE = 1e-15  # A smaller eigenvalue is only rounding.


class Cholesky:
    """Factor a positive semi-definite matrix, which is overwritten.

    A matrix that rounding has left singular gets the least ridge that lets it factor. `smallest`
    estimates its smallest eigenvalue once scaled to a unit diagonal, and is 0 if it needed one.
    """

    def __init__(self, matrix: Floats) -> None:
        diagonal = matrix.diagonal()
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        matrix *= self._scale
        matrix *= self._scale[:, None]
        for ridge in (*_RIDGES, len(matrix)):
            checkpoint()
            np.fill_diagonal(matrix, 1.0 + ridge)
            try:
                self._upper = np.linalg.cholesky(matrix.T).T  # It copies column by column.
            except np.linalg.LinAlgError:
                continue
            estimate = float(lapack.dpocon(self._upper, 1.0)[0])
            if estimate > _NOISE:
                self.smallest = 0.0 if ridge else estimate
                return
        raise ValueError("The squares of X overflow. Scale its largest columns down.")

    def inverse_root(self) -> Floats:
        """Return a matrix `B` for which `B Bᵀ` is the inverse."""
        checkpoint()
        return np.asarray(lapack.dtrtri(self._upper)[0] * self._scale[:, None])

    def halve(self) -> None:
        """Keep the factor in float32, which halves the memory that each solve reads."""
        self._upper = self._upper.astype(np.float32)

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        if right.ndim == 1:
            solve = blas.dtrsv if self._upper.dtype == np.float64 else blas.strsv
            right = right * self._scale
            unit = np.abs(right).max() or 1.0  # Keeps any vector within float32's range.
            half = solve(self._upper, right / unit, trans=1)
            return np.asarray(solve(self._upper, half) * (self._scale * unit))
        scale = self._scale[:, None]
        return np.asarray(lapack.dpotrs(self._upper, right * scale)[0] * scale)
