"""The passes over the rows that least squares needs. Each gives a result that adds up over rows."""

from collections.abc import Sequence

import numpy as np

from wingspan.linear import _kernels
from wingspan.linear._design import SparseDesign, TrainingSet, blocks, frozen
from wingspan.linear._threads import total
from wingspan.linear._types import Floats


class Sums:
    """Sum over the rows, with targets measured from `offset`, which is by default their mean."""

    def __init__(self, data: TrainingSet, offset: Floats | None = None) -> None:
        (self.design, self._y, weight, self._threads, _), self.weight = data, frozen(data.weight)
        self.n_rows, self._width = len(weight), data.design.n_features + 1
        self.offset = mean_target(data.y, weight) if offset is None else offset

    @property
    def cost(self) -> float:
        return self.n_rows * self.design.row_cost**2

    def moments(self) -> Floats:
        """Return `[XᵀWX  XᵀWy]` in standard coordinates."""
        return total(self._threads.split(self._moments, self.n_rows, self.cost))

    def triangle(self) -> Floats:
        """Return R of `[1 X y]`. With the intercept first, the rest describes centred data."""

        def share(start: int, stop: int) -> Floats:
            triangle = np.empty((0, self._width + self._y.shape[1]))
            for run in blocks(start, stop, self._width, at_least=4 * self._width):
                x, y = self.weighted(run)
                triangle = joined([triangle, np.hstack([x[:, -1:], x[:, :-1], y])], self._width)
            return triangle

        return joined(self._threads.split(share, self.n_rows, self.cost), self._width)

    def correlations(self, params: Floats) -> Floats:
        """Return `[X 1]ᵀW` times the residuals, summed in double the precision."""
        return np.column_stack([self._correlation(params, k) for k in range(len(params.T))])

    def weighted(self, run: slice) -> tuple[Floats, Floats]:
        root = np.sqrt(self.weight[run])
        x = self.design.standard(np.arange(run.start, run.stop), root, np.float64)
        return x, (self._y[run] - self.offset) * root[:, None]

    def _moments(self, start: int, stop: int) -> Floats:
        design, width = self.design, self._width
        if isinstance(design, SparseDesign):
            right = np.zeros((width, self._y.shape[1]))
            for run in blocks(start, stop, right.shape[1]):
                values = (self._y[run] - self.offset) * self.weight[run, None]
                design.add_transposed(run, values, right)
            gram = design.gram(np.arange(start, stop), self.weight[run].copy(), np.float64)
            return np.hstack([gram, right])
        sums = np.zeros((width, width + self._y.shape[1]))
        for run in blocks(start, stop, width, at_least=min(2048, max(256, design.n_rows // 16))):
            x, y = self.weighted(run)
            with np.errstate(invalid="ignore", over="ignore"):  # The caller checks the sums.
                sums[:, :width] += x.T @ x
                sums[:, width:] += (y.T @ x).T
        return sums

    def _correlation(self, params: Floats, target: int) -> Floats:
        design, own = self.design, params[:, target].copy()
        # One running sum: rounding the shares of threads would undo its precision.
        high, low = np.zeros((2, self._width))
        for run in blocks(0, design.n_rows, self._width, at_least=1024):
            x, y = frozen(design.dense(run)), frozen(self._y[run, target].astype(float))
            _kernels.precise_correlation(x, y, self.weight[run], own, high, low)
        return np.asarray(high + low)


def mean_target(y: Floats, weight: Floats) -> Floats:
    return np.asarray(np.einsum("i,ik->k", weight, y) / weight.sum())  # It does not copy y.


def joined(triangles: Sequence[Floats], width: int) -> Floats:
    """Return the first `width` rows of the R factor of all their rows."""
    return np.asarray(np.linalg.qr(np.vstack(triangles), mode="r"))[:width]
