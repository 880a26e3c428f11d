"""Columns that describe rows rather than predict them: group, time and weight."""

import logging
from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.cells import POSITION, Table
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import canonical
from wingspan.errors import DataError
from wingspan.evaluation.dependence import Dependence, dense

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    def dependence(self, table: Table, notation: Notation) -> Dependence:
        groups = times = None
        if self.group:
            index, texts = table.levels(self.group)
            groups = dense(np.array([canonical(text) for text in texts], dtype=object))[index]
            if "" in texts:
                log.info(f"Rows with a blank {self.group!r} count as one group.")
        if self.time:
            times = notation.times(table, self.time)
        order = np.asarray(table.columns[POSITION]) if POSITION in table.columns else None
        return Dependence(len(table), groups, times, order)

    def weights(self, table: Table, notation: Notation) -> Floats | None:
        """Scaled to a mean of one, so that their unit does not act as a penalty."""
        if not self.weight:
            return None
        values = self.written_weights(table, notation)
        if not values.any():
            raise DataError(f"{table.source}: every weight in {self.weight!r} is zero.")
        return np.asarray(values / values.mean())

    def written_weights(self, table: Table, notation: Notation) -> Floats:
        if not (self.weight and len(table)):
            return np.ones(len(table))
        name = self.weight
        values = notation.settle(table, {name: notation.numbers(table, name)})[name]
        if not (values >= 0).all():
            raise table.fault(name, int(np.argmin(values >= 0)), "is not a weight of 0 or more.")
        return values
