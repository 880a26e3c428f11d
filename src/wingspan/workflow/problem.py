"""From data and options to a learning problem: inputs, answers, and what binds the splits."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.collection import Collection, collect, parts_of
from wingspan.data.media.pixels import learn_pixels
from wingspan.data.media.video import learn_video
from wingspan.data.schema import AnySchema
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import Table
from wingspan.data.table.dates import DAY
from wingspan.data.table.frames import join, value_columns, with_index
from wingspan.data.table.header import Expected
from wingspan.data.table.infer import infer_schema
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import Schema
from wingspan.errors import DataError, OptionError, counted, listing
from wingspan.evaluation.copies import bind_copies, copy_groups
from wingspan.evaluation.dependence import Dependence
from wingspan.evaluation.findings import Finding, unlabelled
from wingspan.evaluation.roles import Roles
from wingspan.tasks import labels
from wingspan.tasks.labels import Classes, Target
from wingspan.workflow.checks import check
from wingspan.workflow.options import Options
from wingspan.workflow.recordings import arrange_series, keep_windows_apart

log = logging.getLogger(__name__)

MIN_ROWS = 5
_ONLY_FOR = {
    "sequence": ["series"],
    "horizon": ["series"],
    "window": ["series", "video"],
    "size": ["image", "volume", "video"],
}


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
    table: Table | None = None  # A row for each example, as it was read. Workers lack it.

    @property
    def outputs(self) -> int:
        return len(self.target.labels) if isinstance(self.target, Classes) else self.y.shape[1]

    @property
    def probe(self) -> Index:
        """Some rows on which a graph is checked against its learner."""
        span = len(self.y)
        if isinstance(self.x, Timeline):  # A sample needs all those before it to be run.
            span = min(span, 4 if self.x.has_clips else 1000)
        return np.unique(
            np.linspace(0, span - 1, 200 if self.kind == "table" else 8).astype(np.intp)
        )

    @property
    def kinds(self) -> list[str]:
        """Of a table: whether each feature is a number, a category, a cycle or a slot of text."""
        assert isinstance(self.schema, Schema)
        return self.schema.kinds

    def weights_of(self, rows: Index | slice) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def strata(self, rows: Index | slice) -> Index | None:
        return self.y[rows] if isinstance(self.target, Classes) else None

    def baseline(self, train: Index, valid: Index) -> Floats:
        """What a model has to beat on `valid`: a constant, or in a forecast "same as now"."""
        now = (
            self.schema.persistence(self.x[valid])
            if isinstance(self.schema, SeriesSchema)
            else None
        )
        return np.tile(self.constant(train), (len(valid), 1)) if now is None else now

    def constant(self, rows: Index | slice) -> Floats:
        """The prediction that ignores the inputs: these rows' class shares, or their means."""
        weights = self.weights_of(rows)
        if not isinstance(self.target, Classes):
            return np.asarray(np.average(self.y[rows], axis=0, weights=weights))
        counts = np.bincount(self.y[rows], weights, len(self.target.labels))
        counts = np.where(counts > 0, counts, 0.5)  # A class not met yet is still possible.
        return np.asarray(counts / counts.sum())


def prepare(data: Any, options: Options) -> Problem:
    data, answers = data if isinstance(data, tuple) else (data, None)
    found = _collect(data, options)
    layout = [name for name in found.table.columns if name not in found.labels]
    withheld = {found.table.pick(name, "--drop"): "dropped" for name in options.drop}
    found, targets, roles = _assign(found, answers, options)
    withheld |= {roles.weight: "weighs the rows"} if roles.weight else {}

    schema: AnySchema
    notation = Notation(options.reading)
    if found.kind == "series":  # Unlabelled samples are still the past of labelled ones.
        schema, found, roles = arrange_series(found, targets, roles, options, withheld, notation)
    task = options.stated_task or labels.infer_task(found.table, targets, notation)
    if task == "classification" and len(targets) > 1:
        raise OptionError("Several targets work for regression only. Fit one model for each.")
    found, findings = _usable(found, targets, task, roles, notation)
    x: Any = found.items
    if found.kind == "table":
        withheld |= _withheld(found.table, roles, notation)
        schema, x = _tabulate(found, layout, targets, withheld, options, notation)
    elif found.kind == "video":
        schema, found, x = learn_video(
            found, targets, options.size, options.window, options.reading
        )
    elif found.kind != "series":
        schema, found, x = learn_pixels(found, targets, options.size, options.reading)

    table = found.table
    dependence, copies = roles.dependence(table, notation), None
    if isinstance(schema, SeriesSchema) and schema.per_sample:
        dependence = keep_windows_apart(dependence, schema)
    else:
        copies = copy_groups(x)
        dependence = bind_copies(dependence, copies)
    from_file = isinstance(data, str | os.PathLike) and answers is None
    target, y = _target(table, targets, task, options.positive, from_file, notation)
    weights = roles.weights(table, notation)
    problem = Problem(found.kind, schema, target, roles, x, y, weights, dependence, findings, table)
    return replace(problem, findings=findings + check(problem, copies, notation, options.metric))


def _collect(data: Any, options: Options) -> Collection:
    data = with_index(data, [options.group, options.time, options.sequence])
    part = parts_of(data).get("train", data)
    found = collect(part, options.stated_kind, options.reading, Expected(options.target_names))
    if options.window and found.kind == "table" and not options.kind:
        found = replace(found, kind="series")
    if found.table.joined and not (options.stated_kind or options.window or options.time):
        log.info(
            "Each file is read as a recording. If they are parts of one table, pass --kind table."
        )
    for name, kinds in _ONLY_FOR.items():
        if getattr(options, name) is not None and found.kind not in kinds:
            raise OptionError(f"--{name} does not apply to {found.kind} data. See --kind.")
    return found


def _usable(
    found: Collection, targets: list[str], task: str, roles: Roles, notation: Notation
) -> tuple[Collection, list[Finding]]:
    """The examples that have a label and some weight."""
    has_label = labels.labelled(found.table, targets, task)
    findings = unlabelled(found.table, targets, has_label)
    found = found.take(np.flatnonzero(has_label))
    if (weights := roles.weights(found.table, notation)) is not None and not weights.all():
        log.info(f"Left out {counted(int(np.sum(weights == 0)), 'row')} of weight 0.")
        found = found.take(np.flatnonzero(weights))
    if len(found.table) < MIN_ROWS:
        rows = counted(len(found.table), "labelled row")
        raise DataError(f"{found.table.source} has {rows}, and needs {MIN_ROWS}.")
    return found, findings


def _tabulate(
    found: Collection,
    layout: list[str],
    targets: list[str],
    withheld: dict[str, str],
    options: Options,
    notation: Notation,
) -> tuple[Schema, Floats]:
    table = found.table
    types = {table.pick(name, "--type"): kind for name, kind in options.type.items()}
    if found.labels:  # The arrays beside `x` in a file describe its rows.
        layout = [name for name in layout if name.startswith("column")]
        withheld = withheld | dict.fromkeys(table.columns.keys() - {*layout, *targets}, "not in x")
    schema, x = infer_schema(table, notation, targets, withheld, types)
    return replace(schema, layout=layout), x


def _target(
    table: Table, names: list[str], task: str, positive: Any, from_file: bool, notation: Notation
) -> tuple[Target, np.ndarray]:
    if task == "classification":
        return labels.learn_classes(table, names[0], positive, from_file)
    target = labels.learn_quantities(table, names)
    for name, unit in zip(names, target.units, strict=True):
        if not notation.numbers(table[:200], name, unit).share_read():
            remedy = "For classes, pass one --target, and no option of regression."
            raise table.fault(name, 0, f"is not a number. {remedy}")
    y = target.read(table, notation)
    if not np.ptp(y, axis=0).all():
        raise DataError(f"{table.source}: a target ({listing(names)}) is the same in every row.")
    return target, y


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
    withheld = {roles.group: "names the groups"}
    if roles.time:
        dates = notation.dates(table, roles.time)
        seconds = dates.values[dates.best()[0]]
        if roles.time == "(time)" or not (np.abs(seconds) > DAY).mean() > 0.9:
            withheld[roles.time] = "orders the rows"
    return {name: reason for name, reason in withheld.items() if name}
