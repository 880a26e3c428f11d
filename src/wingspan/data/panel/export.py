"""The history of one series as the inputs of an exported graph."""

from dataclasses import replace

import numpy as np

from wingspan.data.draft import Draft
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.table.export import add_table
from wingspan.data.table.zones import HOUR


def add_history(draft: Draft, schema: ForecastSchema) -> dict[str, str]:
    """Add an input for each column, and cut the windows of each row that is to be an origin."""
    graph, frequency = draft.graph, schema.frequency
    values = add_table(draft, replace(schema.table, targets=()), "time")
    ends = draft.optional_input(
        "origins",
        np.array([0, 2**62]),
        "The rows to forecast from, as the start and stop of a Python slice; all by default",
    )
    rows = graph.op("Slice", graph.positions(values), *graph.multi_op("Split", 2, ends, [1, 1]))
    padded = graph.op("Pad", values, [schema.window, 0, schema.horizon, 0], np.nan)
    inputs = {}
    for name, (first, last, columns) in schema.spans.items():
        periods = schema.window + np.arange(first, last + 1)
        places = graph.op("Add", graph.op("Unsqueeze", rows, [1]), periods)
        own = graph.op("Slice", padded, [columns.start], [columns.stop], [1])
        inputs[name] = graph.op("Gather", own, places)
    if schema.clock and schema.calendar:
        meaning = "The local time, in seconds since 1970-01-01 00:00"
        times = draft.input(schema.clock.column, np.float64, ["time"], meaning)
        inputs["time"] = graph.op("Gather", times, rows)
    change = " Rows follow one another across a change of the clock." * (frequency.seconds <= HOUR)
    draft.notes.append(
        f"Give one series in order, with a row for each {frequency.noun} and NaN for a missing "
        f"value.{change if frequency.are_dates else ''}"
    )
    if schema.known:
        draft.notes.append(
            f"To give future values of the known columns, append {schema.horizon:,} rows whose "
            f"other columns are NaN, and set `origins` to [{-schema.horizon - 1}, "
            f"{-schema.horizon}]."
        )
    return inputs
