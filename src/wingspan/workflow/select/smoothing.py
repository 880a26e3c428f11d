"""Learning how to smooth a stream's answers into segments, from the winner's held-out outputs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import END
from wingspan.evaluation.events import AnsweredStretch, learn_patience, sample_tracks
from wingspan.model import Model
from wingspan.model.event_scores import background_of, events_by_file, scores_of, window_of
from wingspan.model.segmenting import evidence
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.select.assembly import fold_model
from wingspan.workflow.select.leaderboard import Outcome

_MOST_FRAMES = 200_000  # No further fold is used once this many have been.


def add_smoothing(model: Model, scheduler: Scheduler, outcome: Outcome) -> dict[str, Any]:
    """Give the model its smoothing, and return the scores of the held-out events."""
    problem, content = scheduler.runner.problem, model.content
    assert problem.table is not None
    if not (
        content.task.class_names
        and (problem.schema.labels_each_sample or END in problem.table.columns)
    ):
        return {}
    window = window_of(content)
    proba, background = evidence(content, outcome.predicted), background_of(content)
    if problem.schema.labels_each_sample:
        tracks = list(_sample_tracks(model, scheduler, outcome, proba))
        model.content = replace(content, patience=learn_patience(tracks, background, window))
        return {"events": scores_of(model.content, tracks)}
    table, y, tracks = problem.table.take(outcome.rows), problem.y[outcome.rows], []
    ends = np.asarray(table.columns[END])
    for _, rows, events in events_by_file(table, y):
        own = rows[np.argsort(ends[rows])]
        tracks.append(AnsweredStretch(ends[own], proba[own], y[own], events, window))
    if any(track.events for track in tracks):
        model.content = replace(content, patience=learn_patience(tracks, background, window))
    # Pieces of sound or video are too few and too neat to show a stream's false alarms.
    return {}


def _sample_tracks(
    model: Model, scheduler: Scheduler, outcome: Outcome, proba: Floats
) -> Iterator[AnsweredStretch]:
    """Yield the held-out stretches, with answers for their unlabelled samples too."""
    problem, done, frames = scheduler.runner.problem, 0, 0
    x = problem.x
    assert isinstance(x, Timeline)
    is_labelled = x.owners() >= 0
    for fold, (_, valid) in enumerate(scheduler.runner.folds[: outcome.folds]):
        own, done = proba[done : done + len(valid)], done + len(valid)
        between = _between(x, x.last[valid], is_labelled)
        extra = np.zeros((len(between), own.shape[1]))
        is_kept = all(trial.results[fold].pipeline for trial in outcome.winner.trials)
        if len(between) and is_kept and not scheduler.budget.stop.is_set():
            predict = fold_model(scheduler, outcome.winner, fold)
            extra = evidence(model.content, predict(replace(x, first=between, last=between)))
        every, truth = np.append(x.last[valid], between), problem.y[valid]
        truth = np.append(truth, np.full(len(between), -1))
        yield from sample_tracks(
            replace(x, first=every, last=every), np.vstack([own, extra]), truth
        )
        if (frames := frames + len(every)) > _MOST_FRAMES:
            return


def _between(x: Timeline, frames: Index, is_labelled: np.ndarray) -> Index:
    """Return the unlabelled frames that lie among these, in the same unbroken stretches."""
    frames = np.unique(frames)
    others = np.flatnonzero(~is_labelled)
    others = others[(others > frames[0]) & (others < frames[-1])]
    after = np.searchsorted(frames, others)
    segment = np.searchsorted(x.starts, frames, side="right")
    return np.asarray(others[segment[after - 1] == segment[after]][:_MOST_FRAMES])
