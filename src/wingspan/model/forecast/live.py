"""Series that arrive row by row. Each row is answered with the forecast for one horizon later."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan import files
from wingspan.arrays import Floats
from wingspan.data.panel.frequency import whole_periods
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.frames import frame_table
from wingspan.data.table.live_rows import arriving_rows, leniently
from wingspan.data.table.notation import Notation
from wingspan.data.table.zones import HOUR, steady_step
from wingspan.errors import OptionError, listing, warn
from wingspan.model.live import Answer, Answers, Live, as_sample, seconds

if TYPE_CHECKING:
    from wingspan.model.forecast.model import ForecastModel

_MOST_CELLS = 50_000_000  # The windows of all the series that are followed at once.
_CHECKED_GAPS = 8

# A row's series, its values, its time, any offset from UTC, and the time as it was written.
Row = tuple[object, Floats, float | None, float | None, object]


@dataclass
class _LiveSeriesState:
    window: Floats  # Its latest periods.
    time: float = np.nan
    count: float = np.nan
    times: list[float] = field(default_factory=list)  # The first few, to check the frequency by.


class LiveForecast(Live):
    """`step` takes a mapping from column to value, or the columns' values in training order."""

    def __init__(self, model: "ForecastModel") -> None:
        super().__init__(model.content)
        self._model, self._schema = model, model.schema
        self._notation = Notation(ReadOptions(), self._schema.table.habits)
        self._series: dict[object, _LiveSeriesState] = {}  # The one heard from last comes last.
        self._said: set[str] = set()
        if known := self._schema.columns("known"):
            warn(
                f"A stream cannot see the later values of {listing(each.name for each in known)}, "
                "so their recent average is used. `wingspan forecast` takes them with --future."
            )

    def step(self, frame: Any, time: float | None = None) -> Answer:
        schema = self._schema
        if isinstance(frame, Mapping) or hasattr(frame, "to_dict"):
            clock = {schema.clock.column: time} if time is not None and schema.clock else {}
            rows = self._parse(
                schema.align(frame_table({**dict(frame), **clock}), True), self._notation
            )
        else:
            names = [column.name for column in schema.table.columns]
            given = sorted(names, key=schema.table.layout.index)
            values = as_sample(frame, given, np.float64)[[given.index(name) for name in names]]
            moment = None if time is None else seconds(time)
            rows = [((), values, moment, 0, moment)]
        for answer in self._answers(rows, "The stream"):
            return answer
        raise schema.lacks_targets("The stream")

    def reset(self) -> None:
        super().reset()
        self._series.clear()

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        schema, table = self._schema, self._schema.table
        if annotate is not None:
            raise OptionError("--annotate draws on video, and this model forecasts series.")
        notation, by_position = (
            Notation(options, table.habits),
            not table.named or options.header is False,
        )
        for arrived in arriving_rows(
            source, options, table.expected, [each.name for each in table.columns]
        ):
            notation.forget()
            aligned = schema.align(arrived, by_position)
            for rows in leniently(lambda part: self._parse(part, notation), aligned):
                for start in range(0, len(rows), schema.batch_rows):
                    yield from self._answers(
                        rows[start : start + schema.batch_rows], arrived.source
                    )
        if not self._index:
            raise schema.lacks_targets(str(source))

    def _parse(self, table: Table, notation: Notation) -> list[Row]:
        schema, clock = self._schema, self._schema.clock
        values = schema.table.encode(table, schema.table.parse(table, notation))[0]
        keys = [table.texts(name) for name in schema.keys if name in table.columns]
        series = list(zip(*keys, strict=True)) or [()] * len(table)
        if not clock:
            return [(key, row, None, 0, None) for key, row in zip(series, values, strict=True)]
        times, offsets = clock.read(table, notation)
        shown = table.texts(clock.column) if schema.frequency.are_dates else times.tolist()
        ahead = [None] * len(times) if offsets is None else offsets.tolist()
        return list(zip(series, values, times.tolist(), ahead, shown, strict=True))

    def _answers(self, rows: list[Row], source: str) -> Iterator[Answer]:
        started, schema, kept = perf_counter(), self._schema, []
        for key, values, time, offset, shown in rows:
            series = self._push(key, values, time, offset, source)
            if np.isnan(series.window[:, : len(schema.targets)]).all(axis=0).any():
                self._warn(
                    f"Rows are skipped until their series has a value of {listing(schema.targets)}."
                )
            else:
                kept.append((series.window, series.time, shown))
        if not kept:
            return
        windows, times, texts = zip(*kept, strict=True)
        periods = np.pad(
            np.array(windows), [(0, 0), (0, schema.horizon), (0, 0)], constant_values=np.nan
        )
        inputs = {
            name: periods[:, schema.window - 1 + first : schema.window + last, columns]
            for name, (first, last, columns) in schema.spans.items()
        }
        outputs = self._model.raw_outputs(inputs | {"time": np.array(times)})
        self.busy_seconds += perf_counter() - started
        yield from map(self._answer, outputs, texts)

    def _push(
        self, key: object, values: Floats, time: float | None, offset: float | None, source: str
    ) -> _LiveSeriesState:
        """Move a series' window on to a new row. The earlier window is left as it was."""
        schema, frequency = self._schema, self._schema.frequency
        blank = np.full((schema.window, len(values)), np.nan)
        series = self._series.pop(key, _LiveSeriesState(blank))
        self._series[key] = series
        if len(self._series) * blank.size > _MOST_CELLS:
            del self._series[next(iter(self._series))]
            self._warn("So many series are interleaved that some lose their past.")
        if time is None:
            time = (
                np.nan
                if np.isnan(series.time)
                else float(frequency.after(np.array([series.time]), np.ones(1, int))[0])
            )
        elif len(series.times) <= _CHECKED_GAPS:
            series.times.append(time)
            if len(series.times) > _CHECKED_GAPS:
                frequency.check(np.array(series.times), np.diff(series.times), source)
        is_local, offset = offset is None, offset or 0
        count = np.nan if np.isnan(time) else float(frequency.count(np.array([time]), offset)[0])
        gap = np.nan_to_num(count - series.count, nan=1)
        is_hourly = frequency.are_dates and frequency.seconds <= HOUR and not frequency.slots
        if is_hourly and is_local and not np.isnan(series.time):
            gap = steady_step(series.time, time, 1.5 * frequency.seconds) / frequency.seconds
        if gap < 0:
            self._warn("Time goes backwards, which starts a series afresh. Are the rows in order?")
        steps = schema.window if gap < 0 else min(int(whole_periods(np.array(gap))), schema.window)
        series.window = np.vstack([series.window[steps:], blank[:steps]])
        series.window[-1], series.time, series.count = values, time, count
        return series

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)
