"""`TableSchema.encode` as a graph, which takes one input for each column."""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import onnx

from wingspan.data.draft import Draft
from wingspan.data.table.column import Column
from wingspan.data.table.dates import DAY
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.export_text import add_lookup, add_text, add_trimmed
from wingspan.data.table.export_tokens import add_texts
from wingspan.data.table.numbers import BOOLEAN, MISSING
from wingspan.data.table.schema import TableSchema
from wingspan.errors import listing
from wingspan.graph import Graph

_INPUTS = {
    "number": (np.float64, "A number; NaN for a missing value"),
    "category": (object, "A category; empty for a missing value"),
    "date": (np.float64, "Seconds since 1970-01-01 00:00; NaN for a missing value"),
    "text": (object, "Free text; empty for a missing value"),
    "file": (np.bool_, "Whether the row has a file. If not, any values may stand in for it"),
}
_NOTES = {
    "category": "A category matches as in training, or in lower, upper or title case, with or "
    "without spaces around it. Any other spelling is read as unknown, without a warning: {}.",
    "date": "Dates are not parsed. Give the local wall time as seconds since 1970, without any "
    "offset. A model in format version 1 or 2 takes a time that has an offset in UTC: {}.",
    "text": "Text is cut into words by ONNX Runtime's own operator, com.microsoft.Tokenizer, which "
    "other runtimes may lack: {}.",
}
_FARTHEST_DATE = 1e12  # In seconds from 1970, which is some 30,000 years.
# The calendar repeats after 400 years. 1970 began so many days after 1 March of the year 0.
_ERA_DAYS, _DAYS_TO_1970 = 146_097, 719_468


def add_table(draft: Draft, schema: TableSchema, axis: str = "batch") -> str:
    graph, cells = draft.graph, add_columns(draft, schema, axis)
    encoded = [
        _add_files(draft, encoder, cells) if encoder.kind else add_texts(draft, encoder, cells)
        for encoder in schema.encoders
    ]
    categories = [column.name for column in schema.columns if column.type == "category"]
    if categories:  # They are trimmed together, which takes fewer nodes.
        joined = graph.op("Concat", *(cells[name] for name in categories), axis=1)
        trimmed = add_trimmed(graph, joined)
        split = graph.multi_op("Split", len(categories), trimmed, [1] * len(categories), axis=1)
        cells |= zip(categories, split, strict=True)
    features = []
    for column in schema.columns:
        value = cells[column.name]
        if column.type == "category":
            features.append(add_lookup(graph, value, _spellings(column), np.nan))
        elif column.type == "date":
            features += add_date_parts(graph, value, column.parts)
        elif column.type == "file":
            features.append(graph.op("Where", value, 1.0, np.nan))
        else:
            features += add_text(graph, value, column) if column.type == "text" else [value]
    return graph.op("Concat", *features, *encoded, axis=1)


def _add_files(draft: Draft, encoder: ColumnEncoder, is_there: Mapping[str, str]) -> str:
    """Add an input for each of the encoder's columns, and their features side by side."""
    graph, examples = draft.graph, []
    for name in encoder.columns:
        examples.append(encoder.reader.add_encoder_input(draft))
        draft.rename_input(f"{name} {encoder.kind}")
    stacked = graph.op("Concat", *examples, axis=0)
    [features] = graph.inline(onnx.load_from_string(encoder.graph), stacked)
    parts = graph.multi_op("Split", len(examples), features, num_outputs=len(examples))
    filled = (
        graph.op("Where", is_there[name], part, np.array(encoder.fill))
        for name, part in zip(encoder.columns, parts, strict=True)
    )
    return graph.op("Concat", *filled, axis=1)


def add_columns(draft: Draft, schema: TableSchema, axis: str) -> dict[str, str]:
    """Add the inputs, in the training table's order, and return each as a matrix."""
    place = {name: position for position, name in enumerate(schema.layout)}
    columns, cells = sorted(schema.columns, key=lambda column: place[column.name]), {}
    for column in columns:
        dtype, meaning = _INPUTS[column.type]
        more = {"levels": column.levels} if column.type == "category" else {}
        more |= {"unit": column.unit} if column.unit else {}
        if column.length:
            cells[column.name] = draft.input(column.name, dtype, [axis, column.length], meaning)
        else:
            value = draft.input(column.name, dtype, [axis], meaning, **more)
            cells[column.name] = draft.graph.op("Unsqueeze", value, [1])
    if flags := [column.name for column in columns if column.unit == BOOLEAN]:
        draft.notes.append(f"Give 1 for true and 0 for false: {listing(flags)}.")
    if units := [f"{c.name} in {c.unit}" for c in columns if c.unit not in ("", BOOLEAN)]:
        draft.notes.append(
            f"Give numbers without their unit, such as 12 for 12%: {listing(units)}."
        )
    for kind, note in _NOTES.items():
        if names := [column.name for column in columns if column.type == kind]:
            draft.notes.append(note.format(listing(names)))
    return cells


def _spellings(column: Column) -> dict[str, float]:
    """Return the codes that `predict` gives to the usual spellings of levels and missing values."""
    texts = {"NaN", "NaT", "0", "1"}
    for level in [*column.levels, *MISSING]:
        for text in (level, unicodedata.normalize("NFD", level)):
            texts |= {text, text.lower(), text.upper(), text.title(), text.capitalize()}
        if level.removeprefix("-").isdecimal():  # A program may have taken it for a number.
            texts |= {bare + end for bare in (level, level.lstrip("0")) for end in ("", ".0")}
    codes = {text: column.code(text) for text in sorted(texts)}
    return {text: float(code) for text, code in codes.items() if not np.isnan(code)}


def add_date_parts(graph: Graph, seconds: str, parts: Sequence[str]) -> list[str]:
    # NumPy turns NaT into the least 64-bit integer, which is still far out after a change of unit.
    missing = graph.op("Not", graph.op("Less", graph.op("Abs", seconds), _FARTHEST_DATE))
    known = graph.op("Where", missing, 0.0, seconds)
    seconds = graph.op("Where", missing, np.nan, seconds)

    def whole(unit: float) -> str:
        return graph.cast(graph.op("Floor", graph.op("Div", known, unit)), np.int64)

    days = whole(float(DAY))
    counts = _add_calendar(graph, days) | {
        "weekday": graph.op("Mod", graph.op("Add", days, 3), 7),
        "hour": graph.op("Mod", whole(3600.0), 24),
    }
    return [
        graph.op("Div", seconds, float(DAY))
        if part == "trend"
        else graph.op("Where", missing, seconds, graph.cast(counts[part], np.float64))
        for part in parts
    ]


def _add_calendar(graph: Graph, days: str) -> dict[str, str]:
    """Count from 0 by Howard Hinnant's `civil_from_days`, in whose years March comes first."""
    add, sub, mul, div = (partial(graph.op, name) for name in ("Add", "Sub", "Mul", "Div"))

    def start(year: str) -> str:
        leap_days = add(sub(div(year, 4), div(year, 100)), div(year, 400))
        return add(mul(year, 365), leap_days)

    day = graph.op("Mod", add(days, _DAYS_TO_1970), _ERA_DAYS)
    year = div(sub(add(sub(day, div(day, 1460)), div(day, 36_524)), div(day, _ERA_DAYS - 1)), 365)
    since_march = sub(day, start(year))
    month = div(add(mul(since_march, 5), 2), 153)
    # January is 306 days after a March. An era is added, so that no year is negative.
    january = add(start(add(add(year, div(month, 10)), 399)), 306 - _ERA_DAYS)
    return {
        "day_of_year": sub(day, january),
        "day_of_month": sub(since_march, div(add(mul(month, 153), 2), 5)),
        "month": graph.op("Mod", add(month, 2), 12),
    }
