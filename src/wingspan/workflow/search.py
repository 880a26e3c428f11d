"""Cross-validating the candidates within the budget."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from multiprocessing.pool import ThreadPool

import numpy as np

from wingspan.data.labels import Classes
from wingspan.data.numbers import Floats
from wingspan.evaluation.splits import Fold
from wingspan.workflow.clock import Clock
from wingspan.workflow.training import Fitted, Trainer

log = logging.getLogger(__name__)

Progress = Callable[[float, str], None]  # The share that is done, and the present step.

_PARALLEL_CELLS = 2_000_000  # Beyond this, folds run in turn: one fit keeps every core busy.


@dataclass
class Trial:
    """One candidate's work on the first few folds."""

    trainer: Trainer
    predictions: list[Floats] = field(default_factory=list)  # For each fold's validation rows.
    fits: list[Fitted] = field(default_factory=list)
    seconds: float = 0
    fit_seconds: float = 0  # Of its slowest fold.

    @property
    def finish_seconds(self) -> float:
        """What it still needs, should it win."""
        candidate = self.trainer.candidate
        return candidate.reserve + (1.2 * self.fit_seconds if candidate.carry else 0)

    def run_fold(self, fold: Fold, seconds: float, jobs: int) -> tuple[Floats, Fitted | None]:
        problem, (train, valid) = self.trainer.problem, fold
        if isinstance(problem.target, Classes) and not np.ptp(problem.y[train]):
            return problem.baseline(train, valid), None
        fitted = self.trainer.fit(train, seconds, jobs)
        return fitted.predict(valid), fitted

    def finish(self, clock: Clock) -> Fitted:
        """The model to keep."""
        trainer, candidate = self.trainer, self.trainer.candidate
        if self.fits and not candidate.carry:
            return self.fits[0]
        learners = [fit.learner for fit in self.fits]
        carried = candidate.carry(learners) if candidate.carry and learners else None
        # A refit that was cut short would not be the model that was scored.
        seconds = max(clock.left - candidate.reserve, self.fit_seconds, 1)
        return trainer.fit(
            np.arange(len(trainer.problem.y)), seconds, trainer.options.cores, carried
        )


def search(
    trainers: Sequence[Trainer], folds: Sequence[Fold], clock: Clock, progress: Progress
) -> list[Trial]:
    """The first candidate always gets a fold. Time to finish the winner is left over."""
    trials: list[Trial] = []
    shares = np.array([trainer.candidate.share for trainer in trainers])
    for i, trainer in enumerate(trainers):
        start, candidate = time.monotonic(), trainer.candidate
        left = clock.left - max([candidate.reserve, *(trial.finish_seconds for trial in trials)])
        if trials and left <= 0:
            log.warning(f"The budget left no time for {candidate.name}.")
            continue
        usable = folds[: candidate.folds]
        trials.append(trial := Trial(trainer))
        progress(0.9 * shares[:i].sum() / shares.sum(), candidate.name)
        for done in _cross_validate(trial, usable, max(left, 1) * shares[i] / shares[i:].sum()):
            share = (shares[:i].sum() + shares[i] * done / len(usable)) / shares.sum()
            progress(0.9 * share, f"{candidate.name}, fold {done + 1} of {len(usable)}")
        trial.seconds = time.monotonic() - start
    return trials


def _cross_validate(trial: Trial, folds: Sequence[Fold], seconds: float) -> Iterator[int]:
    """Run as many folds as `seconds` allows, yielding the number done before each wave."""
    end = time.monotonic() + seconds
    candidate, cores = trial.trainer.candidate, trial.trainer.options.cores
    is_small = trial.trainer.x.size <= _PARALLEL_CELLS  # Runs the fixed step.
    width = min(cores, len(folds)) if is_small and candidate.parallel else 1
    limit = candidate.fold_share * max(end - time.monotonic(), 1)
    with ThreadPool(width) as pool:
        for first in range(0, len(folds), width):
            now = time.monotonic()
            # Fewer folds only widen the interval, while a fit cut short makes a worse model.
            if first and now + trial.fit_seconds + trial.finish_seconds - candidate.reserve > end:
                return
            yield first
            wave = folds[first : first + width]
            tasks = [(fold, limit, cores // len(wave)) for fold in wave]
            run = pool.starmap if width > 1 else starmap  # The main thread hears Ctrl-C.
            for predicted, fitted in run(trial.run_fold, tasks):
                trial.predictions.append(predicted)
                trial.fits += [] if fitted is None else [fitted]
            trial.fit_seconds = max(trial.fit_seconds, time.monotonic() - now)
