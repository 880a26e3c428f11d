"""The channels of a recording as the inputs of an exported graph."""

import numpy as np

from wingspan.data.draft import Draft
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.export import add_columns


def add_samples(draft: Draft, schema: SeriesSchema) -> str:
    """Add an input for each channel. A missing value takes the one before it."""
    graph, cells = draft.graph, add_columns(draft, schema.channels, "time")
    channels = []
    for name, fill in zip(schema.names, schema.fill, strict=True):
        known = graph.op("Not", graph.op("IsNaN", cells[name]))
        values = graph.op("Compress", cells[name], graph.op("Reshape", known, [-1]))
        latest = graph.op("CumSum", graph.cast(known, np.int64), 0)
        channels.append(
            graph.op("Gather", graph.op("Concat", [float(fill)], values, axis=0), latest)
        )
    rate = "at the training data's rate"
    if schema.sampling:
        rate = f"one sample every {schema.sampling.period:.4g} on the clock {schema.clock!r}"
    draft.notes.append(
        f"Time is not checked. Give one recording, in order and without a break, {rate}. "
        "Unlike `predict`, the graph neither fills in lost samples nor changes the rate."
    )
    return graph.cast(graph.op("Concat", *channels, axis=1), np.float32)
