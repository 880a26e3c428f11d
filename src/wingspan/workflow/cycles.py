"""Leaving out the parts of a date whose cycle the training rows have not been through."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wingspan.data.table.schema import TableSchema
from wingspan.workflow.splitting import split_columns

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem

_CYCLE_DAYS = {"day_of_year": 365, "month": 365, "day_of_month": 31, "weekday": 7, "hour": 1}
_LEAST_CYCLES = 1.1  # With this many, the last block of a time split lies in the second cycle.


def without_unseen_cycles(problem: "Problem") -> "Problem":
    """Under a split by a date, keep only the parts of it that validation sees come round again.

    Within one year, the month is only another measure of the trend. A model that leans on it would
    take next January for the last one, and no fold would show that.
    """
    schema, clock = problem.schema, split_columns(problem)[1]
    if not isinstance(schema, TableSchema):
        return problem
    start, columns = 0, list(schema.columns)
    for i, column in enumerate(columns):
        if column.name == clock and "trend" in column.parts:
            x = np.asarray(problem.x)
            days = x[:, start + column.parts.index("trend")]
            cycles = (np.nanmax(days) - np.nanmin(days)) / _LEAST_CYCLES
            unseen = [k for k, part in enumerate(column.parts) if cycles < _CYCLE_DAYS.get(part, 0)]
            parts = [part for k, part in enumerate(column.parts) if k not in unseen]
            columns[i] = replace(column, parts=parts)
            x = np.delete(x, start + np.array(unseen, np.intp), axis=1) if unseen else x
            schema = replace(schema, columns=columns)
            return replace(problem, schema=schema, inputs={**problem.inputs, "x": x})
        start += len(column.feature_types)
    return problem
