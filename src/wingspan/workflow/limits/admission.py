"""Trying each candidate briefly, and putting a smaller one in place of any that is over a limit."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

from wingspan.errors import OptionError, WingspanError, listing
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.limits.cost import Gauge
from wingspan.workflow.search.in_turn import prepare
from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.race import Race
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial, raced

log = logging.getLogger(__name__)

_LEFT = (0.7, 0.55, 0.45, 0.4, 0.35)  # In each round, no candidate starts with less of the budget.
_AIM = 0.85  # The share of the room that a smaller candidate aims for.
_PROBE_SECONDS, _PROBE_SHARE = 0.5, 0.99  # The share only keeps a probe apart from the fold's fit.
_MOST_TO_BAG = 0.4  # Past this share of the room, other members gain more than its own folds do.


class Admission:
    def __init__(self, scheduler: Scheduler, gauge: Gauge, test_rows: int) -> None:
        self._scheduler, self._gauge, self._test_rows = scheduler, gauge, test_rows
        self.turned_away: list[Trial] = []
        self._last_resort: Trial | None = None

    def run(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return candidates that each meet the limits, or else raise an error that says why not."""
        scheduler, admitted = self._scheduler, list[Trial]()
        for left in _LEFT:
            trials = list(map(scheduler.enrol, candidates))
            self._try(trials, left * scheduler.seconds)
            smaller, untried = list[Candidate](), list[Candidate]()
            for trial in trials:
                if trial in self._gauge.measured and not self._has_room(trial):
                    smaller += self._smaller(trial)
                    self.turn_away(trial)
                elif trial in self._gauge.measured or not trial.candidate.is_cheap:
                    admitted.append(trial)
                elif not trial.failure:  # There was no time for it yet.
                    untried.append(scheduler.trials.pop(trial.name).candidate)
            candidates = smaller + untried
        if admitted:
            if over := [trial.name for trial in self.turned_away if not trial.candidate.settings]:
                log.info(f"Over the limits, and so made smaller or left out: {listing(over)}.")
            return sorted((t.candidate for t in admitted), key=lambda each: each.racing.turn)
        raise self._refusal()

    def holds(self, trial: Trial) -> bool:
        """Say whether a trial that has a fold meets the limits alone."""
        if trial.fits and trial not in self._gauge.measured:
            self._measure(trial, self._first_job(trial))
        return trial not in self._gauge.measured or self._share(trial) <= 1

    def run_again(self) -> list[Candidate]:
        """Go on from the last trial that was turned away, once no other is left."""
        last, before = self.turned_away[-1], self._last_resort
        self._last_resort = last
        return self.run([] if last is before else self._smaller(last))

    def turn_away(self, trial: Trial) -> None:
        log.debug(f"{trial.name} is left out: it takes {self._gauge.estimate([trial])}.")
        self.turned_away.append(self._scheduler.trials.pop(trial.name))

    def _smaller(self, trial: Trial) -> list[Candidate]:
        """Return the same learner with settings that should fit in the room, if there are any."""
        candidate, gauge = trial.candidate, self._gauge
        room = gauge.limit - gauge.measured[trial].rest
        if not candidate.smaller or not min(room.size, room.latency):
            return []
        current = {**candidate.settings, **(trial.fits[0].chosen if trial.fits else {})}
        share = _AIM / gauge.measured[trial].learner.share_of(room)
        settings = candidate.smaller(current, min(share, _AIM))
        given = self._scheduler.runner.options.set
        settings = {name: value for name, value in settings.items() if name not in given}
        if settings == candidate.settings:
            return []
        shown = ", ".join(f"{name} {value}" for name, value in settings.items())
        name = f"{candidate.name.partition(' (')[0]} ({shown})"
        refit = candidate.refit and replace(candidate.refit, growth=1.05)
        racing = replace(candidate.racing, bagged=False, variants=None, after=None)
        return [replace(candidate, name=name, settings=settings, refit=refit, racing=racing)]

    def _try(self, trials: Sequence[Trial], until_left: float) -> None:
        """Fit each on one fold. A costly one's size does not depend on how long it trains."""
        scheduler, racing = self._scheduler, raced(trials)
        if racing:
            Race(scheduler, self._test_rows).screen(racing, until_left)
        problem, folds = scheduler.runner.problem, scheduler.runner.folds
        taught = (len(train[problem.task.teachable(problem.y[train])]) for train, _ in folds)
        fold = next((fold for fold, rows in enumerate(taught) if rows), 0)
        for trial in trials:
            job = Job(trial.candidate, fold, scheduler.seconds / 6, scheduler.workers.cores)
            is_due = not scheduler.has_model or scheduler.budget.left > until_left
            if not trial.candidate.is_cheap:
                job, is_due = replace(job, seconds=_PROBE_SECONDS, share=_PROBE_SHARE), True
            if is_due and not (trial.fits or trial.failure) and prepare(scheduler, trial):
                scheduler.run([job])
            result = scheduler.result(job.key)
            if not trial.failure and (trial.fits or (result and result.seconds)):
                self._measure(trial, self._first_job(trial) if trial.fits else job)

    def _first_job(self, trial: Trial) -> Job:
        return self._scheduler.fold_job(trial, trial.fitted_folds[0])

    def _measure(self, trial: Trial, job: Job) -> None:
        try:
            self._gauge.measure(trial, job)
        except WingspanError as error:  # Its graph cannot be made.
            self._scheduler.fail(trial, error)

    def _has_room(self, trial: Trial) -> bool:
        """Say whether it meets the limits, if need be as one fit in place of its folds'."""
        racing = trial.candidate.racing
        most = _MOST_TO_BAG if self._scheduler.runner.options.model == "auto" else 1
        if racing.bagged and self._share(trial) > most:
            racing = replace(racing, bagged=False, variants=None)
            trial.candidate = replace(trial.candidate, racing=racing)
        return self._share(trial) <= 1

    def _share(self, trial: Trial) -> float:
        return self._gauge.estimate([trial]).share_of(self._gauge.limit)

    def _refusal(self) -> BaseException:
        for trial in self._scheduler.trials.values():  # The limits may not be what stopped it.
            if trial.failure and (trial in self._gauge.measured or not self.turned_away):
                return trial.failure
        if not self.turned_away:
            return OptionError("No candidate could be measured against the limits.")
        gauge, options = self._gauge, self._scheduler.runner.options
        nearest = min(self.turned_away, key=self._share)
        cost, rest = gauge.estimate([nearest]), gauge.measured[nearest].rest
        asked = [
            f"--{name.replace('_', '-')} {getattr(options, name)}"
            for name, limit in [
                ("max_size", gauge.limit.size),
                ("max_latency", gauge.limit.latency),
            ]
            if limit < math.inf
        ]
        cause = ""
        if rest.share_of(gauge.limit) > 1:
            cause = f" Its inputs, encoders and scores take {rest} of that, whatever the learner."
        if gauge.limit.latency < cost.latency <= options.latency_limit:
            cause += " A tenth of the latency is kept spare, since timings vary."
        return OptionError(
            f"No model meets {' and '.join(asked)}. The nearest, {nearest.name}, takes {cost}."
            f"{cause} Raise the limit, or give the model fewer inputs."
        )
