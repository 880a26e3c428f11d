"""`TableSchema.encode` as a graph for C, which takes a row of numbers."""

import shlex

import numpy as np

from wingspan.data.draft import Draft
from wingspan.data.table.export import add_date_parts
from wingspan.data.table.numbers import BOOLEAN
from wingspan.data.table.schema import TableSchema
from wingspan.errors import NotPortableError, listing


def add_row(draft: Draft, schema: TableSchema) -> str:
    """The row is in the training table's order. `draft.inputs` describes each of its values."""
    if unfit := [column.name for column in schema.columns if column.type in ("text", "file")]:
        dropped = " ".join(f"--drop {shlex.quote(name)}" for name in unfit)
        raise NotPortableError(
            f"It reads texts or files, in {listing(unfit)}.",
            f"Fit with {dropped}, or export it to a .onnx file."
            if len(unfit) < len(schema.columns)
            else "Export it to a .onnx file.",
        )
    starts, blanks = {}, list[float]()  # Training may have had a level for a blank cell.
    for column in sorted(schema.columns, key=lambda column: schema.layout.index(column.name)):
        starts[column.name] = len(draft.inputs)
        names = [f"{column.name}[{i}]" for i in range(column.length)] or [column.name]
        blanks += [column.code("") if column.type == "category" else np.nan] * len(names)
        draft.inputs += ({"name": name, "levels": column.levels} for name in names)
    draft.notes += _notes(schema)

    graph, width = draft.graph, len(draft.inputs)
    row = graph.input("row", np.float64, [1, width])
    if (counts := np.array([len(each["levels"]) for each in draft.inputs], np.float64)).any():
        row = graph.op("Where", graph.op("IsNaN", row), np.array(blanks, np.float64), row)
        whole = graph.op("Clip", graph.op("Floor", row), 0.0, counts.max())
        is_level = graph.op("And", graph.op("Equal", row, whole), graph.op("Less", row, counts))
        row = graph.op("Where", graph.op("Or", is_level, counts == 0), row, np.nan)
    parts, places = list[str](), list[int]()
    for column in schema.columns:
        start, count = starts[column.name], len(column.feature_types)
        if column.type == "date":
            seconds = graph.op("Slice", row, [start], [start + 1], [1])
            start = width + len(parts)
            parts += add_date_parts(graph, seconds, column.parts)
        places += range(start, start + count)
    return graph.op("Gather", graph.op("Concat", row, *parts, axis=1), places, axis=1)


def _notes(schema: TableSchema) -> list[str]:
    columns = schema.columns
    notes = {
        "A category is the position of its level, which the function `level` finds": [
            column.name for column in columns if column.type == "category"
        ],
        "A date is the local wall time, in seconds since 1970": [
            column.name for column in columns if column.type == "date"
        ],
        "Give 1 for true and 0 for false": [c.name for c in columns if c.unit == BOOLEAN],
        "Give numbers without their unit, such as 12 for 12%": [
            f"{c.name} in {c.unit}" for c in columns if c.unit not in ("", BOOLEAN)
        ],
    }
    return [f"{note}: {listing(names, 200)}." for note, names in notes.items() if names]
