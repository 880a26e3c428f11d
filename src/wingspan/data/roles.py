"""Columns that describe rows rather than predict them: group, time and weight."""

from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError


@dataclass(frozen=True)
class Roles:
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    def weights(self, table: Table, notation: Notation) -> Floats | None:
        """Return the weights with a mean of one, so that their unit does not act as a penalty."""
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
