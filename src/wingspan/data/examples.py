"""What a schema is told, and the examples that it reads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from wingspan.arrays import Batch, Index, Inputs
from wingspan.data.intervals import Intervals
from wingspan.data.roles import Roles
from wingspan.data.store import subset
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.notation import Notation

# A path, a DataFrame, an array, or a list or dict of records, files or arrays.
Data = str | os.PathLike[str] | ArrayLike | Sequence[object] | Mapping[str, object]


@dataclass(frozen=True)
class Brief:
    """What the user has said about the training data."""

    reading: ReadOptions
    notation: Notation
    targets: Sequence[str]
    roles: Roles
    layout: Sequence[str]  # The columns of the data itself, without any that were passed apart.
    withheld: Mapping[str, str]  # The columns that are not to be learned from, with the reasons.
    types: Mapping[str, str]
    sequence: str | None
    window: int | None
    horizon: int | None
    size: int | None
    known: Sequence[str] = ()  # In a forecast, the columns whose future values are known.
    labels: Intervals | None = None
    unlabelled: str | None = None  # The class of the time that has no label, if the user gave one.


@dataclass(frozen=True)
class Request:
    """How to read new data."""

    options: ReadOptions = field(default_factory=ReadOptions)
    scoring: bool = False  # Whether its labels are wanted.
    relabel: Mapping[str, str] = field(default_factory=dict)  # The model's name for each label.
    may_open: bool = True  # Whether the files that it names may be read.
    warns_by_row: bool = False  # Whether the caller asks the schema for each row's own warnings.
    outputs: Sequence[Path] = ()  # These are about to be written, and so must not be among them.
    labels: Intervals | None = None  # Labels that are given apart from the data.
    unlabelled: str | None = None  # The class of the time that has no label.


@dataclass(frozen=True)
class Examples:
    """A model's inputs, and a table with a row for each example: its label, group and so on."""

    inputs: Inputs
    table: Table
    notation: Notation

    @property
    def x(self) -> Batch:
        return self.inputs["x"]

    def take(self, rows: Index) -> Self:
        if len(rows) == len(self.table):
            return self
        inputs = {name: subset(batch, rows) for name, batch in self.inputs.items()}
        return replace(self, inputs=inputs, table=self.table.take(rows))
