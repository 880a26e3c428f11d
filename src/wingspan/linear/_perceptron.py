"""Rosenblatt's perceptron."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_random_state

from wingspan.linear import _sweeps
from wingspan.linear._base import check_choice, check_count
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._design import frozen
from wingspan.linear._losses import Task, leads
from wingspan.linear._newton import Solution
from wingspan.linear._types import Floats, Ints


class Perceptron(LinearClassifier):
    """Add each misclassified row to its class's coefficients, until a pass makes no mistake.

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
    class_weight, probability, cv, n_jobs : As in `MarginClassifier`.

    Attributes
    ----------
    classes_, coef_, intercept_, calibration_ : As in `MarginClassifier`.
    converged_ : Whether a pass made no mistake. The result then separates the training rows.
    n_iter_, loss_history_ : The number of passes, and the mistakes made in each.

    >>> Perceptron().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]).converged_
    True
    """

    def __init__(
        self,
        *,
        keep: str = "pocket",
        multi_class: str = "ovr",
        max_iter: int = 1000,
        n_iter_no_change: int | None = None,
        shuffle: bool = True,
        class_weight: Any = None,
        probability: bool = False,
        cv: Any = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.keep = keep
        self.multi_class = multi_class
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.class_weight = class_weight
        self.probability = probability
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_options(self) -> Floats:
        check_choice("keep", self.keep, ("average", "pocket", "last"))
        check_choice("shuffle", self.shuffle, (True, False))
        check_count("max_iter", self.max_iter)
        if self.n_iter_no_change is not None:
            check_count("n_iter_no_change", self.n_iter_no_change)
        return np.zeros(1)

    def _solve(self, task: Task, alphas: Sequence[float]) -> Iterator[Solution]:
        design, generator = task.design, check_random_state(self.random_state)
        assert_all_finite(design.x, input_name="X")
        order, known = np.flatnonzero(task.weight), (frozen(task.labels), frozen(task.weight))
        params = np.zeros((task.outputs, design.n_features + 1))
        lag = np.zeros_like(params if self.keep == "average" else params[:0])
        pocket, fewest = params, np.inf
        mistakes: list[int] = []
        for passes in range(self.max_iter):
            if self.shuffle:
                generator.shuffle(order)
            seen = passes * len(order)
            mistakes.append(_sweeps.perceptron(design.by_row, order, *known, params, lag, seen))
            if self.keep == "pocket":
                scores = design.scores_at(slice(0, design.n_rows), params.T)
                if (errors := float(task.weight @ self._loss(scores, task.labels))) < fewest:
                    pocket, fewest = params.copy(), errors
            if not mistakes[-1] or self._stalled(mistakes):
                break
        if mistakes[-1]:
            params = params - lag / (seen + len(order)) if self.keep == "average" else pocket
        yield Solution(params.T, len(mistakes), not mistakes[-1], tuple(mistakes))

    def _stalled(self, mistakes: list[int]) -> bool:
        patience = self.n_iter_no_change
        return patience is not None and len(mistakes) - 1 - int(np.argmin(mistakes)) >= patience

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        """Whether each row is wrong, or tied."""
        behind = (leads(scores, labels) <= 0).sum(axis=1)
        return np.asarray(behind > (scores.shape[1] > 1), np.float64)

    def _remedy(self) -> str:
        return (
            f"The classes may not be linearly separable; the {self.keep} weights were kept. "
            "Raise max_iter, or use MarginClassifier."
        )
