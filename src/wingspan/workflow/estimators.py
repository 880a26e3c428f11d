"""The whole search as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from wingspan.arrays import Floats
from wingspan.data.examples import Request
from wingspan.errors import DataError
from wingspan.model import Model
from wingspan.tasks import Prediction
from wingspan.tasks.class_labels import find_label
from wingspan.workflow.fitting import fit
from wingspan.workflow.options import Name, Role

_PARAMETERS = """

    X is a table: a DataFrame of numbers, categories, dates and text, or an array of numbers. Either
    may have missing values. The parameters are those of `wingspan.fit`, with `n_jobs` for its
    `jobs` and `random_state` for its `seed`. `options` holds any of its other keywords. The fitted
    `Model` is `model_`, which can be saved, explained and exported.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class _Auto(BaseEstimator):
    model: str = "auto"
    budget: float | None = None
    metric: str | None = None
    group: Name | None = None
    time: Name | None = None
    drop: Name | Sequence[Name] | None = None
    type: Mapping[Name, str] | None = None
    simplest: bool = False
    options: Mapping[str, Any] | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _search(
        self, X: ArrayLike, y: ArrayLike, targets: NDArray[Any], task: str, **roles: Role
    ) -> None:
        table, keywords = self._table(X, reset=True), self.get_params(deep=False)
        check_consistent_length(table, targets)
        seed, options = keywords.pop("random_state"), keywords.pop("options") or {}
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        keywords |= {role: values for role, values in roles.items() if values is not None}
        keywords |= {"jobs": keywords.pop("n_jobs"), "seed": seed, "task": task, "kind": "table"}
        # Cross-validation fits many times, so a notebook is not told of each.
        keywords["progress"] = lambda share, step: None
        names = getattr(y, "columns", [name] if (name := getattr(y, "name", None)) else None)
        self.model_: Model = fit((table, pd.DataFrame(targets, None, names)), **keywords | options)

    def _table(self, X: ArrayLike, reset: bool) -> ArrayLike:
        if isinstance(X, list | pd.Series | np.ndarray) and any(
            isinstance(cell, str) for cell in X
        ):
            X = pd.DataFrame({"text": list(X)})
        is_frame = hasattr(X, "columns")
        checks: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
        checks["ensure_min_samples"] = 2 if reset else 1
        table: ArrayLike = validate_data(self, X, reset=reset, skip_check_array=is_frame, **checks)
        return table

    def _infer(self, X: ArrayLike) -> Prediction:
        """Predict without the check for drift, since scikit-learn's tools alter X on purpose."""
        check_is_fitted(self)
        model, content = self.model_, self.model_.content
        chunks = content.schema.read(self._table(X, reset=False), Request(may_open=False))
        raw = (model.raw_outputs(each.inputs) for each in chunks)
        return Prediction.join(list(map(content.task.decode, raw)))


@dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(ClassifierMixin, _Auto):
    __doc__ = "Runs `wingspan.fit` to classify, and predicts with what it chose." + _PARAMETERS

    positive: object = None
    threshold: float | Literal["auto"] | None = None

    def fit(
        self, X: ArrayLike, y: ArrayLike, group: Role = None, time: Role = None, weight: Role = None
    ) -> Self:
        """Run the search. `group`, `time` and `weight` may each give a value for every row."""
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        self.classes_: NDArray[Any] = np.unique(labels)
        if len(self.classes_) == 1:
            raise DataError("The labels hold only one class; at least two are needed.")
        self._search(X, y, labels, "classification", group=group, time=time, weight=weight)
        # The model sorts its classes as people do, with "9" before "10", and NumPy does not.
        written = [str(label).strip() for label in self.classes_]
        names = self.model_.content.task.class_names
        self._places = np.array([find_label(written, name) for name in names], np.intp)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's class, by the model's threshold or costs if it has any."""
        codes = self._infer(X).codes
        return np.asarray(self.classes_[self._places[codes]])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probabilities, with a column for each of `classes_`."""
        found = self._infer(X).proba
        assert found is not None
        proba = np.zeros((len(found), len(self.classes_)))
        proba[:, self._places] = found
        return proba


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(MultiOutputMixin, RegressorMixin, _Auto):
    __doc__ = "Runs `wingspan.fit` on numbers, and predicts with what it chose." + _PARAMETERS

    def fit(
        self, X: ArrayLike, y: ArrayLike, group: Role = None, time: Role = None, weight: Role = None
    ) -> Self:
        """Run the search. `group`, `time` and `weight` may each give a value for every row."""
        if y is None:
            raise DataError("This estimator requires y to be passed, but the target y is None.")
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._shape = (-1, *values.shape[1:])
        self._search(X, y, values, "regression", group=group, time=time, weight=weight)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        return np.asarray(self._infer(X).value.reshape(self._shape))

    def predict_interval(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Return the low and high ends of the prediction intervals, shaped like `predict`."""
        found = self._infer(X)
        assert found.low is not None
        assert found.high is not None
        return found.low.reshape(self._shape), found.high.reshape(self._shape)
