"""The scikit-learn estimators for gradient-boosted trees (Friedman, 2001), grown by LightGBM."""

import copy
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv

from wingspan.errors import OptionError
from wingspan.features.categories import categories, coded
from wingspan.graph import Graph
from wingspan.pacing import check_graph_size, has_passed
from wingspan.privacy import FEWEST_ROWS
from wingspan.process_state import kept_warning_filters
from wingspan.trees import base, boosting
from wingspan.trees.base import TreeClassification, TreeModel, TreeRegression
from wingspan.trees.boosting import Boosted, Folds, Stop, WeightedRows, in_new_thread
from wingspan.trees.ensemble import LEAF_BYTES, add_ensemble, from_lightgbm

Split = tuple[np.ndarray, np.ndarray]  # Training rows and validation rows.

_MAX_TREES = 12_000  # More trees than this gain little and load slowly.
_REFIT_COST = 1.3  # Growing on all rows takes this many times as long as on one fold.
# LightGBM takes sizes under 1e-35 for zero, and over 1e300 for infinite. A column is rescaled if
# its typical size is outside this range.
_SMALLEST, _LARGEST = 1e-25, 1e250
_MEASURED_CELLS = 5_000_000  # Medians and bins come from a sample, since they cannot be stopped.


@dataclass(eq=False, repr=False, kw_only=True)
class _Trees(TreeModel):
    """Boost trees, and choose their number by early stopping. NaN is a missing value.

    Parameters
    ----------
    n_estimators : The most rounds. By default it is 3,000, or fewer with many classes or targets.
    learning_rate : By default it is higher with more rows, and where `max_seconds` is short.
    num_leaves, min_child_samples, subsample, reg_lambda : Their defaults suit the number of rows.
    max_depth, colsample_bytree, extra_trees, max_cat_to_onehot : As in LightGBM.
    log_link : For regression on amounts or counts, whether the trees multiply rather than add.
    quantile : For regression, the quantile to predict in place of the mean, by the pinball loss.
    loss : For regression, `poisson` suits counts, and `binary` targets that are all 0 or 1.
    categorical : The positions of the columns that hold category codes from 0.
    early_stopping : Whether to choose the rounds on the folds of `cv`.
    softening : A factor on a classifier's scores, for a fit without early stopping. Early stopping
        finds its own, `softening_`, and judges each round by the log loss after it.
    cv : A scikit-learn splitter or a list of folds. By default, a fifth of the rows or groups.
    refit : Whether to grow the chosen rounds again on all rows, or keep the first fold's trees.
    max_seconds : No round starts after this long. A round has a tree for each class and cannot be
        interrupted, so the fit is refused where many classes would make one overrun.

    `fit` also takes `watch`, a list of (X, y, weights or None) to stop by in place of `cv`.
    `history_` holds the training and validation loss at some of the rounds.
    """

    n_estimators: int | None = None
    learning_rate: float | None = None
    num_leaves: int | None = None
    min_child_samples: int | None = None
    max_depth: int = -1
    colsample_bytree: float = 0.6
    subsample: float | None = None
    reg_lambda: float | None = None
    extra_trees: bool = False
    max_cat_to_onehot: int = 4
    log_link: bool = False
    quantile: float | None = None
    loss: Literal["squared", "poisson", "binary"] = "squared"
    categorical: Sequence[int] = ()
    early_stopping: bool = True
    softening: float = 1.0
    cv: int | BaseCrossValidator | Iterable[Split] | None = None
    refit: bool = True
    max_seconds: float | None = None
    n_jobs: int | None = None
    random_state: int = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        watch: Sequence[WeightedRows] = (),
    ) -> Self:
        start, (x, targets) = time.monotonic(), self._encode(X, y)
        if not 0 < self.softening <= 1:
            raise ValueError("softening must be above 0 and at most 1.")
        weights = None if sample_weight is None else base.row_weights(sample_weight, len(x))
        self._categorical = sorted({*self.categorical, *categories(self)})
        self.trees_per_round_: int = self._objective().get("num_class", 1)
        self.params_ = self._params(x) | self._objective()
        self._width = self.trees_per_round_ * targets.shape[1]
        self._rounds = self._most_rounds(x, targets.shape[1])
        self._measure_columns(x)
        data, watch = (self._rescaled(x), targets, weights), watch if self.early_stopping else ()
        watch = [(np.asarray(coded(self, x, reset=False)), y, w) for x, y, w in watch]
        parts = [(self._rescaled(x), self._targets(y), w) for x, y, w in watch]
        splits = self._folds(x, targets[:, 0], groups) if self.early_stopping and not watch else []

        seconds = self.max_seconds or math.inf
        self.boosted_: list[Boosted] = []
        for i in range(targets.shape[1]):
            if i and has_passed(start + 1.1 * seconds):  # The other targets get their means.
                break
            folds = [(_take(data, i, a), [_take(data, i, b)]) for a, b in splits]
            if parts:
                folds = [(_take(data, i), [_take(part, i) for part in parts])]
            deadline, refit = start + seconds * (i + 1) / targets.shape[1], self.refit and not parts
            boost = partial(self._boost, _take(data, i), folds, deadline, refit)
            self.boosted_.append(in_new_thread(boost))
        self.n_estimators_ = max(each.stop.rounds for each in self.boosted_)
        self.history_ = self.boosted_[0].history
        return self

    @property
    def softening_(self) -> float:
        return self.boosted_[0].stop.softening

    def stopped_by(self, part: int) -> Self:
        """Return the model that one part of `watch` would have chosen alone.

        It has learned nothing from the other parts, so it can be scored on them.
        """
        model = copy.copy(self)
        model.boosted_ = [each._replace(stop=each.stops_by_part[part]) for each in self.boosted_]
        return model

    def _boost(self, rows: WeightedRows, folds: Folds, deadline: float, refit: bool) -> Boosted:
        params = self.params_ | {"categorical_column": self._categorical}
        if not folds:
            grown = boosting.grow(params, rows, self._rounds, deadline)
            return grown._replace(stop=Stop(grown.stop.rounds, self.softening))
        share = len(folds) / (len(folds) + _REFIT_COST) if refit else 1
        judged = boosting.stop_early(
            params, folds, self._rounds, boosting.share_of(deadline, share)
        )
        if not refit or has_passed(deadline):
            return judged
        grown = boosting.grow(params, rows, judged.stop.rounds, deadline)
        is_cut_short = 2 * grown.stop.rounds < judged.stop.rounds
        stop = grown.stop._replace(softening=judged.stop.softening)
        return judged if is_cut_short else Boosted(grown.booster, stop, history=judged.history)

    def _most_rounds(self, X: np.ndarray, targets: int) -> int:
        """Return the limit on the rounds, or refuse a model that would be too slow or too large."""
        trees = self.trees_per_round_
        each = boosting.round_seconds(X.size, trees, self.params_["num_threads"])
        if self.max_seconds and boosting.are_rounds_too_slow(each, trees, self.max_seconds):
            raise OptionError(
                f"Boosting grows a tree for each class, so with {trees:,} classes one round would "
                f"take about {each:.0f} s, which cannot be interrupted. Use a forest, a logistic "
                "model or a dense network."
            )
        default = min(_MAX_TREES // trees, 10 * _MAX_TREES // targets)
        rounds = self.n_estimators or int(np.clip(default, 50, 3000))
        leaves = min(self.params_["num_leaves"], len(X) / self.params_["min_data_in_leaf"])
        size = rounds * trees * targets * leaves * LEAF_BYTES
        check_graph_size(size, "Lower n_estimators or num_leaves.")
        return rounds

    def _params(self, X: np.ndarray) -> dict[str, Any]:
        rows, is_many = len(X), len(X) >= 2000
        # Searching the bins of many columns would take longer than counting few rows into them.
        bins = 31 if X.shape[1] > max(300, rows / 20) else 255
        bins = 1023 if rows >= 18_000 and X.shape[1] <= 100 else bins
        rate = 0.03 if rows < 5_000 else 0.05 if rows < 200_000 else 0.1
        # Small steps are of no use if there is time for too few of them.
        each = boosting.round_seconds(X.size, self.trees_per_round_, max(self.n_jobs or 1, 1))
        rate = max(rate, min(0.25, round(15 * each / (self.max_seconds or math.inf), 2)))
        leaf_rows = FEWEST_ROWS if is_many else int(np.clip(rows // 50, FEWEST_ROWS, 10))
        return {
            "learning_rate": self.learning_rate
            or (max(rate, 0.1) if self.trees_per_round_ > 10 else rate),
            "num_leaves": self.num_leaves or int(np.clip(rows // 100, 8, 40)),
            "min_data_in_leaf": self.min_child_samples or leaf_rows,
            "path_smooth": 20 if is_many else 0,  # It shrinks a small leaf towards its parent.
            "max_bin": bins,
            "max_cat_to_onehot": self.max_cat_to_onehot,
            "max_depth": self.max_depth,
            # With few columns, a tree that lacks one misses most interactions.
            "feature_fraction": max(self.colsample_bytree, min(1.0, 4 / X.shape[1])),
            "bagging_fraction": self.subsample or (0.8 if rows < 15_000 else 1),
            "bagging_freq": int(rows >= 50),
            "lambda_l2": (0.01 if is_many else 1) if self.reg_lambda is None else self.reg_lambda,
            "extra_trees": self.extra_trees,
            "min_data_in_bin": FEWEST_ROWS,
            "bin_construct_sample_cnt": int(np.clip(_MEASURED_CELLS // X.shape[1], 500, 200_000)),
            "min_data_per_group": int(np.clip(rows // 50, FEWEST_ROWS, 50)),
            "cat_smooth": 10.0 if rows > 300 else 1.0,
            "feature_pre_filter": False,
            # On a small table, threads spend longer waiting for each other than working.
            "num_threads": 1 if X.size < 50_000 else max(self.n_jobs or 0, 0) or cpu_count(),
            "seed": self.random_state,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }

    def _folds(self, X: np.ndarray, y: np.ndarray, groups: ArrayLike | None) -> list[Split]:
        if self.cv is not None:
            with kept_warning_filters():
                return list(
                    check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups)
                )
        count = min(5, len(X) if groups is None else len(np.unique(groups)))
        if count < 2:
            raise ValueError("Early stopping needs more than one sample, and more than one group.")
        kind = KFold if groups is None else GroupKFold
        return [next(kind(count, shuffle=True, random_state=self.random_state).split(X, y, groups))]

    def _measure_columns(self, X: np.ndarray) -> None:
        """Set `unit_`, which rescales the columns that LightGBM would take for zero or infinite.

        Also set `fill_`, the medians. Where training met no missing value, LightGBM reads one as 0.
        """
        sample = X[:: 1 + X.size // (_MEASURED_CELLS // 5)]
        # The lower median of the sizes that are not zero is one that no outlier decides.
        sizes = np.sort(np.where(sample == 0, np.nan, np.abs(sample)), axis=0)
        typical = sizes[(np.isfinite(sizes).sum(axis=0) - 1) // 2, np.arange(X.shape[1])]
        self.unit_ = np.where((typical < _SMALLEST) | (typical > _LARGEST), typical, 1.0)
        self.fill_ = np.median(self._rescaled(sample), axis=0)
        self.fill_[np.isnan(X.min(axis=0))] = self.fill_[self._categorical] = np.nan

    def _rescaled(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return X if (self.unit_ == 1).all() else np.clip(X / self.unit_, -1e299, 1e299)

    def _scores(self, X: ArrayLike) -> np.ndarray:
        x = self._rescaled(self._checked(X))
        x, threads = np.where(np.isnan(x), self.fill_, x), self.params_["num_threads"]
        calls = (
            partial(booster.predict, x, 0, stop.rounds, raw_score=True, num_threads=threads)
            for booster, stop, _, _ in self.boosted_
        )
        scores = np.column_stack([np.asarray(in_new_thread(call)) for call in calls])
        return np.pad(scores, [(0, 0), (0, self._width - scores.shape[1])])

    def _score_graph(self, graph: Graph, x: str) -> str:
        each = self.trees_per_round_
        calls = (partial(b.booster.model_to_string, b.stop.rounds) for b in self.boosted_)
        texts = map(in_new_thread, calls)
        trees = (from_lightgbm(text, i * each, each, self.fill_) for i, text in enumerate(texts))
        x = x if (self.unit_ == 1).all() else graph.op("Div", x, self.unit_)
        return add_ensemble(graph, x, trees, self._width)


def _take(data: WeightedRows, target: int, rows: np.ndarray | slice = slice(None)) -> WeightedRows:
    X, Y, weights = data
    return X[rows], Y[rows, target], None if weights is None else weights[rows]


class TreesClassifier(TreeClassification, _Trees):
    __doc__ = _Trees.__doc__

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        raw = self._scores(X) * self.softening_
        return np.asarray(softmax(raw, axis=1) if raw.shape[1] > 1 else expit(raw * [-1, 1]))

    def _objective(self) -> dict[str, Any]:
        several = {"objective": "multiclass", "num_class": self.n_outputs_}
        # A leaf of a rare class has almost no curvature, so a whole Newton step would overshoot.
        return {"max_delta_step": 2} | (several if self.n_outputs_ > 2 else {"objective": "binary"})

    def _output_graph(self, graph: Graph, x: str) -> str:
        factors = float(self.softening_) * np.array([0.0, 1.0] if self.n_outputs_ == 2 else 1.0)
        return graph.op("Softmax", graph.op("Mul", self._score_graph(graph, x), factors), axis=1)


class TreesRegressor(TreeRegression, _Trees):
    __doc__ = _Trees.__doc__

    def predict(self, X: ArrayLike) -> np.ndarray:
        raw = self._scores(X)
        return self._decode(
            {"Exp": np.exp, "Sigmoid": expit, "Identity": np.asarray}[self._link](raw)
        )

    @property
    def _link(self) -> str:
        """The ONNX operator that turns the sum of the trees into a standardised target."""
        is_log = self.log_link or self.loss == "poisson"
        return "Exp" if is_log else "Sigmoid" if self.loss == "binary" else "Identity"

    def _encode(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x, _ = super()._encode(X, y)
        targets = np.reshape(np.asarray(y, np.float64), (len(x), -1))
        if self._link == "Sigmoid":
            self.mean_, self.scale_ = np.zeros_like(self.mean_), np.ones_like(self.mean_)
        elif self._link == "Exp":
            if targets.min() < 0 or not self.mean_.all():
                raise ValueError("A log link needs targets of zero or more, and not all zero.")
            self.mean_, self.scale_ = np.zeros_like(self.mean_), self.mean_
        return x, self._targets(targets)

    def _objective(self) -> dict[str, Any]:
        if self.quantile:
            return {"objective": "quantile", "alpha": self.quantile}
        if self.loss != "squared":
            return {"objective": {"poisson": "poisson", "binary": "cross_entropy"}[self.loss]}
        amounts = {"objective": "tweedie", "tweedie_variance_power": 1.2}
        return {"metric": "rmse"} | (amounts if self.log_link else {"objective": "regression"})

    def _output_graph(self, graph: Graph, x: str) -> str:
        raw = self._score_graph(graph, x)
        return self._decode_graph(graph, graph.op(self._link, raw))
