"""Measuring the size of a saved model, and the time that it takes to answer."""

import json
import math
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from wingspan.data.series.timeline import Timeline
from wingspan.errors import collected_warnings
from wingspan.evaluation.profile import Profile
from wingspan.model import Model
from wingspan.model.content import Content, write
from wingspan.runtime import open_session
from wingspan.units import in_bytes, in_seconds
from wingspan.workflow.problem import Problem
from wingspan.workflow.profiling import profile_of
from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.search.training import Export
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.assembly import content_of

_EXAMPLES = 64  # A few would stay in the processor's caches, and flatter a large model.
_LEAST_FRAMES = 8
_LATENCY_SHARE = 0.9  # The rest of the limit is kept spare, since timings vary.
_RETIMINGS = 2  # Another program may hold one timing up.
_LEAST_CALLS, _MOST_CALLS, _TIMING_SECONDS = 5, 200, 0.03
# Bytes, compressed, for the scores in a summary, and for what is added to it after the choice.
_SUMMARY, _LATE, _EACH_COLUMN, _EACH_CANDIDATE = 2000, 300, 12, 40


@dataclass(frozen=True)
class Cost:
    size: float  # The bytes of the saved file.
    latency: float  # The seconds for one answer, on one core.

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.size + other.size, self.latency + other.latency)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(max(self.size - other.size, 0), max(self.latency - other.latency, 0))

    def __mul__(self, factor: float) -> "Cost":
        return Cost(factor * self.size, factor * self.latency)

    def __str__(self) -> str:
        return f"{in_bytes(self.size)} and {in_seconds(self.latency)}"

    def share_of(self, room: "Cost") -> float:
        """Return how much it takes of whichever of the two limits is the tighter."""
        return max(self.size / max(room.size, 1), self.latency / max(room.latency, 1e-9))

    def to_json(self) -> dict[str, float]:
        return {"size": round(self.size), "latency": float(f"{self.latency:.3g}")}


class CostParts(NamedTuple):
    """What a model of one of a trial's fits costs."""

    learner: Cost
    rest: Cost  # The schema, any encoders, the summary, and reading and decoding an example.


class Gauge:
    """Measures finished models, and estimates others from one fit of each of their members."""

    def __init__(self, scheduler: Scheduler, content: Content, has_test: bool) -> None:
        options = scheduler.runner.options
        self.limit = Cost(options.size_limit, _LATENCY_SHARE * options.latency_limit)
        self.measured: dict[Trial, CostParts] = {}
        self._scheduler, self._content, self._has_test = scheduler, content, has_test
        self._profiles: dict[tuple[str, ...], Profile] = {}

    def measure(self, trial: Trial, job: Job) -> None:
        """Make a model of the learner that a job has fitted on the first fold, and measure it."""
        scheduler, problem = self._scheduler, self._scheduler.runner.problem
        result, export = scheduler.result(job.key), scheduler.export(trial, job)
        assert result is not None
        y = problem.y[scheduler.runner.folds[job.fold or 0][1]]
        content = replace(self._content, task=problem.task.calibrated(y, result.predicted, None))
        whole = self.finished(content_of(problem, content, [trial], export))
        whole += Cost(_SUMMARY * (1 + self._has_test), 0)
        own = Cost(_packed_size(export), min(_own_latency(problem, trial, export), whole.latency))
        self.measured[trial] = CostParts(own, whole - own)

    def finished(self, content: Content) -> Cost:
        """Measure a model, with a profile and room for the rest of its summary."""
        kept = tuple(encoder.name for encoder, _, _ in content.schema.encoded())
        problem = self._scheduler.runner.problem.keeping(kept)
        if kept not in self._profiles:
            self._profiles[kept] = profile_of(problem, None)
        content = replace(content, profile=self._profiles[kept])
        late = _LATE + _EACH_COLUMN * len(problem.schema.input_columns)
        late += _EACH_CANDIDATE * len(self.measured)
        if self._has_test:  # The test's scores are much like the summary's own.
            late += len(zlib.compress(json.dumps(content.summary).encode())) // 2
        seconds = latency(model := Model(content, threads=1), problem)
        for _ in range(_RETIMINGS if seconds > self.limit.latency else 0):
            seconds = min(seconds, latency(model, problem))
        return Cost(saved_size(content) + late, seconds)

    def own(self, trial: Trial) -> Cost:
        """Estimate what a trial adds to a model: each of its folds' learners, or one final fit."""
        runner, candidate = self._scheduler.runner, trial.candidate
        growth = candidate.refit.growth if candidate.refit else 1
        count = min(5, len(runner.folds)) if runner.bags(candidate) else growth
        return self.measured[trial].learner * count

    def estimate(self, trials: Sequence[Trial]) -> Cost:
        rests = [self.measured[trial].rest for trial in trials]
        rest = Cost(max(each.size for each in rests), max(each.latency for each in rests))
        return sum(map(self.own, trials), rest)

    def correct(self, trials: Sequence[Trial], found: Cost) -> None:
        """Raise the members' estimates, so that together they come to what was found."""
        excess = (found * 1.01 - self.estimate(trials)) * (1 / len(trials))
        for trial in trials:
            learner, rest = self.measured[trial]
            self.measured[trial] = CostParts(
                learner + excess * (learner.size / self.own(trial).size), rest
            )


def saved_size(content: Content) -> int:
    with tempfile.TemporaryDirectory() as folder:
        write(content, path := Path(folder, "model.wing"))
        return path.stat().st_size


def latency(model: Model, problem: Problem) -> float:
    """Time the answer for one record or decoded example, or for the frame that brings a new one."""
    rows = problem.probe[:: -(-len(problem.probe) // _EXAMPLES)].tolist()
    with collected_warnings():
        if program := model.content.program:
            assert isinstance(problem.x, Timeline)
            count = max(
                program.plan.stride, _LEAST_FRAMES
            )  # Video may skip frames, to keep its rate.
            live, frames = model.stream(), cycle(problem.x.frames[:count])
            return _median(lambda: _slowest(lambda: live.step(next(frames)), count))
        records = [problem.schema.record(problem.x, problem.table, row) for row in rows]
        if all(records):
            given = cycle(records)
            return _median(lambda: _slowest(lambda: model.predict(next(given), allow_drift=True)))
        inputs = cycle(
            [{name: x[row : row + 1] for name, x in problem.inputs.items()} for row in rows]
        )
        decode = model.content.task.decode
        return _median(lambda: _slowest(lambda: decode(model.raw_outputs(next(inputs)))))


def _own_latency(problem: Problem, trial: Trial, export: Export) -> float:
    """Time a learner's graph alone. A streaming program is the whole of its model."""
    if export.program:
        return math.inf
    session, x = open_session(export.graph, threads=1), trial.candidate.input(problem)
    given = cycle(
        [{"x": np.asarray(x[row : row + 1])} for row in problem.probe[:_EXAMPLES].tolist()]
    )
    return _median(lambda: _slowest(lambda: session.run(None, next(given))))


def _packed_size(export: Export) -> int:
    parts = export.program.pack()[1].values() if export.program else [export.graph]
    return sum(len(zlib.compress(part, 1)) for part in (*parts, export.weights or b""))


def _slowest(call: Callable[[], object], count: int = 1) -> float:
    """Return the seconds of the slowest of some calls."""
    times = [perf_counter()]
    for _ in range(count):
        call()
        times.append(perf_counter())
    return float(np.diff(times).max())


def _median(time: Callable[[], float]) -> float:
    time()  # The first call sets things up.
    found, end = list[float](), perf_counter() + _TIMING_SECONDS
    while len(found) < _LEAST_CALLS or (len(found) < _MOST_CALLS and perf_counter() < end):
        found.append(time())
    return median(found)
