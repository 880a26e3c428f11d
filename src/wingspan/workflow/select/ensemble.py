"""Weighted ensembles, learned from out-of-fold predictions.

Members are mixed as departures from the constant prediction, on the scale of the task's link. The
weights are not negative and need not sum to one, so the same fit calibrates: their sum acts as an
inverse temperature, which sharpens underconfident members and softens overconfident ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from wingspan.arrays import Floats, Index
from wingspan.evaluation.splits import growing_folds, make_folds
from wingspan.graph import Graph
from wingspan.tasks import Task
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.trials import Trial

_MOST_CELLS = 150_000  # Rows times outputs, that weights are learned from.
_LEAST_SHARE = 0.04  # A lighter member is not worth its cost in predicting.
# Penalties, against the summed log likelihood, so they matter only where rows are few.
_TOWARDS_EQUAL, _TOWARDS_ONE = 3.0, 20.0


@dataclass(frozen=True)
class Blend:
    weights: Floats
    constant: Floats
    task: Task

    @property
    def shares(self) -> Floats:
        return np.asarray(self.weights / (self.weights.sum() or 1))

    @property
    def origin(self) -> Floats:
        return self.task.link(self.constant)

    def apply(self, predictions: Floats) -> Floats:
        """Blend outputs of the shape (members, rows, outputs) into (rows, outputs)."""
        mixed = np.tile((1 - self.weights.sum()) * self.origin, (predictions.shape[1], 1))
        for weight, member in zip(self.weights, predictions, strict=True):
            if weight:
                mixed += weight * self.task.link(member)
        return self.task.unlink(mixed)

    def add(self, graph: Graph, members: Sequence[str]) -> str:
        """Do in a graph what `apply` does, given each member's outputs."""
        terms = [
            graph.op("Mul", graph.op("Sub", self.task.add_link(graph, value), self.origin), weight)
            for weight, value in zip(self.weights.tolist(), members, strict=True)
        ]
        return self.task.add_unlink(graph, graph.op("Sum", *terms, self.origin))


@dataclass(frozen=True)
class OutOfFold:
    """Several trials' predictions for the validation rows of the first folds."""

    runner: FoldRunner
    rows: Index
    predictions: Floats  # (members, rows, outputs)

    @classmethod
    def of(cls, runner: FoldRunner, trials: Sequence[Trial], depth: int) -> Self:
        rows = np.concatenate([valid for _, valid in runner.folds[:depth]])
        stacked = [
            np.vstack([trial.results[k].predicted for k in range(depth)]) for trial in trials
        ]
        return cls(runner, rows, np.array(stacked))

    def take(self, places: Index | slice) -> Self:
        return replace(self, rows=self.rows[places], predictions=self.predictions[:, places])

    def losses(self, predicted: Floats) -> Floats:
        return self.runner.problem.task.row_losses(self.runner.problem.y[self.rows], predicted)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self._mass))

    def errors_behind_best(self) -> Floats:
        """How far each member's loss is from the least, in standard errors of the difference."""
        losses = np.array([self.losses(each) * self._mass for each in self.predictions])
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        return np.asarray(gaps.mean(axis=1) * len(self.rows) ** 0.5 / (gaps.std(axis=1) + 1e-300))

    def learn(self, places: Index | None = None) -> Blend:
        """Learn the weights from the rows at these places, or from all."""
        problem, count = self.runner.problem, len(self.predictions)
        places = np.arange(len(self.rows)) if places is None else places
        few = self.take(places[:: 1 + len(places) * problem.task.outputs // _MOST_CELLS])
        blend = Blend(np.full(count, 1 / count), problem.constant(self.rows[places]), problem.task)
        departures, kept = problem.task.link(few.predictions) - blend.origin, np.arange(count)
        weights = few._solve(blend, departures, blend.weights)
        heavy = weights >= min(_LEAST_SHARE * weights.sum(), weights.max())
        if weights[~heavy].any():
            kept = kept[heavy]
            weights[kept], weights[~heavy] = few._solve(blend, departures[kept], weights[kept]), 0
        return replace(blend, weights=weights)

    def cross_fit(self) -> Floats:
        """Predict each row with weights that were learned without its row."""
        problem, seed = self.runner.problem, self.runner.options.seed
        dependence, strata = problem.dependence.take(self.rows), problem.strata(self.rows)
        is_timed = dependence.times is not None
        folds = growing_folds(dependence) if is_timed else make_folds(dependence, strata, 5, seed)
        predicted, is_left = np.empty(self.predictions.shape[1:]), np.ones(len(self.rows), bool)
        for known, judged in folds:
            predicted[judged] = self.learn(known).apply(self.predictions[:, judged])
            is_left[judged] = False
        if is_left.any():  # A few rows, such as the earliest, have none to learn from.
            median = np.median(self.predictions[:, is_left], axis=0)
            predicted[is_left] = problem.task.unlink(problem.task.link(median))
        return predicted

    @property
    def _mass(self) -> Floats:
        weights = self.runner.problem.weights
        return np.ones(len(self.rows)) if weights is None else weights[self.rows]

    def _solve(self, blend: Blend, departures: Floats, weights: Floats) -> Floats:
        """Minimise by Newton's method, in which each step is non-negative least squares."""
        penalty = _TOWARDS_EQUAL * (np.eye(len(weights)) - 1 / len(weights)) + _TOWARDS_ONE
        y = self.runner.problem.y[self.rows]
        likelihood = blend.task.blend_objective(y, self._mass, blend.origin, departures)

        def objective(w: Floats) -> tuple[float, Floats, Floats]:
            loss, gradient, hessian = likelihood(w)
            return loss + w @ penalty @ w / 2 - _TOWARDS_ONE * w.sum(), gradient, hessian

        loss, gradient, hessian = objective(weights)
        for _ in range(30):
            step = _least(hessian + penalty, hessian @ weights - gradient + _TOWARDS_ONE) - weights
            while (tried := objective(weights + step))[0] > loss and np.abs(step).max() > 1e-4:
                step /= 2
            weights, (loss, gradient, hessian) = weights + step, tried
            if np.abs(step).max() < 3e-3:
                break
        return weights


def _least(matrix: Floats, vector: Floats) -> Floats:
    """Find the w >= 0 with the least `w @ matrix @ w / 2 - vector @ w`."""
    lower = np.linalg.cholesky(matrix + 1e-12 * np.diag(np.diag(matrix)))
    return np.asarray(nnls(lower.T, solve_triangular(lower, vector, lower=True))[0])
