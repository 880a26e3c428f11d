"""`--max-size` and `--max-latency`. See docs/search.md.

`admission` lets into the search only candidates that meet the limits alone, and makes smaller ones
of those that do not. `pruning` then thins the ensemble. Both work from estimates, so the finished
model is measured too, and the choice is made again if it is over.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wingspan.errors import OptionError
from wingspan.model import Model
from wingspan.model.content import Content
from wingspan.units import in_bytes
from wingspan.workflow.candidates.base import Candidate
from wingspan.workflow.limits.admission import Admission
from wingspan.workflow.limits.cost import Cost, Gauge, saved_size
from wingspan.workflow.limits.pruning import prune
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.strategy import search
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.leaderboard import Contender, shared_scores

log = logging.getLogger(__name__)

_CURVES = {"training_curve": None, "learning_curve": None}  # A summary can go without these.


class Limiter:
    """Says what the search may choose. Without limits, that is anything."""

    allows_spread = True
    """Whether a regression may add a model of each row's uncertainty."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def admit(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates to search among."""
        return candidates

    def field(self) -> list[Trial]:
        """Return the trials to choose from."""
        return list(self._scheduler.trials.values())

    def accepts(self, winner: Contender, model: Model) -> bool:
        """Say whether a finished model will do. If it will not, the next `field` is narrower."""
        return True

    def confirm(self, model: Model, summary: dict[str, Any]) -> None:
        """Have the last word on a model that is about to be saved."""


def limiter_for(scheduler: Scheduler, content: Content, test_rows: int) -> Limiter:
    is_limited = scheduler.runner.options.is_limited
    return WithinLimits(scheduler, content, test_rows) if is_limited else Limiter(scheduler)


class WithinLimits(Limiter):
    def __init__(self, scheduler: Scheduler, content: Content, test_rows: int) -> None:
        super().__init__(scheduler)
        self._gauge, self._test_rows = Gauge(scheduler, content, bool(test_rows)), test_rows
        self._admission = Admission(scheduler, self._gauge, test_rows)

    def admit(self, candidates: list[Candidate]) -> list[Candidate]:
        return self._admission.run(candidates)

    def field(self) -> list[Trial]:
        admission = self._admission
        for trial in super().field():  # Tuning has added some, and others proved larger at last.
            if trial.depth and not trial.is_dropped and not admission.holds(trial):
                admission.turn_away(trial)
        if not self._scheduler.has_model and admission.turned_away:
            search(self._scheduler, admission.run_again(), self._test_rows)
        trials = super().field()
        if not any(not trial.is_dropped for trial in trials if trial.depth):
            for trial in trials:
                trial.is_dropped = False
            return self.field() if any(trial.depth for trial in trials) else trials
        prune(self._scheduler.runner, trials, self._gauge)
        return trials

    def accepts(self, winner: Contender, model: Model) -> bool:
        gauge, content = self._gauge, model.content
        cost = gauge.finished(replace(content, summary={**content.summary, **_CURVES}))
        if cost.share_of(gauge.limit) <= 1:
            assert isinstance(content.summary, dict)
            content.summary["limits"] = self._record(winner, cost)
            return True
        if content.task.width > content.task.outputs:
            self.allows_spread = False
        else:
            gauge.correct(winner.trials, cost)
        return False

    def confirm(self, model: Model, summary: dict[str, Any]) -> None:
        limit = self._gauge.limit.size
        if saved_size(model.content) + 16 > limit:  # Recording the size may lengthen it a little.
            summary |= _CURVES
        if saved_size(model.content) + 16 > limit:
            summary["limits"]["candidates"] = []
        summary["limits"]["size"] = saved_size(model.content)
        if (size := saved_size(model.content)) > limit:
            raise OptionError(
                f"With its scores, the model takes {in_bytes(size)}, which is over --max-size. "
                "Raise that a little, or leave out --test."
            )

    def _record(self, winner: Contender, cost: Cost) -> dict[str, Any]:
        """Describe the chosen model and every candidate that was measured, on the same folds."""
        gauge, runner = self._gauge, self._scheduler.runner
        trials: Sequence[Trial] = [trial for trial in gauge.measured if trial.depth]
        folds, (score, *scores) = shared_scores(runner, winner, trials)
        limits = {
            "max_size": runner.options.size_limit,
            "max_latency": runner.options.latency_limit,
        }
        return {
            **{name: None if math.isinf(value) else value for name, value in limits.items()},
            **cost.to_json(),
            "score": score,
            "folds": folds,
            "candidates": [
                {"model": trial.name, "score": own, **gauge.estimate([trial]).to_json()}
                for trial, own in zip(trials, scores, strict=True)
                if own is not None
            ],
        }
