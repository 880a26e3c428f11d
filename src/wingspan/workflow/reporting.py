"""What the report of a run is drawn from."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from wingspan.data.table.cells import ReadOptions
from wingspan.model import Model
from wingspan.workflow.options import Options
from wingspan.workflow.search.scheduler import Lab
from wingspan.workflow.select.assembly import first_fold_model
from wingspan.workflow.select.leaderboard import Outcome

_NOT_REPEATED = ("reading", "resume", "scheduler")


def report_page(model: Model, lab: Lab, outcome: Outcome, data: Any) -> bytes:
    from wingspan import report  # A run without one need not wait for Matplotlib.

    problem, rows, unseen = lab.study.problem, outcome.rows, lab.study.folds[0][1]
    assert problem.table
    probe = None
    # A first fold that met only one class has no model.
    has_first = all(trial.results[0].seconds for trial in outcome.winner.trials)
    if has_first and problem.kind in ("table", "series"):
        probe = report.Probe(
            first_fold_model(lab, outcome.winner, model.content),
            problem.x[unseen],
            problem.y[unseen],
            problem.weights_of(unseen),
            float(np.clip(lab.clock.left + 0.03 * lab.seconds, 0.5, 2)),
        )
    evidence = report.Evidence(
        model,
        repeating(data, lab.study.options),
        problem.y[rows],
        outcome.predicted,
        table=problem.table,
        x=problem.x,
        rows=rows,
        said=outcome.said,
        weights=problem.weights_of(rows),
        probe=probe,
    )
    return report.render(evidence)


def repeating(data: Any, options: Options) -> str:
    """The command or call that runs the same fit."""
    from wingspan.report import fit_command

    names = [each.name for each in fields(options) if each.name not in _NOT_REPEATED]
    given = {name: getattr(options, name) for name in names} | asdict(options.reading)
    usual = vars(Options()) | asdict(ReadOptions())
    changed = {name: value for name, value in given.items() if _differs(value, usual[name])}
    return fit_command(data, changed)


def _differs(value: Any, default: Any) -> bool:
    if default is None:
        return value is not None
    return bool(len(value) if isinstance(default, tuple | dict) else value != default)
