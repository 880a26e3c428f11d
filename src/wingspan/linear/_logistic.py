"""Logistic and softmax regression."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.exceptions import ConvergenceWarning

from wingspan.errors import OptionError
from wingspan.features.categories import indicator_names
from wingspan.graph import Graph
from wingspan.linear import _check, _inference, _lasso, _newton, _textbook
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._design import TrainingSet, thinned
from wingspan.linear._losses import LabelledDesign, leads, make_loss
from wingspan.linear._multiclass import contests, lead_graph
from wingspan.linear._newton import Solution
from wingspan.linear._types import Floats, Ints, Seed


@dataclass(eq=False, repr=False)
class LogisticClassifier(LinearClassifier):
    """Minimise `Σ weight · log-loss + alpha/2 · ‖coef‖²`; softmax for more than two classes.

    Parameters
    ----------
    alpha : The penalty, scikit-learn's `1/C`. Of a sequence, the one with the least log loss
        under `cv` is used.
    l1_ratio : The penalty is `alpha · (l1_ratio · ‖coef‖₁ + (1 - l1_ratio)/2 · ‖coef‖²)`.
    solver : "auto", or the textbook "irls", "gd" (gradient descent) or "sgd".
    multi_class : "joint" (softmax), "ovr" (one versus rest) or "ovo" (one versus one).
    class_weight : "balanced", or a factor for each class's rows.
    standard_errors : Whether to compute `coef_se_` and `intercept_se_`.
    cv : A number of folds, a splitter, or (train, validation) pairs of row indices.
    tol : How far the objective may be above its minimum, as a fraction of it.
    max_iter : The most iterations for one penalty. For "sgd", passes over the data.
    learning_rate, decay : "gd" and "sgd" step by `learning_rate / (1 + decay · passes so far)`
        times the gradient of the mean objective. With `None`, the step adapts by itself.
    random_state : Seeds the order of the rows for "sgd".
    n_jobs : Threads. `None` uses every core.
    max_seconds : The fit ends with its best answer so far after about this long.

    Attributes
    ----------
    classes_, coef_, intercept_ : As in scikit-learn's `LogisticRegression`.
    alpha_ : The penalty used.
    cv_losses_ : Each penalty's mean validation loss; `None` if there was no choice.
    n_iter_, converged_ : How the final fit went.
    loss_history_ : The objective at the start, and after each iteration.
    separable_ : Whether there is no optimum, because `alpha` is 0 and a plane parts the classes.

    >>> LogisticClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[1], [3]]).tolist()
    ['a', 'b']
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.0
    solver: str = "auto"
    standard_errors: bool = False
    tol: float = 1e-6
    max_iter: int = 1000
    learning_rate: float | None = None
    decay: float | None = None
    random_state: Seed = 0

    def _has_posterior(self) -> bool:
        return True

    def _check_options(self) -> Floats:
        _check.between("tol", self.tol, 0, 1)
        _check.count("max_iter", self.max_iter)
        _check.between("l1_ratio", self.l1_ratio, 0, 1, ends=True)
        _check.choice("solver", self.solver, ("auto", "irls", "gd", "sgd"))
        _check.choice("standard_errors", self.standard_errors, (False, True))
        if self.learning_rate is not None:
            _check.between("learning_rate", self.learning_rate, 0, np.inf)
        if self.decay is not None:
            _check.between("decay", self.decay, 0, np.inf, ends=True)
        if self.l1_ratio and self.solver != "auto":
            raise OptionError(f"l1_ratio above 0 needs solver='auto', not {self.solver!r}.")
        if self.l1_ratio and self.standard_errors:
            raise OptionError("standard_errors need l1_ratio=0: an L1 penalty has no curvature.")
        return _check.candidates("alpha", self.alpha)

    def _fit(self, data: TrainingSet) -> None:
        """With many classes, each cell is used often enough to repay leaving the zeros out."""
        is_softmax = self._n_outputs > 4 and self.multi_class == "joint" and self.solver == "auto"
        super()._fit(data._replace(design=thinned(data.design)) if is_softmax else data)

    def _solve(self, task: LabelledDesign, alphas: Sequence[float]) -> Iterator[Solution]:
        loss, limits = make_loss(task), (self.tol, self.max_iter)
        if self.l1_ratio:
            return _lasso.minimise(loss, alphas, self.l1_ratio, *limits)
        if self.solver == "auto":
            return _newton.minimise(loss, alphas, *limits)
        steps = _textbook.StepSchedule(self.learning_rate, self.decay, self.random_state)
        return (_textbook.minimise(loss, alpha, self.solver, steps, *limits) for alpha in alphas)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        lead = leads(scores, labels)
        if lead.shape[1] == 1:
            return np.asarray(np.log1p(np.exp(-np.abs(lead))) - np.minimum(lead, 0))[:, 0]
        return np.asarray(special.logsumexp(-lead, axis=1))

    def _remedy(self) -> str:
        if self.solver in ("gd", "sgd"):
            return "Standardise the columns, raise max_iter or tol, or use solver='auto'."
        return super()._remedy()

    def _conclude(self, task: LabelledDesign, solutions: Sequence[Solution]) -> None:
        pairs = list(zip(self._parts(task), solutions, strict=True))
        self.separable_ = False
        for part, solution in pairs if self.alpha_ == 0 else ():
            loss = make_loss(part.task(task)) if not solution.is_interrupted else None
            if loss and (found := _inference.find_separation(loss, solution.params)):
                self.separable_, self.converged_ = True, False
                names = indicator_names(self) if hasattr(self, "feature_names_in_") else None
                warnings.warn(found.explain(names), ConvergenceWarning, stacklevel=2)
                break
        else:
            super()._conclude(task, solutions)
        if self.standard_errors:
            each = [_inference.part_errors(part, task, s.params, self.alpha_) for part, s in pairs]
            errors, units = np.hstack(each), 1 if self.column_units_ is None else self.column_units_
            self.coef_se_, self.intercept_se_ = errors[:-1].T / units, errors[-1].copy()

    def _combine(self, scores: Floats) -> Floats:
        """Return log probabilities, but for a constant."""
        if len(self.classes_) == 2 or self.multi_class == "joint":
            return super()._combine(scores)
        if self.multi_class == "ovr":
            return np.asarray(special.log_expit(scores))
        # If each pair's odds are p_other / p_own, then 1 / p_own is one more than their sum.
        columns, signs = contests(len(self.classes_))
        odds = special.logsumexp(-scores[:, columns] * signs, axis=2)
        return np.asarray(special.log_expit(-odds))

    def _combine_graph(self, graph: Graph, scores: str) -> str:
        if len(self.classes_) == 2 or self.multi_class == "joint":
            return super()._combine_graph(graph, scores)
        if self.multi_class == "ovo":
            behind = graph.op("Neg", lead_graph(graph, scores, len(self.classes_)))
            odds = graph.op("ReduceLogSumExp", behind, np.array([2], np.int64), keepdims=0)
            scores = graph.op("Neg", odds)
        tail = graph.op("Exp", graph.op("Neg", graph.op("Abs", scores)))
        softplus = graph.op("Log", graph.op("Add", tail, 1.0))
        return graph.op("Sub", graph.op("Min", scores, 0.0), softplus)
