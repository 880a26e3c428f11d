"""The metrics, each with its 95% interval.

Predictions are always a matrix: probabilities per class, or values per target. With two classes,
precision, recall and F1 are the positive class's; with more, or with several targets, each metric
is the plain mean over them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.data.numbers import Floats
from wingspan.evaluation.decisions import Costs, decide
from wingspan.evaluation.dependence import Index, dense
from wingspan.evaluation.intervals import Bootstrap, Estimate, wilson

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


@dataclass(frozen=True)
class Scorer:
    """Scores predictions against one set of true answers."""

    y: np.ndarray  # Class codes, of shape (rows,), or values, of shape (rows, targets).
    bootstrap: Bootstrap
    positive: int | None = None
    costs: Costs | None = None

    def metrics(self, predicted: Floats, said: Index | None = None) -> dict[str, Estimate]:
        """Every metric that these rows define. `said` overrides the classes that `costs` picks."""
        with np.errstate(divide="ignore", invalid="ignore"):
            found = self._classes(predicted, said) if self.y.ndim == 1 else self._values(predicted)
        return {name: estimate for name, estimate in found.items() if estimate is not None}

    def report(
        self, predicted: Floats, constant: Floats, said: Index | None = None
    ) -> dict[str, dict[str, float]]:
        """The metrics, each beside its `baseline`: the score of the constant prediction."""
        baseline = self.metrics(np.broadcast_to(constant, predicted.shape))
        return {
            name: {
                "value": estimate["value"],
                "low": estimate["low"],
                "high": estimate["high"],
                "baseline": baseline[name]["value"],
            }
            for name, estimate in self.metrics(predicted, said).items()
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

    def _classes(self, proba: Floats, given: Index | None) -> dict[str, Estimate | None]:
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

        losses = -np.log(np.maximum(proba[np.arange(len(y)), y], np.finfo(float).eps))
        f1, f1_trials = mean_share(2 * hits, true + called, chosen)
        return {
            "accuracy": boot.proportion(hits.sum(axis=1) / total, len(y)),
            "balanced_accuracy": boot.proportion(*mean_share(hits, true, present)),
            "precision": boot.proportion(*mean_share(hits, called, chosen)),
            "recall": boot.proportion(*mean_share(hits, true, chosen)),
            "f1": boot.proportion(f1, f1_trials),
            "roc_auc": self._roc_auc(proba, present),
            "log_loss": boot.estimate(boot.sums(losses)[:, 0] / total),
        }

    def _roc_auc(self, proba: Floats, present: Index) -> Estimate | None:
        """One against the rest. It is resampled through each row's share of the pairs it wins."""
        if len(present) < 2:
            return None
        boot, areas = self.bootstrap, []
        for k in present[1:] if proba.shape[1] == 2 else present:
            side, rank = (self.y == k).astype(np.intp), dense(proba[:, k])
            mass = np.bincount(2 * rank + side, boot.weights, 2 * rank.max() + 2).reshape(-1, 2)
            below = (np.cumsum(mass, axis=0) - mass / 2) / mass.sum(axis=0)
            wins = np.where(side, below[rank, 0], 1 - below[rank, 1])
            means = boot.sums(wins, side, 2) / boot.sums(1.0, side, 2)
            area = means[0, 1]
            areas.append(np.where(np.isnan(means), area, means).sum(axis=1) - area)
        rarer = len(self.y) - np.bincount(self.y).max()
        estimate = boot.estimate(np.mean(areas, axis=0), 0, 1)
        if estimate and estimate["value"] == 1:  # No resample of a perfect ranking is imperfect.
            estimate["low"] = float(wilson(1.0, 2 * rarer)[0])
        return estimate

    def _values(self, predicted: Floats) -> dict[str, Estimate | None]:
        boot = self.bootstrap
        total = boot.sums(1.0)

        def mean(columns: Floats) -> Floats:
            return np.hstack([boot.sums(column) for column in columns.T]) / total

        errors, centred = predicted - self.y, self.y - self.y[0]
        squared = mean(errors**2)
        variance = mean(centred**2) - mean(centred) ** 2
        variance[variance <= 1e-12 * variance[0]] = np.nan
        return {
            "rmse": boot.estimate(np.sqrt(squared).mean(axis=1)),
            "mae": boot.estimate(mean(np.abs(errors)).mean(axis=1)),
            "r2": boot.estimate((1 - squared / variance).mean(axis=1), -np.inf, 1),
        }
