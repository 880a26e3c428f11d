"""Recordings as a learning problem: what an example is, and what binds their splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wingspan.data.collection import Collection
from wingspan.data.series.infer import Brief, infer_series
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.cells import RECORDING
from wingspan.data.table.notation import Notation
from wingspan.errors import OptionError
from wingspan.evaluation.dependence import Dependence, restarts
from wingspan.evaluation.roles import Roles
from wingspan.workflow.options import Options


def arrange_series(
    found: Collection,
    targets: Sequence[str],
    roles: Roles,
    options: Options,
    withheld: Mapping[str, str],
    notation: Notation,
) -> tuple[SeriesSchema, Collection, Roles]:
    """The schema, the examples, and the roles that are to bind their splits."""
    table, is_table = found.table, found.items is None
    if is_table and roles.time == "(time)":
        raise OptionError("For recordings, `time` must name a column.")
    is_bare = is_table and not table.named and not table.separator
    if is_bare and not (roles.time or options.window or options.horizon or options.sequence):
        raise OptionError(
            "A 2-D array may be many series or one recording. For many, add a channel axis: "
            "X[:, :, None]. For one, with a row for each sample, pass --window."
        )
    keys = [] if options.sequence is None else [table.pick(options.sequence, "--sequence")]
    keys += [roles.group] if roles.group else []
    types = {table.pick(name, "--type"): kind for name, kind in options.type.items()}
    clock = roles.time if is_table else None
    brief = Brief(targets, keys, clock, options.window, options.horizon or 0, withheld, types)
    schema, layout = infer_series(found, brief, notation)
    if layout is not None:
        several = bool(layout.recording[-1])
        if several and layout.times is not None and restarts(layout.times, layout.recording):
            roles = replace(roles, time=None)  # It only orders each recording's samples.
        if several and schema.per_sample:
            roles = replace(roles, group=roles.group or RECORDING)
    return schema, schema.arrange(found, notation, scoring=True, layout=layout), roles


def keep_windows_apart(dependence: Dependence, schema: SeriesSchema) -> Dependence:
    """Where samples are split by time, no window or forecast reaches across the split."""
    if dependence.order is None:
        return dependence
    if dependence.groups is None:
        gap = schema.window - 1 + schema.horizon
        return replace(dependence, times=dependence.order.astype(np.float64), gap=gap)
    return replace(
        dependence, gap=schema.horizon * schema.sampling.period if schema.sampling else 0
    )
