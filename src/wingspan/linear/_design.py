"""The design matrix `[X 1]`, dense or sparse, and the products that solvers need from it.

Work goes in blocks of rows, so no method copies all of X. Second-order quantities are given in
standard coordinates, `(x - centre) · scale`, where a column's offset and units cost no digits.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import sparse

from wingspan.linear import _kernels
from wingspan.linear._threads import Threads
from wingspan.linear._types import CsrRows, Floats, Ints, Matrix
from wingspan.pacing import checkpoint

_BLOCK_CELLS = 2**16  # Half a megabyte, which stays in a core's own cache.
_RARE = 0.01  # A column that differs from its usual value in fewer rows than this is rare.
_CELLS_TO_THIN, _THIN, _FAR_FROM_ZERO = 500_000, 0.18, 100


def blocks(start: int, stop: int, width: int, at_least: int = 128) -> Iterator[slice]:
    """Yield runs of rows that each stay in cache. An interruptible fit may end before any."""
    step = max(at_least, _BLOCK_CELLS // max(width, 1))
    for first in range(start, stop, step):
        checkpoint()
        yield slice(first, min(first + step, stop))


def dense(x: Matrix) -> Floats:
    return np.asarray(x if isinstance(x, np.ndarray) else x.toarray(), np.float64)


def cut_between(low: Floats, high: Floats) -> Floats:
    """Return thresholds that `high` exceeds and `low` does not: midway, if a float lies there."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous read-only view, since Numba would compile for each layout and flag."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class DesignMatrix(ABC):
    order: Literal["C", "F"]  # The layout of parameters that its products are fastest with.

    def __init__(self, x: Matrix, row_cost: float) -> None:
        self.x = x
        self.n_rows: int = x.shape[0]
        self.n_features: int = x.shape[1]
        self.row_cost = row_cost  # Multiply-adds for one row's score, or their equal in time.

    @property
    @abstractmethod
    def frame(self) -> tuple[Floats, Floats]:
        """Return the `centre` and `scale` of standard coordinates."""

    @property
    @abstractmethod
    def rare_rows(self) -> Ints:
        """Return the rows that a sample must keep, where a nearly constant column differs."""

    @property
    @abstractmethod
    def by_row(self) -> CsrRows:
        """Return the rows as in CSR. Dense rows list no columns."""

    @abstractmethod
    def take(self, rows: Ints, threads: Threads) -> "DesignMatrix":
        """Return a copy of some rows."""

    def row_squares(self) -> Floats:
        is_dense = isinstance(self.x, np.ndarray)
        squares = np.einsum("ij,ij->i", self.x, self.x) if is_dense else (self.x**2).sum(axis=1)
        return np.asarray(squares, np.float64)

    def sample(self, importance: Floats, size: float) -> tuple[Ints, Floats]:
        """Draw about `size` ascending rows, and return the reciprocal of each one's chance too."""
        total = importance.sum()
        if len(importance) <= 1.5 * size or total == 0:
            rows = np.flatnonzero(importance > 0)
            return rows, np.ones(len(rows))
        room = int(1.5 * size) + len(self.rare_rows) + 100
        rows, boost = np.empty(room, np.intp), np.empty(room)
        count = _kernels.draw(importance, total / size, self.rare_rows, rows, boost)
        return rows[:count], boost[:count]

    def dense(self, rows: slice | Ints) -> Floats:
        return dense(self.x[rows])

    @abstractmethod
    def standard(self, rows: Ints, root: Floats, dtype: DTypeLike) -> Floats:
        """Return rows of `[X 1]` in standard coordinates, each multiplied by its `root`."""

    @abstractmethod
    def gram(self, rows: Ints, weight: Floats, dtype: DTypeLike) -> Floats:
        """Return `Σ weight · x xᵀ` in standard coordinates, from products as fine as `dtype`."""

    @abstractmethod
    def scores(self, rows: slice, params: Floats) -> Floats:
        """Return `[X 1] @ params`."""

    @abstractmethod
    def add_transposed(self, rows: slice, values: Floats, out: Floats) -> None:
        """Add `[X 1]ᵀ @ values` to `out`."""

    @abstractmethod
    def add_squares(self, rows: slice, values: Floats, out: Floats) -> None:
        """Do as `add_transposed` does, with each entry of X squared."""

    def sweeps(self, count: int, outputs: int) -> Iterator[slice]:
        """Split a compiled sweep over `count` rows into runs, between which a fit can stop."""
        return blocks(0, count, int(self.row_cost * outputs / 1000))

    def kernel(self) -> Floats:
        """Return `X Xᵀ`."""
        kernel = np.zeros((self.n_rows, self.n_rows))
        if not isinstance(self.x, np.ndarray):
            columns = self.x.T.tocsr()
            for run in blocks(0, self.n_rows, self.n_rows):
                kernel[run] = dense(self.x[run] @ columns)
            return kernel
        for run in blocks(0, self.n_features, self.n_rows, at_least=512):
            part = dense(self.x[:, run])
            kernel += part @ part.T
        return kernel

    def scores_at(self, rows: slice | Ints, params: Floats) -> Floats:
        """Return `scores` for any rows, however many."""
        params = np.asarray(params, order=self.order)
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        if isinstance(rows, slice) and count * self.row_cost <= _BLOCK_CELLS:
            return self.scores(rows, params)
        out = np.empty((count, params.shape[1]), order=self.order)
        for run in blocks(0, count, int(self.row_cost)):
            if isinstance(rows, slice):
                out[run] = self.scores(slice(rows.start + run.start, rows.start + run.stop), params)
            else:
                out[run] = as_design(self.x[rows[run]]).scores(slice(0, len(rows[run])), params)
        return out

    def transposed(self, values: Floats) -> Floats:
        """Return `[X 1]ᵀ @ values`, over all rows."""
        out = np.zeros((self.n_features + 1, values.shape[1]), order=self.order)
        for run in blocks(0, self.n_rows, int(self.row_cost)):
            self.add_transposed(run, values[run], out)
        return out

    def to_standard(self, gradient: Floats) -> Floats:
        """Express a gradient in standard coordinates."""
        centre, scale = self.frame
        result = gradient.copy()
        result[:-1] = (gradient[:-1] - centre[:, None] * gradient[-1]) * scale[:, None]
        return result

    def from_standard(self, params: Floats) -> Floats:
        """Return parameters that give X the scores which `params` give its standard form."""
        centre, scale = self.frame
        result = params.copy()
        result[:-1] *= scale[:, None]
        result[-1] -= centre @ result[:-1]
        return result

    def penalty(self, alpha: float) -> Floats:
        """Return the diagonal of the penalty's Hessian in standard coordinates."""
        return np.concatenate([alpha * self.frame[1] ** 2, [0.0]])


class DenseDesign(DesignMatrix):
    order = "F"

    def __init__(self, x: Floats) -> None:
        super().__init__(frozen(x), x.shape[1])

    def take(self, rows: Ints, threads: Threads) -> "DenseDesign":
        out = np.empty((len(rows), self.n_features), self.x.dtype)

        def share(start: int, stop: int) -> None:
            # In its default mode, `take` fills a temporary array first.
            self.x.take(rows[start:stop], axis=0, out=out[start:stop], mode="clip")

        threads.split(share, len(rows), out.size)
        return DenseDesign(out)

    @cached_property
    def by_row(self) -> CsrRows:
        starts = np.arange(self.n_rows + 1, dtype=np.uint64) * np.uint64(self.n_features)
        return self.x.ravel(), frozen(np.empty(0, np.uint32)), frozen(starts)

    def _probe(self, size: int) -> Floats:
        if self.n_rows <= size:
            return self.dense(slice(None))
        return self.dense(np.random.default_rng(0).integers(self.n_rows, size=size))

    @cached_property
    def frame(self) -> tuple[Floats, Floats]:
        probe = np.sort(self._probe(127), axis=0)
        # A median is one of the column's own values, so a constant column becomes exactly zero.
        centre = probe[len(probe) // 2].copy()
        spread = probe[-1] - probe[0]
        # Powers of two scale without rounding. They need only keep float32 from overflowing.
        return centre, np.ldexp(1.0, -np.frexp(spread)[1].clip(-60, 400))

    @cached_property
    def rare_rows(self) -> Ints:
        centre = self.frame[0]
        rare = np.flatnonzero((self._probe(2048) != centre).mean(axis=0) < _RARE)
        if not len(rare):
            return rare
        runs = blocks(0, self.n_rows, len(rare))
        differs = [(self.x[rows, rare] != centre[rare]).any(axis=1) for rows in runs]
        return np.flatnonzero(np.concatenate(differs))

    def standard(self, rows: Ints, root: Floats, dtype: DTypeLike) -> Floats:
        out = np.empty((len(rows), self.n_features + 1), dtype)
        _kernels.gather(self.x, rows, root, *self.frame, out)
        return out

    def gram(self, rows: Ints, weight: Floats, dtype: DTypeLike) -> Floats:
        width = self.n_features + 1
        total = np.zeros((width, width))
        unit = weight.max(initial=0.0) or 1.0  # Keeps any weights within float32's range.
        root = np.sqrt(weight / unit)
        for run in blocks(0, len(rows), width, at_least=1024):
            part = self.standard(rows[run], root[run], dtype)
            total += part.T @ part
        total *= unit
        return total

    def scores(self, rows: slice, params: Floats) -> Floats:
        x = self.x[rows]
        if self._is_thin(params):
            out = np.empty((params.shape[1], len(x)))
            _kernels.thin_scores(x, params.T, out)
            return out.T
        result: Floats = (params[:-1].T @ x.T).T
        result += params[-1]
        return result

    def _is_thin(self, params: Floats) -> bool:
        return self.n_features >= 64 and 2 <= params.shape[1] <= 24 and params.flags.f_contiguous

    def add_transposed(self, rows: slice, values: Floats, out: Floats) -> None:
        if self._is_thin(out):
            _kernels.thin_add_transposed(self.x[rows], np.ascontiguousarray(values.T), out.T)
        else:
            out[:-1] += (values.T @ self.x[rows]).T
            out[-1] += np.ones(len(values)) @ values

    def add_squares(self, rows: slice, values: Floats, out: Floats) -> None:
        out[:-1] += np.square(self.dense(rows)).T @ values
        out[-1] += values.sum(axis=0)


class SparseDesign(DesignMatrix):
    order = "C"

    def __init__(self, x: Matrix) -> None:
        x = sparse.csr_array(x, dtype=np.float64)
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        super().__init__(x, 3 * x.nnz / x.shape[0] + 1)
        self._data = frozen(x.data)
        # Unsigned indices spare the kernels a test for negative ones at every entry.
        self._columns = frozen(x.indices).view(f"u{x.indices.itemsize}")
        self._starts = frozen(x.indptr).view(f"u{x.indptr.itemsize}")

    def take(self, rows: Ints, threads: Threads) -> "SparseDesign":
        return SparseDesign(self.x[rows])

    @cached_property
    def by_row(self) -> CsrRows:
        return self._data, self._columns, frozen(self._starts.astype(np.uint64))

    def arrays(self, rows: slice) -> CsrRows:
        """Return the kernels' view of a run of rows."""
        return self._data, self._columns, self._starts[rows.start : rows.stop + 1]

    @cached_property
    def frame(self) -> tuple[Floats, Floats]:
        return np.zeros(self.n_features), np.ones(self.n_features)  # Centring would fill X in.

    @cached_property
    def rare_rows(self) -> Ints:
        counts, least = np.zeros(self.n_features, np.int64), np.full(self.n_rows, self.n_rows)
        _kernels.least_counts(self._columns, self._starts, counts, least)
        return np.flatnonzero(least < min(_RARE * self.n_rows, 1000))

    def standard(self, rows: Ints, root: Floats, dtype: DTypeLike) -> Floats:
        return np.column_stack([self.dense(rows) * root[:, None], root]).astype(dtype, copy=False)

    def gram(self, rows: Ints, weight: Floats, dtype: DTypeLike) -> Floats:
        upper = np.zeros((self.n_features + 1, self.n_features + 1))
        for run in blocks(0, len(rows), int(self.row_cost**2 / 1000)):
            _kernels.sparse_gram(self.arrays(slice(0, self.n_rows)), rows[run], weight[run], upper)
        upper += np.triu(upper, 1).T
        return upper

    def scores(self, rows: slice, params: Floats) -> Floats:
        out = np.empty((rows.stop - rows.start, params.shape[1]))
        _kernels.sparse_scores(self.arrays(rows), np.ascontiguousarray(params), out)
        return out

    def add_transposed(self, rows: slice, values: Floats, out: Floats) -> None:
        _kernels.sparse_add_transposed(self.arrays(rows), np.ascontiguousarray(values), out)

    def add_squares(self, rows: slice, values: Floats, out: Floats) -> None:
        data, columns, starts = self.arrays(rows)
        entries = slice(starts[0], starts[-1])
        squares = frozen(data[entries] ** 2), columns[entries], frozen(starts - starts[0])
        _kernels.sparse_add_transposed(squares, np.ascontiguousarray(values), out)


def as_design(x: Matrix) -> DesignMatrix:
    return DenseDesign(x) if isinstance(x, np.ndarray) else SparseDesign(x)


def thinned(design: DesignMatrix) -> DesignMatrix:
    """Make sparse a large matrix that is mostly zeros, as one with one-hot columns is.

    Sparse columns are not centred, so a matrix with one that lies far from zero stays as it is.
    """
    if not isinstance(design, DenseDesign) or design.x.size < _CELLS_TO_THIN:
        return design
    probe = design._probe(127)
    if np.count_nonzero(probe) > _THIN * probe.size or not np.isfinite(probe).all():
        return design
    if (np.abs(probe).min(axis=0) > _FAR_FROM_ZERO * np.ptp(probe, axis=0)).any():
        return design
    runs = blocks(0, design.n_rows, design.n_features // 16)
    return SparseDesign(sparse.vstack([sparse.csr_array(design.x[rows]) for rows in runs]))


class TrainingSet(NamedTuple):
    """Hold the rows of one fit. `y` has a column for each target, or each row's class from 0."""

    design: DesignMatrix
    y: NDArray[Any]
    weight: Floats
    threads: Threads
    groups: ArrayLike | None = None

    def only(self, rows: Ints) -> "TrainingSet":
        """Take the other rows' weight away, which spares a copy."""
        return self._replace(weight=self.weight * np.bincount(rows, minlength=len(self.weight)))
