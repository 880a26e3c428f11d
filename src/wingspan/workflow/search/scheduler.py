"""Running jobs side by side, and keeping their results."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from wingspan import pacing
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.search.budget import Clock
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.jobs import Job, Result, job_key
from wingspan.workflow.search.resume import Journal
from wingspan.workflow.search.trials import Trial, reason
from wingspan.workflow.search.workers import Workers

log = logging.getLogger(__name__)

Progress = Callable[[float, str], None]  # The share that is done, and the present step.

_GRACE = 1.0  # Seconds past the deadline, before a job is given up.


class Lab:
    def __init__(
        self, study: Study, workers: Workers, clock: Clock, journal: Journal, progress: Progress
    ) -> None:
        self.study, self.workers, self.clock = study, workers, clock
        self.trials: dict[str, Trial] = {}
        self._journal, self._progress, self.seconds = journal, progress, max(clock.left, 1)
        self._results: dict[str, Result | None] = {}  # None once a job has ended without one.
        self._running: dict[str, Job] = {}
        self._ended: queue.SimpleQueue[tuple[Job, Result | Exception]] = queue.SimpleQueue()

    @property
    def has_model(self) -> bool:
        return any(trial.depth and trial.fits for trial in self.trials.values())

    def enrol(self, candidate: Candidate) -> Trial:
        """A trial, with the folds that an earlier run finished."""
        trial = self.trials[candidate.name] = Trial(candidate)
        for fold in range(len(self.study.folds)):
            if result := self.result(job_key(candidate.name, fold)):
                trial.results[fold] = result
        return trial

    def result(self, key: str) -> Result | None:
        if key not in self._results and (stored := self._journal.read(key)):
            self._results[key] = stored
        return self._results.get(key)

    def is_running(self, trial: Trial) -> bool:
        return any(job.candidate is trial.candidate for job in self._running.values())

    def is_new(self, trial: Trial, fold: int | None) -> bool:
        key = job_key(trial.name, fold)
        return not trial.failure and key not in self._results and key not in self._running

    def has_room_for(self, candidate: Candidate) -> bool:
        return candidate.parallel or not self._running

    def drive(
        self, pick: Callable[[], Job | None], until: Callable[[], bool] = lambda: False
    ) -> None:
        """Keep every slot busy with what `pick` gives, until it is enough or nothing is left."""
        while not until():
            while len(self._running) < self.workers.slots and (job := pick()):
                self._start(job)
            if not self._running:
                return
            self._wait()

    def run(self, jobs: Iterable[Job]) -> None:
        """Run those that have not been, whatever the time."""
        waiting = [job for job in jobs if not self.result(job.key)]

        def pick() -> Job | None:
            ready = (i for i, job in enumerate(waiting) if self.has_room_for(job.candidate))
            return None if (i := next(ready, None)) is None else waiting.pop(i)

        self.drive(pick)

    def again(self, job: Job) -> Result:
        """A finished job's learner. A network takes it from its checkpoint, with no training."""
        return self.workers.run(self._placed(job))

    def fail(self, trial: Trial, error: Exception) -> None:
        if not trial.failure and len(self.trials) > 1:
            log.warning(f"{trial.name} failed, and is left out. {reason(error)}")
        trial.failure = trial.failure or error

    def _placed(self, job: Job) -> Job:
        place = self._journal.place(job.key, ".epochs") if self.workers.is_local else None
        return replace(job, checkpoint=place, cores=job.cores if self.workers.is_local else 1)

    def _start(self, job: Job) -> None:
        job = self._running[job.key] = self._placed(job)
        self._progress(min(0.95, 1 - self.clock.left / self.seconds), job.key)
        if job.candidate.parallel:
            threading.Thread(target=self._work, args=[job], daemon=True).start()
        else:
            self._work(job)

    def _work(self, job: Job) -> None:
        try:
            with pacing.stopped_by(self.clock.stop):
                result = self.workers.run(job)
        except Exception as error:  # noqa: BLE001  It is shown, and raised if no candidate is left.
            self._ended.put((job, error))
        else:
            self._ended.put((job, result))

    def _wait(self) -> None:
        """Take in one job, or give up those that are overdue."""
        patience = _GRACE
        while patience > 0:
            try:
                return self._take(*self._ended.get(timeout=0.05))
            except queue.Empty:
                patience -= 0.05 * (self.clock.left < 0 and self.has_model and self._may_give_up())
        self._results |= dict.fromkeys(self._running)
        self._running.clear()
        return None

    def _may_give_up(self) -> bool:
        """The final fit of a named learner is what was asked for."""
        is_final = any(job.fold is None for job in self._running.values())
        return self.clock.stop.is_set() or not (is_final and len(self.trials) == 1)

    def _take(self, job: Job, result: Result | Exception) -> None:
        if self._running.pop(job.key, None) is None:
            return
        trial, is_scored = self.trials[job.candidate.name], job.fold is not None and job.share == 1
        self._results[job.key] = None
        if isinstance(result, Exception):
            if job.share == 1:
                self.fail(trial, result)
            return
        if not self.clock.stop.is_set():
            self._journal.write(job.key, result)
            self._journal.note_time()
        elif job.fold != 0 and trial.fits:  # It was cut short, and there is better.
            return
        self._results[job.key] = result
        if is_scored:
            assert job.fold is not None
            trial.results[job.fold] = result
