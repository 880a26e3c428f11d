"""From data and options to a learning problem: inputs, answers, and what binds the splits."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.data import labels
from wingspan.data.collection import Collection, collect, parts_of
from wingspan.data.dates import DAY
from wingspan.data.examples import AnySchema
from wingspan.data.frames import join, value_columns
from wingspan.data.infer import infer_schema
from wingspan.data.labels import Classes, Target
from wingspan.data.notation import Notation
from wingspan.data.numbers import Floats
from wingspan.data.pixels import learn_pixels
from wingspan.data.schema import Schema
from wingspan.data.table import Table, counted, listing
from wingspan.errors import DataError, OptionError
from wingspan.evaluation.dependence import Dependence, Index, copy_groups, twin_groups
from wingspan.evaluation.findings import Finding, rare_classes, unlabelled
from wingspan.evaluation.roles import Roles
from wingspan.workflow.options import Options

log = logging.getLogger(__name__)

MIN_ROWS = 5


@dataclass(frozen=True)
class Problem:
    kind: str
    schema: AnySchema
    target: Target
    roles: Roles
    x: Any
    y: np.ndarray  # Class codes, of shape (rows,), or values, of shape (rows, targets).
    weights: Floats | None
    dependence: Dependence
    findings: list[Finding]

    @property
    def kinds(self) -> list[str]:
        """Of a table: whether each feature is a number, a category or a cycle."""
        assert isinstance(self.schema, Schema)
        return self.schema.kinds

    def strata(self, rows: Index | slice) -> Index | None:
        return self.y[rows] if isinstance(self.target, Classes) else None

    def constant(self, rows: Index | slice) -> Floats:
        """The prediction that ignores the inputs: these rows' class shares, or their means."""
        weights = None if self.weights is None else self.weights[rows]
        if not isinstance(self.target, Classes):
            return np.asarray(np.average(self.y[rows], axis=0, weights=weights))
        counts = np.bincount(self.y[rows], weights, len(self.target.labels))
        counts = np.where(counts > 0, counts, 0.5)  # A class not met yet is still possible.
        return np.asarray(counts / counts.sum())


def prepare(data: Any, options: Options) -> Problem:
    data, answers = data if isinstance(data, tuple) else (data, None)
    names = [c for c in options.target if isinstance(c, str) and c != "last" and not c.isdecimal()]
    found = collect(parts_of(data).get("train", data), options.kind, options.reading, names)
    layout = [name for name in found.table.columns if name not in found.labels]
    dropped = [found.table.pick(name, "--drop") for name in options.drop]
    types = {found.table.pick(name, "--type"): kind for name, kind in options.type.items()}
    found, targets, roles = _assign(found, answers, options)

    notation = Notation(options.reading)
    task = options.stated_task or labels.infer_task(found.table, targets, notation)
    if task == "classification" and len(targets) > 1:
        raise OptionError("Several targets work for regression only. Fit one model for each.")
    has_label = labels.labelled(found.table, targets, task)
    findings = unlabelled(found.table, targets, has_label)
    found = found.take(np.flatnonzero(has_label))
    if (weights := roles.weights(found.table, notation)) is not None and not weights.all():
        log.info(f"Left out {counted(int(np.sum(weights == 0)), 'row')} of weight 0.")
        found = found.take(np.flatnonzero(weights))
    if len(found.table) < MIN_ROWS:
        rows = counted(len(found.table), "labelled row")
        raise DataError(f"{found.table.source} has {rows}, and needs {MIN_ROWS}.")

    schema: AnySchema
    if found.kind == "table":
        withheld = dict.fromkeys(dropped, "dropped") | _withheld(found.table, roles, notation)
        if found.labels:  # The arrays beside `x` in a file describe its rows.
            layout = [name for name in layout if name.startswith("column")]
            withheld |= dict.fromkeys(found.table.columns.keys() - {*layout, *targets}, "not in x")
        schema, x = infer_schema(found.table, notation, targets, withheld, types)
        schema = replace(schema, layout=layout)
    else:
        schema, found, x = learn_pixels(found, targets, options.size, options.reading)
    table = found.table
    dependence = roles.dependence(table, notation)
    if not roles.group and not roles.time:
        dependence = replace(dependence, groups=(twin_groups if x.ndim == 2 else copy_groups)(x))

    target: Target
    y: np.ndarray
    if task == "classification":
        from_file = isinstance(data, str | os.PathLike) and answers is None
        target, y = labels.learn_classes(table, targets[0], options.positive, from_file)
        findings += rare_classes(target, y)
    else:
        target = labels.learn_quantities(table, targets)
        y = target.read(table, notation)
        if not np.ptp(y, axis=0).all():
            raise DataError(
                f"{table.source}: a target ({listing(targets)}) is the same in every row."
            )
    weights = roles.weights(table, notation)
    return Problem(found.kind, schema, target, roles, x, y, weights, dependence, findings)


def _assign(
    found: Collection, answers: Any, options: Options
) -> tuple[Collection, list[str], Roles]:
    """The columns of the targets and roles. Values that were passed apart join the table."""
    table = found.table
    targets = list(dict.fromkeys(table.pick(name, "--target") for name in options.target))
    given = {role: getattr(options, role) for role in ("group", "time", "weight")}
    roles = {r: table.pick(v, f"--{r}") for r, v in given.items() if isinstance(v, str | int)}
    for role, values in given.items():
        if role not in roles and values is not None:
            roles[role] = f"({role})"
            table = join(table, value_columns(np.asarray(values), roles[role]))
    if answers is not None:
        apart = value_columns(answers, "y" if "y" not in table.columns else "(y)")
        if clash := [name for name in apart.columns if name in table.columns]:
            raise OptionError(f"X holds the target {listing(clash)}. Drop it from X, or rename y.")
        table, targets = join(table, apart), list(apart.columns)
    targets = targets or list(found.labels)
    if not table.columns:
        raise DataError(f"{table.source} has no labels. Pass (X, y), or an .npz with `x` and `y`.")
    if not targets:
        choices = listing(table.columns, 30) if table.named else "a column's number, or `last`"
        raise OptionError(f"Name the column to predict with --target: {choices}.")
    for role, name in roles.items():
        if name in targets:
            raise OptionError(f"--{role} and --target both name {name!r}. They must differ.")
    return replace(found, table=table), targets, Roles(**roles)


def _withheld(table: Table, roles: Roles, notation: Notation) -> dict[str, str]:
    """Role columns are no features, but for calendar dates, which carry season and trend."""
    withheld = {roles.group: "names the groups", roles.weight: "weighs the rows"}
    if roles.time:
        dates = notation.dates(table, roles.time)
        seconds = dates.values[dates.best()[0]]
        if roles.time == "(time)" or not (np.abs(seconds) > DAY).mean() > 0.9:
            withheld[roles.time] = "orders the rows"
    return {name: reason for name, reason in withheld.items() if name}
