"""Checks of the estimators' options, weights and labels."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from wingspan.errors import OptionError
from wingspan.linear._types import ClassWeight, Floats, Ints
from wingspan.pacing import check_graph_size


def size(features: int, outputs: int) -> None:
    """Refuse a model of that many float64 coefficients if no graph could hold it."""
    remedy = f"It has {features:,} features for each of {outputs:,} outputs: use fewer of either."
    check_graph_size(8.0 * features * outputs, remedy)


def choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise OptionError(f"{name} must be an integer of at least 1, not {value!r}.")


def between(name: str, value: object, low: float, high: float, ends: bool = False) -> None:
    """Require a number between the bounds. `ends` says whether they are allowed themselves."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (low < number < high or (ends and number in (low, high) and np.isfinite(number))):
        raise OptionError(f"{name} must be a number between {low} and {high}, not {value!r}.")


def candidates(name: str, value: object, high: float = np.inf) -> Floats:
    """Return the values to try, in the order given."""
    span = "of at least 0" if high == np.inf else f"from 0 to {high:g}"
    problem = f"{name} must be a number {span} or a sequence of them, not {value!r}."
    try:
        values = np.array(value, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise OptionError(problem) from error
    allowed = np.isfinite(values) & (values >= 0) & (values <= high)
    if values.ndim > 1 or not values.size or not allowed.all():
        raise OptionError(problem)
    return values


def weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight"
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}; X needs ({n_rows},).")
    if weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero.")
    return weight


def labels(
    y: ArrayLike, weight: Floats, class_weight: ClassWeight
) -> tuple[NDArray[Any], Ints, Floats]:
    """Return the sorted classes, each row's position among them, and its whole weight."""
    classes, codes = _encode(np.asarray(y))
    if class_weight is not None:
        factors = class_factors(class_weight, classes.tolist(), np.bincount(codes, weight))
        weight = weight * factors[codes]
    if (len(classes) if weight.min() > 0 else np.count_nonzero(np.bincount(codes, weight))) < 2:
        raise ValueError("y has only one class with any weight; at least two are needed.")
    return classes, codes, weight


def class_factors(class_weight: ClassWeight, classes: list[Any], totals: NDArray[Any]) -> Floats:
    if isinstance(class_weight, str) and class_weight == "balanced":
        even = totals.sum() / np.count_nonzero(totals)
        return np.asarray(even / np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping):
        raise OptionError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    # A key for a class that these rows lack is harmless, unless a class is left without one.
    strangers = [key for key in class_weight if key not in classes]
    if strangers and any(name not in class_weight for name in classes):
        raise OptionError(f"class_weight names {strangers}, but the classes are {classes}.")
    for factor in class_weight.values():
        between("Each class_weight", factor, 0, np.inf, ends=True)
    return np.array([class_weight.get(name, 1) for name in classes], np.float64)


def _encode(y: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    if y.dtype.kind in "iub" and y.min() >= 0 and y.max() < 2**16:
        # Counting is many times quicker than sorting.
        values = y.astype(np.intp, copy=False)
        seen = np.bincount(values) > 0
        return np.flatnonzero(seen).astype(y.dtype), renumber(values, seen)
    if y.dtype == object and all(isinstance(name, str) for name in set(y)):
        # So is hashing, where each comparison is a Python call.
        codes = {name: code for code, name in enumerate(sorted(set(y)))}
        return np.array(list(codes), object), np.fromiter(map(codes.get, y), np.intp, len(y))
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def renumber(labels: Ints, present: NDArray[np.bool_]) -> Ints:
    """Count only the classes that are present. Rows of the others must have no weight."""
    return labels if present.all() else np.maximum(np.cumsum(present) - 1, 0)[labels]
