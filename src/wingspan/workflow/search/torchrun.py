"""One run in the processes that `torchrun` starts. Rank 0 leads it, and is the only one to write.

Every rank reads the data and draws up the candidates. The others then train each network along with
rank 0, as it calls for them, and are given the finished model.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from wingspan.errors import OptionError, WingspanError
from wingspan.launch import place
from wingspan.model import Model
from wingspan.workflow.candidates import choose_candidates, choose_encoders, encode_columns
from wingspan.workflow.candidates.base import Candidate, Context
from wingspan.workflow.options import Options
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.resume import fingerprint
from wingspan.workflow.search.workers import Processes, Remember, Workers

log = logging.getLogger(__name__)

T = TypeVar("T")

_FAILED = "failed"


def processes(options: Options) -> Processes:
    return Torchrun(options) if place().ranks > 1 else Processes()


class Torchrun(Processes):
    """The ranks of a run. At rank 0 they are also its `Workers`."""

    # A fit in a thread could be given up while the other ranks are still in it.
    slots, is_local, is_threaded = 1, True, False

    def __init__(self, options: Options) -> None:
        from wingspan.nets.distributed import RankGroup

        if options.scheduler:
            raise OptionError("Use either torchrun or --scheduler, not both.")
        self.cores, self._ranks, self._is_in_step = options.cores, RankGroup(), True

    @contextmanager
    def leading(self, problem: Problem, test_rows: int) -> Iterator[None]:
        """The others must not be left waiting for a run that has failed."""
        try:
            self._tell("data", (fingerprint(problem), test_rows))
            yield
        except Exception as error:
            if self._is_in_step:
                self._tell(_FAILED, str(error))
            raise

    def agreeing(self, remember: Remember) -> Remember:
        def tell(name: str, measure: Callable[[], float]) -> float:
            return self._tell(name, remember(name, measure))

        return tell

    @contextmanager
    def workers(self, runner: FoldRunner, candidates: Sequence[Candidate]) -> Iterator[Workers]:
        if not any(candidate.timing.is_network for candidate in candidates):
            log.warning("No network is to be trained, so rank 0 does all the work.")
        self._runner = runner
        yield self

    def run(self, job: Job) -> Result:
        if not job.candidate.timing.is_network:
            return self._runner.perform(job)
        if not self._is_in_step:
            raise WingspanError("The ranks are out of step, after an earlier failure.")
        named = job.candidate.name.partition(" (")[0], job.candidate.settings
        self._tell("job", vars(job) | {"candidate": named, "checkpoint": None})
        try:
            with self._ranks.together():
                return self._runner.perform(job)
        except Exception as error:
            self._is_in_step = isinstance(error, WingspanError)  # Every rank raises ours alike.
            raise

    def hand_out(self, model: Model) -> None:
        if self._is_in_step:
            self._tell("job", model)

    def follow(self, runner: FoldRunner, budget: Budget) -> Model:
        """Take part in the whole run, at any rank but 0."""
        self._runner, (checksum, test_rows) = runner, self._hear("data")
        if checksum != fingerprint(runner.problem):
            raise OptionError(
                f"Rank {self._ranks.rank} has read other data than rank 0. Give every rank the "
                "whole of the same data; each takes its part of every batch."
            )
        context = Context(
            runner.problem, runner.options, budget, test_rows, lambda name, _: self._hear(name)
        )
        choose_encoders(context)  # Only rank 0 runs them, but choosing them takes measurements.
        self._runner = replace(runner, problem=encode_columns(context))
        context = replace(context, problem=self._runner.problem)
        candidates = choose_candidates(context, may_be_empty=True)
        with budget.running():  # On Ctrl-C, rank 0 decides when to stop.
            while not isinstance(order := self._hear("job"), Model):
                self._train(candidates, order)
        return order

    def _train(self, candidates: Sequence[Candidate], order: dict[str, Any]) -> None:
        name, settings = order["candidate"]
        [candidate] = (each for each in candidates if each.name.partition(" (")[0] == name)
        order.update(candidate=replace(candidate, settings=settings), cores=self.cores)
        try:
            with self._ranks.together():
                self._runner.train(Job(**order))
        except WingspanError as error:
            log.debug(f"Rank 0 reports this: {error}")

    def _tell(self, topic: str, value: T) -> T:
        return self._ranks.agree((topic, value))[1]

    def _hear(self, topic: str) -> Any:
        said, value = self._ranks.agree(("", None))
        if said == _FAILED:
            raise WingspanError(f"At rank 0: {value}")
        if said != topic:
            raise OptionError(
                f"Rank {self._ranks.rank} has planned another run than rank 0. Every rank needs "
                "the same command, the same extras and the same pretrained weights."
            )
        return value
