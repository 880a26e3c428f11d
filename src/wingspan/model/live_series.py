"""Sensor samples, live."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from wingspan import files
from wingspan.data.collection import collect
from wingspan.data.series.layout import key_columns
from wingspan.data.series.retiming import FrameMaker
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.frames import frame_table
from wingspan.data.table.live_rows import arriving_rows, leniently
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import is_number
from wingspan.errors import DataError, OptionError
from wingspan.model.content import Content
from wingspan.model.live import Answer, Answers, Live, as_sample
from wingspan.model.live import seconds as to_seconds
from wingspan.model.runner import Runner

log = logging.getLogger(__name__)

_MOST_RECORDINGS = 32  # The most that are followed at once, where their rows are interleaved.
_EXACT = 2**53  # A float cannot hold a larger time, such as nanoseconds since 1970.


@dataclass
class _Recording:
    runner: Runner
    maker: FrameMaker
    output: np.ndarray | None = None  # The latest answer.
    time: float | None = None


class LiveSeries(Live):
    """`step` takes the channels' values in training order, or a mapping from column to value."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        schema = content.schema
        assert isinstance(schema, SeriesSchema)
        self._schema = schema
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
        values = as_sample(frame, self._schema.names, np.float32).copy()  # It is kept.
        time = None if time is None else to_seconds(time)
        return self._answer(self._push((), values, time, "The stream"), time)

    def reset(self) -> None:
        super().reset()
        self._recordings.clear()

    def _plain(self, frame: dict[Any, Any], time: Any) -> tuple[list[float], Any] | None:
        """Return the channels and the time, if the sample is plain numbers and needs no table."""
        schema = self._schema
        values = [frame.get(name, "") for name in self._names]
        if schema.clock:
            time = frame.get(schema.clock) if time is None else time
            if schema.clock_is_date or schema.time_of_day or type(time) not in (int, float):
                return None
        is_plain = all(value is None or type(value) in (int, float) for value in values)
        has_keys = any(name in frame for name in schema.keys)
        return (values, time if schema.clock else None) if is_plain and not has_keys else None

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        schema = self._schema
        if annotate is not None:
            raise OptionError("--annotate draws on video, and this model is for sensor recordings.")
        notation = Notation(options, schema.channels.habits)
        needed = [*schema.names, *filter(None, [schema.clock])]
        needed = [schema.sensor, str(schema.clock)] if schema.sensor else needed
        by_position = not schema.channels.named or options.header is False
        if isinstance(source, Path) and source.is_dir():
            tables = iter([self._in_order(source, notation, options)])
        else:
            tables = arriving_rows(source, options, schema.channels.expected, needed)
        for arrived in tables:
            notation.forget()
            start, table = perf_counter(), schema.align(arrived, by_position)
            for part, parsed in leniently(lambda rows: (rows, schema.parse(rows, notation)), table):
                yield from self._rows(part, *parsed)
            if not isinstance(source, Path):
                self._check_pace(len(table), perf_counter() - start)
        if not self._index:
            raise DataError(f"{source} has no row that could be read.")
        for recording in self._recordings.values():
            recording.maker.finish()

    def _in_order(self, folder: Path, notation: Notation, options: ReadOptions) -> Table:
        """Return the rows of a folder's files as they would have arrived."""
        schema = self._schema
        table = collect(folder, schema.kind, options, schema.channels.expected).table
        aligned = schema.align(table, True)
        return aligned.take(schema.laid_out(aligned, schema.parse(aligned, notation)[1]).order)

    def _rows(self, table: Table, values: np.ndarray, times: np.ndarray | None) -> Iterator[Answer]:
        schema, blank = self._schema, [None] * len(table)
        keys = [table.texts(name) for name in key_columns(table, schema.keys)]
        moments: list[Any] = blank if times is None else times.tolist()
        written = moments
        if schema.clock and (
            schema.clock_is_date or not is_number(table[:1].texts(schema.clock)[0])
        ):
            written = table.texts(schema.clock)
        elif schema.clock and moments[0] > _EXACT:
            written = [int(t) if t.isdecimal() else float(t) for t in table.texts(schema.clock)]
        for sample, time, shown, *key in zip(
            values.astype(np.float32), moments, written, *keys, strict=True
        ):
            yield self._answer(self._push(tuple(key), sample, time, table.source), shown)

    def _push(
        self, key: tuple[str, ...], values: np.ndarray, time: float | None, source: str
    ) -> np.ndarray:
        start, recording = perf_counter(), self._recording(key, source)
        earlier, recording.time, step = recording.time, time, None
        if time is not None and earlier is not None:
            step = self._schema.step_between(earlier, time)
        restart, frames = recording.maker.push(step, values)
        if restart and recording.output is not None:
            recording.runner.reset()
            self.restarts += 1
            if step is not None and step < 0:
                self._warn(
                    "Time goes backwards, which starts the stream afresh. Are the rows in order?"
                )
        self.recording, self.span = key, len(frames)
        for frame in frames:
            recording.output = recording.runner.push(frame)
            if self._watch:
                self._watch.add(frame)
        self.busy_seconds += perf_counter() - start
        assert recording.output is not None
        return recording.output

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)

    def _recording(self, key: object, source: str) -> _Recording:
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
            recording = _Recording(runner, self._schema.frame_maker(source, self._said))
            self.restarts += 1
        recordings[key] = recording
        return recording

    def _check_pace(self, rows: int, seconds: float) -> None:
        """Unread rows wait in their pipe or socket, so memory stays bounded all the same."""
        sampling = self._schema.sampling
        if sampling and rows > 100 and seconds > rows * sampling.period / (sampling.second or 1):
            self._warn(
                "The source outruns the model. No sample is dropped, but answers fall behind."
            )
