"""Writing the model of a run, and its report."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import OptionError
from wingspan.files import atomic_write
from wingspan.model import Model
from wingspan.workflow.options import Options
from wingspan.workflow.profiling import Probed
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.select.leaderboard import Outcome

log = logging.getLogger(__name__)

_NOT_REPEATED = ("reading", "resume", "scheduler")


def check_outputs(data: object, options: Options) -> None:
    if options.output:
        check_output(options.output, data, options.test)
    if report := options.report_file:
        check_output(report, data, options.test, option="The report")
        if options.output and report.resolve() == Path(options.output).resolve():
            raise OptionError(f"The report would replace the model, {report}. Name another file.")


def write_outputs(
    model: Model, scheduler: Scheduler, outcome: Outcome, probed: Probed, data: object
) -> None:
    """The report is drafted first, so that a full disk leaves the earlier pair as it was."""
    options = scheduler.runner.options
    output, report, earlier = options.output, options.report_file, options.usual_report
    with ExitStack() as stack:
        if report:
            page = _report_page(model, scheduler, outcome, probed, data)
            draft = stack.enter_context(atomic_write(report))
            draft.write(page)
            draft.flush()
        if output:
            model.save(output)
    if earlier and not (report and report.resolve() == earlier.resolve()):
        earlier.unlink(missing_ok=True)  # It is the report of the model that has been replaced.
    if saved := [str(path) for path in (output, report) if path]:
        log.info(f"Saved {' and '.join(saved)}.")


def _report_page(
    model: Model, scheduler: Scheduler, outcome: Outcome, probed: Probed, data: object
) -> bytes:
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
        probe=probed.probe,
        importance=probed.importance,
    )
    return report.render(evidence)


def repeating(data: object, options: Options) -> str:
    """Return the command or call that runs the same fit."""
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
