"""Cross-validating a few costly candidates in turn, each within its share of the budget."""

import logging
import time
from collections.abc import Sequence

from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.scheduler import Lab
from wingspan.workflow.search.trials import Trial

log = logging.getLogger(__name__)


def in_turn(lab: Lab, trials: Sequence[Trial]) -> None:
    """The first candidate always gets a fold. Time to finish the winner is left over."""
    for i, trial in enumerate(trials):
        candidate = trial.candidate
        needs = [t.candidate.reserve + t.refit_seconds for t in trials[:i] if t.depth]
        left = lab.clock.left - max([candidate.reserve, *needs])
        if any(later.results for later in trials[i + 1 :]):  # An earlier run was past it.
            continue
        if lab.has_model and left <= 0:
            if not trial.depth and not lab.clock.stop.is_set():
                log.warning(f"The budget left no time for {trial.name}.")
            continue
        share = candidate.share / sum(each.candidate.share for each in trials[i:])
        end = time.monotonic() + (max(left, 1) + trial.seconds) * share - trial.seconds
        if _prepare(lab, trial):
            _cross_validate(lab, trial, end)


def _prepare(lab: Lab, trial: Trial) -> bool:
    """Run the candidate's fixed step."""
    try:
        with lab.clock.abruptly():
            _ = lab.study.trainer(trial.candidate).x
    except KeyboardInterrupt:
        if not lab.has_model:
            raise
        return False
    except Exception as error:  # noqa: BLE001  It is shown, and raised if no candidate is left.
        lab.fail(trial, error)
        return False
    return True


def _cross_validate(lab: Lab, trial: Trial, end: float) -> None:
    candidate, workers = trial.candidate, lab.workers
    folds = range(min(candidate.folds, len(lab.study.folds)))
    width = min(workers.slots, len(folds)) if candidate.parallel else 1
    limit = candidate.fold_share * max(end - time.monotonic() + trial.seconds, 1)

    def pick() -> Job | None:
        fold = next((fold for fold in folds if lab.is_new(trial, fold)), None)
        if fold is None or not lab.has_room_for(candidate):
            return None
        # Fewer folds only widen the interval, while a fit cut short makes a worse model.
        left = min(end - time.monotonic(), lab.clock.left)
        if trial.fits and trial.fit_seconds + trial.refit_seconds > left:
            return None
        return Job(candidate, fold, limit, workers.cores // width)

    lab.drive(pick)
