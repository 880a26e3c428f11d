"""Sensor samples, live."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from wingspan import files
from wingspan.data.series.sampling import BLOCK, Sampling
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.frames import frame_table
from wingspan.data.table.live_rows import arriving_rows, leniently
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError, OptionError
from wingspan.model.content import Content
from wingspan.model.live import Answer, Answers, Live, as_sample
from wingspan.model.live import seconds as to_seconds
from wingspan.model.runner import Runner

log = logging.getLogger(__name__)

_MOST_RECORDINGS = 32  # The most that are followed at once, where their rows are interleaved.
_FIRST_CHECK = 8  # The number of steps from which the sampling rate is judged.


@dataclass
class _Recording:
    runner: Runner
    values: np.ndarray
    time: float | None = None
    steps: list[float] = field(default_factory=list)
    confirmed: bool = False  # Whether its sampling rate has been found to be the model's.


class LiveSeries(Live):
    """`step` takes the channels' values in training order, or a mapping from column to value."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        schema = content.schema
        assert isinstance(schema, SeriesSchema)
        self._schema, self._fill = schema, np.array(schema.fill, np.float32)
        self._notation = Notation(ReadOptions(), schema.channels.habits)
        self._recordings: dict[object, _Recording] = {}  # The one heard from last comes last.
        self._evicted: deque[object] = deque(maxlen=1000)
        # Values with a unit, such as 12%, are read in their own way.
        self._names = [None if each.unit else each.name for each in schema.channels.columns]
        self._said: set[str] = set()

    def step(self, frame: Any, time: float | None = None) -> Answer:
        if isinstance(frame, dict) and (plain := self._plain(frame, time)):
            frame, time = plain
        elif isinstance(frame, Mapping) or hasattr(frame, "to_dict"):
            clock = {self._schema.clock: time} if time is not None and self._schema.clock else {}
            table = self._schema.align(frame_table({**dict(frame), **clock}), True)
            return next(self._rows(table, *self._schema.parse(table, self._notation)))
        values = as_sample(frame, self._schema.names, np.float32)
        time = None if time is None else to_seconds(time)
        return self._answer(self._push((), values, time, "The stream"), time)

    def reset(self) -> None:
        super().reset()
        self._recordings.clear()

    def _plain(self, frame: dict[Any, Any], time: Any) -> tuple[list[float], Any] | None:
        """Return the channels and the time, if the sample is plain numbers and needs no table."""
        schema = self._schema
        values = [frame.get(name) for name in self._names]
        if schema.clock:
            time = frame.get(schema.clock) if time is None else time
            if schema.clock_is_date or schema.time_of_day or type(time) not in (int, float):
                return None
        is_plain = all(type(value) in (int, float) for value in values)
        has_keys = any(name in frame for name in schema.keys)
        return (values, time if schema.clock else None) if is_plain and not has_keys else None  # type: ignore[return-value]

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        schema = self._schema
        if annotate is not None:
            raise OptionError("--annotate draws on video, and this model is for sensor recordings.")
        notation = Notation(options, schema.channels.habits)
        needed = [*schema.names, *filter(None, [schema.clock])]
        by_position = not schema.channels.named or options.header is False
        for arrived in arriving_rows(source, options, schema.channels.expected, needed):
            notation.forget()
            start, table = perf_counter(), schema.align(arrived, by_position)
            for part, parsed in leniently(lambda rows: (rows, schema.parse(rows, notation)), table):
                yield from self._rows(part, *parsed)
            if not isinstance(source, Path):
                self._check_pace(len(table), perf_counter() - start)
        if not self._index:
            raise DataError(f"{source} has no row that could be read.")
        for recording in self._recordings.values():
            if schema.sampling and not recording.confirmed:
                schema.sampling.check(np.array(recording.steps), str(source))

    def _rows(self, table: Table, values: np.ndarray, times: np.ndarray | None) -> Iterator[Answer]:
        schema, blank = self._schema, [None] * len(table)
        keys = [table.texts(name) for name in schema.keys if name in table.columns]
        moments: list[Any] = blank if times is None else times.tolist()
        written: list[Any] = table.texts(schema.clock) if schema.clock else blank
        for sample, time, text, *key in zip(
            values.astype(np.float32), moments, written, *keys, strict=True
        ):
            output = self._push(tuple(key), sample, time, table.source)
            yield self._answer(output, text if schema.clock_is_date else time)

    def _push(self, key: object, values: np.ndarray, time: float | None, source: str) -> np.ndarray:
        start, recording, sampling = perf_counter(), self._recording(key), self._schema.sampling
        earlier, recording.time = recording.time, time
        if sampling and time is not None and earlier is not None:
            step = self._schema.step_between(earlier, time)
            self._watch_rate(sampling, recording, step, source)
            if sampling.breaks(step):
                recording.runner.reset()
                recording.values = self._fill
                self.restarts += 1
        recording.values = np.where(np.isnan(values), recording.values, values)
        output = recording.runner.push(recording.values)
        if self._watch:
            self._watch.add(recording.values)
        self.busy_seconds += perf_counter() - start
        return output

    def _watch_rate(
        self, sampling: Sampling, recording: _Recording, step: float, source: str
    ) -> None:
        """Another rate at the start is refused. Later it is more likely a bad patch, to outlive."""
        if step < 0:
            self._warn(
                "Time goes backwards, which starts the stream afresh. Are the rows in order?"
            )
            return
        recording.steps.append(step)
        if len(recording.steps) >= (BLOCK if recording.confirmed else _FIRST_CHECK):
            steps, recording.steps = np.array(recording.steps), []
            sampling.check(steps, source, refuse=not recording.confirmed)
            recording.confirmed = True

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)

    def _recording(self, key: object) -> _Recording:
        recordings = self._recordings
        recording = recordings.pop(key, None)
        if recording is None:
            if key in self._evicted:
                self._warn(
                    f"Over {_MOST_RECORDINGS} recordings are interleaved, so some lose their past."
                )
            if len(recordings) < _MOST_RECORDINGS:
                runner = Runner(self.program)
            else:
                self._evicted.append(next(iter(recordings)))
                runner = recordings.pop(self._evicted[-1]).runner
                runner.reset()
            recording = _Recording(runner, self._fill)
            self.restarts += 1
        recordings[key] = recording
        return recording

    def _check_pace(self, rows: int, seconds: float) -> None:
        """Unread rows wait in their pipe or socket, so memory stays bounded all the same."""
        sampling = self._schema.sampling
        if sampling and rows > 100 and seconds > rows * sampling.period:
            self._warn(
                "The source outruns the model. No sample is dropped, but answers fall behind."
            )
