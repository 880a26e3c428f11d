"""Renaming the labels of training data, as `fit --relabel` asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from wingspan.data.table.cells import Table
from wingspan.errors import listing, warn


@dataclass(frozen=True)
class Relabelling:
    targets: Sequence[str]
    labels: Mapping[str, str]  # The new label for each old one.

    @classmethod
    def of_training(cls, targets: Sequence[str], labels: Mapping[str, str], has_test: bool) -> Self:
        """Return the part of `--relabel` that is meant for the training data.

        Beside test data, labels that are swapped or shifted translate its codes to the model's.
        """
        is_translation = has_test and not labels.keys().isdisjoint(labels.values())
        return cls(targets, {} if is_translation else labels)

    def applied_to(self, table: Table) -> Table:
        columns = dict(table.columns)
        for name in self.targets if self.labels else ():
            codes, texts = table.levels(name)
            if not self.labels.keys().isdisjoint(texts):
                renamed = [self.labels.get(text, text) for text in texts]
                columns[name] = pa.array(renamed, pa.large_string()).take(codes)
        return replace(table, columns=columns)

    def check_used(self, table: Table) -> None:
        """Warn of old labels that no row has."""
        names = self.targets if self.labels else ()
        present = {text for name in names for text in table.levels(name)[1]}
        if unused := [label for label in self.labels if label not in present]:
            warn(f"--relabel: no row of {table.source} has the label {listing(unused)}.")
