"""Cross-validating a few costly candidates in turn, each within its share of the budget."""

import logging
from collections.abc import Sequence

from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.streams import out_of_fold

log = logging.getLogger(__name__)


_OVERRUN = 0.05  # The share of the budget that is kept for fits that end late.
_FAR_BEHIND = 3  # In standard errors.


def in_turn(scheduler: Scheduler, trials: Sequence[Trial]) -> None:
    """The first candidate always gets a fold. Time to finish the winner is left over."""
    scheduler.budget.set_aside(_OVERRUN * scheduler.seconds)
    for i, trial in enumerate(trials):
        candidate = trial.candidate
        earlier = [t for t in trials[:i] if t.depth and not t.is_dropped]
        needs = [t.candidate.timing.reserve + t.refit_seconds for t in earlier]
        # All members of a blend have to be finished, and otherwise only the winner.
        finishing = sum if candidate.blends else max
        left = scheduler.budget.left - finishing([candidate.timing.reserve, *needs])
        if any(later.results for later in trials[i + 1 :]):  # An earlier run was past it.
            continue
        if scheduler.has_model and left <= 0:
            if not trial.depth and not scheduler.budget.stop.is_set():
                log.warning(f"The budget left no time for {trial.name}.")
            continue
        share = candidate.timing.share / sum(each.candidate.timing.share for each in trials[i:])
        end = scheduler.budget.now + (max(left, 1) + trial.seconds) * share - trial.seconds
        if prepare(scheduler, trial):
            _cross_validate(scheduler, trial, end)


def prepare(scheduler: Scheduler, trial: Trial) -> bool:
    """Do the work that all of the candidate's folds share."""
    try:
        with scheduler.budget.abruptly():
            if work := trial.candidate.timing.prepare:
                work()
    except KeyboardInterrupt:
        if not scheduler.has_model:
            raise
        return False
    except Exception as error:  # noqa: BLE001  It is shown, and raised if no candidate is left.
        scheduler.fail(trial, error)
        return False
    return True


def _cross_validate(scheduler: Scheduler, trial: Trial, end: float) -> None:
    candidate, workers = trial.candidate, scheduler.workers
    folds = range(min(candidate.timing.folds, len(scheduler.runner.folds)))
    width = min(workers.slots, len(folds)) if candidate.is_cheap else 1
    limit = candidate.timing.fold_share * max(end - scheduler.budget.now + trial.seconds, 1)

    def pick() -> Job | None:
        fold = next((fold for fold in folds if scheduler.is_new(trial, fold)), None)
        if fold is None or not scheduler.has_room_for(candidate):
            return None
        if _is_outclassed(scheduler, trial):
            scheduler.drop(trial)
            return None
        # Fewer folds only widen the interval, while a fit cut short makes a worse model.
        left = min(end - scheduler.budget.now, scheduler.budget.left)
        if trial.fits and trial.fit_seconds + trial.refit_seconds > left:
            return None
        return Job(candidate, fold, limit, workers.cores // width)

    scheduler.drive(pick)


def _is_outclassed(scheduler: Scheduler, trial: Trial) -> bool:
    """Say whether a temporal network is far behind on its folds so far, and no use in a blend."""
    candidate, runner = trial.candidate, scheduler.runner
    rivals = [t for t in scheduler.trials.values() if t.depth > trial.depth and not t.is_dropped]
    is_judged = candidate.form == "timeline" and candidate.timing.is_network
    if not (is_judged and rivals and trial.depth and trial.fits):
        return False
    seen = out_of_fold(runner.problem).of(runner, [trial, *rivals], trial.depth)
    return bool(seen.errors_behind_best()[0] > _FAR_BEHIND and not seen.learn().weights[0])
