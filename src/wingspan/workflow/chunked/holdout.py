"""The split rule, carried from the folds of a sample to all rows of its table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from wingspan.arrays import Floats
from wingspan.data.roles import Roles
from wingspan.data.table.cells import Table
from wingspan.data.table.column import canonical
from wingspan.data.table.notation import Notation
from wingspan.evaluation.copies import Hashes, row_hashes
from wingspan.evaluation.splits import Fold, make_folds
from wingspan.evaluation.suspects import undated_first
from wingspan.workflow.chunked.survey import Sample
from wingspan.workflow.problem import Problem
from wingspan.workflow.splitting import split_columns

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
    group: str | None  # The columns that bind the split, whether the user or `auto` named them.
    clock: str | None
    files: tuple[str, ...] = ()  # The table's files in order, if the rows are split by their order.
    barred: tuple[Hashes, ...] = ()  # The keys of each fold's validation rows, sorted.
    latest: tuple[float, ...] = ()

    @classmethod
    def plan(
        cls,
        problem: Problem,
        rate: float,
        count: int,
        seed: int,
        notation: Notation,
        files: Sequence[str],
    ) -> tuple[Self, list[Fold]]:
        """Return the rule and the sample's folds under it. Only rows drawn at random are scored."""
        sample, roles, dependence = problem.table, problem.roles, problem.dependence
        assert isinstance(sample, Sample)
        is_distinct = len(np.unique(row_hashes(problem.matrix))) == len(sample)
        group, clock = split_columns(problem)
        is_date = bool(clock and notation.is_date(sample, clock))
        order = tuple(files) if dependence.times is not None and not clock else ()
        rule = cls(
            roles, is_distinct or dependence.groups is not None, is_date, group, clock, order
        )

        drawn = np.flatnonzero(sample.draws < rate)
        keys = rule._keys(sample, problem.matrix, sample.draws)
        folds = make_folds(dependence.take(drawn), problem.strata(drawn), count, seed)
        folds = folds if group and len(np.unique(keys)) < _MANY_GROUPS else folds[:1]
        times = rule._times(sample, notation)
        rule = replace(
            rule,
            barred=tuple(np.unique(keys[drawn[valid]]) for _, valid in folds),
            latest=tuple(times[drawn[train]].max() for train, _ in folds),
        )
        trains = rule._trains(keys, times)
        pairs = [(np.flatnonzero(trains[k]), drawn[valid]) for k, (_, valid) in enumerate(folds)]
        return rule, pairs

    def trains(self, table: Table, x: Floats, draws: Floats, notation: Notation) -> np.ndarray:
        """Mark the rows that each fold, and then the final fit, learns from."""
        return self._trains(self._keys(table, x, draws), self._times(table, notation))

    def _times(self, table: Table, notation: Notation) -> Floats:
        if self.roles.time:
            return notation.times(table, self.roles.time, self.time_is_date)
        if self.clock:  # A column that the user did not name may have blanks.
            read = notation.dates if self.time_is_date else notation.numbers
            readings = {self.clock: read(table, self.clock)}
            return undated_first(notation.settle(table, readings)[self.clock])
        return places(table, self.files) if self.files else np.zeros(len(table))

    def _trains(self, keys: Hashes, times: Floats) -> np.ndarray:
        sides = [
            (barred[np.searchsorted(barred[:-1], keys)] != keys) & (times <= latest)
            for barred, latest in zip(self.barred, self.latest, strict=True)
        ]
        return np.array([*sides, np.ones(len(keys), bool)])

    def _keys(self, table: Table, x: Floats, draws: Floats) -> Hashes:
        if self.group:
            index, texts = table.levels(self.group)
            names = np.array([canonical(text) for text in texts], dtype=object)
            return np.asarray(pd.util.hash_array(names)[index])
        is_ordered = self.clock or self.files
        return row_hashes(x) if self.by_content and not is_ordered else draws.view(np.uint64)


def places(table: Table, files: Sequence[str]) -> Floats:
    """Return a number for each row that rises through each file, and from file to file."""
    rank = {name: i for i, name in enumerate(files)}
    sources = [table.source] if table.files is None else table.files.tolist()
    return np.asarray(2.0**36 * np.array([rank.get(name, 0) for name in sources]) + table.rows)
