"""From data and options to a learning problem: inputs, answers, and what binds the splits."""

import logging
import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from wingspan.arrays import Batch, Floats, Index, Inputs, Labels
from wingspan.data.collection import Collection, collect, held_out, parts_of
from wingspan.data.examples import Brief
from wingspan.data.kinds import KINDS, SERIES, Kind
from wingspan.data.media.patients import PATIENT, by_patient, with_patients
from wingspan.data.roles import Roles
from wingspan.data.schema import Schema
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import Table
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.frames import join, value_columns, with_index
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.data.table.relabelling import Relabelling
from wingspan.data.table.schema import TableSchema
from wingspan.errors import DataError, OptionError, counted, listing
from wingspan.evaluation.copies import bind_copies, compared, copy_groups, with_shared_cells
from wingspan.evaluation.custom import CustomMetric
from wingspan.evaluation.dependence import Dependence
from wingspan.evaluation.findings import Finding, unlabelled
from wingspan.evaluation.suspects import Suspect
from wingspan.features.encoder import Encoding
from wingspan.tasks import TASKS, Classification, Goal, Regression, Task, infer_task
from wingspan.workflow.checks import examined
from wingspan.workflow.labelling import labelled_kind, with_labels
from wingspan.workflow.mixing import settled
from wingspan.workflow.options import Options
from wingspan.workflow.resolution import at_telling_resolution
from wingspan.workflow.splitting import InferredSplit

log = logging.getLogger(__name__)

MIN_ROWS = 5

Keep = Callable[[str, Callable[[], Any]], Any]  # Computes an array, or finds it under its key.


class ColumnFeatures(NamedTuple):
    """An encoder of some of a table's columns, and its features for the training rows."""

    encoder: ColumnEncoder
    features: Floats
    seconds: float = 0  # The time that computing them took.


@dataclass(frozen=True)
class Problem:
    schema: Schema
    task: Task
    roles: Roles
    inputs: Inputs
    y: Labels
    weights: Floats | None
    dependence: Dependence
    findings: list[Finding]
    table: Table | None = None  # A row for each example, as it was read. Dask workers lack it.
    custom_metric: CustomMetric | None = None
    encodings: Sequence[Encoding] = ()
    joined: Floats | None = None  # The matrix, once encoders have added their features to it.
    inferred_split: InferredSplit | None = None
    clocks: Sequence[Suspect] = ()  # The orders of the rows along which an input may trend.
    detail: Literal["some", "all"] | None = None  # How much of the target lies in images' tiles.
    encoding_seconds: Mapping[str, float] = field(default_factory=dict)  # By the encoder's name.

    @property
    def kind(self) -> Kind:
        return KINDS[self.schema.kind]

    @property
    def x(self) -> Batch:
        return self.inputs["x"]

    @property
    def metric(self) -> str:
        """The name of the metric that candidates are chosen by."""
        return (
            self.custom_metric.name
            if self.custom_metric
            else self.task.metric or self.task.default_metric
        )

    @property
    def has_matrix(self) -> bool:
        return self.kind.form == "matrix" or self.joined is not None

    @property
    def matrix(self) -> Floats:
        """What table learners take: `x` if that is a matrix, and then each encoder's features."""
        return np.asarray(self.x) if self.joined is None else self.joined

    @property
    def feature_types(self) -> list[str]:
        """Whether each column of the matrix is a number, a category, a cycle or a slot of text."""
        own = self.schema.feature_types if self.kind.form == "matrix" else []
        return own + ["number"] * (self.matrix.shape[1] - len(own))

    @property
    def probe(self) -> Index:
        """Some rows on which a graph is checked against its learner."""
        span = len(self.y)
        if isinstance(self.x, Timeline):  # A sample needs all those before it to be run.
            span = min(span, 4 if self.x.has_clips else 1000)
        count = 200 if self.kind.form == "matrix" else 8
        return np.unique(np.linspace(0, span - 1, count).astype(np.intp))

    def encoded(self, encodings: Sequence[Encoding], keep: Keep) -> Self:
        """Run each encoder on all examples, and add its features to the matrix."""
        if not encodings:
            return self
        parts, seconds = [self.matrix] if self.has_matrix else [], dict(self.encoding_seconds)
        for title, name, encoder, _ in encodings:
            started = monotonic()
            parts.append(
                keep(f"{name} {encoder.key}", partial(encoder.transform, self.inputs[name]))
            )
            seconds[title] = monotonic() - started
        joined = np.hstack([p[:] for p in parts], dtype=float)
        return replace(self, encodings=encodings, joined=joined, encoding_seconds=seconds)

    def with_column_features(self, found: Sequence[ColumnFeatures]) -> Self:
        """Give a table's schema these encoders, and its matrix their features."""
        if not found:
            return self
        assert isinstance(self.schema, TableSchema)
        schema = replace(self.schema, encoders=[each.encoder for each in found])
        x = np.hstack([self.matrix, *(each.features for each in found)])
        seconds = {**self.encoding_seconds, **{each.encoder.name: each.seconds for each in found}}
        return replace(self, schema=schema, inputs={"x": x}, encoding_seconds=seconds)

    def keeping(self, names: Container[str]) -> Self:
        """Return the problem without its schema's encoders, except those with these names."""
        if all(encoder.name in names for encoder, _, _ in self.schema.encoded()):
            return self
        assert isinstance(self.schema, TableSchema)
        schema = replace(self.schema, encoders=[e for e in self.schema.encoders if e.name in names])
        return replace(self, schema=schema, inputs={"x": self.matrix[:, self.features_of(schema)]})

    def features_of(self, schema: Schema) -> Index:
        """Return the places of the features that a schema with fewer encoders still has."""
        is_kept = np.ones(len(self.feature_types), bool)
        names = [encoder.name for encoder, _, _ in schema.encoded()]
        for encoder, _, span in self.schema.encoded():
            is_kept[span] = encoder.name in names
        return np.flatnonzero(is_kept)

    def weights_of(self, rows: Index | slice) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def strata(self, rows: Index | slice) -> Index | None:
        return self.task.strata(self.y[rows])

    def loss(self, rows: Index, outputs: Floats) -> float:
        return self.task.mean_loss(self.y[rows], outputs, self.weights_of(rows))

    def constant(self, rows: Index | slice) -> Floats:
        return self.task.constant(self.y[rows], self.weights_of(rows))

    def baseline(self, train: Index, valid: Index) -> Floats:
        """Return the outputs that a model has to beat on `valid`."""
        if self.schema.baseline_rule == "constant":
            return np.tile(self.constant(train), (len(valid), 1))
        return np.asarray(self.schema.baseline(self.x[valid]))


def prepare(data: object, options: Options, from_file: bool = False) -> Problem:
    """Read the training data. `from_file` says that a table in memory was read from one."""
    data, answers = data if isinstance(data, tuple) else (data, None)
    from_file = from_file or (isinstance(data, str | os.PathLike) and answers is None)
    found, brief = read_brief(data, answers, options)
    kind, targets, notation = KINDS[found.kind], brief.targets, brief.notation

    if kind.reads_unlabelled:
        schema, examples, roles = kind.schema.learn(found, brief)
        task_type, rows, findings = _labelled(examples.table, brief, options)
        examples = examples.take(rows)
    else:
        task_type, rows, findings = _labelled(found.table, brief, options)
        schema, examples, roles = kind.schema.learn(found.take(rows), brief)

    table = examples.table
    dependence, copies, alike = Dependence.of(roles, table, notation), None, None
    if schema.labels_each_sample:
        dependence = dependence.separated(schema.separation(dependence.groups is not None))
    else:
        copies = copy_groups(compared(examples.inputs))
        alike = with_shared_cells(copies, schema.input_columns, table)
        dependence = bind_copies(dependence, alike)
    goal = Goal(
        options.metric_name,
        options.positive,
        options.cost,
        options.threshold,
        from_file,
        options.coverage,
    )
    task, y = task_type.learn(table, targets, notation, goal)
    weights = roles.weights(table, notation)
    problem = Problem(schema, task, roles, examples.inputs, y, weights, dependence, findings, table)
    if callable(options.metric):
        problem = replace(problem, custom_metric=CustomMetric.of(options.metric, task, y))
    problem = at_telling_resolution(problem, found, options)
    return examined(problem, copies, alike, notation, options)


def read_brief(data: object, answers: object, options: Options) -> tuple[Collection, Brief]:
    data = with_index(data, [options.group, options.time, options.sequence])
    part = parts_of(data).get("train", data)
    found = collect(
        part, labelled_kind(part, options), options.reading, Expected(options.target_names)
    )
    found.check_spared(options.outputs)
    if options.implies_recordings and not options.kind and not KINDS[found.kind].is_media:
        found = replace(found, kind=SERIES.name)
    if found.table.joined and not (
        options.stated_kind or options.implies_recordings or options.time
    ):
        log.info(
            "Each file is read as a recording. If they are parts of one table, pass --kind table."
        )

    found, options, labels = with_labels(found, options)
    table = found.table
    layout = [name for name in table.columns if name not in found.labels]
    withheld = {table.pick(name, "--drop"): "dropped" for name in options.drop}
    types = {table.pick(name, "--type"): kind for name, kind in options.type.items()}
    sequence = None if options.sequence is None else table.pick(options.sequence, "--sequence")
    found, targets, roles = _assign(with_patients(found), answers, options)
    if PATIENT in found.table.columns.keys() - table.columns.keys() - set(targets):
        withheld[PATIENT] = "names the patients"
        roles = by_patient(found, roles) if options.split == "auto" else roles
    if not isinstance(data, Table):  # One that `Source` has read is relabelled already.
        has_test = options.test is not None or held_out(data) is not None
        relabelling = Relabelling.of_training(targets, options.relabel, has_test)
        if not has_test:
            relabelling.check_used(found.table)
        found = replace(found, table=relabelling.applied_to(found.table))
    withheld |= {roles.weight: "weighs the rows"} if roles.weight else {}
    shape = options.window, options.horizon, options.size
    notation = Notation(options.reading)
    brief = Brief(
        options.reading, notation, targets, roles, layout, withheld, types, sequence, *shape
    )
    brief = replace(brief, labels=labels, unlabelled=options.unlabelled)
    found = settled(found, brief)
    for name in options.given_for_kinds:
        if not any(name in KINDS[kind].options for kind in found.kinds):
            raise OptionError(f"--{name} does not apply to {found.kind} data. See --kind.")
    return found, replace(brief, layout=[name for name in layout if name in found.table.columns])


def _labelled(
    table: Table, brief: Brief, options: Options
) -> tuple[type[Task], Index, list[Finding]]:
    """Settle the task, and find the rows that have a label and some weight."""
    stated, targets, notation = _stated_task(brief, options), brief.targets, brief.notation
    task = TASKS[stated] if stated else infer_task(table, targets, notation)
    has_label = task.labelled(table, targets)
    findings, rows = unlabelled(table, targets, has_label), np.flatnonzero(has_label)
    weights = brief.roles.weights(table.take(rows), notation) if brief.roles.weight else None
    if weights is not None and not weights.all():
        log.info(f"Left out {counted(int(np.sum(weights == 0)), 'row')} of weight 0.")
        rows = rows[weights > 0]
    if len(rows) < MIN_ROWS:
        count = counted(len(rows), "labelled row")
        raise DataError(f"{table.source} has {count}, and needs {MIN_ROWS}.")
    return task, rows, findings


def _stated_task(brief: Brief, options: Options) -> str | None:
    """Return the task that an option gives. `--type` does so when it names a target."""
    stated = options.stated_task
    for name in brief.types.keys() & brief.targets:
        tasks: dict[str, type[Task]] = {"category": Classification, "number": Regression}
        task = tasks.get(brief.types[name])
        if task is None or (stated and not issubclass(TASKS[stated], task)):
            raise OptionError(
                f"--type {name}={brief.types[name]} does not suit the target. It is a category "
                "in a classification, and a number in a regression."
            )
        stated = stated or task.name
    return stated


def _assign(
    found: Collection, answers: object, options: Options
) -> tuple[Collection, list[str], Roles]:
    """Find the columns of the targets and roles. Values that were passed apart join the table."""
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
