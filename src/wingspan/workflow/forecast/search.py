"""Backtesting each candidate and then fitting it on all the data, within the budget."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import OptionError, WingspanError
from wingspan.forecasting.backtests import Backtests, training_origins
from wingspan.forecasting.cases import Cases, Describer, joined
from wingspan.forecasting.graphs import check_member, member_graph
from wingspan.forecasting.learner import Lesson, Sitting, Tuning
from wingspan.pacing import stopped_by
from wingspan.tasks.forecast import Forecast
from wingspan.workflow.forecast.members import NETWORKS, Member
from wingspan.workflow.options import Options, Progress
from wingspan.workflow.search.budget import Budget
from wingspan.workflow.search.jobs import Result
from wingspan.workflow.search.resume import ProgressStore
from wingspan.workflow.search.training import Export
from wingspan.workflow.search.trials import reason

log = logging.getLogger(__name__)

_DESCRIBING = 0.2  # This share of the budget may go to the features of the training cases.
_MOST_CASES, _MOST_NUMBERS = 60_000, 70_000_000
_LEAST_CASES = 12  # Fewer can teach a global learner nothing, and it might give them away.
_LAST_FIT = 1.4  # The fit that is kept gets this much more time than that of a fold.
_EXPORT_SECONDS = 10.0  # What torch's exporter may take.
_NO_TIME = "There was no time left for it. Raise --budget."


@dataclass
class Search:
    describer: Describer
    task: Forecast
    backtests: Backtests
    options: Options
    budget: Budget
    store: ProgressStore
    progress: Progress
    # Each result holds a member's corrections for the backtests' cases, and its graph.
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        origins = self.backtests.origins
        self.checked = self._describe(np.concatenate(origins), math.inf)
        sizes = [len(each) * self.task.outputs for each in origins]
        self.folds: Index = np.repeat(np.arange(len(origins)), sizes)
        self._training, self._seconds = self.checked[:0], max(self.budget.left, 1e-9)

    def run(self, members: Sequence[Member]) -> None:
        """Fill `results`. After a stop, it holds the members that were finished by then."""
        for member in members:
            if result := self.store.read(member.name):
                self.results[member.name] = result
        waiting = [member for member in members if member.name not in self.results]
        learners = [
            member for member in waiting if member.share or self.task.quantile not in (None, 0.5)
        ]
        self._run_lane([member for member in waiting if member not in learners], is_sure=True)
        if learners:
            self.progress(0.1, "describing the series")
            self._training = self._training_cases()
            numbers = sorted({member.lane for member in learners})
            lanes = [[m for m in learners if m.lane == lane] for lane in numbers]
            self._run_lanes(lanes if self.options.cores > 1 else [learners], len(members) == 1)
        self.results = {m.name: self.results[m.name] for m in members if m.name in self.results}

    def _describe(self, rows: Index, deadline: float) -> Cases:
        """Describe the rows, or as many of the first as there is time for."""
        size, parts = self.describer.schema.batch_rows, list[Cases]()
        batches, at_once = np.split(rows, range(size, len(rows), size)), 2 * self.options.cores
        with ThreadPoolExecutor(self.options.cores) as pool:
            for start in range(0, len(batches), at_once):
                parts += pool.map(self.describer.describe, batches[start : start + at_once])
                if time.monotonic() > deadline or self.budget.stop.is_set():
                    break
        cases = joined(parts)
        return replace(cases, weights=cases.weights * self._sensitivity(cases))

    def _sensitivity(self, cases: Cases) -> Floats:
        """Return how much the metric makes of an error of one scale."""
        scale, size = cases.scale, np.abs(cases.anchor) + cases.scale
        match self.task.loss_metric:
            case "mase":
                origins, season = cases.rows[:: self.task.outputs], self.describer.schema.season
                divisors = self.describer.panel.naive_errors(origins, season).reshape(-1, 1)
                return np.nan_to_num(scale / divisors, nan=1)
            case "rmse":
                return scale**2
            case "rmsle":
                return (scale / (1 + size)) ** 2
            case "poisson_deviance":
                return scale**2 / size
            case "mape":
                return scale / np.abs(cases.truth)
        return scale

    def _training_cases(self) -> Cases:
        numbers = sum(array[0].nbytes for array in vars(self.checked).values()) / 4
        count = min(_MOST_CASES, _MOST_NUMBERS / numbers) / self.task.outputs
        rows = training_origins(
            self.describer.panel, self.backtests.ages, math.ceil(count), self.options.seed
        )
        cases = self._describe(rows, time.monotonic() + _DESCRIBING * self.budget.left)
        return cases[~np.isnan(cases.scale[:, 0])]

    def _run_lanes(self, lanes: Sequence[Sequence[Member]], is_sure: bool) -> None:
        pool = ThreadPoolExecutor(len(lanes))
        running = {pool.submit(self._run_lane, lane, is_sure) for lane in lanes}
        # A stop does not wait for a call that cannot be cut short. Its thread ends after that call.
        while running and not self.budget.stop.is_set():
            done, running = wait(running, timeout=0.1)
            for each in done:
                each.result()
            names = [
                m.name
                for lane in lanes
                for m in lane
                if m.name not in {*self.results, *self.failures}
            ]
            share = 0.2 + 0.75 * min(1, max(0, 1 - self.budget.left / self._seconds))
            self.progress(share, f"backtesting {', '.join(names)}")
        pool.shutdown(wait=False)

    def _run_lane(self, members: Sequence[Member], is_sure: bool) -> None:
        """`is_sure` says that the members are to be fitted however little time is left."""
        for k, member in enumerate(members):
            share = member.share / (sum(each.share for each in members[k:]) or 1)
            if self.budget.left < 0.3 and member.share and not is_sure:
                self.failures[member.name] = _NO_TIME
                continue
            try:
                with stopped_by(self.budget.stop):
                    result = self._fit(member, time.monotonic() + share * self.budget.left)
            except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
                if self.options.set and not isinstance(error, WingspanError):
                    raise OptionError(f"--set does not suit {member.name}: {error}") from error
                if is_sure:
                    raise
                self.failures[member.name] = reason(error)
                continue
            if result:
                self.store.write(member.name, result)
                self.store.note_time()
                self.results[member.name] = result

    def _fit(self, member: Member, deadline: float) -> Result | None:
        started, tuning, predicted = time.monotonic(), Tuning(), np.zeros_like(self.checked.anchor)
        if member.name in NETWORKS:
            deadline -= min(_EXPORT_SECONDS, 0.5 * (deadline - started))
        cutoffs, overhead = [*self.backtests.cutoffs, None], 0.0
        for fold, cutoff in enumerate(cutoffs):
            lesson, own = self._lesson(self._training, cutoff), self.folds == fold
            if member.share and len(lesson.cases) < _LEAST_CASES:
                raise OptionError(f"The history is too short for {member.name} to learn from.")
            check = None if cutoff is None else self._lesson(self.checked[own], None)
            now, later = time.monotonic(), len(cutoffs) - 1 - fold
            seconds = (deadline - now) / (later + _LAST_FIT) * (1 if later else _LAST_FIT)
            sitting = Sitting(now + seconds - overhead, tuning, check)
            learner = member.build(self.describer.places).fit(lesson, sitting)
            if member.share and self.budget.stop.is_set():
                return None
            fitted = time.monotonic()
            if later:
                predicted[own] = learner.predict(self.checked[own])
            overhead = min(time.monotonic() - fitted, seconds / 2)
        probe = self.checked[:: 1 + len(self.checked) // 50]
        export = Export(learner.predict(probe), member_graph(learner, probe))
        check_member(export.graph, probe, export.probed)
        return Result(predicted, len(lesson.cases), time.monotonic() - started, export=export)

    def _lesson(self, cases: Cases, cutoff: int | None) -> Lesson:
        """Keep the steps whose true values are at least as old as the cutoff."""
        is_taught = ~np.isnan(cases.truth) & ~np.isnan(cases.scale) & (cases.weights > 0)
        if cutoff is not None:
            steps = np.arange(1, cases.truth.shape[1] + 1)
            is_taught &= self.backtests.ages[cases.rows, None] - steps >= cutoff
        if not (is_used := is_taught.sum(axis=1) > 0).all():
            cases, is_taught = cases[is_used], is_taught[is_used]
        weights = np.where(is_taught, cases.weights, 0)
        if len(cases):  # A few huge series must not be all that is learned from.
            weights = weights.clip(max=np.quantile(weights[is_taught][:100_000], 0.98))
            weights /= weights[is_taught].mean()
        return Lesson(cases, cases.targets, weights, self.task.quantile)
