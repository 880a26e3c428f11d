"""Letting a learner take a DataFrame with columns of the pandas type `category`.

A learner that knows categories gets each as its position among the levels of training, with NaN for
a missing or new one. The others get a column of 0 or 1 for each level. Every learner's ONNX graph
takes the positions. The levels are in its `categories_`, by the position of their column.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_X_y
from sklearn.utils.validation import validate_data

from wingspan.graph import Graph


def categories(estimator: BaseEstimator) -> dict[int, np.ndarray]:
    return getattr(estimator, "categories_", {})


def coded(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Return X with its categories as positions. With `reset`, learn the levels first."""
    is_frame = hasattr(X, "iloc") and X.ndim == 2
    if reset:
        types = enumerate(X.dtypes if is_frame else ())
        places = [j for j, dtype in types if dtype.name == "category"]
        found = (X.iloc[:, j].cat.remove_unused_categories().cat.categories for j in places)
        estimator.categories_ = dict(zip(places, map(np.asarray, found), strict=True))
    if not categories(estimator):
        return X
    import pandas as pd  # Learners that are given arrays need not wait for it.

    frame = X.copy(deep=False) if is_frame else pd.DataFrame(X)
    for j, levels in categories(estimator).items():
        if j < frame.shape[1]:  # Too few columns are reported by the check that follows.
            codes = pd.Index(levels).get_indexer(frame.iloc[:, j])
            frame.isetitem(j, np.where(codes < 0, np.nan, codes))
    return frame


def validate_with_indicators(
    estimator: BaseEstimator, X: Any, *y: Any, reset: bool = True, **checks: Any
) -> Any:
    """Do what scikit-learn's `validate_data` does, and put indicators in place of categories."""
    X = coded(estimator, X, reset)
    if not categories(estimator):
        return validate_data(estimator, X, *y, reset=reset, **checks)
    x = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    origins, codes = _layout(estimator)
    x, is_level = x[:, origins], ~np.isnan(codes)
    x[:, is_level] = x[:, is_level] == codes[is_level]
    return (check_X_y if y else check_array)(x, *y, estimator=estimator, **checks)


def add_indicators(estimator: BaseEstimator, graph: Graph, x: str) -> str:
    """Do in a graph what `validate_with_indicators` does to positions."""
    if not categories(estimator):
        return x
    origins, codes = _layout(estimator)
    spread = graph.op("Gather", x, origins.astype(np.int64), axis=1)
    indicators = graph.cast(graph.op("Equal", spread, codes), np.float64)
    return graph.op("Where", np.isnan(codes), spread, indicators)


def indicator_names(estimator: BaseEstimator) -> list[str]:
    """Name the columns that such a learner sees. An indicator is called `COLUMN=LEVEL`."""
    unnamed = [f"x{j}" for j in range(estimator.n_features_in_)]
    names, levels = getattr(estimator, "feature_names_in_", unnamed), categories(estimator)
    return [
        f"{names[j]}={levels[j][int(code)]}" if j in levels else names[j]
        for j, code in zip(*_layout(estimator), strict=True)
    ]


def _layout(estimator: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
    """Return the column that each feature comes from, and its level, which is NaN for a number."""
    levels, columns = categories(estimator), range(estimator.n_features_in_)
    codes = [np.arange(len(levels[j])) if j in levels else [np.nan] for j in columns]
    return np.repeat(columns, list(map(len, codes))), np.concatenate(codes).astype(np.float64)
