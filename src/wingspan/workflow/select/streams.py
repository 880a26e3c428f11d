"""Blending temporal candidates, whose answers are mixed at every frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline
from wingspan.graph import Graph
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.select.ensemble import Blend, OutOfFold

_LEAST_SHARE = 0.1  # A lighter member is not worth its cost at every frame.
_ROUNDS = 200
_ENOUGH_WINDOWS = 200  # So many are enough to choose by, however few folds they fill.


@dataclass(frozen=True)
class Mixture(Blend):
    """A weighted mean of probabilities.

    A long clip's prediction is a mean of answers, and only a mean can be taken before that or after
    it with the same result. So the blend that is scored is the one that streams.
    """

    def apply(self, predictions: Floats) -> Floats:
        return np.tensordot(self.weights, predictions, 1)

    def add(self, graph: Graph, members: Sequence[str]) -> str:
        terms = zip(members, self.weights.tolist(), strict=True)
        return graph.op("Sum", *(graph.op("Mul", *term) for term in terms))


class OutOfFoldClips(OutOfFold):
    def learn(self, places: Index | None = None) -> Blend:
        """Find the likeliest mixture by expectation maximisation, with one more row for each."""
        few = self if places is None else self.take(places)
        problem, mass = self.runner.problem, few._mass / few._mass.mean()
        likelihoods = few.predictions[:, np.arange(len(few.rows)), problem.y[few.rows]] + 1e-12
        weights = np.full(len(likelihoods), 1 / len(likelihoods))
        for done in range(_ROUNDS):
            if done == _ROUNDS // 2:
                weights[weights < min(_LEAST_SHARE, weights.max())] = 0
            weights = weights * (likelihoods @ (mass / (weights @ likelihoods))) + (weights > 0)
            weights /= weights.sum()
        return Mixture(weights, problem.constant(few.rows), problem.task)


def out_of_fold(problem: Problem) -> type[OutOfFold]:
    """Return the class that learns a blend for this problem."""
    x, schema = problem.x, problem.schema
    if isinstance(x, Timeline) and isinstance(schema, TemporalSchema) and problem.task.class_names:
        return OutOfFoldClips if (x.last - x.first).max() >= schema.window else OutOfFold
    return OutOfFold


def is_thin(runner: FoldRunner, depth: int, deepest: int) -> bool:
    """Say whether that many folds of recordings are too few to choose by, where some ran more."""
    x, schema = runner.problem.x, runner.problem.schema
    if not (isinstance(x, Timeline) and isinstance(schema, TemporalSchema)) or 2 * depth >= deepest:
        return False
    examples = sum(len(valid) for _, valid in runner.folds[:depth])
    return examples < _ENOUGH_WINDOWS * (1 if x.has_clips else schema.window)
