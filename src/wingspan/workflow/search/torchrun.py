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
from wingspan.model import Model
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Candidate, Context
from wingspan.workflow.search.budget import Clock
from wingspan.workflow.search.fold_runner import Study
from wingspan.workflow.search.jobs import Job, Result
from wingspan.workflow.search.resume import fingerprint

log = logging.getLogger(__name__)

T = TypeVar("T")

_FAILED = "failed"


class Team:
    """At rank 0, these are the run's `Workers`."""

    slots, is_local = 1, True

    def __init__(self, study: Study) -> None:
        from wingspan.nets.distributed import RankGroup

        if study.options.scheduler:
            raise OptionError("Use either torchrun or --scheduler, not both.")
        self.cores, self._study, self._ranks = study.options.cores, study, RankGroup()
        self.leads = self._ranks.rank == 0
        self._is_in_step = True

    @contextmanager
    def leading(self) -> Iterator[None]:
        """The others must not be left waiting for a run that has failed."""
        try:
            self._tell("data", fingerprint(self._study.problem))
            yield
        except Exception as error:
            if self._is_in_step:
                self._tell(_FAILED, str(error))
            raise

    def plan(self, context: Context) -> list[Candidate]:
        def remember(name: str, measure: Callable[[], float]) -> float:
            return self._tell(name, context.remember(name, measure))

        candidates = choose_candidates(replace(context, remember=remember))
        if not any(candidate.is_network for candidate in candidates):
            log.warning("No network is to be trained, so rank 0 does all the work.")
        # A fit in a thread could be given up while the other ranks are still in it.
        return [replace(each, parallel=False) for each in candidates]

    def run(self, job: Job) -> Result:
        if not job.candidate.is_network:
            return self._study.perform(job)
        if not self._is_in_step:
            raise WingspanError("The ranks are out of step, after an earlier failure.")
        self._tell("job", vars(job) | {"candidate": job.candidate.name, "checkpoint": None})
        try:
            with self._ranks.together():
                return self._study.perform(job)
        except Exception as error:
            self._is_in_step = isinstance(error, WingspanError)  # Every rank raises ours alike.
            raise

    def hand_out(self, model: Model) -> None:
        if self._is_in_step:
            self._tell("job", model)

    def follow(self, clock: Clock, test_rows: int) -> Model:
        """The whole run, at any rank but 0."""
        study = self._study
        if self._hear("data") != fingerprint(study.problem):
            raise OptionError(
                f"Rank {self._ranks.rank} has read other data than rank 0. Give every rank the "
                "whole of the same data; each takes its part of every batch."
            )
        context = Context(
            study.problem, study.options, clock, test_rows, lambda name, _: self._hear(name)
        )
        candidates = choose_candidates(context)
        with clock.running():  # On Ctrl-C, rank 0 decides when to stop.
            while not isinstance(order := self._hear("job"), Model):
                self._train(candidates, order)
        return order

    def _train(self, candidates: Sequence[Candidate], order: dict[str, Any]) -> None:
        [candidate] = (each for each in candidates if each.name == order["candidate"])
        order.update(candidate=candidate, cores=self.cores)
        try:
            with self._ranks.together():
                self._study.train(Job(**order))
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
