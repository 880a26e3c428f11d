"""For very wide tables: learners on only the numbers that follow the target most closely."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats
from wingspan.evaluation.variables import standardised
from wingspan.graph import Graph
from wingspan.workflow.candidates.base import Candidate, Setup, Steps
from wingspan.workflow.problem import Problem

_WIDE, _KEPT = 300, 60
_MOST_CELLS = 10_000_000  # That the columns are chosen on.


def screened(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """A copy of each candidate that always stays, to be tried first, since it is much quicker."""
    if problem.kinds.count("number") <= _WIDE or "text" in problem.kinds:
        return []
    return [
        replace(
            c, name=f"{c.name}, screened", build=partial(_build, c.build), turn=0, variants=None
        )
        for c in candidates
        if c.stays
    ]


def _build(build: Callable[[Setup], Steps], setup: Setup) -> Steps:
    screen = Screen(setup.kinds)
    return [screen, *build(replace(setup, kinds=screen.kinds_out))]


class Screen(TransformerMixin, BaseEstimator):
    """Keeps the numbers that correlate most with a class or target, after all other columns."""

    def __init__(self, kinds: Sequence[str]) -> None:
        self.kinds = kinds

    @property
    def kinds_out(self) -> list[str]:
        return [kind for kind in self.kinds if kind != "number"] + ["number"] * _KEPT

    def fit(self, X: Floats, y: np.ndarray) -> Self:
        rows, is_number = (
            slice(None, None, 1 + X.size // _MOST_CELLS),
            np.equal(self.kinds, "number"),
        )
        goals = (
            y[rows] if y.ndim > 1 else 1.0 * (y[rows, None] == np.argsort(-np.bincount(y))[:100])
        )
        strength = np.sum((standardised(goals).T @ standardised(X[rows])) ** 2, axis=0)
        best = np.argsort(np.where(is_number, -strength, np.inf), kind="stable")[:_KEPT]
        self.columns_ = np.append(np.flatnonzero(~is_number), best).astype(np.int64)
        return self

    def transform(self, X: Floats) -> Floats:
        return X.take(self.columns_, axis=1)

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.kinds)])
        kept = graph.op("Gather", x, self.columns_, axis=1)
        graph.output("y", kept, np.float64, ["batch", len(self.columns_)])
        return graph.model()
