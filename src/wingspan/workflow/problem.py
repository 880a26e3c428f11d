"""From data and options to a learning problem: inputs, answers, and what binds the splits."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.data import labels
from wingspan.data.dates import DAY
from wingspan.data.frames import join, value_columns
from wingspan.data.grid import Expected
from wingspan.data.infer import infer_schema
from wingspan.data.labels import Classes, Target
from wingspan.data.notation import Notation
from wingspan.data.numbers import Floats
from wingspan.data.read import read_table
from wingspan.data.schema import Schema
from wingspan.data.table import Table, counted, listing
from wingspan.errors import DataError, OptionError
from wingspan.evaluation import findings as found
from wingspan.evaluation.dependence import Dependence, Index, twin_groups
from wingspan.evaluation.roles import Roles
from wingspan.workflow.options import Options

log = logging.getLogger(__name__)

MIN_ROWS = 5


@dataclass(frozen=True)
class Problem:
    kind: str
    schema: Schema
    target: Target
    roles: Roles
    x: Any
    y: np.ndarray  # Class codes, of shape (rows,), or values, of shape (rows, targets).
    weights: Floats | None
    dependence: Dependence
    findings: list[found.Finding]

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
    table = read_table(data, options.reading, Expected(names))
    layout = list(table.columns)
    dropped = [table.pick(name, "--drop") for name in options.drop]
    types = {table.pick(name, "--type"): kind for name, kind in options.type.items()}
    table, targets, roles = _assign(table, answers, options)

    notation = Notation(options.reading)
    task = options.stated_task or labels.infer_task(table, targets, notation)
    if task == "classification" and len(targets) > 1:
        raise OptionError("Several targets work for regression only. Fit one model for each.")
    has_label = labels.labelled(table, targets, task)
    findings = found.unlabelled(table, targets, has_label)
    table = table if has_label.all() else table.take(np.flatnonzero(has_label))
    if (weights := roles.weights(table, notation)) is not None and not weights.all():
        log.info(f"Left out {counted(int(np.sum(weights == 0)), 'row')} of weight 0.")
        table = table.take(np.flatnonzero(weights))
        weights = roles.weights(table, notation)
    if len(table) < MIN_ROWS:
        raise DataError(
            f"{table.source} has {counted(len(table), 'labelled row')}, and needs {MIN_ROWS}."
        )

    withheld = dict.fromkeys(dropped, "dropped") | _withheld(table, roles, notation)
    schema, x = infer_schema(table, notation, targets, withheld, types)
    schema = replace(schema, layout=layout)
    dependence = roles.dependence(table, notation)
    if not roles.group and not roles.time:
        dependence = replace(dependence, groups=twin_groups(x))

    target: Target
    y: np.ndarray
    if task == "classification":
        from_file = isinstance(data, str | os.PathLike) and answers is None
        target, y = labels.learn_classes(table, targets[0], options.positive, from_file)
        findings += found.rare_classes(target, y)
    else:
        target = labels.learn_quantities(table, targets)
        y = target.read(table, notation)
        if not np.ptp(y, axis=0).all():
            raise DataError(
                f"{table.source}: a target ({listing(targets)}) is the same in every row."
            )
    return Problem("table", schema, target, roles, x, y, weights, dependence, findings)


def _assign(table: Table, answers: Any, options: Options) -> tuple[Table, list[str], Roles]:
    """The columns of the targets and roles. Values that were passed apart join the table."""
    targets = list(dict.fromkeys(table.pick(name, "--target") for name in options.target))
    roles = {}
    for role in ("group", "time", "weight"):
        given = getattr(options, role)
        if isinstance(given, str | int):
            roles[role] = table.pick(given, f"--{role}")
    for role in ("group", "time", "weight"):
        if role not in roles and getattr(options, role) is not None:
            roles[role] = f"({role})"
            table = join(table, value_columns(np.asarray(getattr(options, role)), roles[role]))
    if answers is not None:
        given = value_columns(answers, "y" if "y" not in table.columns else "(y)")
        if clash := [name for name in given.columns if name in table.columns]:
            raise OptionError(f"X holds the target {listing(clash)}. Drop it from X, or rename y.")
        table, targets = join(table, given), list(given.columns)
    if not targets:
        choices = listing(table.columns, 30) if table.named else "a column's number, or `last`"
        raise OptionError(f"Name the column to predict with --target: {choices}.")
    for role, name in roles.items():
        if name in targets:
            raise OptionError(f"--{role} and --target both name {name!r}. They must differ.")
    return table, targets, Roles(**roles)


def _withheld(table: Table, roles: Roles, notation: Notation) -> dict[str, str]:
    """Role columns are no features, but for calendar dates, which carry season and trend."""
    withheld = {roles.group: "names the groups", roles.weight: "weighs the rows"}
    if roles.time:
        dates = notation.dates(table, roles.time)
        seconds = dates.values[dates.best()[0]]
        if roles.time == "(time)" or not (np.abs(seconds) > DAY).mean() > 0.9:
            withheld[roles.time] = "orders the rows"
    return {name: reason for name, reason in withheld.items() if name}
