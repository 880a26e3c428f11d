"""A table that is too large to hold, and its part in a run."""

import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.data.kinds import TABLE
from wingspan.data.table.cells import concatenate
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.source import Source
from wingspan.errors import OptionError, counted
from wingspan.evaluation.findings import Finding
from wingspan.linear.chunks import FIXED
from wingspan.tasks import TASKS, infer_task
from wingspan.workflow.candidates.base import Candidate, Racing
from wingspan.workflow.chunked.all_rows import OnAllRows
from wingspan.workflow.chunked.growing import Growing
from wingspan.workflow.chunked.holdout import Holdout, places
from wingspan.workflow.chunked.passes import check_stop, start_passes
from wingspan.workflow.chunked.store import BlockReader, Store
from wingspan.workflow.chunked.summing import Summing
from wingspan.workflow.chunked.survey import Seen, Survey
from wingspan.workflow.dataset import Dataset
from wingspan.workflow.options import Options, Progress
from wingspan.workflow.problem import Problem, prepare
from wingspan.workflow.search.jobs import Job, job_key
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.leaderboard import Contender
from wingspan.workflow.sizing import SUMMED, is_summed
from wingspan.workflow.splitting import describe_split

log = logging.getLogger(__name__)

_SHARES = {Summing: 0.4, Growing: 0.8}  # Of what is left of a budget, where others follow.


@dataclass(kw_only=True)
class LargeTable(Dataset):
    """A table of which the problem is a sample."""

    rows: int
    reader: BlockReader

    def fit_on_all_rows(self, scheduler: Scheduler, candidates: list[Candidate]) -> list[Candidate]:
        """Run every fit of the linear learner and the trees, so that the search finds them done."""
        options, is_search = scheduler.runner.options, len(candidates) > 1
        names = SUMMED[:2] if is_search else SUMMED if is_summed(options) else ()
        can_sum = self.problem.task.loss in ("log", "squared") and options.metric != "rmsle"
        plans: dict[str, tuple[type[OnAllRows], Candidate]] = {}
        for each in candidates:
            if each.name in names and can_sum:
                plans[each.name] = Summing, replace(each, paced=True)
            elif each.name == "trees":
                racing, settings = Racing(stays=True), {"learning_rate": 0.1, "refit": False}
                plans[each.name] = (
                    Growing,
                    replace(each, racing=racing, settings=settings, watches=False),
                )
        if not plans:
            log.warning(
                f"{options.model} learns from the sample alone. All rows can be learned from by "
                f"trees, and by {', '.join(SUMMED)} unless --set gives {', '.join(FIXED)} or "
                "--metric names another loss."
            )
            return candidates
        log.info(f"Then {' and '.join(plans)} will go on to all rows, in chunks.")
        folder, workers = options.output_file and options.output_file.parent, scheduler.workers
        with (
            start_passes(Store(self.reader, folder), options) as passes,
            nullcontext() if options.budget else scheduler.budget.paused(),
        ):
            try:
                for kind, candidate in plans.values():
                    trial = scheduler.enrol(candidate)
                    share = _SHARES[kind] if is_search else 1
                    scheduler.workers = kind(scheduler, trial, passes, self.reader, share)
                    self._run_fits(scheduler, trial)
            finally:
                scheduler.workers = workers
        done = {name: replace(candidate, refit=None) for name, (_, candidate) in plans.items()}
        return [done.get(each.name, each) for each in candidates]

    def _run_fits(self, scheduler: Scheduler, trial: Trial) -> None:
        job = Job(trial.candidate, None, np.inf, scheduler.runner.options.cores, exports=True)
        scheduler.run(replace(job, fold=fold) for fold in range(len(self.folds)))
        if not trial.failure and not scheduler.budget.stop.is_set():
            scheduler.run([replace(job, carried=trial.carried())])
        if trial.failure:  # Such as a bad cell, which the sample's other learners would not meet.
            raise trial.failure

    def describe(self, scheduler: Scheduler, winner: Contender) -> dict[str, Any]:
        trials, size = winner.trials, len(self.problem.y)
        finals = [scheduler.result(job_key(trial.name, None)) for trial in trials]
        results = [*filter(None, finals), *(result for trial in trials for result in trial.fits)]
        rows = max(size, *(result.rows for result in results))
        return {"rows": rows, "sample": {"rows": size, "of": self.rows}}


def read_large_table(
    source: Source, rate: float, options: Options, progress: Progress
) -> LargeTable:
    """Pass over the table once, to draw the share `rate` of its rows."""
    started, roles = time.monotonic(), {}
    for role in ("group", "time", "weight"):
        if isinstance(given := getattr(options, role), str | int):
            roles[role] = source.top.pick(given, f"--{role}")
        elif given is not None:
            raise OptionError(
                f"{source.root} is read in chunks, so `{role}` must name one of its columns."
            )
    targets = [source.top.pick(name, "--target") for name in options.target]
    survey = Survey(source, rate, targets[0], roles.get("weight"))
    with start_passes(survey, options) as passes:
        seen = survey.nothing
        for part in passes.run(_look, source.pieces, lambda _: progress(0, "reading")):
            seen = survey.merge(seen, part)
    files = list(dict.fromkeys(str(each.path) for each in source.stretches))
    problem = _sample_problem(survey, seen, options, files)
    log.info(
        f"{source.root} has {counted(seen.rows, 'row')}, too many to hold at once. "
        "Its columns, findings and scores come from a sample of them."
    )

    schema = problem.schema
    assert isinstance(schema, TableSchema)
    # Where the table can well spare them, half of the sample's rows give a closer score.
    has_spare = is_summed(options) and rate < 0.1 and describe_split(problem)["by"] == "random"
    notation = Notation(options.reading, schema.habits)
    holdout, folds = Holdout.plan(
        problem, rate, 2 if has_spare else 5, options.seed, notation, files
    )
    found = ((each.path, each.path.stat()) for each in source.stretches)
    return LargeTable(
        problem,
        folds,
        stamps=[f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in found],
        # The default budget is for the search, and one that is given is for the whole run.
        unbudgeted=0 if options.budget else time.monotonic() - started,
        rows=seen.rows,
        reader=BlockReader(source, schema, problem.task, holdout),
    )


def _look(survey: Survey, piece: range) -> Seen:
    seen = survey.nothing
    for index in piece:
        for part in survey.look(index):
            check_stop()
            seen = survey.merge(seen, part)
    return seen


def _sample_problem(survey: Survey, seen: Seen, options: Options, files: list[str]) -> Problem:
    name, stated = survey.target, options.stated_task
    drawn = concatenate([replace(each, columns={name: each.columns[name]}) for each in seen.drawn])
    task = TASKS[stated] if stated else infer_task(drawn, [name], Notation(options.reading))
    sample = survey.sample(seen, is_quantity=task.pick(False, True))
    sample = sample.take(np.argsort(places(sample, files), kind="stable"))
    problem = prepare(sample, replace(options, kind=TABLE.name), from_file=True)
    return replace(problem, findings=[_sampled(each) for each in problem.findings])


def _sampled(finding: Finding) -> Finding:
    """A sample holds every row of a rare class. Other counts are the sample's own."""
    is_exact = finding["code"] in ("rare-class", "similar-labels")
    return finding if is_exact else {**finding, "message": f"In the sample: {finding['message']}"}
