"""A task's metrics, each with its 95% interval and beside the baseline's value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index, Labels
from wingspan.evaluation.custom import CustomMetric
from wingspan.evaluation.intervals import Bootstrap, Estimate, wilson
from wingspan.tasks.base import Scored, Statistic, Task

_MAX_CONFUSION = 200  # With more classes, no confusion matrix is given.


@dataclass(frozen=True)
class Scorer:
    """Scores a model's outputs against one set of true answers."""

    task: Task
    y: Labels
    bootstrap: Bootstrap
    folds: Index | None = None  # Each row's fold, where each fold was predicted by its own model.
    custom: CustomMetric | None = None

    def of_rows(self, rows: Index) -> "Scorer":
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, y=self.y[rows], bootstrap=self.bootstrap.of_rows(rows), folds=folds)

    def statistics(
        self, outputs: Floats, decided: Index | None = None, names: Sequence[str] = ()
    ) -> dict[str, Statistic]:
        """Compute the named metrics, or all. `decided` overrides the task's decision rule."""
        decided = self.task.decide(outputs) if decided is None else decided
        scored = Scored(self.y, outputs, decided, self.folds)
        with np.errstate(divide="ignore", invalid="ignore"):
            found = self.task.statistics(scored, self.bootstrap, names or self.task.reported)
            if self.custom and self.custom.name in (names or [self.custom.name]):
                found[self.custom.name] = self.custom.statistic(self.task, scored, self.bootstrap)
        return found

    def metrics(self, outputs: Floats) -> dict[str, Estimate]:
        """Estimate every metric that these rows define."""
        return self.estimates(self.statistics(outputs))

    def estimates(self, statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
        found = {name: self.bootstrap.estimate(each) for name, each in statistics.items()}
        return {name: estimate for name, estimate in found.items() if estimate is not None}

    def beside(
        self, estimates: Mapping[str, Estimate], baseline: Floats
    ) -> dict[str, dict[str, float]]:
        """Add to each estimate the value that the outputs `baseline` reach."""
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

    def details(
        self, outputs: Floats, decided: Index | None = None, unseen: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Return the confusion matrix under its key in a summary, if the task has classes."""
        decided = self.task.decide(outputs) if decided is None else decided
        if decided is None or not self.task.class_names:
            return {}
        return {"confusion": self._confusion(decided, [*self.task.class_names, *unseen])}

    def _confusion(self, decided: Index, labels: Sequence[str]) -> dict[str, Any] | None:
        """Count true classes down and predicted ones across, each count with its interval."""
        width = len(labels)
        if width > _MAX_CONFUSION:
            return None
        counts, low, high = np.zeros((3, width, width))
        for true in range(width):
            sums = self.bootstrap.sums(self.y == true, decided, width)
            counts[true] = sums[0]
            low[true], high[true] = self.bootstrap.ends(sums)
        floor, ceiling = wilson(counts / len(decided), len(decided))
        low = np.floor(np.clip(low, 0, floor * len(decided)) + 1e-6)
        high = np.ceil(np.clip(high, ceiling * len(decided), len(decided)) - 1e-6)
        whole = np.allclose(counts, counts.round())
        return {
            "classes": list(labels),
            "counts": (counts.round().astype(int) if whole else counts).tolist(),
            "low": low.astype(int).tolist(),
            "high": high.astype(int).tolist(),
        }
