"""More than two classes: one joint model, or two-class models against the rest or each other."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingspan.errors import OptionError
from wingspan.graph import Graph
from wingspan.linear._base import NEVER
from wingspan.linear._check import renumber
from wingspan.linear._losses import LabelledDesign
from wingspan.linear._types import Floats, Ints

_MOST_PAIRED = 500  # One versus one needs a model for each pair of at most this many classes.


class Subproblem(NamedTuple):
    """Describe one of the problems that a multiclass strategy solves."""

    codes: Ints  # Each class's label in it; -1 for a class that it leaves out.
    present: NDArray[np.bool_]  # Which of its labels have any weight.

    @property
    def solvable(self) -> bool:
        return bool(self.present.sum() >= 2)

    def task(self, whole: LabelledDesign, rows: Ints | None = None) -> LabelledDesign:
        """Return the problem on `rows`, less the classes that it leaves out or has never met."""
        if rows is None and self.present.all() and len(self.present) == whole.n_classes:
            return whole
        used = self.present[self.codes] & (self.codes >= 0)
        codes = np.where(used, self.codes, np.intp(-1))
        codes[used] = renumber(codes[used], self.present)
        same = np.array_equal(codes, np.arange(len(codes)))
        labels = whole.labels if same else codes.clip(0)[whole.labels]
        task = replace(whole, labels=labels, n_classes=int(self.present.sum()))
        if rows is None and used.all():
            return task
        weight = whole.weight if used.all() else np.where(used[whole.labels], whole.weight, 0.0)
        repeats = 1 if rows is None else np.bincount(rows, minlength=len(weight))
        task = replace(task, weight=weight * repeats)
        kept = np.flatnonzero(task.weight)
        # Where most rows stay, skipping the others by weight costs little time and no memory.
        return task.take(kept) if 0 < 2 * len(kept) < len(task.weight) else task

    def widen(self, params: Floats) -> Floats:
        """Return parameters for all its labels. Those with no weight are never predicted."""
        if self.present.all():
            return params
        if len(self.present) == 2:
            params[-1] = NEVER if self.present[1] else -NEVER if self.present[0] else 0.0
            return params
        full = np.zeros((len(params), len(self.present)))
        full[:, self.present] = params * [-0.5, 0.5] if params.shape[1] == 1 else params
        full[-1, ~self.present] = -NEVER  # The others sum to zero, so the largest is above it.
        return full


def count_outputs(strategy: str, classes: int) -> int:
    if strategy != "ovo":
        return 1 if classes == 2 else classes
    if classes > _MOST_PAIRED:
        raise OptionError(f"{classes:,} classes are too many for multi_class='ovo': use 'ovr'.")
    return classes * (classes - 1) // 2


def parts(strategy: str, present: NDArray[np.bool_]) -> Iterator[Subproblem]:
    """Yield the problems in the order of the rows of `coef_`, given the classes with weight."""
    classes = np.arange(len(present))
    if strategy == "joint" or len(classes) == 2:
        yield Subproblem(classes, present)
    elif strategy == "ovr":
        for k in classes:
            yield Subproblem((classes == k).astype(np.int8), np.array([True, present[k]]))
    else:
        for first, second in combinations(classes, 2):
            codes = np.full(len(classes), -1, np.int8)
            codes[[first, second]] = 0, 1
            yield Subproblem(codes, present[[first, second]])


def contests(n_classes: int) -> tuple[Ints, Floats]:
    """Return the columns of each class's one-versus-one scores, and the signs that favour it."""
    first, second = np.triu_indices(n_classes, 1)
    columns = np.array([np.flatnonzero((first == k) | (second == k)) for k in range(n_classes)])
    return columns, np.where(second[columns] == np.arange(n_classes)[:, None], 1.0, -1.0)


def votes(scores: Floats, n_classes: int) -> Floats:
    """Count the contests won, and add a share of the total lead that can only break ties."""
    columns, signs = contests(n_classes)
    lead = scores[:, columns] * signs  # (rows, classes, opponents)
    whole = lead.sum(axis=2)
    return np.asarray((np.sign(lead) + 1).sum(axis=2) / 2 + whole / (3 * (np.abs(whole) + 1)))


def lead_graph(graph: Graph, scores: str, n_classes: int) -> str:
    columns, signs = contests(n_classes)
    return graph.op("Mul", graph.op("Gather", scores, columns.astype(np.int64), axis=1), signs)


def votes_graph(graph: Graph, scores: str, n_classes: int) -> str:
    lead, axis = lead_graph(graph, scores, n_classes), np.array([2], np.int64)
    balance = graph.op("ReduceSum", graph.op("Sign", lead), axis, keepdims=0)
    won = graph.op("Mul", graph.op("Add", balance, n_classes - 1.0), 0.5)
    whole = graph.op("ReduceSum", lead, axis, keepdims=0)
    bound = graph.op("Mul", graph.op("Add", graph.op("Abs", whole), 1.0), 3.0)
    return graph.op("Add", won, graph.op("Div", whole, bound))
