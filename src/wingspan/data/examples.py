"""What every kind of data is read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wingspan.data.notation import Notation
from wingspan.data.table import ReadOptions, Table


@dataclass(frozen=True)
class Request:
    """How to read new data."""

    options: ReadOptions = field(default_factory=ReadOptions)
    relabel: Mapping[str, str] = field(default_factory=dict)  # To the model's spelling.


@dataclass(frozen=True)
class Examples:
    """Model inputs, and a table with a row for each: its label, group, time and so on."""

    x: Any  # An array whose first axis is the example.
    table: Table
    notation: Notation
