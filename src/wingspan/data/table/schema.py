"""What a model expects of a table, and how its columns become a matrix of numbers.

A number stays a number, a category becomes its position in a list of levels, and a date becomes
several parts. Free text becomes its length and slots that hold the codes of its n-grams. A missing
value, an unknown level or an empty slot is NaN. Codes are only names: fills, scales and which
levels or n-grams matter are learned by each candidate, inside its fold.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from wingspan.arrays import Batch, Floats, Index, Inputs
from wingspan.data.collection import Collection, Part, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.listed import folder_of
from wingspan.data.schema import Learned, Schema
from wingspan.data.table.cells import IN_MEMORY, ReadOptions, Table
from wingspan.data.table.column import Column
from wingspan.data.table.dates import PARTS, is_in_utc
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.file_columns import input_name, is_blank, paths_in
from wingspan.data.table.frames import is_series
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Habits, Notation, Readings
from wingspan.data.table.numbers import find_missing
from wingspan.data.table.read import read_chunks
from wingspan.data.table.text import FRAGMENT, text_spans
from wingspan.data.table.vectors import read_vectors
from wingspan.errors import DataError, collected_warnings, counted, listing, warn

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

_MOST_CELLS = 4_000_000  # This bounds a chunk's matrix, which text makes far wider than it.
_FILE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|parquet|jsonl?|xlsx?|ods|arff|feather|gz|zip)$")
_TABLE_NAME = re.compile(
    r"(?i)\.(csv|tsv|parquet|jsonl)(\.gz)?$|="
)  # A part of a table in a folder.


@dataclass(frozen=True)
class TableSchema(Schema):
    """The columns that a model expects of a table. Its one input is their matrix."""

    columns: Sequence[Column]  # In the order of the matrix.
    left_out: Mapping[str, str]  # The reason why each of these columns is not used.
    layout: Sequence[str]  # Every column of the training table, in its order.
    targets: Sequence[str]
    named: bool
    habits: Habits
    encoders: Sequence[ColumnEncoder] = ()
    kind: Literal["table"] = field(default="table", kw_only=True)

    @property
    def expected(self) -> Expected:
        return Expected(self.layout, not self.named, self.habits.encoding)

    @property
    def input_columns(self) -> Sequence[Column]:
        return self.columns

    @property
    def feature_types(self) -> list[str]:
        encoded = (each.feature_type for each, _, _ in self.encoded() for _ in range(each.width))
        return [*super().feature_types, *encoded]

    @property
    def owners(self) -> Index:
        names = [column.name for column in self.columns]
        encoded = (np.full(each.width, names.index(name)) for each, name, _ in self.encoded())
        return np.concatenate([super().owners, *encoded])

    def encoded(self) -> list[tuple[ColumnEncoder, str, slice]]:
        start, found = sum(len(column.feature_types) for column in self.columns), []
        for encoder in self.encoders:
            for name in encoder.columns:
                found.append((encoder, name, slice(start, start := start + encoder.width)))
        return found

    def open(self, threads: int) -> None:
        for encoder in self.encoders:
            encoder.open(threads)

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        from wingspan.data.table.infer import learn_table

        return learn_table(found, brief)

    def blank(self) -> Inputs:
        x = np.full((1, len(self.feature_types)), np.nan)
        for encoder, _, span in self.encoded():
            x[:, span] = encoder.fill or encoder.of_texts(pa.array([""], pa.large_string()))
        return {"x": x}

    def encode_one(self, data: object) -> Inputs | None:
        if self.is_text(data):
            data = {self.columns[0].name: data}
        elif isinstance(data, str | os.PathLike):
            return None
        rows, inputs = self.encode_each([data])
        return inputs if len(rows) else None

    def encode_each(self, records: Sequence[object]) -> tuple[Index, Inputs]:
        from wingspan.data.table.row import encode_rows

        rows, x = encode_rows(self, records)
        return rows, {"x": x}

    def record(self, x: Batch, table: Table | None, row: int) -> dict[str, object]:
        if table is None or any(each.length or each.type == "file" for each in self.columns):
            return {}
        values = np.asarray(x[row : row + 1])[0, np.unique(self.owners, return_index=True)[1]]
        cells: dict[str, object] = {}
        for column, value in zip(self.columns, values.tolist(), strict=True):
            if column.type == "text":
                cells[column.name] = table[row : row + 1].strings(column.name)[0].as_py()
            elif column.type == "category":
                cells[column.name] = None if np.isnan(value) else column.levels[int(value)]
            else:  # Its parts do not give a date back, and any date takes as long.
                cells[column.name] = "2020-01-01" if column.type == "date" else value
        return cells

    def is_text(self, data: object) -> bool:
        """Say whether `data` is a text for a model of one text column, and not a file's name."""
        if not isinstance(data, str) or [c.type for c in self.columns] != ["text"]:
            return False
        with suppress(OSError, ValueError):  # Most texts are no possible path.
            parts = (_TABLE_NAME.search(part.name) for part in Path(data).glob("*"))
            if any(map(str.isalnum, data)) and (Path(data).is_file() or any(parts)):
                return False
        return not _FILE_NAME.search(data)

    @property
    def batch_rows(self) -> int:
        """The rows in a batch, which are few if a text spreads over thousands of columns."""
        return 64 if any(column.slots for column in self.columns) else 1024

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        from wingspan.data.table.export import add_table

        return {"x": add_table(draft, self)}

    def add_row(self, draft: "Draft") -> str:
        from wingspan.data.table.export_row import add_row

        return add_row(draft, self)

    def describe(self) -> list[tuple[str, str]]:
        uses = {name: f"left out: {reason}" for name, reason in self.left_out.items()}
        uses |= dict.fromkeys(self.targets, "target")
        for column in self.columns:
            detail = column.unit or ", ".join(column.parts).replace("_", " ")
            if column.length:
                detail = f"a list of {column.length:,}"
            if column.levels:
                detail = counted(len(column.levels), "n-gram" if column.slots else "level")
            names = [each.name for each, name, _ in self.encoded() if name == column.name]
            detail = "; ".join(filter(None, [detail, *names]))
            what = column.media or column.type
            uses[column.name] = f"{what} ({detail})" if detail else what
        return [(name, uses[name]) for name in self.layout]

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        notation = Notation(request.options, self.habits)
        data = {self.columns[0].name: data} if self.is_text(data) else data
        warned: set[tuple[str, str]] = set()
        for table, parsed in self._pieces(data, request, notation):
            x, unknown = self.encode(table, parsed)
            for key, message in self._doubts(table, x, {} if request.warns_by_row else unknown):
                if key not in warned:
                    warned.add(key)
                    warn(message)
            yield Examples(self._with_encoded(x, table, data, request), table, notation)

    def _with_encoded(self, x: Floats, table: Table, data: Any, request: Request) -> Inputs:
        """Add the encoders' features. Until there are encoders, the paths are inputs."""
        names = [column.name for column in self.columns if column.type == "file"]
        if not request.may_open and (named := [n for n in names if not is_blank(table, n).all()]):
            raise DataError(
                f"{listing(named)} names files, which are not opened here. Use `predict`."
            )
        source = Path(data) if isinstance(data, str | os.PathLike) else None
        paths = {name: paths_in(table, name, folder_of(table, name, source)) for name in names}
        if not self.encoders:
            return {"x": x} | {input_name(name): each for name, each in paths.items()}
        features = (
            each.of_files(paths[name], request) if each.kind else each.of_texts(table.strings(name))
            for each, name, _ in self.encoded()
        )
        return {"x": np.hstack([x, *features])}

    def _doubts(
        self, table: Table, x: Floats, unknown: Mapping[str, list[str]]
    ) -> Iterator[tuple[tuple[str, str], str]]:
        """Yield the warnings about a chunk, each under a key by which it is given only once."""
        for name, values in unknown.items():
            yield (name, "unknown"), self._of_unknown(name, values)
        for name in (column.name for column in self.columns if column.is_zoned):
            if is_in_utc(table.columns[name]):
                doubt = "is in UTC, but was in a local time zone in training"
                remedy = "Its hours and days are read as written, so convert it to that zone."
                yield (name, "zone"), f"Column {name!r} {doubt}. {remedy}"
        for name, message in self.cut_texts(x):
            yield (name, "length"), message

    def _of_unknown(self, name: str, values: Sequence[str]) -> str:
        is_encoded = any(name == column for _, column, _ in self.encoded())
        doubt = "has values that training saw once or never"
        reading = "read by their words alone" if is_encoded else "read as unknown"
        return f"Column {name!r} {doubt}, {reading}: {listing(values, 3)}."

    def row_warnings(self, table: Table) -> Iterator[tuple[int, str]]:
        for column in (each for each in self.columns if each.type == "category"):
            if unknown := set(column.codes(table)[1]):
                cells = enumerate(table.texts(column.name))
                yield from (
                    (i, self._of_unknown(column.name, [t])) for i, t in cells if t in unknown
                )

    def cut_texts(self, x: Floats) -> Iterator[tuple[str, str]]:
        """Yield each column in which many texts have more words than slots, with a message."""
        texts = [column for column in self.columns if column.slots]
        for column, span in zip(
            texts, text_spans(self.feature_types) if texts else (), strict=True
        ):
            last = x[:, span.stop - 1]
            codes = last[~np.isnan(last)].astype(np.intp).tolist()
            ngrams = (column.levels[code] for code in codes)
            if sum(" " not in each and each[0] != FRAGMENT for each in ngrams) > 0.05 * len(x):
                kept = f"only their {column.slots:,} commonest words are read"
                yield column.name, f"Column {column.name!r} has texts so long that {kept}."

    def encode(
        self, table: Table, parsed: Mapping[str, Floats]
    ) -> tuple[Floats, dict[str, list[str]]]:
        """Return the columns' own features and the unknown levels, given the result of `parse`."""
        features, unknown = [], {}
        for column in self.columns:
            if column.type == "category":
                codes, unknown[column.name] = column.codes(table)
                features.append(codes)
            elif column.type == "text":
                features.append(column.ngrams(table.strings(column.name)))
            elif column.type == "file":
                features.append(np.where(is_blank(table, column.name), np.nan, 1))
            elif column.type == "date":
                features.extend(PARTS[part](parsed[column.name]) for part in column.parts)
            else:
                features.append(parsed[column.name])
        return np.column_stack(features), {name: new for name, new in unknown.items() if new}

    def _pieces(
        self, data: Any, request: Request, notation: Notation
    ) -> Iterator[tuple[Table, dict[str, Floats]]]:
        size = 1 + _MOST_CELLS // len(self.feature_types)

        def whole_file() -> Iterator[Readings]:
            tables = self._tables(data, request)
            while True:
                with collected_warnings():  # The first pass gives them too.
                    table = next(tables, None)
                if table is None:
                    return
                yield self._readings(table, notation)

        for table, following in pairwise(chain(self._tables(data, request), [None])):
            assert table is not None
            readings = self._readings(table, notation)
            parsed = notation.settle(
                table, readings, whole_file if following else None
            ) | self._lists(table)
            for start in range(0, len(table), size):
                rows = slice(start, start + size)
                piece = table if len(table) <= size else table[rows]
                yield piece, {name: values[rows] for name, values in parsed.items()}

    def _tables(self, data: Any, request: Request) -> Iterator[Table]:
        is_file = isinstance(data, str | os.PathLike)
        if isinstance(data, Part) or (is_file and str(data).lower().endswith((".npz", ".npy"))):
            found = collect_new(data, self.kind, request, Expected())
            whole = found.labelled_as(self.targets)
            inputs = {
                name: column for name, column in whole.columns.items() if name.startswith("column")
            }
            aligned = self.align(replace(whole, columns=inputs), may_use_positions=True)
            yield replace(whole, columns={**whole.columns, **aligned.columns})
            return
        data = [dict(data) if is_series(data) else data] if self._is_one_row(data) else data
        for chunk in read_chunks(data, request.options, self.expected):
            yield self.align(chunk, self.may_use_positions(data, request.options))

    def _is_one_row(self, data: Any) -> bool:
        """Say whether a flat sequence, or a mapping with lists in it, is one row."""
        if isinstance(data, dict):
            lists = (data.get(column.name) for column in self.columns if column.length)
            return any(np.ndim(cell) == 1 and np.isscalar(next(iter(cell), None)) for cell in lists)  # type: ignore[arg-type]
        if is_series(data):
            return len(self.columns) > 1 or str(self.columns[0].name) in data.index
        is_flat = isinstance(data, np.ndarray | list) and len(data) and np.isscalar(data[0])
        return bool(is_flat) and len(self.columns) > 1

    def may_use_positions(self, data: Any, options: ReadOptions) -> bool:
        """Say whether columns may match by position. For a file, that may need --no-header."""
        return not (self.named and isinstance(data, str | os.PathLike)) or options.header is False

    def parse(self, table: Table, notation: Notation) -> dict[str, Floats]:
        """Return the values of the columns of numbers and dates."""
        return notation.settle(table, self._readings(table, notation)) | self._lists(table)

    def _readings(self, table: Table, notation: Notation) -> Readings:
        return {
            column.name: notation.dates(table, column.name, True, column.calendar)
            if column.type == "date"
            else notation.numbers(table, column.name, column.unit)
            for column in self.columns
            if column.type in ("number", "date") and not column.length
        }

    def _lists(self, table: Table) -> dict[str, Floats]:
        return {c.name: read_vectors(table, c.name, c.length) for c in self.columns if c.length}

    def align(self, table: Table, may_use_positions: bool) -> Table:
        """Return the table with its columns also under their training names."""
        by_name = table.named and (self.named or any(map(table.find, self.layout)))
        found = {name: table.find(name) for name in self.layout} if by_name else {}
        if not by_name:
            if not may_use_positions:
                raise DataError(
                    f"{table.source} has no header naming the model's columns "
                    f"({listing(self.layout)}). Add one or, if it holds these columns in this "
                    "order, pass --no-header."
                )
            found = dict(zip(self._positions(table), table.columns, strict=False))
        used = {column.name for column in self.columns}
        if missing := [name for name in self.layout if name in used and not found.get(name)]:
            raise DataError(
                f"{table.source} lacks {counted(len(missing), 'column')} that the model needs: "
                f"{listing(missing)}. A column that is present may be left blank."
            )
        matched = {name: table.columns[other] for name, other in found.items() if other}
        return replace(table, columns={**table.columns, **matched} if table.named else matched)

    def _positions(self, table: Table) -> Sequence[str]:
        """Return the training names of columns that only have positions."""
        inputs = [name for name in self.layout if name not in self.targets]
        width = len(table.columns)
        if width == len(self.layout) + 1 and find_missing([*table.columns.values()][-1]).all():
            width -= 1  # A separator at the end of each row.
        # In an array, a column too many is as likely to be an id as the target.
        may_have_target = table.source != IN_MEMORY
        if width != len(inputs) and not (may_have_target and width == len(self.layout)):
            raise DataError(
                f"{table.source} has {counted(width, 'column')}, matched by position, where the "
                f"model expects {len(inputs)}"
                + (f", or {len(self.layout)} with the target." if may_have_target else ".")
            )
        return inputs if width == len(inputs) else self.layout
