"""A Cholesky factor that is indifferent to the units of its columns."""

import numpy as np
from scipy.linalg import blas, lapack

from wingspan.linear._types import Floats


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
        for ridge in (0.0, 1e-13, 1e-11, 1e-9, 1e-6, 1e-3, len(matrix)):
            np.fill_diagonal(matrix, 1.0 + ridge)
            try:
                self._upper = np.linalg.cholesky(matrix).T
            except np.linalg.LinAlgError:
                continue
            estimate = float(lapack.dpocon(self._upper, 1.0)[0])
            if estimate > 1e-15:  # Below this, a pivot is only noise.
                self.smallest = 0.0 if ridge else estimate
                return
        raise ValueError("The squares of X overflow. Scale its largest columns down.")

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        if right.ndim == 1:
            half = blas.dtrsv(self._upper, right * self._scale, trans=1)
            return np.asarray(blas.dtrsv(self._upper, half) * self._scale)
        scale = self._scale[:, None]
        return np.asarray(lapack.dpotrs(self._upper, right * scale)[0] * scale)
