"""Encoding single rows of plain Python values, without the cost of building a table.

This decides nothing. Whatever needs a message, or could be read in two ways, is left to
`TableSchema.read`, which gives the same numbers for the rest.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_scalar

from wingspan.arrays import Floats, Index
from wingspan.data.table.column import Column
from wingspan.data.table.dates import PARTS
from wingspan.data.table.numbers import LARGEST, MISSING
from wingspan.data.table.schema import TableSchema

_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?Z?)?")

SURROGATE = re.compile("[\ud800-\udfff]")  # Half of a character, which UTF-8 cannot hold.

Features = Sequence[float] | Floats | None


def encode_rows(schema: TableSchema, records: Sequence[Any]) -> tuple[Index, Floats]:
    """Return the positions of the records that are one row of plain cells, and their matrix."""
    rows, features, texts = [], [], {name: list[str | None]() for _, name, _ in schema.encoded()}
    for row, record in enumerate(records):
        cells = _cells(schema, record)
        own = _own_features(schema, cells)
        if own is not None and all(isinstance(cells[name], str | None) for name in texts):
            rows.append(row)
            features.append(own)
            for name, column in texts.items():
                column.append(cells[name])
    x = np.array(features, np.float64)
    if rows and texts:
        strings = {name: pa.array(column, pa.large_string()) for name, column in texts.items()}
        x = np.hstack([x, *(each.of_texts(strings[name]) for each, name, _ in schema.encoded())])
    return np.array(rows, np.intp), x


def _own_features(schema: TableSchema, cells: Mapping[Any, Any]) -> list[float] | None:
    features = list[float]()
    for column in schema.columns:
        if column.name not in cells or column.length or column.type == "file":
            return None
        value = cells[column.name]
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            value = value.item()
        is_missing = value is None or value is pd.NA or value is pd.NaT
        is_missing = is_missing or (isinstance(value, float) and value != value)
        if isinstance(value, str) and not value.isascii() and SURROGATE.search(value):
            return None
        found = _READERS[column.type](column, "" if is_missing else value)
        if found is None:
            return None
        features.extend(found)
    return features


def _cells(schema: TableSchema, data: Any) -> Mapping[Any, Any]:
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], dict):
        data = data[0]
    if isinstance(data, dict):  # A dict of lists holds columns, and not one row.
        return data if all(map(is_scalar, data.values())) else {}
    if isinstance(data, pd.Series):
        return dict(data.to_dict())
    if isinstance(data, pd.DataFrame) and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.to_numpy(object)[0], strict=True))
    if type(data) is np.ndarray and data.dtype.kind in "fiu":
        names = [name for name in schema.layout if name not in schema.targets]
        if data.shape == (1, len(names)):
            return dict(zip(names, data[0].tolist(), strict=True))
    return {}


def _number(column: Column, value: Any) -> Features:
    if isinstance(value, str):
        return None if value else [np.nan]
    is_plain = isinstance(value, float | int) and abs(value) < LARGEST
    return [value] if is_plain and column.unit != "%" else None


def _category(column: Column, value: Any) -> Features:
    if not isinstance(value, str | int):
        return None
    text = str(value).strip()
    code = column.code(text)
    return [code] if code == code or text.lower() in MISSING else None


def _date(column: Column, value: Any) -> Features:
    if isinstance(value, str):
        if not _ISO.fullmatch(value):
            return None if value else [np.nan] * len(column.parts)
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime):
        return None
    if column.calendar.time == "wall" or not value.tzinfo:
        value = value.replace(tzinfo=UTC)
    seconds = np.array([value.timestamp()])
    return [PARTS[part](seconds)[0] for part in column.parts]


def _text(column: Column, value: Any) -> Features:
    if not isinstance(value, str):
        return None
    return np.asarray(column.ngrams(pa.array([value], pa.large_string()))[0])


_READERS = {"number": _number, "category": _category, "date": _date, "text": _text}
