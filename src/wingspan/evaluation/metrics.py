"""The metrics, each with its 95% interval.

Predictions are always a matrix: probabilities per class, or values per target. With two classes,
precision, recall and F1 are the positive class's; with more, or with several targets, each metric
is the plain mean over them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.evaluation.dependence import dense
from wingspan.evaluation.intervals import Bootstrap, Estimate, Statistic, wilson
from wingspan.tasks.decisions import Costs, decide

METRICS = {
    "classification": (
        "accuracy",
        "balanced_accuracy",
        "precision",
        "recall",
        "f1",
        "roc_auc",
        "log_loss",
    ),
    "regression": ("rmse", "mae", "r2"),
}
LOSSES = frozenset({"log_loss", "rmse", "mae"})  # Lower is better.

_MAX_CONFUSION = 200  # Classes.


def row_losses(y: np.ndarray, predicted: Floats) -> Floats:
    """Each row's log loss, or its mean squared error."""
    if y.ndim > 1:
        return np.asarray(np.mean((predicted - y) ** 2, axis=1))
    return np.asarray(-np.log(np.maximum(predicted[np.arange(len(y)), y], np.finfo(float).eps)))


@dataclass(frozen=True)
class Scorer:
    """Scores predictions against one set of true answers."""

    y: np.ndarray  # Class codes, of shape (rows,), or values, of shape (rows, targets).
    bootstrap: Bootstrap
    positive: int | None = None
    costs: Costs | None = None
    folds: Index | None = None  # Each row's, where each fold was predicted by its own model.

    def statistics(
        self, predicted: Floats, said: Index | None = None, with_auc: bool = True
    ) -> dict[str, Statistic]:
        """Every metric, on each resample. `said` overrides the classes that `costs` picks."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.y.ndim > 1:
                return self._values(predicted)
            return self._classes(predicted, said, with_auc)

    def metrics(self, predicted: Floats) -> dict[str, Estimate]:
        """Every metric that these rows define."""
        return self.estimates(self.statistics(predicted))

    def estimates(self, statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
        found = {name: self.bootstrap.estimate(each) for name, each in statistics.items()}
        return {name: estimate for name, estimate in found.items() if estimate is not None}

    def report(self, predicted: Floats, constant: Floats) -> dict[str, dict[str, float]]:
        """The metrics, each beside its `baseline`: that of `constant`, for all rows or for each."""
        return self.beside(self.metrics(predicted), np.broadcast_to(constant, predicted.shape))

    def beside(
        self, estimates: Mapping[str, Estimate], baseline: Floats
    ) -> dict[str, dict[str, float]]:
        plain = self.statistics(baseline)
        return {
            name: {
                "value": estimate["value"],
                "low": estimate["low"],
                "high": estimate["high"],
                "baseline": float(plain[name].values[0]),
            }
            for name, estimate in estimates.items()
        }

    def confusion(
        self, proba: Floats, labels: Sequence[str], said: Index | None = None
    ) -> dict[str, Any] | None:
        """Counts with true classes down and predicted ones across, and each count's interval."""
        width, said = proba.shape[1], self._said(proba, said)
        if width > _MAX_CONFUSION:
            return None
        counts, low, high = np.zeros((3, width, width))
        for true in range(width):
            sums = self.bootstrap.sums(self.y == true, said, width)
            counts[true] = sums[0]
            low[true], high[true] = self.bootstrap.ends(sums)
        floor, ceiling = wilson(counts / len(said), len(said))
        low = np.floor(np.clip(low, 0, floor * len(said)) + 1e-6)
        high = np.ceil(np.clip(high, ceiling * len(said), len(said)) - 1e-6)
        whole = np.allclose(counts, counts.round())
        return {
            "classes": list(labels),
            "counts": (counts.round().astype(int) if whole else counts).tolist(),
            "low": low.astype(int).tolist(),
            "high": high.astype(int).tolist(),
        }

    def _said(self, proba: Floats, given: Index | None) -> Index:
        return decide(proba, self.costs) if given is None else given

    def _classes(self, proba: Floats, given: Index | None, with_auc: bool) -> dict[str, Statistic]:
        boot, y, width, said = self.bootstrap, self.y, proba.shape[1], self._said(proba, given)
        true, hits = boot.sums(1.0, y, width), boot.sums(y == said, y, width)
        called = boot.sums(1.0, said, width)
        total = true.sum(axis=1)
        present = np.flatnonzero(true[0])
        chosen = np.flatnonzero(true[0] + called[0]) if self.positive is None else [self.positive]

        def mean_share(part: Floats, whole: Floats, classes: Any) -> tuple[Floats, float]:
            """The mean of part / whole over classes, and the trials that it is worth."""
            part, whole = part[:, classes], whole[:, classes]
            # A class that a resample misses keeps its observed share.
            shares = np.where(whole > 0, part / whole, np.nan_to_num(part[0] / whole[0]))
            return shares.mean(axis=1), len(classes) ** 2 / np.sum(1 / np.maximum(whole[0], 1))

        found = {"accuracy": (hits.sum(axis=1) / total, float(len(y)))}
        found["balanced_accuracy"] = mean_share(hits, true, present)
        found["precision"] = mean_share(hits, called, chosen)
        found["recall"] = mean_share(hits, true, chosen)
        found["f1"] = mean_share(2 * hits, true + called, chosen)
        statistics = {name: Statistic(share, 0, 1, n) for name, (share, n) in found.items()}
        if with_auc and len(present) > 1:
            statistics["roc_auc"] = self._roc_auc(proba, present)
        return statistics | {"log_loss": Statistic(boot.sums(row_losses(y, proba))[:, 0] / total)}

    def _roc_auc(self, proba: Floats, present: Index) -> Statistic:
        """One against the rest. It is resampled through each row's share of the pairs it wins.

        Pairs lie within a fold, or each fold's own class shares would count as skill.
        """
        boot, areas, one = self.bootstrap, [], np.zeros(len(self.y), np.intp)
        for k in present[1:] if proba.shape[1] == 2 else present:
            side, fold = (self.y == k).astype(np.intp), one if self.folds is None else self.folds
            totals = _by_side(fold, side, boot.weights)
            if not totals.all(axis=1).any():
                fold, totals = one, totals.sum(axis=0, keepdims=True)
            rank = dense(fold * len(fold) + dense(proba[:, k]))
            mass = _by_side(rank, side, boot.weights)
            below = (np.cumsum(mass, axis=0) - mass / 2)[rank] - (totals.cumsum(0) - totals)[fold]
            rivals = totals[fold, 1 - side]
            wins = np.where(side, below[:, 0], rivals - below[:, 1])
            means = boot.sums(wins, side, 2) / boot.sums(rivals, side, 2)
            area = means[0, 1]
            areas.append(np.where(np.isnan(means), area, means).sum(axis=1) - area)
        mean, rarer = np.mean(areas, axis=0), len(self.y) - np.bincount(self.y).max()
        # No resample of a perfect ranking is imperfect.
        return Statistic(mean, 0, 1, 2 * rarer if mean[0] >= 1 - 1e-12 else None)

    def _values(self, predicted: Floats) -> dict[str, Statistic]:
        boot = self.bootstrap
        total = boot.sums(1.0)

        def mean(columns: Floats) -> Floats:
            return np.hstack([boot.sums(column) for column in columns.T]) / total

        errors, centred = predicted - self.y, self.y - self.y[0]
        squared = mean(errors**2)
        variance = mean(centred**2) - mean(centred) ** 2
        variance[variance <= 1e-12 * variance[0]] = np.nan
        return {
            "rmse": Statistic(np.sqrt(squared).mean(axis=1)),
            "mae": Statistic(mean(np.abs(errors)).mean(axis=1)),
            "r2": Statistic((1 - squared / variance).mean(axis=1), -np.inf, 1),
        }


def _by_side(keys: Index, side: Index, weights: Floats) -> Floats:
    """The weight of each key's negative rows, and of its positive ones."""
    return np.asarray(np.bincount(2 * keys + side, weights, 2 * keys.max() + 2), float).reshape(
        -1, 2
    )
