"""What every kind of data is read into, and what every kind's schema can do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.notation import Notation


@dataclass(frozen=True)
class Request:
    """How to read new data."""

    options: ReadOptions = field(default_factory=ReadOptions)
    scoring: bool = False  # Whether its labels are wanted.
    relabel: Mapping[str, str] = field(default_factory=dict)  # To the model's spelling.


@dataclass(frozen=True)
class Examples:
    """Model inputs, and a table with a row for each: its label, group, time and so on."""

    x: Any  # An array whose first axis is the example, or a timeline.
    table: Table
    notation: Notation
    baseline: np.ndarray | None = None  # A prediction to compare with, if not the constant one.


class AnySchema(Protocol):
    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        """New data as the model's inputs, in chunks."""

    def blank(self) -> Any:
        """The inputs for one example that holds nothing."""

    def describe(self) -> list[tuple[str, str]]:
        """Each input, with what the model makes of it."""

    def to_json(self) -> dict[str, Any]: ...
