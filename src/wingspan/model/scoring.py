"""Scoring a model's outputs against the labels that came with the data."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from wingspan.arrays import Floats, Index, Inputs
from wingspan.data.examples import Examples, Request
from wingspan.data.intervals import Intervals
from wingspan.data.kinds import KINDS
from wingspan.data.roles import Roles
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.schema import SoundSchema
from wingspan.data.table.cells import PATH, POSITION, SINCE, UNTIL, Table, concatenate
from wingspan.data.table.frames import join, value_columns
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError, OptionError, counted, listing
from wingspan.evaluation import variables
from wingspan.evaluation.dependence import Dependence
from wingspan.evaluation.drift import Limits
from wingspan.evaluation.findings import Finding, finding, is_doubtful, unlabelled
from wingspan.evaluation.gain import gain_and_decision
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.segments import segment_scores, segments_of
from wingspan.evaluation.suspects import Suspect, row_order
from wingspan.model.content import Content
from wingspan.model.disagreement import disagreement
from wingspan.model.event_scores import sample_events, streamed_events, unlabelled_class
from wingspan.model.guard import BatchWatch
from wingspan.model.live import Live
from wingspan.tasks import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answers:
    """The labelled rows of some data, with the model's outputs for them."""

    scorer: Scorer
    predicted: Floats
    unseen: list[str]  # Labels outside the model's classes.
    findings: list[Finding]
    table: Table  # Their labels, roles and files.
    rows: Index  # Their places among all that were read.
    baseline: Floats | None
    segments: Mapping[str, tuple[Index, list[str]]]  # For each column that was asked for.
    samples: tuple[Timeline, Floats] | None = (
        None  # All of them with their outputs, labelled or not.
    )


class Evaluation(dict[str, Any]):
    """Scores in a dict, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from wingspan.model.notebook import summary_html

        return summary_html(self)


def evaluate(
    content: Content, answers: Answers, stream: Callable[[], Live] | None = None
) -> dict[str, Any]:
    """Score the answers. `stream` starts a live run, which the events in sound or video need."""
    scorer, predicted, baseline = answers.scorer, answers.predicted, answers.baseline
    baseline = np.array([content.constant]) if baseline is None else baseline
    if answers.unseen:  # The model gives no probability to a class that it never saw.
        predicted, baseline = (
            np.pad(each, [(0, 0), (0, len(answers.unseen))]) for each in (predicted, baseline)
        )
    baseline, summary = np.broadcast_to(baseline, predicted.shape), content.summary
    metrics = scorer.beside(scorer.metrics(predicted), baseline)
    scores: dict[str, Any] = {
        "rows": len(predicted),
        "metric": summary["metric"]
        if summary["metric"] in metrics
        else content.task.default_metric,
        "metrics": metrics,
        **scorer.details(predicted, unseen=answers.unseen),
        "baseline_rule": content.schema.baseline_rule,
    }
    said = scorer, predicted, scorer.task.decide(predicted), baseline, scores
    scores |= gain_and_decision(*said, has_costs=bool(content.options.get("cost")))
    if answers.samples and content.task.class_names:
        scores["events"] = sample_events(content, *answers.samples, answers.rows, scorer.y)
    elif stream and PATH in answers.table.columns:
        scores["events"] = streamed_events(content, answers.table, scorer.y, stream)
    if answers.segments:
        by_column = (segment_scores(name, parts, *said) for name, parts in answers.segments.items())
        scores["segments"] = list(chain.from_iterable(by_column))

    findings = [*answers.findings, *disagreement(summary, scores, answers.findings)]
    for found in findings:
        log.warning(found["message"])
    # Test data with the same columns gives the answer away as the training data did.
    leaks = [found for found in summary["findings"] if is_doubtful([found])]
    return Evaluation(scores, findings=[*leaks, *findings], doubtful=bool(leaks))


def labelled_request(content: Content, request: Request, labels: object) -> Request:
    """Have labels read from intervals, if any are given, and unlabelled time as in training."""
    schema, task, unlabelled = content.schema, content.task, unlabelled_class(content)
    if labels is None:
        return replace(request, unlabelled=unlabelled)
    if "labels" not in KINDS[schema.kind].options or not task.class_names:
        raise OptionError("--labels needs a model of classes for recordings, sound or video.")
    intervals = Intervals.read(labels, request.options, task.columns[0])
    piece = schema.window if isinstance(schema, SoundSchema) else None
    return replace(request, labels=replace(intervals, piece=piece), unlabelled=unlabelled)


def read_answers(
    content: Content,
    data: Any,
    request: Request,
    run: Callable[[Inputs], Floats],
    watch: Callable[[Examples], None] = lambda chunk: None,
    by: str | Sequence[str] = (),
) -> Answers:
    """Read labelled data or `(X, y)`, keeping only what `run` makes of the inputs.

    `watch` is shown each chunk before that, and `by` names columns to score segments by.
    """
    task, schema = content.task, content.schema
    data, y = data if isinstance(data, tuple) else (data, None)
    wanted = {POSITION, PATH, SINCE, UNTIL, "file", *task.columns, *asdict(content.roles).values()}
    wanted.update(content.summary.get("split", {}).get("columns", ()))
    guard = BatchWatch(Limits(content.profile, schema), schema) if content.profile else None
    outputs, baselines, tables = [], [], []
    for chunk in schema.read(data, request):
        watch(chunk)
        if guard:
            guard.add(chunk.x)
        by = [chunk.table.pick(name, "--by") for name in ([by] if isinstance(by, str) else by)]
        outputs.append(run(chunk.inputs))
        baselines.append(schema.baseline(chunk.x))
        tables.append(_only(chunk.table, {*wanted, *by}))
    table, notation = concatenate(tables), chunk.notation
    if y is not None:
        given = value_columns(y, "y")
        by_position = dict(zip(task.columns, given.columns.values(), strict=False))
        columns = given.columns if set(task.columns) <= set(given.columns) else by_position
        table = join(table, replace(given, columns=columns))
    if missing := [name for name in task.columns if name not in table.columns]:
        raise DataError(f"{table.source} lacks the column of true answers, {listing(missing)}.")
    has_label = task.labelled(table, task.columns)
    findings = unlabelled(table, task.columns, has_label)
    rows = np.flatnonzero(has_label)
    table, kept = table.take(rows), slice(None) if has_label.all() else rows
    predicted = (outputs[0] if len(outputs) == 1 else np.concatenate(outputs))[kept]
    own = [each for each in baselines if each is not None]
    baseline = np.concatenate(own)[kept] if own else None

    roles = _present(content.roles, table)
    units = _as_split(content, Dependence.of(roles, table, notation), table, notation).units()
    y, unseen = task.read(table, notation, request.relabel)
    if unseen:
        findings.append(_unseen(task, table, unseen, int(np.sum(y >= task.outputs))))
    findings += [each.finding() for each in guard.drifts() if each.is_grave] if guard else []
    segments = {name: segments_of(table, name, notation) for name in by}
    scorer = Scorer(task, y, Bootstrap(units, roles.weights(table, notation)))
    is_run = schema.labels_each_sample and isinstance(chunk.x, Timeline)
    samples = (cast(Timeline, chunk.x), outputs[0]) if is_run else None
    return Answers(scorer, predicted, unseen, findings, table, rows, baseline, segments, samples)


def _as_split(content: Content, own: Dependence, table: Table, notation: Notation) -> Dependence:
    """Let test rows depend on each other in the way that `auto` found training rows to."""
    split = content.summary.get("split", {})
    if "reason" not in split or not set(split["columns"]) <= table.columns.keys():
        return own
    if not split["columns"]:
        return row_order(len(table)).bind(own)
    column = variables.read(table, split["columns"][0], notation)
    return Suspect(split["by"], column.name, column.values).bind(own)


def _only(table: Table, wanted: set[str]) -> Table:
    return replace(table, columns={n: c for n, c in table.columns.items() if n in wanted})


def _present(roles: Roles, table: Table) -> Roles:
    absent = {
        role: name for role, name in asdict(roles).items() if name and name not in table.columns
    }
    for role, name in absent.items():
        effect = "rows count equally" if role == "weight" else "the intervals may be too narrow"
        log.warning(f"{table.source} lacks the {role} column {name!r}, so {effect}.")
    return replace(roles, **dict.fromkeys(absent))


def _unseen(task: Task, table: Table, unseen: list[str], rows: int) -> Finding:
    named = f"{table.source} has labels that the model never saw: {listing(unseen)}."
    remedy = "If they are its classes under other names, pass --relabel OLD=NEW for each."
    if rows == len(table):
        raise DataError(f"{named} Its classes are {listing(task.class_names)}. {remedy}")
    message = f"{named} It cannot predict them, so it is wrong on {counted(rows, 'row')}. {remedy}"
    return finding("unseen-label", task.columns, message)
