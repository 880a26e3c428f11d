"""The classifiers' common ground: from class scores to answers, and from a loss to `coef_`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from wingspan.graph import Graph
from wingspan.linear._base import (
    ACCEPTED,
    Estimator,
    affine,
    affine_graph,
    best_candidate,
    check_choice,
    check_labels,
)
from wingspan.linear._calibration import Calibration, calibrate, spread
from wingspan.linear._design import as_design
from wingspan.linear._losses import Task
from wingspan.linear._multiclass import STRATEGIES, Part, parts, votes, votes_graph
from wingspan.linear._newton import Solution
from wingspan.linear._threads import Workers, start_workers
from wingspan.linear._types import Floats, Fold, Ints, Matrix


class ScoringClassifier(ClassifierMixin, Estimator, ABC):
    """A classifier that gives each class a score. Its posterior, if any, is their softmax."""

    classes_: NDArray[Any]

    @abstractmethod
    def _class_scores(self, x: Matrix) -> Floats:
        """Shape (rows, classes), from checked input."""

    @abstractmethod
    def _class_score_graph(self, graph: Graph, x: str) -> str: ...

    def _has_posterior(self) -> bool:
        return True

    def decision_function(self, X: Matrix) -> Floats:
        """Each class's score; with two classes, the lead of the second."""
        scores = self._class_scores(self._checked(X))
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Matrix) -> NDArray[Any]:
        chosen = self._class_scores(self._checked(X)).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    @available_if(lambda self: self._has_posterior())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> Floats:
        return np.asarray(special.softmax(self._class_scores(self._checked(X)), axis=1))

    @available_if(lambda self: self._has_posterior())  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Matrix) -> Floats:
        return np.asarray(special.log_softmax(self._class_scores(self._checked(X)), axis=1))

    def to_onnx(self) -> onnx.ModelProto:
        """A float64 graph from `x` (batch, features) to `y` (batch, classes).

        `y` holds probabilities, or scores if the classifier has no `predict_proba`.
        """
        graph, x = self._start_graph()
        scores = self._class_score_graph(graph, x)
        result = graph.op("Softmax", scores, axis=1) if self._has_posterior() else scores
        graph.output("y", result, np.float64, ["batch", len(self.classes_)])
        return graph.model()


class LinearClassifier(ScoringClassifier):
    """A classifier made of affine scores. A subclass solves one problem for a run of penalties."""

    multi_class: str
    class_weight: Any
    n_jobs: int | None
    probability = False  # Whether to calibrate. Only a loss with no posterior offers it.

    @abstractmethod
    def _check_options(self) -> Floats:
        """Return the penalties to try."""

    @abstractmethod
    def _solve(self, task: Task, alphas: Sequence[float]) -> Iterator[Solution]:
        """Solve for each penalty; they descend. Raise if X has NaN or infinity."""

    @abstractmethod
    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        """Each row's loss, by which penalties are compared."""

    def _has_posterior(self) -> bool:
        return self.probability

    def _remedy(self) -> str:
        return "Raise max_iter or alpha."

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`groups` keeps related rows on one side of every split that `cv` makes."""
        alphas = self._check_options()
        check_choice("multi_class", self.multi_class, STRATEGIES)
        check_choice("probability", self.probability, (False, True))
        # Solvers find NaN and infinity in their first pass.
        x, y = validate_data(self, X, y, ensure_all_finite=False, **ACCEPTED)
        self.classes_, labels, weight = check_labels(y, sample_weight, self.class_weight)
        if self.multi_class == "ovo" or not weight.all():
            assert_all_finite(x, input_name="X")  # Some rows may never reach a solver.

        with start_workers(self.n_jobs) as workers:
            task = Task(as_design(x), labels, weight, len(self.classes_), workers)
            self._fit(task, alphas, groups)
        return self

    def _fit(self, task: Task, alphas: Floats, groups: ArrayLike | None) -> None:
        folds: list[Fold] = []
        if len(alphas) > 1 or (
            self.probability and not (isinstance(self.cv, list) and not self.cv)
        ):
            folds = self._folds(task.design.x, task.labels, task.weight, groups)
        self.cv_losses_ = self._cross_validate(task, alphas, folds) if len(alphas) > 1 else None
        self.alpha_ = best_candidate(alphas, alphas if self.cv_losses_ is None else self.cv_losses_)
        self._adopt(task, *self._solve_parts(task, None), folds)

    def _adopt(
        self, task: Task, params: Floats, solutions: Sequence[Solution], folds: Sequence[Fold]
    ) -> None:
        self.coef_, self.intercept_ = params[:-1].T.copy(), params[-1].copy()
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        self.converged_ = all(solution.converged for solution in solutions)
        # A problem that finished early keeps its last value.
        histories = [solution.history for solution in solutions if solution.history]
        steps = np.arange(max(map(len, histories), default=0))
        self.loss_history_ = np.sum([np.take(h, steps, mode="clip") for h in histories], axis=0)
        self._conclude(task, solutions)
        self.calibration_ = self._calibrate(task, folds) if self.probability else None

    def _conclude(self, task: Task, solutions: Sequence[Solution]) -> None:
        """Report on the final fit, given each part's solution."""
        if not self.converged_:
            self._warn(f"after {self.n_iter_} iterations")

    def _warn(self, when: str) -> None:
        message = f"{type(self).__name__} had not converged {when}. {self._remedy()}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _parts(self, task: Task, rows: Ints | None = None) -> list[Part]:
        if rows is None:
            return list(parts(self.multi_class, task.totals > 0))
        met = np.bincount(task.labels[rows], minlength=task.n_classes) > 0  # All have weight.
        return list(parts(self.multi_class, met))

    def _solve_parts(self, task: Task, rows: Ints | None) -> tuple[Floats, list[Solution]]:
        """All parameters at `alpha_`, and each part's own solution."""
        columns, solutions = [], []
        for part in self._parts(task, rows):
            if part.solvable:
                [solution] = self._solve(part.task(task, rows), [self.alpha_])
            else:
                solution = Solution(np.zeros((task.design.n_features + 1, 1)), 0, True)
            solutions.append(solution)
            columns.append(part.widen(solution.params))
        return np.hstack(columns), solutions

    def _cross_validate(self, task: Task, alphas: Floats, folds: Sequence[Fold]) -> Floats:
        """Each penalty's mean validation loss."""
        order = np.argsort(-alphas)

        def run(fold: Fold, workers: Workers) -> tuple[Floats, float, bool]:
            # Each fold starts afresh: another fold's answer has seen these validation rows.
            (train, valid), whole = fold, replace(task, workers=workers)
            totals, mass, converged = np.zeros(len(alphas)), 0.0, True
            for part in self._parts(task, train):
                if not part.solvable or np.ptp(task.labels[train]) == 0:
                    continue
                # A class that the fold never saw is equally wrong under every penalty.
                held = part.task(whole, valid)
                rows = slice(0, held.design.n_rows)
                path = self._solve(part.task(whole, train), alphas[order].tolist())
                for i, solution in zip(order, path, strict=True):
                    scores = held.design.scores_at(rows, solution.params)
                    totals[i] += held.weight @ self._loss(scores, held.labels)
                    converged &= solution.converged
                mass += held.weight.sum()
            return totals, mass, converged

        cost = task.design.n_rows * task.design.row_cost
        totals, masses, converged = zip(*task.workers.each(run, folds, cost), strict=True)
        if not all(converged):
            self._warn("in cross-validation")
        return np.sum(totals, axis=0) / sum(masses) if sum(masses) else np.full(len(alphas), np.inf)

    def _calibrate(self, task: Task, folds: Sequence[Fold]) -> Calibration:
        """Map scores to log probabilities, judging by rows that each fold's model never saw."""
        design, everything = task.design, slice(0, task.design.n_rows)
        held_out = []
        for train, valid in folds:
            met = np.bincount(task.labels[train], minlength=task.n_classes) > 0
            valid = valid[met[task.labels[valid]]]
            if met.sum() > 1:
                params = self._solve_parts(task, train)[0]
                scores = self._combine(design.scores_at(everything, params))
                # Fits to different rows differ in scale, most of all the perceptron's.
                unit = spread(scores[train][:, met], task.weight[train])
                held_out.append((np.where(met, scores[valid] / unit, -np.inf), valid))
        scores = self._combine(affine(design.x, self.coef_, self.intercept_))
        unit = spread(scores[:, task.totals > 0], task.weight)
        slope, offsets = calibrate(held_out, task.labels, task.weight)
        return Calibration(slope / unit, offsets)

    def _combine(self, scores: Floats) -> Floats:
        """Class scores, from those of the rows of `coef_`."""
        if len(self.classes_) == 2:
            return np.asarray(scores * [-0.5, 0.5])
        return votes(scores, len(self.classes_)) if self.multi_class == "ovo" else scores

    def _combine_graph(self, graph: Graph, scores: str) -> str:
        if len(self.classes_) == 2:
            return graph.op("Mul", scores, np.array([-0.5, 0.5]))
        if self.multi_class == "ovo":
            return votes_graph(graph, scores, len(self.classes_))
        return scores

    def _class_scores(self, x: Matrix) -> Floats:
        scores = self._combine(affine(x, self.coef_, self.intercept_))
        calibration = self.calibration_
        if calibration is None:
            return scores
        return np.asarray(scores * calibration.slope + calibration.offsets)

    def _class_score_graph(self, graph: Graph, x: str) -> str:
        scores = self._combine_graph(graph, affine_graph(graph, x, self.coef_, self.intercept_))
        if self.calibration_ is None:
            return scores
        slope, offsets = self.calibration_
        return graph.op("Add", graph.op("Mul", scores, slope), offsets)
