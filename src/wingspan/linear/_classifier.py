"""The classifiers' common ground: from class scores to answers, and from a loss to `coef_`."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if

from wingspan.features.categories import validate_with_indicators
from wingspan.graph import Graph
from wingspan.linear import _check, _multiclass
from wingspan.linear._base import ACCEPTED, Checked, LinearEstimator, make_folds
from wingspan.linear._calibration import HeldOut, ScoreCalibration, calibrate, sample
from wingspan.linear._costs import affordable_cost
from wingspan.linear._design import TrainingSet, blocks
from wingspan.linear._losses import LabelledDesign
from wingspan.linear._multiclass import Subproblem, votes, votes_graph
from wingspan.linear._newton import Solution
from wingspan.linear._threads import Threads
from wingspan.linear._types import ClassWeight, CrossValidation, Floats, Fold, Input, Ints, Matrix
from wingspan.pacing import interruptible, is_out_of_time, time_share

_FEWEST_PASSES = 40  # With time for fewer passes over the rows, all go to the final fit.


@dataclass(eq=False, repr=False, kw_only=True)
class ScoringClassifier(ClassifierMixin, LinearEstimator):
    """A classifier gives each class a score. Its posterior, if it has one, is their softmax."""

    class_weight: ClassWeight = None

    def _training_data(self, X: Input, y: ArrayLike, weight: ArrayLike | None) -> Checked:
        x, y = validate_with_indicators(
            self, X, y, ensure_all_finite=not self._solver_finds_nan, **ACCEPTED
        )
        given = _check.weights(weight, x.shape[0])
        self.classes_, labels, whole = _check.labels(y, given, self.class_weight)
        self._n_outputs = len(self.classes_)
        return x, labels, whole

    def _has_posterior(self) -> bool:
        return True

    def decision_function(self, X: Input) -> Floats:
        """Return each class's score or, with two classes, the lead of the second."""
        scores = self._scores(self._checked(X))
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Input) -> NDArray[Any]:
        chosen = self._scores(self._checked(X)).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    @available_if(lambda self: self._has_posterior())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Input) -> Floats:
        return np.asarray(special.softmax(self._scores(self._checked(X)), axis=1))

    @available_if(lambda self: self._has_posterior())  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Input) -> Floats:
        return np.asarray(special.log_softmax(self._scores(self._checked(X)), axis=1))

    def _output_graph(self, graph: Graph, x: str) -> str:
        scores = self._score_graph(graph, x)
        return graph.op("Softmax", scores, axis=1) if self._has_posterior() else scores


@dataclass(eq=False, repr=False, kw_only=True)
class LinearClassifier(ScoringClassifier):
    """The scores are affine in X. A subclass solves one problem for a run of penalties."""

    multi_class: str = "joint"
    cv: CrossValidation = 5
    n_jobs: int | None = None
    _solver_finds_nan = True
    probability = False  # Whether to calibrate. Only a loss with no posterior offers it.

    @abstractmethod
    def _check_options(self) -> Floats:
        """Return the penalties to try."""

    @abstractmethod
    def _solve(self, task: LabelledDesign, alphas: Sequence[float]) -> Iterator[Solution]:
        """Solve for each penalty; they descend. Raise if X has NaN or infinity."""

    @abstractmethod
    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        """Return each row's loss, by which penalties are compared."""

    def _has_posterior(self) -> bool:
        return self.probability

    def _remedy(self) -> str:
        return "Raise max_iter or alpha."

    def _fit(self, data: TrainingSet) -> None:
        alphas, design = self._check_options(), data.design
        _check.choice("multi_class", self.multi_class, ("joint", "ovr", "ovo"))
        _check.choice("probability", self.probability, (False, True))
        if self.multi_class == "ovo" or not data.weight.all():
            assert_all_finite(design.x, input_name="X")  # Some rows may never reach a solver.
        _check.size(design.n_features, _multiclass.count_outputs(self.multi_class, self._n_outputs))
        task = LabelledDesign(design, data.y, data.weight, self._n_outputs, data.threads)
        self._search(task, alphas, data.groups)

    def _search(self, task: LabelledDesign, alphas: Floats, groups: ArrayLike | None) -> None:
        """Choose a penalty, and fit with it."""
        is_choice = len(alphas) > 1 and _FEWEST_PASSES * task.pass_cost < affordable_cost()
        folds = self._folds(task, groups) if is_choice or self.probability else []
        path, judged = partial(self._validate, task), folds if is_choice else []
        self.alpha_ = self._choose(alphas, judged, path, task.threads, task.pass_cost)
        held_out = self._held_out_scores(task, folds)
        self._adopt(task, *self._solve_parts(task, None), held_out)

    def _folds(self, task: LabelledDesign, groups: ArrayLike | None) -> list[Fold]:
        is_uncalibrated = isinstance(self.cv, list) and not self.cv and self.probability
        return [] if is_uncalibrated else make_folds(self, task.labels, task.weight, groups)

    def _adopt(
        self, task: LabelledDesign, params: Floats, solutions: list[Solution], held_out: HeldOut
    ) -> None:
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        self.converged_ = all(solution.converged for solution in solutions)
        # A problem that finished early keeps its last value.
        histories = [solution.history for solution in solutions if solution.history]
        steps = np.arange(max(map(len, histories), default=0))
        self.loss_history_ = sum((np.take(h, steps, mode="clip") for h in histories), 0 * steps)
        self._conclude(task, solutions)
        self._set_parameters(params)
        self.calibration_ = None
        if self.probability:
            unit = self._spread(task, params, np.flatnonzero(task.weight))
            slope, offsets = calibrate(held_out, task.labels, task.weight)
            self.calibration_ = ScoreCalibration(slope / unit, offsets)

    def _conclude(self, task: LabelledDesign, solutions: Sequence[Solution]) -> None:
        """Report on the final fit, given each part's solution."""
        if not all(solution.converged or solution.is_interrupted for solution in solutions):
            self._warn(f"after {self.n_iter_} iterations")

    def _warn(self, when: str) -> None:
        message = f"{type(self).__name__} had not converged {when}. {self._remedy()}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _parts(self, task: LabelledDesign, rows: Ints | None = None) -> list[Subproblem]:
        return list(_multiclass.parts(self.multi_class, task.met(rows)))

    def _solve_parts(
        self, task: LabelledDesign, rows: Ints | None
    ) -> tuple[Floats, list[Solution]]:
        """Return all parameters at `alpha_`, and each subproblem's own solution."""
        parts, solutions = self._parts(task, rows), []
        with time_share(1):
            for done, part in enumerate(parts):
                solution = Solution(np.zeros((task.design.n_features + 1, 1)), converged=True)
                if done and is_out_of_time():  # Its class is left with a low score.
                    solution.params[-1], solution.converged = -np.log(task.n_classes), False
                elif part.solvable:
                    with time_share(1 / (len(parts) - done)):
                        [solution] = self._solve(part.task(task, rows), [self.alpha_])
                solutions.append(solution)
        columns = [part.widen(each.params) for part, each in zip(parts, solutions, strict=True)]
        return np.hstack(columns), solutions

    def _validate(
        self, task: LabelledDesign, fold: Fold, alphas: Floats, threads: Threads
    ) -> Iterator[tuple[float, float]]:
        """Score one fold. It starts afresh, since another fold's answer has seen these rows."""
        (train, valid), whole = fold, replace(task, threads=threads)
        parts = [part for part in self._parts(task, train) if part.solvable]
        totals, mass = np.zeros(len(alphas)), 0.0
        if not np.ptp(task.labels[train]):  # One class says nothing about the penalty.
            parts = []
            yield from ((0.0, 0.0) for _ in alphas)
        for part in parts:
            # A class that the fold never saw is equally wrong under every penalty.
            held = part.task(whole, valid)
            mass += held.weight.sum()
            for i, solution in enumerate(self._solve(part.task(whole, train), alphas.tolist())):
                if not (solution.converged or solution.is_interrupted):
                    self._warn("in cross-validation")
                totals[i] += self._total_loss(held, solution.params)
                if part is parts[-1]:
                    yield totals[i], mass

    def _total_loss(self, task: LabelledDesign, params: Floats) -> float:
        params, total = np.asarray(params, order=task.design.order), 0.0
        for run in blocks(0, task.design.n_rows, task.outputs):
            scores = task.design.scores_at(run, params)
            total += float(task.weight[run] @ self._loss(scores, task.labels[run]))
        return total

    def _held_out_scores(self, task: LabelledDesign, folds: Sequence[Fold]) -> HeldOut:
        """Score each fold's validation rows by a model that never saw them, for calibration."""
        held_out = []
        with time_share(0.5), interruptible():
            for train, valid in folds if self.probability else ():
                met = task.met(train)
                valid = sample(valid[met[task.labels[valid]]], task.n_classes * len(folds))
                if met.sum() > 1:
                    params = self._solve_parts(task, train)[0]
                    # Fits to different rows differ in scale, most of all the perceptron's.
                    unit = self._spread(task, params, train)
                    scores = self._combine(task.design.scores_at(valid, params))
                    held_out.append((np.where(met, scores / unit, -np.inf), valid))
        return held_out

    def _spread(self, task: LabelledDesign, params: Floats, rows: Ints) -> float:
        """Return the typical difference between a row's scores, which no outlier decides."""
        scores = self._combine(task.design.scores_at(sample(rows, params.shape[1]), params))
        sizes = scores[:, task.met(rows)].std(axis=1)
        return float(np.median(sizes) or sizes.mean() or 1.0)

    def _combine(self, scores: Floats) -> Floats:
        """Turn the scores of the rows of `coef_` into those of the classes."""
        if len(self.classes_) == 2:
            return np.asarray(scores * [-0.5, 0.5])
        return votes(scores, len(self.classes_)) if self.multi_class == "ovo" else scores

    def _combine_graph(self, graph: Graph, scores: str) -> str:
        if len(self.classes_) == 2:
            return graph.op("Mul", scores, np.array([-0.5, 0.5]))
        return votes_graph(graph, scores, self._n_outputs) if self.multi_class == "ovo" else scores

    def _scores(self, x: Matrix) -> Floats:
        scores = self._combine(super()._scores(x))
        if self.calibration_ is None:
            return scores
        return np.asarray(scores * self.calibration_.slope + self.calibration_.offsets)

    def _score_graph(self, graph: Graph, x: str) -> str:
        scores = self._combine_graph(graph, super()._score_graph(graph, x))
        if self.calibration_ is None:
            return scores
        slope, offsets = self.calibration_
        return graph.op("Add", graph.op("Mul", scores, slope), offsets)
