"""Joining a live stream's answers into segments, with the smoothing that the model has learned."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan.arrays import Floats
from wingspan.evaluation.smoothing import Change, Smoother
from wingspan.model.content import Content

if TYPE_CHECKING:
    from wingspan.model.live import Answer, Live

_SETTLED = 100  # A recording with this many answers in a row has ended once another begins.


def smoothing_of(content: Content) -> list[float]:
    """Return each class's patience. A model that has learned none follows every answer."""
    return list(content.patience) or [0.0] * len(content.task.class_names)


def evidence(content: Content, proba: Floats) -> Floats:
    """Return what is smoothed: the probabilities or, under a threshold or costs, the decisions."""
    if not content.task.decision_rule():
        return proba
    return np.asarray(np.arange(proba.shape[1]) == np.c_[content.task.decide(proba)], np.float64)


class _OpenSegment:
    """The open segment of one recording."""

    def __init__(self, content: Content) -> None:
        self._content, self._smoother = content, Smoother(smoothing_of(content))
        self._count, self._label = 0, -1
        self._start: Any = None
        self._latest: Any = None
        # For each answer at which a segment may start: the time before it, and its own.
        self._marks: dict[int, tuple[Any, Any]] = {}

    def add(self, answer: "Answer", span: float | None) -> Iterator["Answer"]:
        when = answer["index" if answer["time"] is None else "time"]
        if span is None:  # Sound and video count seconds.
            span = max(1e-6, when - self._latest if self._count else 0)
        if span or not self._count:
            kept = {0, *self._smoother.since.tolist()}
            self._marks = {i: self._marks[i] for i in self._marks.keys() & kept}
            self._marks[self._count], self._count = (self._latest, when), self._count + 1
            proba = evidence(self._content, np.array([list(answer["proba"].values())]))
            yield from self._closed(self._smoother.feed(proba, np.array([span])))
        self._latest = when

    def finish(self) -> Iterator["Answer"]:
        yield from self._closed(self._smoother.finish())
        yield self._segment(self._latest)

    def _closed(self, changes: list[Change]) -> Iterator["Answer"]:
        for change in changes:
            before, start = self._marks[change.start]
            if change.start:
                yield self._segment(before)
            self._start, self._label = start, change.label

    def _segment(self, end: object) -> "Answer":
        label = self._content.task.class_names[self._label]
        return {"start": self._start, "end": end, "label": label}


def segments(live: "Live", answers: Iterable["Answer"]) -> Iterator["Answer"]:
    """Yield each segment once it has ended. Interleaved recordings each have their own."""
    runs: dict[tuple[str, ...], _OpenSegment] = {}
    restarts, latest, streak, are_mixed = live.restarts, None, 0, False

    def named(key: tuple[str, ...], found: Iterator["Answer"]) -> Iterator["Answer"]:
        return (each | {"recording": " ".join(key)} if are_mixed else each for each in found)

    for answer in answers:
        key = live.recording
        are_mixed = are_mixed or (key != latest and key in runs)
        if live.restarts != restarts:
            ended = key if key in runs else latest if streak >= _SETTLED else None
            if ended is not None:
                yield from named(ended, runs.pop(ended).finish())
        restarts, latest, streak = live.restarts, key, streak + 1 if key == latest else 1
        if key not in runs:
            runs[key] = _OpenSegment(live.content)
        # Of answers that were made earlier, each sample is taken to have been one frame.
        span = live.span if live.span is None or answer["index"] == live.count - 1 else 1
        yield from named(key, runs[key].add(answer, span))
    for key, run in runs.items():
        yield from named(key, run.finish())
