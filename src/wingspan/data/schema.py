"""What every kind's schema can do: learn how data is laid out, and encode more of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wingspan.arrays import Batch, Floats, Index, Inputs
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.kinds import KINDS
from wingspan.data.roles import Roles
from wingspan.data.table.cells import Table
from wingspan.errors import NotPortableError

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.data.table.cells import Table
    from wingspan.data.table.column import Column
    from wingspan.data.table.encoders import ColumnEncoder


class Learned(NamedTuple):
    """A new schema, the training examples under it, and the roles that bind their splits."""

    schema: "Schema"
    examples: Examples
    roles: Roles


class Preview(NamedTuple):
    """What the report shows of one example."""

    pictures: Sequence[np.ndarray] = ()  # Each has the shape (height, width, channels).
    traces: np.ndarray | None = None  # This has the shape (time, channels).
    caption: str = ""  # A sentence that says how to read such previews.


@dataclass(frozen=True)
class Schema(ABC):
    """The map from one kind of data to a model's named inputs.

    A subclass is a frozen dataclass. Its fields are saved in the manifest, and are checked against
    their annotations when a model is loaded.
    """

    kind: str = field(default="", kw_only=True)  # Its name in `KINDS`.

    @classmethod
    @abstractmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        """Work out the schema of the training data, and encode that data."""

    @abstractmethod
    def read(self, data: object, request: Request) -> Iterator[Examples]:
        """Encode new data, in chunks. Files are opened only if the request allows it."""

    @abstractmethod
    def blank(self) -> Inputs:
        """Return the inputs for one example that holds nothing."""

    @abstractmethod
    def describe(self) -> list[tuple[str, str]]:
        """List what the user gives, each with what the model makes of it."""

    @abstractmethod
    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        """Add an exported graph's inputs, and return the value of each of the model's own."""

    def encode_each(self, records: Sequence[object]) -> tuple[Index, Inputs]:
        """Return the positions of the records that `encode_one` would take, and their inputs."""
        return np.empty(0, np.intp), {}

    def row_warnings(self, table: Table) -> Iterator[tuple[int, str]]:
        """Yield the warnings that `read` holds back under `warns_by_row`, each with its row."""
        return iter(())

    def add_row(self, draft: "Draft") -> str:
        """Add one input, `row`, that holds an example as numbers, and return `x` for it."""
        raise NotPortableError("Its input is no row of numbers.", "Export it to a .onnx file.")

    def is_text(self, data: object) -> bool:
        """Say whether `data` is a string to answer for, and not the name of a file."""
        return False

    def encode_one(self, data: object) -> Inputs | None:
        """Encode a single plain record more quickly than `read` would, or else return None."""
        return None

    def record(self, x: Batch, table: "Table | None", row: int) -> dict[str, object]:
        """Return a training example as plain values for `predict`, or nothing if it has none."""
        return {}

    @property
    def batch_rows(self) -> int:
        """How many examples a graph is given at once, which bounds its memory."""
        return 32 if self.blank()["x"].size <= 2**15 else 8

    @property
    def noun(self) -> str:
        return "sample" if self.labels_each_sample else KINDS[self.kind].noun

    @property
    def labels_each_sample(self) -> bool:
        """Whether the examples are neighbouring samples of recordings."""
        return False

    @property
    def input_columns(self) -> Sequence["Column"]:
        """The user's columns that `x` holds along its last axis, if it holds any."""
        return ()

    @property
    def feature_types(self) -> list[str]:
        """Whether each feature of those columns is a number, a category, a cycle or text."""
        return [each for column in self.input_columns for each in column.feature_types]

    @property
    def owners(self) -> Index:
        """For each feature, the position among `input_columns` of the column that it comes from."""
        widths = [len(column.feature_types) for column in self.input_columns]
        return np.repeat(np.arange(len(widths)), widths)

    def encoded(self) -> "list[tuple[ColumnEncoder, str, slice]]":
        """List each encoder that it holds with each of its columns, and their features' span."""
        return []

    def open(self, threads: int) -> None:  # noqa: B027  Few schemas have anything to load.
        """Load any graphs of its own, to run on that many threads, or with 0 on every core."""

    def for_encoder(self, x: Batch) -> Batch:
        """Return examples as one array for an encoder, where they are the cells of a table."""
        return x

    def add_encoder_input(self, draft: "Draft") -> str:
        """Add an exported graph's input for such cells, and return `for_encoder` of it."""
        return self.add_inputs(draft)["x"]

    @property
    def baseline_rule(self) -> str:
        return "constant"

    def baseline(self, x: Batch) -> Floats | None:
        """Return the prediction that a model has to beat, if it is not the constant one."""
        return None

    def separation(self, is_grouped: bool) -> float:
        """Return the time that must lie between training samples and validation samples."""
        return 0

    def preview(self, x: Batch, row: int) -> Preview:
        return Preview()
