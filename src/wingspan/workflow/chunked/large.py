"""A table that is too large to hold, and its part in a run."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import Schema
from wingspan.linear.chunks import FIXED
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.chunked.holdout import Holdout
from wingspan.workflow.chunked.passes import start_passes
from wingspan.workflow.chunked.planning import SUMMED, is_summed
from wingspan.workflow.chunked.store import Encoder, Store
from wingspan.workflow.chunked.summing import Summing
from wingspan.workflow.chunked.survey import Survey
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.jobs import Job, job_key
from wingspan.workflow.search.scheduler import Lab, Progress
from wingspan.workflow.select.leaderboard import Outcome

log = logging.getLogger(__name__)


class Large:
    """A table of which `problem` is a sample."""

    def __init__(
        self, survey: Survey, rows: int, problem: Problem, options: Options, seconds: float
    ) -> None:
        assert isinstance(problem.schema, Schema)
        self._rows, self._options = rows, options
        # Rows outside the sample are known to be unchanged only by these.
        found = ((each.path, each.path.stat()) for each in survey.source.stretches)
        self.stamps = [f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in found]
        # The default budget is for the search, and one that is given is for the whole run.
        self.unbudgeted = 0.0 if options.budget else seconds
        # Where the table can well spare them, half of the sample's rows give a closer score.
        has_spare = is_summed(options) and survey.rate < 0.1 and problem.roles.time is None
        count = 2 if has_spare and problem.roles.group is None else 5
        notation = Notation(options.reading, problem.schema.habits)
        holdout, self.folds = Holdout.plan(problem, survey.rate, count, options.seed, notation)
        self._encoder = Encoder(survey.source, problem.schema, problem.target, holdout)

    def learn(self, lab: Lab, candidates: list[Candidate], progress: Progress) -> list[Candidate]:
        """Run every fit of the linear learner, so that the search finds them done."""
        options, is_race = self._options, lab.study.is_race
        names = SUMMED[:2] if is_race else SUMMED * is_summed(options)
        own = next((candidate for candidate in candidates if candidate.name in names), None)
        if own is None:
            log.warning(
                f"{options.model} learns from the sample alone. All rows can be learned from by "
                f"{', '.join(SUMMED)}, unless --set gives {', '.join(FIXED)}."
            )
            return candidates
        log.info(f"Then {own.name} goes on to all rows, in chunks.")
        folder = options.output_file and options.output_file.parent
        workers, summed = lab.workers, replace(own, parallel=False, paced=True)
        with (
            start_passes(Store(self._encoder, folder), options) as passes,
            nullcontext() if options.budget else lab.clock.paused(),
        ):
            trial = lab.enrol(summed)
            lab.workers = Summing(lab, trial, passes, self._encoder, progress)
            try:
                lab.run(Job(summed, fold, np.inf, options.cores) for fold in range(len(self.folds)))
                if not trial.failure and not lab.clock.stop.is_set():
                    lab.run([Job(summed, None, np.inf, options.cores, carried=trial.carried())])
            finally:
                lab.workers = workers
        if trial.failure:  # Such as a bad cell, which the sample's other learners would not meet.
            raise trial.failure
        return [replace(own, carry=None) if each is own else each for each in candidates]

    def describe(self, lab: Lab, outcome: Outcome) -> dict[str, Any]:
        """For the summary."""
        trials, size = outcome.winner.trials, len(lab.study.problem.y)
        finals = [lab.result(job_key(trial.name, None)) for trial in trials]
        results = [*filter(None, finals), *(result for trial in trials for result in trial.fits)]
        rows = max(size, *(result.rows for result in results))
        return {"rows": rows, "sample": {"rows": size, "of": self._rows}}
