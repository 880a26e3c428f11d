"""This module checks the examples, reads them in batches, and tells what their axes mean."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data
from torch import Tensor

from wingspan.arrays import Index
from wingspan.errors import DataError, OptionError
from wingspan.features.categories import coded

# N is the example, C the channel or column, and the rest are sides.
LAYOUTS = ("NC", "NT", "NTC", "NCT", "NHW", "NHWC", "NCHW", "NDHW", "NDHWC", "NCDHW")

_FEW_CHANNELS = 4
_SAMPLE_CELLS = 4_000_000


class RowSource(Protocol):
    """Examples in memory or on disk need no more than this, and are read batch by batch."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Index, /) -> np.ndarray: ...


Inputs = RowSource | ArrayLike


class RowReader:
    """This reads examples as tensors. With `check`, it refuses NaN and infinity as it goes."""

    def __init__(self, source: RowSource, check: bool = False) -> None:
        self._source = source
        self.shape: tuple[int, ...] = tuple(map(int, source.shape[1:]))
        self.dtype = np.dtype(source.dtype)
        self._check = check and self.dtype.kind == "f"

    def __len__(self) -> int:
        return len(self._source)

    def take(self, rows: Index) -> Tensor:
        """Read `rows`, which must be in ascending order, which stores such as HDF5 insist on."""
        batch = np.require(self._source[rows], self.dtype.newbyteorder("="), ["C", "W"])
        if self._check and not np.isfinite(batch).all():
            bad = rows[~np.isfinite(batch).reshape(len(rows), -1).all(axis=1)][0]
            raise DataError(f"Example {bad} holds NaN or infinity. Mend it or leave it out.")
        return torch.from_numpy(batch)

    def blocks(self, rows: Index, most: int) -> Iterator[Tensor]:
        return (self.take(rows[start : start + most]) for start in range(0, len(rows), most))

    def sample(self, rows: Index, rng: np.random.Generator) -> np.ndarray:
        """Read enough of `rows` to learn scales from, in bounded memory."""
        count = min(len(rows), max(8, _SAMPLE_CELLS // math.prod(self.shape)))
        return self.take(np.sort(rng.choice(rows, count, replace=False))).numpy()


def check_examples(estimator: BaseEstimator, X: Inputs, reset: bool) -> RowReader:
    """Check X, and with `reset`, note its shape on the estimator. Only a table may hold NaN."""
    x = coded(estimator, X, reset)  # Arrays, frames and stores are told apart by their attributes.
    allows_nan = get_tags(estimator).input_tags.allow_nan and len(getattr(x, "shape", "NC")) == 2
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        x = (x.float() if x.dtype == torch.bfloat16 else x).numpy()
    in_memory = isinstance(x, np.ndarray) and not isinstance(x, np.memmap)
    is_array = all(hasattr(x, name) for name in ("shape", "dtype", "__getitem__"))
    if is_array and not in_memory and not sparse.issparse(x) and len(x.shape) > 1:
        rows = RowReader(x, check=not allows_nan)
        if not len(rows) or rows.dtype.kind not in "biuf":
            raise DataError(f"X must hold numbers; it has shape {x.shape} and type {x.dtype}.")
        if reset:
            estimator.n_features_in_ = rows.shape[0]
    else:
        checks = {"allow_nd": True, "ensure_all_finite": "allow-nan" if allows_nan else True}
        rows = RowReader(validate_data(estimator, x, reset=reset, **checks))
    if reset:
        if not all(rows.shape):
            raise DataError(f"X's examples are empty: each has shape {rows.shape}.")
        estimator.input_shape_, estimator.input_dtype_ = rows.shape, rows.dtype.newbyteorder("=")
    elif rows.shape != estimator.input_shape_:
        known = estimator.input_shape_
        raise DataError(f"X's examples have shape {rows.shape}, but those in training had {known}.")
    return rows


def choose_layout(layout: str, shape: Sequence[int]) -> str:
    """Tell what the axes mean, given one example's shape. Channels are at an end, and are few.

    >>> [choose_layout("auto", shape) for shape in [(28, 28), (128, 6), (3, 32, 32), (9, 9, 9)]]
    ['NHW', 'NTC', 'NCHW', 'NDHW']
    """
    fitting = [name for name in LAYOUTS if len(name) == len(shape) + 1]
    if not fitting:
        raise DataError(f"X has {len(shape) + 1} axes. A named architecture takes 2 to 5.")
    if layout != "auto":
        if layout not in fitting:
            raise OptionError(
                f"For X with {len(shape) + 1} axes, layout is auto or one of "
                f"{', '.join(fitting)}, not {layout!r}."
            )
        return layout
    first, last = shape[0], shape[-1]
    if len(shape) == 1:
        return "NC"
    if len(shape) == 4:
        return "NDHWC" if last <= max(first, _FEW_CHANNELS) else "NCDHW"
    at_end, at_start, without = fitting
    if last <= _FEW_CHANNELS or (len(shape) == 2 and 4 * last <= first):
        return at_end
    if first <= _FEW_CHANNELS or (len(shape) == 2 and 4 * first <= last):
        return at_start
    return without
