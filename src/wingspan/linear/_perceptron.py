"""The perceptron of Rosenblatt (1958).

The pocket is from Gallant, "Perceptron-based learning algorithms" (1990), and averaging from Freund
and Schapire, "Large margin classification using the perceptron algorithm" (1999).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_random_state

from wingspan.linear import _check, _sweeps
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._design import blocks, dense, frozen
from wingspan.linear._losses import LabelledDesign, leads
from wingspan.linear._newton import Solution
from wingspan.linear._types import Floats, Ints, Seed
from wingspan.pacing import interruptible

_PARALLEL = 1 - 1e-14  # Vectors whose squared cosine is above this differ only by rounding.


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(LinearClassifier):
    """Add each misclassified row to its class's coefficients, until a pass makes no mistake.

    Coefficients that were changed only once would be a copy of that row. Training then starts
    again, from the classes' means in place of zero.

    Parameters
    ----------
    keep : What to keep if no pass is free of mistakes: "pocket", the weights at the end of the
        pass with the fewest training errors; "average", their mean over all steps; or "last".
    multi_class : "ovr" (one versus rest), "ovo" (one versus one), or "joint", which also
        subtracts the row from the class that beat it.
    max_iter : The most passes over the data.
    n_iter_no_change : Give up after this many passes without a new low in mistakes. With `None`,
        separable classes are always separated, given enough passes.
    shuffle, random_state : Whether each pass takes the rows in a new order, and its seed.
    class_weight, probability, cv, n_jobs, max_seconds : As in `MarginClassifier`.

    Attributes
    ----------
    classes_, coef_, intercept_, calibration_ : As in `MarginClassifier`.
    converged_ : Whether a pass made no mistake. The result then separates the training rows.
    n_iter_, loss_history_ : The number of passes, and the mistakes made in each.

    >>> Perceptron().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]).converged_
    True
    """

    keep: str = "pocket"
    multi_class: str = "ovr"
    max_iter: int = 1000
    n_iter_no_change: int | None = None
    shuffle: bool = True
    probability: bool = False
    random_state: Seed = 0

    def _check_options(self) -> Floats:
        _check.choice("keep", self.keep, ("average", "pocket", "last"))
        _check.choice("shuffle", self.shuffle, (True, False))
        _check.count("max_iter", self.max_iter)
        if self.n_iter_no_change is not None:
            _check.count("n_iter_no_change", self.n_iter_no_change)
        return np.zeros(1)

    def _solve(self, task: LabelledDesign, alphas: Sequence[float]) -> Iterator[Solution]:
        assert_all_finite(task.design.x, input_name="X")
        solution = self._train(task, np.zeros((task.outputs, task.design.n_features + 1)))
        if _copies_a_row(task, solution.params):
            solution = self._train(task, _nearest_mean(task))
        yield solution

    def _train(self, task: LabelledDesign, params: Floats) -> Solution:
        design, generator = task.design, check_random_state(self.random_state)
        order, known = np.flatnonzero(task.weight), (frozen(task.labels), frozen(task.weight))
        lag = np.zeros_like(params if self.keep == "average" else params[:0])
        solution, fewest, seen = Solution(params.T), np.inf, 0
        with interruptible():
            while len(solution.history) < self.max_iter and not self._is_done(solution.history):
                if self.shuffle:
                    generator.shuffle(order)
                mistakes = 0
                for run in design.sweeps(len(order), task.outputs):
                    rows = order[run]
                    mistakes += _sweeps.perceptron(design.by_row, rows, known, params, lag, seen)
                    seen += len(rows)
                solution.history.append(mistakes)
                if self.keep == "pocket" and (errors := self._total_loss(task, params.T)) < fewest:
                    solution.params, fewest = params.T.copy(), errors
            solution.finish(not solution.history[-1])
        if solution.converged:
            solution.params = params.T
        elif self.keep == "average":
            solution.params = (params - lag / max(seen, 1)).T
        return solution

    def _conclude(self, task: LabelledDesign, solutions: Sequence[Solution]) -> None:
        self.n_iter_ = len(self.loss_history_)  # Unlike an objective, mistakes have no start.
        super()._conclude(task, solutions)

    def _is_done(self, mistakes: list[float]) -> bool:
        if not mistakes:
            return False
        stalled_for = len(mistakes) - 1 - int(np.argmin(mistakes))
        return not mistakes[-1] or stalled_for >= (self.n_iter_no_change or np.inf)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        """Say whether each row is wrong, or tied."""
        behind = (leads(scores, labels) <= 0).sum(axis=1)
        return np.asarray(behind > (1 if scores.shape[1] > 1 else 0), np.float64)

    def _remedy(self) -> str:
        return (
            f"The classes may not be linearly separable; the {self.keep} weights were kept. "
            "Raise max_iter, or use MarginClassifier."
        )


def _copies_a_row(task: LabelledDesign, params: Floats) -> bool:
    """Say whether some output's parameters are a multiple of one row of `[X 1]`."""
    lengths, squares = np.square(params).sum(axis=0), task.design.row_squares() + 1
    with interruptible():
        for run in blocks(0, task.design.n_rows, task.outputs):
            products = np.square(task.design.scores_at(run, params))
            if (products > _PARALLEL * np.outer(squares[run], lengths)).any():
                return True
    return False


def _nearest_mean(task: LabelledDesign) -> Floats:
    """Return the parameters, a row for each output, that choose the class of the nearest mean."""
    shares = task.weight / task.totals.clip(1e-300)[task.labels]
    means = dense(sparse.csr_array((shares, (task.labels, np.arange(len(shares))))) @ task.design.x)
    params = np.column_stack([means, -np.square(means).sum(axis=1) / 2])
    return np.diff(params, axis=0) if task.outputs == 1 else params
