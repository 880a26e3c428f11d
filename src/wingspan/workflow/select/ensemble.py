"""Weighted ensembles, learned from out-of-fold predictions.

Members are mixed as departures from the constant prediction: in values for regression, and in log
probabilities for classes. The weights are not negative and need not sum to one, so the same fit
calibrates: a sum above one sharpens timid members, and a sum below one tempers bold ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import log_softmax, softmax

from wingspan.arrays import Floats, Index
from wingspan.evaluation.metrics import row_losses
from wingspan.evaluation.splits import growing_folds, make_folds
from wingspan.graph import Graph
from wingspan.tasks.labels import Classes
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.trials import Trial

_FLOOR = 1e-6  # Of a member's probabilities, so that no member can veto a class.
_MOST_CELLS = 150_000  # Rows times outputs, that weights are learned from.
_LEAST_SHARE = 0.04  # A lighter member is not worth its cost in predicting.
# Penalties, against the summed log likelihood, so they matter only where rows are few.
_TOWARDS_EQUAL, _TOWARDS_ONE = 3.0, 20.0


@dataclass(frozen=True)
class Blend:
    weights: Floats
    constant: Floats
    classifies: bool

    @property
    def shares(self) -> Floats:
        return np.asarray(self.weights / (self.weights.sum() or 1))

    def departures(self, predictions: Floats) -> Floats:
        return self._link(predictions) - self._link(self.constant)

    def apply(self, predictions: Floats) -> Floats:
        """From shape (members, rows, outputs) to (rows, outputs)."""
        mixed = self._link(self.constant) + np.tensordot(
            self.weights, self.departures(predictions), 1
        )
        return np.asarray(softmax(mixed, axis=1) if self.classifies else mixed)

    def graph(self, members: Sequence[bytes], width: int) -> bytes:
        graph, origin, terms = Graph(), self._link(self.constant), []
        x = graph.input("x", np.float64, ["batch", width])
        for weight, member in zip(self.weights.tolist(), members, strict=True):
            [value] = graph.inline(onnx.load_from_string(member), x)
            value = graph.op("Log", graph.op("Max", value, _FLOOR)) if self.classifies else value
            terms.append(graph.op("Mul", graph.op("Sub", value, origin), weight))
        mixed = graph.op("Sum", *terms, origin)
        mixed = graph.op("Softmax", mixed, axis=1) if self.classifies else mixed
        graph.output("y", mixed, np.float64, ["batch", len(origin)])
        return bytes(graph.model().SerializeToString())

    def _link(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, _FLOOR)) if self.classifies else values


@dataclass(frozen=True)
class OutOfFold:
    """Several trials' predictions for the validation rows of the first folds."""

    study: Study
    rows: Index
    predictions: Floats  # (members, rows, outputs)

    @classmethod
    def of(cls, study: Study, trials: Sequence[Trial], depth: int) -> Self:
        rows = np.concatenate([valid for _, valid in study.folds[:depth]])
        stacked = [
            np.vstack([trial.results[k].predicted for k in range(depth)]) for trial in trials
        ]
        return cls(study, rows, np.array(stacked))

    def take(self, places: Index | slice) -> Self:
        return replace(self, rows=self.rows[places], predictions=self.predictions[:, places])

    def losses(self, predicted: Floats) -> Floats:
        return row_losses(self.study.problem.y[self.rows], predicted)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self._mass))

    def errors_behind_best(self) -> Floats:
        """How far each member's loss is from the least, in standard errors of the difference."""
        losses = np.array([self.losses(each) * self._mass for each in self.predictions])
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        return np.asarray(gaps.mean(axis=1) * len(self.rows) ** 0.5 / (gaps.std(axis=1) + 1e-300))

    def learn(self) -> Blend:
        step = 1 + self.predictions[0].size // _MOST_CELLS
        few, count = self.take(slice(None, None, step)), len(self.predictions)
        blend = self._even()
        departures, kept = blend.departures(few.predictions), np.arange(count)
        weights = few._solve(blend, departures, blend.weights)
        heavy = weights >= min(_LEAST_SHARE * weights.sum(), weights.max())
        if weights[~heavy].any():
            kept = kept[heavy]
            weights[kept], weights[~heavy] = few._solve(blend, departures[kept], weights[kept]), 0
        return replace(blend, weights=weights)

    def cross_fit(self) -> Floats:
        """The ensemble's predictions, each by weights that were learned without its row."""
        problem, seed = self.study.problem, self.study.options.seed
        dependence, strata = problem.dependence.take(self.rows), problem.strata(self.rows)
        is_timed = dependence.times is not None
        folds = growing_folds(dependence) if is_timed else make_folds(dependence, strata, 5, seed)
        # For the few rows with none to learn from, such as the earliest, the members' median.
        predicted: Floats = np.median(self.predictions, axis=0)
        predicted = predicted if strata is None else softmax(np.log(predicted + _FLOOR), axis=1)
        for known, judged in folds:
            predicted[judged] = self.take(known).learn().apply(self.predictions[:, judged])
        return predicted

    @property
    def _mass(self) -> Floats:
        weights = self.study.problem.weights
        return np.ones(len(self.rows)) if weights is None else weights[self.rows]

    def _even(self) -> Blend:
        problem, count = self.study.problem, len(self.predictions)
        classifies = isinstance(problem.target, Classes)
        return Blend(np.full(count, 1 / count), problem.constant(self.rows), classifies)

    def _solve(self, blend: Blend, departures: Floats, weights: Floats) -> Floats:
        """Newton's method, each step a non-negative least-squares problem."""
        y, mass, count = self.study.problem.y[self.rows], self._mass[:, None], len(weights)
        penalty = _TOWARDS_EQUAL * (np.eye(count) - 1 / count) + _TOWARDS_ONE
        if not blend.classifies:  # A Gaussian likelihood, with the best member's variance.
            noise = np.mean((self.predictions - y) ** 2, axis=1).min(axis=0)
            root = np.sqrt(mass / np.maximum(noise, 1e-10 * y.var(axis=0) + 1e-300))
            terms, goal = (departures * root).reshape(count, -1), (y - blend.constant) * root
            return _least(terms @ terms.T + penalty, terms @ goal.ravel() + _TOWARDS_ONE)

        origin, truth = np.log(blend.constant), np.eye(len(blend.constant))[y] * mass

        def objective(w: Floats) -> tuple[float, Floats]:
            logs = log_softmax(origin + np.tensordot(w, departures, 1), axis=1)
            return w @ penalty @ w / 2 - _TOWARDS_ONE * w.sum() - np.vdot(truth, logs), np.exp(logs)

        loss, proba = objective(weights)
        for _ in range(30):
            centred = departures - np.einsum("mrk,rk->mr", departures, proba)[:, :, None]
            terms = (centred * np.sqrt(proba * mass)).reshape(count, -1)
            hessian, descent = terms @ terms.T, centred.reshape(count, -1) @ truth.ravel()
            step = _least(hessian + penalty, hessian @ weights + descent + _TOWARDS_ONE) - weights
            while (tried := objective(weights + step))[0] > loss and np.abs(step).max() > 1e-4:
                step /= 2
            weights, (loss, proba) = weights + step, tried
            if np.abs(step).max() < 3e-3:
                break
        return weights


def _least(matrix: Floats, vector: Floats) -> Floats:
    """The w >= 0 with the least `w @ matrix @ w / 2 - vector @ w`."""
    lower = np.linalg.cholesky(matrix + 1e-12 * np.diag(np.diag(matrix)))
    return np.asarray(nnls(lower.T, solve_triangular(lower, vector, lower=True))[0])
