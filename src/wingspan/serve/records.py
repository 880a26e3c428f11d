"""Checking the records of a request before a model reads them."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from wingspan.data.schema import Schema
from wingspan.data.table.cells import fold_name
from wingspan.data.table.row import SURROGATE
from wingspan.errors import shorten
from wingspan.serve.requests import RefusalError, RequestLimits, check_limit

_CELLS_A_ROW = 1000  # With the limit on rows, this bounds the table that records are made into.


def checked_records(
    given: Any, schema: Schema, limits: RequestLimits, what: str = "The body"
) -> list[dict[str, Any]]:
    """Return a list of flat records. One record may come alone, and a text may stand for one."""
    records = given if isinstance(given, list) else [given]
    if not records:
        raise RefusalError(422, f"{what} has no records.")
    check_limit(len(records), limits.rows, "rows")
    if schema.is_text(""):
        name = schema.input_columns[0].name
        records = [{name: each} if isinstance(each, str | None) else each for each in records]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise RefusalError(422, f"{what} is a list of objects, and its item {number} is none.")
    names = set(chain.from_iterable(records))
    values = list(chain.from_iterable(map(dict.values, records)))
    types = set(map(type, values))
    text = "".join([value for value in values if type(value) is str]) if str in types else ""
    if types & {list, dict} or (not text.isascii() and SURROGATE.search(text)):
        _check_values(records, schema)
    check_limit(len(text), limits.characters, "characters of text")
    check_limit(len(names) * len(records), _CELLS_A_ROW * limits.rows, "cells")
    if len(values) < len(names) * len(records):
        _check_alike(records, names, schema)
    return records


def _check_values(records: list[dict[str, Any]], schema: Schema) -> None:
    for number, record in enumerate(records, 1):
        for name, value in record.items():
            if isinstance(value, str) and SURROGATE.search(value):
                fault = "is not valid Unicode"
            elif isinstance(value, list | dict) and not _may_nest(schema, name, value):
                fault = "holds more than a single value"
            else:
                continue
            raise RefusalError(422, f"In record {number}, {shorten(name)!r} {fault}.")


def _check_alike(records: list[dict[str, Any]], names: set[str], schema: Schema) -> None:
    """A field that only some records have would be read as missing in the others."""
    read = {fold_name(column.name) for column in schema.input_columns}
    needed = sorted(name for name in names if fold_name(name) in read)
    for number, record in enumerate(records, 1):
        if missing := [name for name in needed if name not in record]:
            raise RefusalError(422, f"Record {number} lacks {missing[0]!r}, which may be null.")


def _may_nest(schema: Schema, name: str, value: object) -> bool:
    """A list suits a column of lists, and anything suits a field that the model does not read."""
    read = (each for each in schema.input_columns if fold_name(each.name) == fold_name(name))
    return all(each.length and isinstance(value, list) for each in read)


def with_uploads(
    records: list[dict[str, Any]], schema: Schema, uploads: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Return the records with only the model's columns, and each file's cell as its upload's path.

    Afterwards no cell that the model opens holds anything that the client wrote.
    """
    columns = {fold_name(each.name): each for each in schema.input_columns}
    found = []
    for number, record in enumerate(records, 1):
        cells = {}
        for key, value in record.items():
            if (column := columns.get(fold_name(key))) is None:
                continue
            if column.media and value not in (None, "") and value not in uploads:
                raise RefusalError(
                    422,
                    f"In record {number}, {column.name!r} names no file of this request. Send the "
                    "records in the field `records` of a multipart form, beside their files.",
                )
            cells[column.name] = uploads.get(value, "") if column.media else value
        if missing := [each.name for each in columns.values() if each.name not in cells]:
            raise RefusalError(422, f"Record {number} lacks {missing[0]!r}, which may be null.")
        found.append(cells)
    return found
