"""Scoring a model's outputs against the labels that came with the data."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.schema import Examples, Request
from wingspan.data.table.cells import POSITION, Table, concatenate
from wingspan.data.table.frames import join, value_columns
from wingspan.errors import DataError, counted, listing
from wingspan.evaluation.findings import Finding, finding, is_doubtful, unlabelled
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.roles import Roles
from wingspan.model.content import Content
from wingspan.tasks.labels import Classes, code_labels, labelled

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
    baseline: Floats | None = None


def evaluate(content: Content, answers: Answers) -> dict[str, Any]:
    scorer, target, extra = answers.scorer, content.target, dict[str, Any]()
    predicted = np.pad(answers.predicted, [(0, 0), (0, len(answers.unseen))])
    constant = np.pad(np.array(content.constant), (0, len(answers.unseen)))
    if isinstance(target, Classes):
        extra["confusion"] = scorer.confusion(predicted, [*target.labels, *answers.unseen])
    for found in answers.findings:
        log.warning(found["message"])
    metrics = scorer.report(predicted, constant if answers.baseline is None else answers.baseline)
    extra["baseline_rule"] = "constant" if answers.baseline is None else "same as now"
    # Test data with the same columns gives the answer away as the training data did.
    leaks = [found for found in content.summary["findings"] if is_doubtful([found])]
    extra |= {"findings": [*leaks, *answers.findings], "doubtful": bool(leaks)}
    return {"rows": len(predicted), "metrics": metrics, **extra}


def read_answers(
    content: Content,
    data: Any,
    request: Request,
    run: Callable[[Any], Floats],
    watch: Callable[[Examples], None] = lambda chunk: None,
) -> Answers:
    """Read labelled data or `(X, y)`, keeping only what `run` makes of the inputs.

    `watch` is shown each chunk before that.
    """
    target = content.target
    data, y = data if isinstance(data, tuple) else (data, None)
    wanted = {POSITION, "file", *target.columns, *asdict(content.roles).values()}
    parts = []
    for chunk in content.schema.read(data, request):
        watch(chunk)
        parts.append(replace(chunk, x=run(chunk.x), table=_only(chunk.table, wanted)))
    table, notation = concatenate([part.table for part in parts]), parts[0].notation
    if y is not None:
        given = value_columns(y, "y")
        by_position = dict(zip(target.columns, given.columns.values(), strict=False))
        columns = given.columns if set(target.columns) <= set(given.columns) else by_position
        table = join(table, replace(given, columns=columns))
    if missing := [name for name in target.columns if name not in table.columns]:
        raise DataError(f"{table.source} lacks the column of true answers, {listing(missing)}.")
    has_label = labelled(table, target.columns, target.task)
    findings = unlabelled(table, target.columns, has_label)
    rows = np.flatnonzero(has_label)
    table = table.take(rows)
    predicted = np.concatenate([part.x for part in parts])[has_label]

    roles = _present(content.roles, table)
    bootstrap = Bootstrap(roles.dependence(table, notation).units(), roles.weights(table, notation))
    if not isinstance(target, Classes):
        own = [part.baseline for part in parts if part.baseline is not None]
        baseline = np.concatenate(own)[has_label] if own else None
        scorer = Scorer(target.read(table, notation), bootstrap)
        return Answers(scorer, predicted, [], findings, table, rows, baseline)
    codes, unseen = code_labels(target, table, request.relabel)
    if unseen:
        findings.append(_unseen(target, table, unseen, int(np.sum(codes >= len(target.labels)))))
    scorer = Scorer(codes, bootstrap, target.positive, content.costs)
    return Answers(scorer, predicted, unseen, findings, table, rows)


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


def _unseen(classes: Classes, table: Table, unseen: list[str], rows: int) -> Finding:
    named = f"{table.source} has labels that the model never saw: {listing(unseen)}."
    remedy = "If they are its classes under other names, pass --relabel OLD=NEW for each."
    if rows == len(table):
        raise DataError(f"{named} Its classes are {listing(classes.labels)}. {remedy}")
    message = f"{named} It cannot predict them, so it is wrong on {counted(rows, 'row')}. {remedy}"
    return finding("unseen-label", classes.columns, message)
