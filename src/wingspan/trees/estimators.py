"""The scikit-learn estimators for boosted trees."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import lightgbm
import numpy as np
import onnx
from joblib import cpu_count
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from wingspan.graph import Graph
from wingspan.trees.boosting import Booster, Rows, Stopped
from wingspan.trees.ensemble import add_ensemble, from_lightgbm

_MAX_TREES = 12_000  # By default. Larger forests gain little and load slowly.


class _Trees(BaseEstimator):
    """Boosted trees whose number is chosen by early stopping. NaN is a gap.

    Parameters
    ----------
    n_estimators : the most rounds; by default 3,000, or fewer with many classes.
    learning_rate : by default, higher with more rows, and where `max_seconds` is short.
    num_leaves, min_child_samples, subsample, reg_lambda : by default, suited to the number of rows.
    max_depth, colsample_bytree, extra_trees, max_cat_to_onehot : as in LightGBM.
    log_link : for regression on amounts or counts, whether the trees multiply rather than add.
    categorical : positions of the columns that hold category codes from 0.
    early_stopping : whether to choose the rounds on the folds of `cv`.
    cv : a scikit-learn splitter or a list of folds. By default, a fifth of the rows or groups.
    refit : whether to grow the chosen rounds again on all rows, or keep the first fold's trees.
    max_seconds : stop growing after this long.

    `fit` also takes `watch`, a list of (X, y, weights or None) to stop by in place of `cv`.
    `history_` holds the training and validation loss at some of the rounds.
    """

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        num_leaves: int | None = None,
        min_child_samples: int | None = None,
        max_depth: int = -1,
        colsample_bytree: float = 0.6,
        subsample: float | None = None,
        reg_lambda: float | None = None,
        extra_trees: bool = False,
        max_cat_to_onehot: int = 4,
        log_link: bool = False,
        categorical: Sequence[int] = (),
        early_stopping: bool = True,
        cv: Any = None,
        refit: bool = True,
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.max_depth = max_depth
        self.colsample_bytree = colsample_bytree
        self.subsample = subsample
        self.reg_lambda = reg_lambda
        self.extra_trees = extra_trees
        self.max_cat_to_onehot = max_cat_to_onehot
        self.log_link = log_link
        self.categorical = categorical
        self.early_stopping = early_stopping
        self.cv = cv
        self.refit = refit
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def stopped_by(self, part: int) -> Self:
        """The model that one part of `watch` would have chosen alone.

        It has learned nothing from the other parts, so it can be scored on them.
        """
        model = copy.copy(self)
        model.rounds_ = [stopped.rounds_by_part[part] for stopped in self.stops_]
        return model

    def _boost(
        self, data: Rows, groups: Any, watch: Sequence[Rows], objective: dict[str, Any]
    ) -> None:
        """Fit one booster per column of the answers."""
        start, (X, Y, weights) = time.monotonic(), data
        data = X, Y, None if weights is None else _check_sample_weight(weights, X)
        # Where training saw no gap, LightGBM would read one as zero. The median is a better guess.
        self.fill_ = np.array([np.median(column) for column in X.T])
        self.fill_[list(self.categorical)] = np.nan
        self.trees_per_round_ = objective.get("num_class", 1)
        self.params_ = self._params(X) | objective
        most = self.n_estimators or int(np.clip(_MAX_TREES // self.trees_per_round_, 50, 3000))
        watch = watch if self.early_stopping else ()
        splits = self._folds(X, Y[:, 0], groups) if self.early_stopping and not watch else []
        refit, booster = self.refit and not watch, Booster(self.params_, list(self.categorical))

        self.boosters_: list[lightgbm.Booster] = []
        self.stops_: list[Stopped] = []
        self.rounds_: list[int] = []
        for i in range(Y.shape[1]):
            folds = [(_take(data, i, a), [_take(data, i, b)]) for a, b in splits]
            folds += [(_take(data, i), [_take(part, i) for part in watch])] if watch else []
            deadline = start + (self.max_seconds or np.inf) * (i + 1) / Y.shape[1]
            rounds, text = most, None
            try:
                if folds:
                    now, share = time.monotonic(), len(folds) / (len(folds) + 1.3 * refit)
                    stopped = booster.stop_early(folds, most, now + (deadline - now) * share)
                    rounds, text = stopped.rounds, stopped.text
                    self.stops_.append(replace(stopped, text=""))
                if text is None or refit:
                    text = booster.grow(_take(data, i), rounds, deadline)
            except lightgbm.basic.LightGBMError as error:
                raise ValueError(str(error).strip()) from error
            self.boosters_.append(lightgbm.Booster(model_str=text))
            self.rounds_.append(min(rounds, self.boosters_[-1].current_iteration()))
        self.n_estimators_ = max(self.rounds_)
        self.history_ = self.stops_[0].history if self.stops_ else []

    def _params(self, X: np.ndarray) -> dict[str, Any]:
        rows, is_many = len(X), len(X) >= 2000
        # Searching the bins of many columns would take longer than counting few rows into them.
        bins = 31 if X.shape[1] > max(300, rows / 20) else 255
        bins = 1023 if rows >= 18_000 and X.shape[1] <= 100 else bins
        rate = 0.03 if rows < 5_000 else 0.05 if rows < 200_000 else 0.1
        # Small steps are of no use if there is time for too few. This is one core's rough speed.
        round_seconds = self.trees_per_round_ * (5e-4 + 8e-9 * X.size / (self.n_jobs or 1))
        rate = max(rate, min(0.25, round(15 * round_seconds / (self.max_seconds or np.inf), 2)))
        subsample = self.subsample or (0.8 if rows < 15_000 else 1)
        return {
            "learning_rate": self.learning_rate or max(rate, 0.1 * (self.trees_per_round_ > 10)),
            "num_leaves": self.num_leaves or int(np.clip(rows // 100, 8, 40)),
            "min_data_in_leaf": self.min_child_samples
            or (3 if is_many else int(np.clip(rows // 50, 1, 10))),
            "path_smooth": 20 * is_many,  # A small leaf leans on its parent.
            "max_bin": bins,
            "max_cat_to_onehot": self.max_cat_to_onehot,
            "max_depth": self.max_depth,
            # With few columns, a tree that lacks one misses most interactions.
            "feature_fraction": max(self.colsample_bytree, min(1.0, 4 / X.shape[1])),
            "bagging_fraction": subsample,
            "bagging_freq": int(rows >= 50),
            "lambda_l2": (0.01 if is_many else 1) if self.reg_lambda is None else self.reg_lambda,
            "extra_trees": self.extra_trees,
            "min_data_in_bin": 3 if rows > 300 else 1,
            "min_data_per_group": int(np.clip(rows // 50, 1, 50)),
            "cat_smooth": 10.0 if rows > 300 else 1.0,
            "feature_pre_filter": False,
            # On a small table, threads spend longer waiting for each other than working.
            "num_threads": 1 if X.size < 50_000 else self.n_jobs or cpu_count(),
            "seed": self.random_state,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }

    def _folds(self, X: np.ndarray, y: np.ndarray, groups: Any) -> list[Any]:
        if self.cv is not None:
            return list(
                check_cv(self.cv, y, classifier=hasattr(self, "classes_")).split(X, y, groups)
            )
        count = min(5, len(X) if groups is None else len(np.unique(groups)))
        if count < 2:
            raise ValueError("Early stopping needs more than one sample, and more than one group.")
        kind = KFold if groups is None else GroupKFold
        return [next(kind(count, shuffle=True, random_state=self.random_state).split(X, y, groups))]

    def _raw(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        X = np.where(np.isnan(X), self.fill_, X)
        threads = self.params_["num_threads"]
        scores = [
            booster.predict(X, num_iteration=rounds, raw_score=True, num_threads=threads)
            for booster, rounds in zip(self.boosters_, self.rounds_, strict=True)
        ]
        return np.column_stack(scores)

    def _raw_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        graph, width = Graph(), self.trees_per_round_
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        x = graph.op("Where", graph.op("IsNaN", x), self.fill_, x)
        trees = (
            from_lightgbm(booster.model_to_string(self.rounds_[b]), b * width, width)
            for b, booster in enumerate(self.boosters_)
        )
        return graph, add_ensemble(graph, x, trees, len(self.boosters_) * width)


def _take(data: Rows, target: int, rows: Any = slice(None)) -> Rows:
    X, Y, weights = data
    return X[rows], Y[rows, target], None if weights is None else weights[rows]


class TreesClassifier(ClassifierMixin, _Trees):
    __doc__ = _Trees.__doc__

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        watch: Sequence[Rows] = (),
    ) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        objective: dict[str, Any] = {"objective": "binary"}
        if len(self.classes_) > 2:
            objective = {"objective": "multiclass", "num_class": len(self.classes_)}
        parts = [(x, np.searchsorted(self.classes_, each)[:, None], w) for x, each, w in watch]
        self._boost((X, codes[:, None], sample_weight), groups, parts, objective)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        raw = self._raw(X)
        return np.asarray(softmax(raw, axis=1) if raw.shape[1] > 1 else expit(raw * [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def to_onnx(self) -> onnx.ModelProto:
        graph, raw = self._raw_graph()
        if len(self.classes_) == 2:
            raw = graph.op("Mul", raw, np.array([0.0, 1.0]))
        proba = graph.op("Softmax", raw, axis=1)
        graph.output("y", proba, np.float64, ["batch", len(self.classes_)])
        return graph.model()


class TreesRegressor(RegressorMixin, _Trees):
    __doc__ = _Trees.__doc__

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        watch: Sequence[Rows] = (),
    ) -> Self:
        X, y = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", multi_output=True
        )
        self.flat_ = y.ndim == 1
        Y = np.asarray(y, dtype=np.float64).reshape(len(y), -1)
        # LightGBM holds labels in single precision, which a large offset would use up.
        self.mean_, self.scale_ = Y.mean(axis=0), np.where(np.ptp(Y, axis=0), Y.std(axis=0), 1)
        objective: dict[str, Any] = {"objective": "regression", "metric": "rmse"}
        if self.log_link:
            if Y.min() < 0 or not self.mean_.all():
                raise ValueError("log_link needs targets of zero or more, and not all zero.")
            self.mean_, self.scale_ = 0 * self.mean_, self.mean_
            objective |= {"objective": "tweedie", "tweedie_variance_power": 1.2}
        data, *parts = (
            (x, (np.reshape(each, (len(x), -1)) - self.mean_) / self.scale_, w)
            for x, each, w in [(X, Y, sample_weight), *watch]
        )
        self._boost(data, groups, parts, objective)
        return self

    def predict(self, X: Any) -> np.ndarray:
        raw = self._raw(X)
        values = (np.exp(raw) if self.log_link else raw) * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def to_onnx(self) -> onnx.ModelProto:
        graph, raw = self._raw_graph()
        raw = graph.op("Exp", raw) if self.log_link else raw
        values = graph.op("Add", graph.op("Mul", raw, self.scale_), self.mean_)
        graph.output("y", values, np.float64, ["batch", len(self.boosters_)])
        return graph.model()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
