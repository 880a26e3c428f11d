"""Tables that come in many files, or are larger than memory. See docs/clusters.md.

A sample of such a table is the `Problem`, and goes the way of any other. Only the linear learner
goes on from the sample to all rows, by summing over chunks of them.
"""

import logging
import time
from dataclasses import replace
from typing import Any

from wingspan.data.table.cells import concatenate
from wingspan.data.table.notation import Notation
from wingspan.errors import counted
from wingspan.evaluation.findings import Finding
from wingspan.tasks.labels import Classes, infer_task, learn_classes
from wingspan.workflow import problem as in_memory
from wingspan.workflow.chunked.large import Large
from wingspan.workflow.chunked.passes import check_stop, start_passes
from wingspan.workflow.chunked.planning import plan_survey
from wingspan.workflow.chunked.survey import Sample, Seen, Survey
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.cluster import connect
from wingspan.workflow.search.scheduler import Progress
from wingspan.workflow.search.workers import require_table

log = logging.getLogger(__name__)

__all__ = ["Large", "prepare"]


def prepare(data: Any, options: Options, progress: Progress) -> tuple[Problem, Large | None]:
    """The problem and, where that is only a sample, the table that it is from."""
    started = time.monotonic()
    if options.scheduler:  # A wrong address should show before a long read.
        require_table(options.stated_kind or "table")
        with connect(options.scheduler):
            pass
    survey = plan_survey(data, options)
    if survey is None:
        return in_memory.prepare(data, options), None

    # A folder that is read whole need not be in sight of the workers.
    readers = options if survey.rate < 1 else replace(options, scheduler=None)
    with start_passes(survey, readers) as passes:
        seen = survey.nothing
        for part in passes.run(_look, survey.source.pieces, lambda _: progress(0, "reading")):
            seen = survey.merge(seen, part)
    problem = _problem(_sample(survey, seen, options), options)
    if survey.rate >= 1:
        return problem, None
    log.info(
        f"{survey.source.root} has {counted(seen.rows, 'row')}, too many to hold at once. "
        "Its columns, findings and scores come from a sample of them."
    )
    problem = replace(problem, findings=[_sampled(each) for each in problem.findings])
    return problem, Large(survey, seen.rows, problem, options, time.monotonic() - started)


def _look(survey: Survey, piece: range) -> Seen:
    seen = survey.nothing
    for index in piece:
        for part in survey.look(index):
            check_stop()
            seen = survey.merge(seen, part)
    return seen


def _sample(survey: Survey, seen: Seen, options: Options) -> Sample:
    drawn = concatenate(
        [replace(t, columns={survey.target: t.columns[survey.target]}) for t in seen.drawn]
    )
    task = options.stated_task or infer_task(drawn, [survey.target], Notation(options.reading))
    return survey.sample(seen, is_quantity=task == "regression")


def _problem(sample: Sample, options: Options) -> Problem:
    problem = in_memory.prepare(sample, replace(options, kind="table"))
    if not isinstance(problem.target, Classes):
        return problem
    assert problem.table is not None
    name = problem.target.columns[0]
    target, _ = learn_classes(problem.table, name, options.positive, from_file=True)
    return replace(problem, target=target)


def _sampled(finding: Finding) -> Finding:
    """A sample holds every row of a rare class. Other counts are the sample's own."""
    is_exact = finding["code"] in ("rare-class", "similar-labels")
    return finding if is_exact else {**finding, "message": f"In the sample: {finding['message']}"}
