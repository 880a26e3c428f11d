"""The search over a portfolio: try each briefly, drop the losers, then spend where it gains most.

Every choice waits for the results that it rests on, and time only ever leaves work out. So while
the budget does not bind, neither the speed nor the number of cores changes the model.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from wingspan.errors import WingspanError
from wingspan.workflow.search.jobs import Job, job_key
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.ensemble import OutOfFold

_SCREENING = 0.5  # No new candidate starts after this share of the time that is left.
_RANKING_SECONDS, _OUTPUTS_A_SECOND, _BYTES_A_SECOND = 0.8, 6e6, 14e6  # To finish a model.
# As shares of the time of all slots together: the most that one fit gets, and a slow fit.
_LONGEST_FIT, _SLOW = 0.12, 0.06
_MOST_KEPT = 7
_WAVES = 4  # The most rounds of tuning.
_ROWS_TO_TUNE = 1000  # With fewer, the differences between settings are noise.
_ROWS_TO_RECONSIDER = range(200, _ROWS_TO_TUNE)
_GAIN = 3e-3  # A round must lower the loss by this share to earn another.


class Race:
    def __init__(self, scheduler: Scheduler, test_rows: int, share: float = 1) -> None:
        """The race may spend the part `share` of the time that is left."""
        self._scheduler, self._slots, self._test_rows = (
            scheduler,
            scheduler.workers.slots,
            test_rows,
        )
        self._rows, self._folds = (
            len(scheduler.runner.problem.y),
            min(5, len(scheduler.runner.folds)),
        )
        self._glance = min(self._folds, 1 if self._rows >= 5000 else 2)  # Folds before a verdict.
        self._seconds, self._for_others = share * scheduler.seconds, (1 - share) * scheduler.seconds
        problem, folds = scheduler.runner.problem, scheduler.runner.folds
        self._fold_outputs = len(folds[0][1]) * problem.task.outputs
        self._weights: dict[Trial, float] = {}  # The trials that are still in the running.

    def run(self, trials: Sequence[Trial]) -> None:
        self.screen(trials, (1 - _SCREENING) * self._left)
        self._judge(trials)
        self._complete()
        if all(trial.depth >= self._folds for trial in self._weights) and self._left > 0:
            untried = [trial for trial in trials if self._scheduler.is_new(trial, 0)]
            self._try_out(untried, (1 - _SCREENING) * self._left)
        self._reconsider(trials)
        loss = math.inf
        for _ in range(_WAVES if self._rows >= _ROWS_TO_TUNE else 0):
            kept = list(self._weights)
            if not kept or any(trial.depth < self._folds for trial in kept):
                return
            seen = OutOfFold.of(self._scheduler.runner, kept, self._folds)
            blend = seen.learn()
            self._weights = dict(zip(kept, blend.shares, strict=True))
            before, loss = loss, seen.mean(seen.losses(blend.apply(seen.predictions)))
            leaders = self._leaders() if loss < (1 - _GAIN) * before else []
            if not (variants := self._variants(leaders)):
                return
            self._try_out(variants, 1.2 * max(t.seconds for t in leaders) / self._slots)

    def _try_out(self, trials: Sequence[Trial], until_left: float) -> None:
        """Race latecomers. One that runs out of time would narrow every score, and is dropped."""
        if not (trials and self._weights):
            return
        self.screen(trials, until_left)
        self._judge(trials)
        self._complete()
        for trial in trials:
            if trial.depth < self._folds:
                self._scheduler.drop(trial)
                self._weights.pop(trial, None)

    @property
    def _left(self) -> float:
        """The seconds that are left for the search, once time is set aside to finish the model."""
        scheduler = self._scheduler
        kept = self._weights or [trial for trial in scheduler.trials.values() if trial.depth]
        refits = [0, *(t.refit_seconds for t in kept if not scheduler.runner.bags(t.candidate))]
        # Each graph is joined to the others, loaded and saved, and then predicts the test rows.
        graphs = sum(
            (len(result.export.graph) if result.export else 0) / _BYTES_A_SECOND
            + result.row_seconds * self._test_rows / self._slots
            for trial in kept
            for result in trial.fits
        )
        refitting = max(sum(refits) / self._slots, *refits)
        ranking = (
            _RANKING_SECONDS + sum(t.depth for t in kept) * self._fold_outputs / _OUTPUTS_A_SECOND
        )
        return scheduler.budget.left - refitting - graphs - ranking - self._for_others

    def screen(self, trials: Sequence[Trial], until_left: float) -> None:
        """Give each its first folds. Slots that would idle serve those that always stay."""
        scheduler = self._scheduler

        def wanted() -> list[tuple[Trial, int]]:
            has_time = self._left > until_left
            return [
                (trial, fold)
                for trial in trials
                for fold in range(self._glance)
                if scheduler.is_new(trial, fold)
                and not self._is_slow(trial.candidate.racing.after)
                and (not scheduler.has_model or (self._fits(trial) if trial.depth else has_time))
            ]

        def pick() -> Job | None:
            if (
                not scheduler.has_model and scheduler.budget.left <= 0
            ):  # One candidate at a time, the cheapest.
                cheapest = sorted(wanted(), key=lambda pair: pair[0].candidate.complexity)
                return (
                    self._job(*cheapest[0])
                    if cheapest and not any(map(scheduler.is_running, trials))
                    else None
                )
            if ready := [
                pair for pair in wanted() if not self._awaits(pair[0].candidate.racing.after)
            ]:
                return self._job(*ready[0])
            return self._next({trial: 1 for trial in trials if trial.candidate.racing.stays})

        def is_done() -> bool:
            return not wanted() and not any(
                t.depth < self._glance and scheduler.is_running(t) for t in trials
            )

        scheduler.drive(pick, is_done)

    def _is_slow(self, name: str | None) -> bool:
        most = _SLOW * self._seconds * self._slots / self._glance
        return name in self._scheduler.trials and self._scheduler.trials[name].fit_seconds > most

    def _awaits(self, name: str | None) -> bool:
        """Whether that candidate may yet prove slow, and slots are too few to risk it."""
        trial = self._scheduler.trials.get(name or "")
        return bool(
            trial and not trial.fits and self._scheduler.is_running(trial) and self._slots < 4
        )

    def _reconsider(self, trials: Sequence[Trial]) -> None:
        """On a small table, two folds say little. Judge the losers on all, if time allows."""
        losers = [trial for trial in trials if trial.is_dropped and trial.fits]
        seconds = sum(t.seconds / len(t.fits) * (self._folds - t.depth) for t in losers)
        if self._rows not in _ROWS_TO_RECONSIDER or 1.3 * seconds > self._left * self._slots:
            return
        self._scheduler.drive(lambda: self._next(dict.fromkeys(losers, 0)))
        finished = [trial for trial in losers if trial.depth >= self._folds]
        for trial in finished:
            trial.is_dropped = False
        self._judge(finished, self._folds)

    def _judge(self, new: Sequence[Trial], folds: int | None = None) -> None:
        """Keep those that the ensemble wants, or that are within noise of the best."""
        field = [trial for trial in [*self._weights, *new] if trial.depth and trial.fits]
        if not field:
            return
        seen = OutOfFold.of(
            self._scheduler.runner, field, min(folds or self._glance, *(t.depth for t in field))
        )
        shares, behind = seen.learn().shares, seen.errors_behind_best()
        order = np.lexsort((behind, -shares))
        wanted = {field[i] for i in order[:_MOST_KEPT] if shares[i] > 0 or behind[i] < 1}
        for trial, share, lag in zip(field, shares, behind, strict=True):
            if trial in wanted or not lag or trial.candidate.racing.stays or trial in self._weights:
                self._weights[trial] = share
                self._export(trial)
            else:
                self._scheduler.drop(trial)

    def _export(self, trial: Trial) -> None:
        """Make the graphs of a trial that stays in the running, if its folds are its model."""
        scheduler = self._scheduler
        if not scheduler.runner.bags(trial.candidate) or scheduler.budget.stop.is_set():
            return
        try:
            for fold in trial.fitted_folds:
                scheduler.export(trial, scheduler.fold_job(trial, fold))
        except WingspanError as error:  # Its graph may be too large.
            scheduler.fail(trial, error)
            del self._weights[trial]

    def _complete(self) -> None:
        self._scheduler.drive(lambda: self._next(self._weights))

    def _next(self, weights: dict[Trial, float]) -> Job | None:
        """Pick the fold that lowers the ensemble's variance most for its cost."""
        scheduler, offers = self._scheduler, []
        for trial, weight in weights.items():
            fold = next((k for k in range(self._folds) if scheduler.is_new(trial, k)), None)
            if fold and trial.fits and self._fits(trial):
                worth = (weight + 0.03) / ((fold + 0.5) * math.sqrt(trial.fit_seconds))
                offers.append((worth, trial, fold))
        return self._job(*max(offers, key=lambda offer: offer[0])[1:]) if offers else None

    def _fits(self, trial: Trial) -> bool:
        return trial.fit_seconds * (0.7 if trial.candidate.paced else 1) < self._left

    def _job(self, trial: Trial, fold: int) -> Job:
        share = min(0.4, _LONGEST_FIT * self._slots / self._glance)
        seconds = min(share * self._seconds, 0.9 * self._left)
        is_kept = trial in self._weights or trial.candidate.racing.stays
        exports = is_kept and self._scheduler.runner.bags(trial.candidate)
        return Job(
            trial.candidate,
            fold,
            max(seconds, 0.2),
            self._scheduler.workers.cores // self._slots,
            exports=exports,
        )

    def _leaders(self) -> list[Trial]:
        """Pick the two heaviest members that can be tuned in the time that is left."""
        tunable = [
            trial
            for trial, weight in self._weights.items()
            if weight and trial.candidate.racing.variants
            if trial.fit_seconds + 1.2 * trial.seconds / self._slots < self._left
            or self._was_tuned(trial)
        ]
        return sorted(tunable, key=lambda trial: -self._weights[trial])[:2]

    def _was_tuned(self, trial: Trial) -> bool:
        """Whether the run that this one resumes had begun to tune the trial."""
        fresh = (each.name for each in trial.variants() if each.name not in self._scheduler.trials)
        return any(self._scheduler.result(job_key(name, 0)) for name in fresh)

    def _variants(self, leaders: Sequence[Trial]) -> list[Trial]:
        """Enrol settings near theirs, the most promising of each first."""
        rows = zip_longest(*(trial.variants() for trial in leaders))
        mixed = (each for row in rows for each in row if each)
        return [
            self._scheduler.enrol(each) for each in mixed if each.name not in self._scheduler.trials
        ]
