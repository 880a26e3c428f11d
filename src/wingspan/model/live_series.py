"""Sensor samples, live."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from wingspan import files
from wingspan.data.feed import feed, leniently
from wingspan.data.frames import frame_table
from wingspan.data.notation import Notation
from wingspan.data.numbers import is_number
from wingspan.data.series import SeriesSchema
from wingspan.data.table import ReadOptions, Table, listing
from wingspan.errors import DataError, OptionError
from wingspan.model.content import Content
from wingspan.model.live import Answer, Answers, Live
from wingspan.model.runner import Runner

log = logging.getLogger(__name__)

_MOST_RECORDINGS = 32  # That are followed at once, where their rows are interleaved.
_FIRST_CHECK, _LATER_CHECKS = 5, 100  # Steps from which the sampling rate is judged.


@dataclass
class _Recording:
    runner: Runner
    values: np.ndarray
    time: float | None = None
    steps: list[float] = field(default_factory=list)
    due: int = _FIRST_CHECK


class LiveSeries(Live):
    """`step` takes the channels' values in training order, or a mapping from column to value."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        schema = content.schema
        assert isinstance(schema, SeriesSchema)
        self._schema, self._fill = schema, np.array(schema.fill, np.float32)
        self._notation = Notation(ReadOptions(), schema.channels.habits)
        self._recordings: dict[object, _Recording] = {}  # The one heard from last comes last.
        self._warned = False

    def step(self, frame: Any, time: float | None = None) -> Answer:
        if isinstance(frame, Mapping) or hasattr(frame, "to_dict"):
            clock = {self._schema.clock: time} if time is not None and self._schema.clock else {}
            table = self._schema.align(frame_table({**dict(frame), **clock}), True)
            return next(self._rows(table, *self._schema.parse(table, self._notation)))
        try:
            with np.errstate(over="ignore"):
                values = np.asarray(frame, np.float32).reshape(len(self._fill))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"A sample is a number for each of {listing(self._schema.names)}."
            ) from error
        if np.isinf(values).any():
            raise DataError("The sample holds an infinite value. For a gap, pass NaN.")
        return self._answer(self._push((), values, time, "The stream"), time)

    def reset(self) -> None:
        super().reset()
        self._recordings.clear()

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        schema = self._schema
        if annotate is not None:
            raise OptionError("--annotate draws on video, and this model is for sensor recordings.")
        notation = Notation(options, schema.channels.habits)
        by_position = not schema.channels.named or options.header is False
        for arrived in feed(source, options, schema.channels.expected):
            start, table = perf_counter(), schema.align(arrived, by_position)
            for part, parsed in leniently(lambda rows: (rows, schema.parse(rows, notation)), table):
                yield from self._rows(part, *parsed)
            if not isinstance(source, Path):
                self._check_pace(len(table), perf_counter() - start)
        for recording in self._recordings.values():
            if schema.sampling and recording.due == _FIRST_CHECK:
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
            is_date = text is not None and (
                not is_number(text) or (text.isdecimal() and int(text) != time)
            )
            yield self._answer(output, text if is_date else time)

    def _push(self, key: object, values: np.ndarray, time: float | None, source: str) -> np.ndarray:
        start, recording, sampling = perf_counter(), self._recording(key), self._schema.sampling
        if sampling and time is not None and recording.time is not None:
            step = time - recording.time
            recording.steps += [step] * (step >= 0)
            if len(recording.steps) >= recording.due:
                sampling.check(np.array(recording.steps), source)
                recording.steps, recording.due = [], _LATER_CHECKS
            if sampling.breaks(step):
                recording.runner.reset()
                recording.values = self._fill
        recording.values, recording.time = (
            np.where(np.isnan(values), recording.values, values),
            time,
        )
        output = recording.runner.push(recording.values)
        self.busy_seconds += perf_counter() - start
        return output

    def _recording(self, key: object) -> _Recording:
        recordings = self._recordings
        recording = recordings.pop(key, None)
        if recording is None:
            if len(recordings) < _MOST_RECORDINGS:
                runner = Runner(self.program)
            else:
                runner = recordings.pop(next(iter(recordings))).runner
                runner.reset()
            recording = _Recording(runner, self._fill)
        recordings[key] = recording
        return recording

    def _check_pace(self, rows: int, seconds: float) -> None:
        """Unread rows wait in their pipe or socket, so memory stays bounded all the same."""
        sampling = self._schema.sampling
        if sampling and not self._warned and rows > 100 and seconds > rows * sampling.period:
            self._warned = True
            log.warning(
                f"The source outruns the model, which answers {rows / seconds:,.0f} samples a "
                "second. No sample is dropped, but the answers fall behind."
            )
