"""Scoring the events in labelled recordings, as `stream --segments` would report them."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from wingspan.arrays import Floats, Index, Labels
from wingspan.data.intervals import IGNORE, NONE
from wingspan.data.media.video import VideoSchema
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.schema import SoundSchema
from wingspan.data.table.cells import PATH, SINCE, UNTIL, Table
from wingspan.evaluation.events import AnsweredStretch, Event, EventScores, sample_tracks, tally
from wingspan.model.content import Content
from wingspan.model.live import Live
from wingspan.model.segmenting import evidence, smoothing_of


def unlabelled_class(content: Content) -> str:
    """Return the class that time without a label had in training, or the word for none."""
    has_none = content.options.get("labels") is not None and NONE in content.task.class_names
    return str(content.options.get("unlabelled") or (NONE if has_none else IGNORE))


def background_of(content: Content) -> int | None:
    """Return the number of the class whose stretches are no events, if there is one."""
    names = list(content.task.class_names)
    return next((names.index(n) for n in (unlabelled_class(content), NONE) if n in names), None)


def window_of(content: Content) -> float:
    """Return what an answer looks back on: frames for sensors, and seconds for sound or video."""
    schema = content.schema
    assert isinstance(schema, SeriesSchema | SoundSchema | VideoSchema)
    return schema.window / schema.rate if isinstance(schema, VideoSchema) else schema.window


def scores_of(content: Content, tracks: list[AnsweredStretch]) -> EventScores:
    schema, seconds = content.schema, 1.0
    if isinstance(schema, SeriesSchema):
        sampling = schema.sampling
        seconds = sampling.period / sampling.second if sampling and sampling.second else 0
    return tally(tracks, smoothing_of(content), background_of(content)).scores(seconds)


def sample_events(
    content: Content, x: Timeline, proba: Floats, rows: Index, y: Labels
) -> EventScores:
    """Score the answers for all samples, of which `rows` have the labels `y`."""
    truth = np.full(len(x), -1)
    truth[rows] = y
    return scores_of(content, list(sample_tracks(x, evidence(content, proba), truth)))


def streamed_events(
    content: Content, table: Table, y: Labels, stream: Callable[[], Live]
) -> EventScores:
    """Stream each file of sound or video that labels have cut into the pieces in `table`."""
    return scores_of(content, list(_streamed(content, table, y, stream)))


def events_by_file(table: Table, y: Labels) -> Iterator[tuple[str, Index, list[Event]]]:
    """Yield each file's path, its pieces, and the labelled intervals that they were cut from."""
    files, paths = table.levels(PATH)
    bounds = np.column_stack([table.columns[SINCE], table.columns[UNTIL], y])
    for file, path in enumerate(paths):
        rows = np.flatnonzero(files == file)
        own = np.unique(bounds[rows][bounds[rows, 1] > 0], axis=0).tolist()
        yield path, rows, [Event(start, end, int(label)) for start, end, label in own]


def _streamed(
    content: Content, table: Table, y: Labels, stream: Callable[[], Live]
) -> Iterator[AnsweredStretch]:
    # An event is heard or seen for as long as it stays in the window.
    background, grace = background_of(content), window_of(content)
    for path, _, events in events_by_file(table, y):
        answers = [[a["time"], *a["proba"].values()] for a in stream().follow(Path(path))]
        found = np.array(answers)
        times, truth = found[:, 0], np.full(len(found), -1 if background is None else background)
        for start, end, label in events:
            truth[slice(*np.searchsorted(times, [start, end]))] = label
        yield AnsweredStretch(times, evidence(content, found[:, 1:]), truth, events, grace)
