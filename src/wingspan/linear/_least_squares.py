"""Least squares and ridge: regression, and classification on 1-of-K targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from wingspan.linear import _check, _ridge
from wingspan.linear._base import ScoringRegressor, best_candidate, make_folds
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._costs import can_decompose
from wingspan.linear._design import TrainingSet, blocks
from wingspan.linear._leave_one_out import leave_one_out
from wingspan.linear._losses import LabelledDesign
from wingspan.linear._multiclass import Subproblem, parts
from wingspan.linear._newton import Solution
from wingspan.linear._threads import Threads
from wingspan.linear._types import CrossValidation, Floats, Fold, Ints
from wingspan.pacing import is_out_of_time


@dataclass(eq=False, repr=False)
class LeastSquaresRegressor(ScoringRegressor):
    """Minimise `Σ weight · ½‖y - prediction‖² + alpha/2 · ‖coef‖²`, for one target or many.

    Parameters
    ----------
    alpha : The penalty, as in scikit-learn's `Ridge`. At 0, collinear columns get the solution of
        least norm. Of a sequence, the one with the least squared error under `cv` is used.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices. `None` is
        exact leave-one-out; or 5 folds, with `groups` or sparse data too large to factor.
    n_jobs : Threads. `None` uses every core.
    max_seconds : The fit ends with its best answer so far after about this long.

    Attributes
    ----------
    coef_, intercept_ : As in scikit-learn's `LinearRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean squared validation error; `None` if `alpha` is a number.

    >>> LeastSquaresRegressor(alpha=0).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).coef_.round(9)
    array([1., 1.])
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    cv: CrossValidation = None
    n_jobs: int | None = None
    _solver_finds_nan = True

    def _fit(self, data: TrainingSet) -> None:
        alphas, is_choice = _check.candidates("alpha", self.alpha), np.ndim(self.alpha) > 0
        _check.size(data.design.n_features, self._n_outputs)
        if not (solve := _choose_by_leaving_one_out(self, data, alphas)):
            folds = make_folds(self, data.y, data.weight, data.groups) if is_choice else []
            self.alpha_ = self._choose(alphas, folds, partial(_validate, data), data.threads)
            solve = _ridge.solver(data, self.alpha_).solve
        self._set_parameters(solve(self.alpha_)[:, 0 if self._is_flat else slice(None)])


@dataclass(eq=False, repr=False)
class LeastSquaresClassifier(LinearClassifier):
    """Regress on targets of +1 for a row's own class and -1 for the others; the largest wins.

    Parameters
    ----------
    alpha, cv, n_jobs, max_seconds : As in `LeastSquaresRegressor`.
    multi_class : "joint" or "ovr", which are the same for this loss; or "ovo" (one versus one),
        for which `cv=None` means 5 folds.
    class_weight : "balanced", or a factor for each class's rows.
    probability : Whether to calibrate the scores on the folds of `cv`, for `predict_proba`.

    Attributes
    ----------
    classes_, coef_, intercept_ : As in scikit-learn's `LogisticRegression`.
    alpha_, cv_losses_ : As in `LeastSquaresRegressor`.
    calibration_ : The slope and offsets that turn scores into log probabilities, or `None`.

    >>> LeastSquaresClassifier(alpha=0).fit([[0], [2]], ["a", "b"]).decision_function([[3]])
    array([2.])
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    probability: bool = False
    cv: CrossValidation = None

    def _check_options(self) -> Floats:
        return _check.candidates("alpha", self.alpha)

    def _parts(self, task: LabelledDesign, rows: Ints | None = None) -> list[Subproblem]:
        found = super()._parts(task, rows)
        if self.multi_class != "ovr" or task.n_classes == 2:
            return found
        # One factor then serves every class.
        return list(parts("joint", np.array([part.present[1] for part in found])))

    def _search(self, task: LabelledDesign, alphas: Floats, groups: ArrayLike | None) -> None:
        (part, *others), solve = self._parts(task), None
        if not others and self.cv is None:
            solve = _choose_by_leaving_one_out(self, _regression(part.task(task), groups), alphas)
        if solve is None:
            return super()._search(task, alphas, groups)
        solution = Solution(solve(self.alpha_), converged=True)
        held_out = self._held_out_scores(task, self._folds(task, None) if self.probability else [])
        return self._adopt(task, part.widen(solution.params), [solution], held_out)

    def _solve(self, task: LabelledDesign, alphas: Sequence[float]) -> Iterator[Solution]:
        solve = _ridge.solver(_regression(task), min(alphas)).solve
        return (Solution(solve(alpha), converged=not is_out_of_time()) for alpha in alphas)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        return np.asarray(np.square(scores - class_targets(labels, scores.shape[1])).mean(axis=1))


def class_targets(labels: Ints, outputs: int) -> Floats:
    """Return +1 in each row's own column and -1 elsewhere; in float32, to halve their memory."""
    own = labels[:, None] == (np.arange(outputs) if outputs > 1 else 1)
    return np.where(own, np.float32(1), np.float32(-1))


def _regression(task: LabelledDesign, groups: ArrayLike | None = None) -> TrainingSet:
    targets = class_targets(task.labels, task.outputs)
    return TrainingSet(task.design, targets, task.weight, task.threads, groups)


def _choose_by_leaving_one_out(
    model: LeastSquaresRegressor | LeastSquaresClassifier, data: TrainingSet, alphas: Floats
) -> Callable[[float], Floats] | None:
    """If `cv` asks for that and it is feasible, set `alpha_` and return a solver to reuse."""
    is_asked = np.ndim(model.alpha) and model.cv is None and data.groups is None
    if not (is_asked and _ridge.can_factor(data.design) and can_decompose(*data.design.x.shape)):
        return None
    data = _ridge.weighted_rows(data)
    solver = _ridge.direct_solver(data)
    sums = leave_one_out(solver.spectrum(alphas), alphas, len(data.y), data.threads)
    model.cv_losses_ = sums / data.weight.sum()
    model.alpha_ = best_candidate(alphas, model.cv_losses_)
    return solver.solve


def _validate(
    data: TrainingSet, fold: Fold, alphas: Floats, _: Threads
) -> Iterator[tuple[float, float]]:
    (design, y, weight), (train, valid) = data[:3], fold
    solve = _ridge.solver(data.only(train), alphas.min()).solve
    # Scoring several penalties together saves passes over the rows, where they take little room.
    for some in blocks(0, len(alphas), 10 * design.n_features * y.shape[1], at_least=1):
        path, sums = np.hstack([solve(alpha, refine=False) for alpha in alphas[some]]), 0.0
        for run in blocks(0, len(valid), path.shape[1], at_least=1024):
            rows = valid[run]
            scores = design.scores_at(rows, path).reshape(len(rows), -1, y.shape[1])
            sums += weight[rows] @ np.square(scores - y[rows, None]).mean(axis=2)
        yield from ((each, weight[valid].sum()) for each in np.ravel(sums))
