"""Running jobs side by side, and keeping their results."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from wingspan import pacing
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.options import Progress
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result, job_key
from wingspan.workflow.search.resume import ProgressStore
from wingspan.workflow.search.training import Export, Fitted
from wingspan.workflow.search.trials import Trial, reason
from wingspan.workflow.search.workers import Workers

log = logging.getLogger(__name__)

_GRACE = 0.7  # Seconds past the deadline, before a job is given up.


class Scheduler:
    """Hands jobs to the workers, gives up those that overrun, and records each trial's results."""

    def __init__(
        self,
        runner: FoldRunner,
        workers: Workers,
        budget: Budget,
        store: ProgressStore,
        progress: Progress,
    ) -> None:
        self.runner, self.workers, self.budget = runner, workers, budget
        self.trials: dict[str, Trial] = {}
        self._store, self.progress, self.seconds = store, progress, max(budget.left, 1)
        self._results: dict[str, Result | None] = {}  # None once a job has ended without one.
        self._running: dict[str, tuple[Job, threading.Event]] = {}  # An event abandons its job.
        self._ended: queue.SimpleQueue[tuple[Job, Result | Exception]] = queue.SimpleQueue()

    @property
    def has_model(self) -> bool:
        return any(trial.depth and trial.fits for trial in self.trials.values())

    def enrol(self, candidate: Candidate) -> Trial:
        """Start a trial, with the folds that an earlier run finished."""
        if (known := self.trials.get(candidate.name)) and known.candidate is candidate:
            return known
        trial = self.trials[candidate.name] = Trial(candidate)
        for fold in range(len(self.runner.folds)):
            if result := self.result(job_key(candidate.name, fold)):
                trial.results[fold] = result
        return trial

    def result(self, key: str) -> Result | None:
        if key not in self._results and (stored := self._store.read(key)):
            self._results[key] = stored
        return self._results.get(key)

    def is_running(self, trial: Trial) -> bool:
        return any(job.candidate is trial.candidate for job, _ in self._running.values())

    def is_new(self, trial: Trial, fold: int | None) -> bool:
        key = job_key(trial.name, fold)
        return not trial.failure and key not in self._results and key not in self._running

    def has_room_for(self, candidate: Candidate) -> bool:
        return candidate.is_cheap or not self._running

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
        """Run those of the jobs that have no result yet, however late it is."""
        waiting = [job for job in jobs if not self.result(job.key)]

        def pick() -> Job | None:
            ready = (i for i, job in enumerate(waiting) if self.has_room_for(job.candidate))
            return None if (i := next(ready, None)) is None else waiting.pop(i)

        self.drive(pick)

    def fitted(self, trial: Trial, job: Job) -> Fitted:
        """Return a finished job's learner. If it was not kept, it is fitted or restored again."""
        result = self._results[job.key]
        assert result is not None
        if result.pipeline is None:
            result = replace(result, pipeline=self.workers.run(self._placed(job)).pipeline)
            self._record(trial, job, result)
        assert result.pipeline is not None
        return Fitted(self.runner.problem, trial.candidate, result.pipeline)

    def export(self, trial: Trial, job: Job) -> Export:
        """Return a finished job's graph, which is made the first time that it is needed."""
        result = self._results[job.key]
        assert result is not None
        if result.export is not None:
            return result.export
        export = self.fitted(trial, job).export()
        result = replace(
            result,
            export=export,
            pipeline=None if export.graph and trial.candidate.is_cheap else result.pipeline,
        )
        self._record(trial, job, result)
        if not self.budget.stop.is_set():
            self._store.write(job.key, result)
        return export

    def fold_job(self, trial: Trial, fold: int) -> Job:
        """Return a job that repeats a finished fold."""
        seconds = max(2 * trial.results[fold].seconds, self.seconds / 4)
        return Job(trial.candidate, fold, seconds, self.workers.cores)

    def drop(self, trial: Trial) -> None:
        """Take a loser out of the running, and free its learners."""
        trial.is_dropped = True
        for fold in trial.fitted_folds:
            self._record(
                trial, self.fold_job(trial, fold), replace(trial.results[fold], pipeline=None)
            )

    def fail(self, trial: Trial, error: Exception) -> None:
        if not trial.failure and len(self.trials) > 1:
            log.warning(f"{trial.name} failed, and is left out. {reason(error)}")
        trial.failure = trial.failure or error

    def _placed(self, job: Job) -> Job:
        place = self._store.place(job.key, ".epochs") if self.workers.is_local else None
        return replace(job, checkpoint=place, cores=job.cores if self.workers.is_local else 1)

    def _start(self, job: Job) -> None:
        job, abandoned = self._running[job.key] = self._placed(job), threading.Event()
        self.progress(min(0.95, 1 - self.budget.left / self.seconds), job.key)
        if job.candidate.is_cheap and self.workers.is_threaded:
            threading.Thread(target=self._work, args=[job, abandoned], daemon=True).start()
        else:
            self._work(job, abandoned)

    def _work(self, job: Job, abandoned: threading.Event) -> None:
        try:
            with pacing.stopped_by(self.budget.stop), pacing.stopped_by(abandoned):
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
                if self.budget.left < 0 and self.has_model and self._may_give_up():
                    patience -= 0.05
        self._results |= dict.fromkeys(self._running)
        for _, abandoned in self._running.values():
            abandoned.set()
        self._running.clear()
        return None

    def _may_give_up(self) -> bool:
        """The final fit of a named learner is never given up, since it is what was asked for."""
        is_final = any(job.fold is None for job, _ in self._running.values())
        return self.budget.stop.is_set() or not (is_final and len(self.trials) == 1)

    def _record(self, trial: Trial, job: Job, result: Result) -> None:
        self._results[job.key] = result
        if job.fold is not None and job.share == 1:
            trial.results[job.fold] = result

    def _take(self, job: Job, result: Result | Exception) -> None:
        if self._running.pop(job.key, None) is None:
            return
        trial = self.trials[job.candidate.name]
        self._results[job.key] = None
        if isinstance(result, Exception):
            if job.share == 1:
                self.fail(trial, result)
            return
        if not self.budget.stop.is_set():
            self._store.write(job.key, result)
            self._store.note_time()
        elif job.fold != 0 and trial.fits:  # It was cut short, and there is better.
            return
        self._record(trial, job, result)
