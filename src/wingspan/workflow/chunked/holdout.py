"""The split rule, carried from the folds of a sample to all rows of its table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from wingspan.arrays import Floats
from wingspan.data.roles import Roles
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import canonical
from wingspan.evaluation.copies import Hashes, row_hashes
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.workflow.chunked.survey import Sample
from wingspan.workflow.problem import Problem

_MANY_GROUPS = 200  # With fewer, a single fold's score depends too much on which it got.


@dataclass(frozen=True)
class Holdout:
    """A fold learns from every row that shares no key with its validation rows and is not later.

    The key is a row's group; or else its content, so that no copy of a validation row is learned
    from; or, where chance makes rows alike, its draw.
    """

    roles: Roles
    by_content: bool
    time_is_date: bool
    barred: tuple[Hashes, ...] = ()  # For each fold, in order.
    latest: tuple[float, ...] = ()

    @classmethod
    def plan(
        cls, problem: Problem, rate: float, count: int, seed: int, notation: Notation
    ) -> tuple[Self, list[Fold]]:
        """The rule, and the folds of the sample under it. Only rows drawn at random are scored."""
        sample, roles, dependence = problem.table, problem.roles, problem.dependence
        assert isinstance(sample, Sample)
        is_distinct = len(np.unique(row_hashes(problem.matrix))) == len(sample)
        is_date = bool(roles.time and notation.is_date(sample, roles.time))
        rule = cls(roles, is_distinct or dependence.groups is not None, is_date)

        drawn = np.flatnonzero(sample.draws < rate)
        keys = rule._keys(sample, problem.matrix, sample.draws)
        folds = make_folds(dependence.take(drawn), problem.strata(drawn), count, seed)
        folds = folds if roles.group and len(np.unique(keys)) < _MANY_GROUPS else folds[:1]
        times = np.zeros(len(sample)) if dependence.times is None else dependence.times
        rule = replace(
            rule,
            barred=tuple(np.unique(keys[drawn[valid]]) for _, valid in folds),
            latest=tuple(times[drawn[train]].max() for train, _ in folds),
        )
        trains = rule._trains(keys, times)
        pairs = [(np.flatnonzero(trains[k]), drawn[valid]) for k, (_, valid) in enumerate(folds)]
        return rule, pairs

    def trains(self, table: Table, x: Floats, draws: Floats, notation: Notation) -> np.ndarray:
        """Of shape (folds + 1, rows): whether each fold, and the final fit, learns a row."""
        clock = self.roles.time
        times = notation.times(table, clock, self.time_is_date) if clock else np.zeros(len(x))
        return self._trains(self._keys(table, x, draws), times)

    def _trains(self, keys: Hashes, times: Floats) -> np.ndarray:
        sides = [
            (barred[np.searchsorted(barred[:-1], keys)] != keys) & (times <= latest)
            for barred, latest in zip(self.barred, self.latest, strict=True)
        ]
        return np.array([*sides, np.ones(len(keys), bool)])

    def _keys(self, table: Table, x: Floats, draws: Floats) -> Hashes:
        if self.roles.group:
            index, texts = table.levels(self.roles.group)
            names = np.array([canonical(text) for text in texts], dtype=object)
            return np.asarray(pd.util.hash_array(names)[index])
        return row_hashes(x) if self.by_content and not self.roles.time else draws.view(np.uint64)
