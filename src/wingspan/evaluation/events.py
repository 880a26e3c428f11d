"""Scoring a stream by its events, and choosing the smoothing that serves them best.

An event is a stretch of one true class, other than the background. It is found if a segment of its
class overlaps it. A segment that finds no new event is a false alarm, unless most of it lies in
time that has no label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.smoothing import Smoother

# A patience is one of these shares of an event's usual length.
_SHARES = (0, 0.002, 0.006, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5)
_NEARLY = 0.01  # A quicker smoothing is preferred if it comes this near the best.


class Event(NamedTuple):
    start: float
    end: float
    label: int


@dataclass(frozen=True)
class AnsweredStretch:
    """The answers for an unbroken stretch of a recording, and what truly happened in it."""

    times: Floats  # Of the answers, in seconds or in frames.
    proba: Floats
    truth: Index  # The class at each answer, or -1.
    events: Sequence[Event]  # Those of the background are among them.
    grace: float = 0  # For how long after its end an event can still be found.

    @property
    def spans(self) -> Floats:
        first = self.times[1] - self.times[0] if len(self.times) > 1 else 1
        return np.diff(self.times, prepend=self.times[0] - min(first, 1))


class EventScores(TypedDict):
    events: int
    found: int
    missed: int
    segments: int
    false_alarms: int
    false_alarms_per_hour: float | None  # It is None if the clock's unit is unknown.
    delay: float | None  # The median time from an event's start until it is noticed.
    delay_unit: str


@dataclass
class Tally:
    events: int = 0
    segments: int = 0
    hits: int = 0  # The segments that found an event.
    false_alarms: int = 0
    labelled: float = 0  # The time that has a label, and the part of it that is answered rightly.
    right: float = 0
    delays: Sequence[float] = ()  # One for each event that was found.

    @property
    def merit(self) -> float:
        """The events' F1 score plus the accuracy. A segment in unlabelled time counts against."""
        recall, precision = (
            len(self.delays) / max(1, self.events),
            self.hits / max(1, self.segments),
        )
        f1 = 2 * recall * precision / max(recall + precision, 1e-9)
        return f1 + self.right / max(self.labelled, 1e-9)

    def scores(self, seconds: float) -> EventScores:
        """`seconds` are those in one unit of the tracks' times, or 0 if that is unknown."""
        hours, found = seconds * self.labelled / 3600, len(self.delays)
        return EventScores(
            events=self.events,
            found=found,
            missed=self.events - found,
            segments=self.segments,
            false_alarms=self.false_alarms,
            false_alarms_per_hour=round(self.false_alarms / hours, 3) if hours else None,
            delay=round(float(np.median(self.delays)) * (seconds or 1), 3) if found else None,
            delay_unit="seconds" if seconds else "samples",
        )


def tally(
    tracks: Sequence[AnsweredStretch], patience: Sequence[float], background: int | None
) -> Tally:
    """Smooth each track's answers, and compare the segments with its events."""
    total, delays = Tally(), list[float]()
    for track in tracks:
        smoother, times, spans = Smoother(patience), track.times, track.spans
        changes = smoother.feed(track.proba, spans) + smoother.finish()
        firsts, noticed, labels = np.array(changes).T
        said, known = np.repeat(labels, np.diff(firsts, append=len(times))), track.truth >= 0
        total.labelled += float(spans[known].sum())
        total.right += float(spans[said == track.truth].sum())

        starts, is_hit = times[firsts], np.zeros(len(changes), bool)
        ends = times[np.append(firsts[1:], len(times)) - 1]
        for start, end, label in track.events:
            if label == background:
                continue
            total.events += 1
            near = np.searchsorted(ends, start), np.searchsorted(starts, end + track.grace, "right")
            if len(own := near[0] + np.flatnonzero(labels[slice(*near)] == label)):
                is_hit[own[0]] = True
                delays.append(max(0, times[noticed[own[0]]] - start))
        is_judged = np.add.reduceat(spans * (2 * known - 1), firsts) > 0
        counts: NDArray[np.bool_] = labels != background
        total.segments += int(counts.sum())
        total.hits += int(is_hit.sum())
        total.false_alarms += int(np.sum(counts & is_judged & ~is_hit))
    total.delays = delays
    return total


def learn_patience(
    tracks: Sequence[AnsweredStretch], background: int | None, window: float
) -> list[float]:
    """Return each class's patience, which grows as the square root of its events' usual length.

    New recordings flicker even where these did not. So it is at least a third of the model's
    `window`, unless the events are too brief for that.
    """
    events = np.array([(a, b + track.grace, k) for track in tracks for a, b, k in track.events])
    lengths, labels = events[:, 1] - events[:, 0], events[:, 2].astype(np.intp)
    usual = np.full(tracks[0].proba.shape[1], np.nan)
    for label in set(labels.tolist()) - {background}:
        usual[label] = np.median(lengths[labels == label])
    if np.isnan(usual).all():
        return [0.0] * len(usual)
    typical = np.exp(np.nanmean(np.log(usual + 1e-9)))
    scales = np.sqrt(np.nan_to_num(usual, nan=typical) * typical)
    least = np.minimum(window / 3, 0.15 * scales)
    tried = (
        tuple(float(f"{x:.3g}") for x in np.maximum(share * scales, least)) for share in _SHARES
    )
    options = list(map(list, dict.fromkeys(tried)))
    merits = np.array([tally(tracks, each, background).merit for each in options])
    return options[int(np.argmax(merits >= merits.max() - _NEARLY))]


def sample_tracks(x: Timeline, proba: Floats, truth: Index) -> Iterator[AnsweredStretch]:
    """Yield the tracks of a timeline's examples. Their times count frames."""
    order = np.lexsort((truth < 0, x.last))
    frames, kept = np.unique(x.last[order], return_index=True)
    proba, truth = proba[order[kept]], truth[order[kept]]
    edges = np.unique([0, *np.searchsorted(frames, x.starts), len(frames)])
    for own in (slice(*ends) for ends in pairwise(edges.tolist())):
        times, labels = frames[own].astype(np.float64), truth[own]
        runs = pairwise([*np.flatnonzero(np.diff(labels, prepend=-2)).tolist(), len(times)])
        events = [Event(times[a], times[b - 1] + 0.5, labels[a]) for a, b in runs if labels[a] >= 0]
        yield AnsweredStretch(times, proba[own], labels, events)
