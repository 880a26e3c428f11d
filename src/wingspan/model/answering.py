"""Answers as records, with `predict`'s columns as their keys and with their own warnings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from wingspan.arrays import Inputs
from wingspan.data.examples import Data, Examples, Request
from wingspan.errors import collected_warnings, warn
from wingspan.evaluation.drift import odd_rows
from wingspan.evaluation.profile import measurements
from wingspan.model.model import Model

Record = dict[str, Any]


def answer_each(
    model: Model, data: Data, allow_drift: bool = False, may_open: bool = False
) -> list[Record]:
    """Answer for each example. A warning about the batch as a whole goes to every answer."""
    answers, watch = list[Record](), model.watch()
    with collected_warnings() as shared:
        request = Request(may_open=may_open, warns_by_row=True)
        for examples in model.content.schema.read(data, request):
            if watch:
                watch.add(examples.x, examples.table)
                if not allow_drift:
                    watch.refuse_if_grave()
            found = _answers(model, examples.inputs)
            for row, warnings in _own_warnings(model, examples).items():
                found[row]["warnings"] = warnings
            answers += found
        for drift in watch.drifts() if watch else ():
            is_told = drift.kind == "odd rows" and _has_rows(model)
            if not is_told and (drift.kind != "shift" or drift.input.matters):
                warn(drift.message)
    for answer in answers if shared else ():
        answer["warnings"] = [*answer.get("warnings", ()), *shared]
    return answers


def answer_plain(model: Model, batches: Sequence[Sequence[object]]) -> list[list[Record] | None]:
    """Answer several short batches of records in one run of the model.

    A batch gets None if any of its records needs a warning or an error, which `answer_each` gives.
    """
    records = [record for batch in batches for record in batch]
    rows, inputs = model.content.schema.encode_each(records)
    found: dict[int, Record] = {}
    if len(rows):
        found = dict(zip(rows.tolist(), _answers(model, inputs), strict=True))
        if model.limits:
            for row in rows[model.limits.outside(np.asarray(inputs["x"])).any(axis=1)].tolist():
                del found[row]
    spans = (range(*ends) for ends in pairwise(accumulate(map(len, batches), initial=0)))
    return [
        [found[row] for row in span] if all(row in found for row in span) else None
        for span in spans
    ]


def as_records(columns: Mapping[str, np.ndarray]) -> list[Record]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _answers(model: Model, inputs: Inputs) -> list[Record]:
    task = model.content.task
    return as_records(task.tabulate(task.decode(model.raw_outputs(inputs))))


def _has_rows(model: Model) -> bool:
    """Say whether each row of measurements is an example of its own."""
    return bool(model.content.schema.input_columns) and not model.content.program


def _own_warnings(model: Model, examples: Examples) -> dict[int, list[str]]:
    schema, limits, found = model.content.schema, model.limits, defaultdict[int, list[str]](list)
    for row, message in schema.row_warnings(examples.table):
        found[row].append(message)
    if limits and _has_rows(model):
        outside = limits.outside(measurements(schema, examples.x))[:, limits.features]
        for row, column in np.argwhere(outside).tolist():
            found[row].append(odd_rows(limits.inputs[column], 1, "", "row").message)
    return found
