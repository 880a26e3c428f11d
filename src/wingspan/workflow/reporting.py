"""Writing the model of a run, and its report."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import OptionError
from wingspan.evaluation.importance import Probe
from wingspan.files import atomic_write
from wingspan.model import Model
from wingspan.runtime import RUNTIME_VERSION
from wingspan.workflow.options import Options
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.select.assembly import fold_model
from wingspan.workflow.select.leaderboard import Outcome

log = logging.getLogger(__name__)

_LIBRARIES = ("wingspan", "lightgbm", "numpy", "onnx", "scikit-learn")
_NOT_REPEATED = ("reading", "resume", "scheduler")


def versions() -> dict[str, str]:
    """Return those of the libraries that a model is made with."""
    return {name: version(name) for name in _LIBRARIES} | {"onnxruntime": RUNTIME_VERSION}


def check_outputs(data: object, options: Options) -> None:
    if options.output:
        check_output(options.output, data, options.test, options.labels)
    if report := options.report_file:
        check_output(report, data, options.test, options.labels, option="The report")
        if options.output and report.resolve() == Path(options.output).resolve():
            raise OptionError(f"The report would replace the model, {report}. Name another file.")


def write_outputs(model: Model, scheduler: Scheduler, outcome: Outcome, data: object) -> None:
    page = partial(_report_page, model, scheduler, outcome, data)
    save_outputs(model, scheduler.runner.options, page)


def save_outputs(model: Model, options: Options, make_page: Callable[[], bytes]) -> None:
    """The report is drafted first, so that a full disk leaves the earlier pair as it was."""
    output, report, earlier = options.output, options.report_file, options.usual_report
    with ExitStack() as stack:
        if report:
            page = make_page()
            draft = stack.enter_context(atomic_write(report))
            draft.write(page)
            draft.flush()
        if output:
            model.save(output)
    if earlier and not (report and report.resolve() == earlier.resolve()):
        earlier.unlink(missing_ok=True)  # It is the report of the model that has been replaced.
    if saved := [str(path) for path in (output, report) if path]:
        log.info(f"Saved {' and '.join(saved)}.")


def _report_page(model: Model, scheduler: Scheduler, outcome: Outcome, data: object) -> bytes:
    from wingspan import report  # A run without one need not wait for Matplotlib.

    problem, rows = scheduler.runner.problem, outcome.rows
    assert problem.table
    evidence = report.Evidence(
        model,
        repeating(data, scheduler.runner.options),
        outcome.scorer,
        outcome.predicted,
        table=problem.table,
        x=problem.x,
        rows=rows,
        said=outcome.decided,
        probe=_probe(model, scheduler, outcome),
    )
    return report.render(evidence)


def _probe(model: Model, scheduler: Scheduler, outcome: Outcome) -> Probe | None:
    """Return the model of the first fold, with the rows that it did not learn from."""
    problem, unseen = scheduler.runner.problem, scheduler.runner.folds[0][1]
    # A first fold that met only one class has no model.
    has_first = all(trial.results[0].seconds for trial in outcome.winner.trials)
    is_probed = problem.schema.input_columns and not problem.encodings
    if not has_first or not is_probed or scheduler.budget.stop.is_set():
        return None
    predict, x = fold_model(scheduler, outcome.winner), problem.x[unseen]
    if problem.schema.encoded():  # The report knows only of the encoders that the model has kept.
        places, whole = problem.features_of(model.content.schema), predict
        sources = np.searchsorted(places, np.arange(x.shape[1])).clip(max=len(places) - 1)
        predict, x = lambda narrow: whole(np.asarray(narrow)[:, sources]), x[:, places]
    return Probe(
        predict,
        x,
        problem.y[unseen],
        problem.weights_of(unseen),
        float(np.clip(scheduler.budget.left + 0.03 * scheduler.seconds, 0.5, 2)),
    )


def repeating(data: object, options: Options) -> str:
    """Return the command or call that runs the same fit."""
    from wingspan.report import fit_command

    names = [each.name for each in fields(options) if each.name not in _NOT_REPEATED]
    given = {name: getattr(options, name) for name in names} | asdict(options.reading)
    usual = vars(Options()) | asdict(ReadOptions())
    changed = {name: value for name, value in given.items() if differs(value, usual[name])}
    return fit_command(data, changed)


def differs(value: Any, default: Any) -> bool:
    if default is None:
        return value is not None
    return bool(len(value) if isinstance(default, tuple | dict) else value != default)
