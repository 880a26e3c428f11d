"""The schema of sensor recordings, which makes a timeline of a table or of arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from msgspec import Meta

from wingspan.arrays import Batch, Floats, Index, Inputs
from wingspan.data.collection import Collection, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.schema import Learned, Preview
from wingspan.data.series.labelling import labelled
from wingspan.data.series.layout import Layout, lay_out
from wingspan.data.series.retiming import FrameMaker, Retimed, Retimer, RowKeeper, retimed
from wingspan.data.series.sampling import BLOCK, Sampling, split_unit
from wingspan.data.series.sensors import naming_column, spread
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline, clips
from wingspan.data.table.cells import POSITION, RECORDING, SENSOR, Table
from wingspan.data.table.column import Column
from wingspan.data.table.frames import with_index
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import find_missing
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.time_of_day import read_time_of_day
from wingspan.data.table.zones import steady_step
from wingspan.errors import DataError, counted, listing, warn

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

_LARGEST = float(np.finfo(np.float32).max)
_LAST_DATE = 1e11  # A larger time is in a finer unit than the second.


@dataclass(frozen=True)
class SeriesSchema(TemporalSchema):
    channels: TableSchema  # Each of its columns holds numbers.
    targets: Sequence[str]
    keys: Sequence[str]  # The columns that tell recordings apart.
    clock: str | None
    clock_is_date: bool
    sampling: Sampling | None
    fill: Sequence[float]  # What stands in for each channel until it has had a value.
    per_sample: bool  # Whether each sample is an example, rather than each recording.
    horizon: Annotated[int, Meta(ge=0)]  # How many samples ahead the target lies, in a forecast.
    time_of_day: str | None = None  # This column is added to a clock that holds only the date.
    sensor: str | None = None  # The column that named each row's sensor, where they took turns.
    kind: Literal["series"] = field(default="series", kw_only=True)

    def __post_init__(self) -> None:
        if len(self.fill) != len(self.names) or len(self.fed_back) > len(self.names):
            raise ValueError("its channels do not agree with each other")

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        from wingspan.data.series.infer import learn_series

        return learn_series(found, brief)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.channels.columns]

    @property
    def fed_back(self) -> list[int]:
        return [self.names.index(name) for name in self.targets] if self.horizon else []

    @property
    def is_retimed(self) -> bool:
        """Whether rows are put on the model's clock, rather than each taken as a frame."""
        return bool(self.sampling and self.sampling.bridge)

    @property
    def labels_each_sample(self) -> bool:
        return self.per_sample

    @property
    def input_columns(self) -> Sequence[Column]:
        return self.channels.columns

    @property
    def first_values(self) -> Sequence[float]:
        return self.fill

    @property
    def frame_description(self) -> list[str]:
        return self.names

    @property
    def baseline_rule(self) -> str:
        return "same as now" if self.horizon else "constant"

    def baseline(self, x: Batch) -> Floats | None:
        assert isinstance(x, Timeline)
        return x.frames[x.last][:, self.fed_back].astype(np.float64) if self.horizon else None

    def separation(self, is_grouped: bool) -> float:
        """Keep windows and forecasts from crossing a split. Without groups, this counts samples."""
        if not is_grouped:
            return self.window - 1 + self.horizon
        return self.horizon * self.sampling.period if self.sampling else 0

    def preview(self, x: Batch, row: int) -> Preview:
        assert isinstance(x, Timeline)
        return Preview(traces=x.spread(row, 200))

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        from wingspan.data.series.export import add_samples

        return {"x": add_samples(draft, self)}

    def add_frames(self, graph: "Graph") -> str:
        return graph.input("frames", np.float32, [None, None])

    def describe(self) -> list[tuple[str, str]]:
        use = f"{counted(len(self.fill), 'channel')}, a window of {counted(self.window, 'sample')}"
        use += f", one every {self.sampling.period:.4g}" if self.sampling else ""
        use += f", {self.horizon} ahead" if self.horizon else ""
        use += ", a label per " + ("sample" if self.per_sample else "recording")
        return [("series", use), *self.channels.describe()]

    def blank(self) -> Inputs:
        return {"x": clips(np.array([self.fill], np.float32), np.ones(1, np.intp))}

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        notation = Notation(request.options, self.channels.habits)
        data = with_index(data, [*self.keys, self.clock])
        found = collect_new(data, self.kind, request, self.channels.expected)
        table = found.labelled_as(self.targets)
        if found.items is None:
            table = self.align(table, self.channels.may_use_positions(data, request.options))
            blank = [
                n
                for n in self.names
                if n not in self.targets and find_missing(table.columns[n]).all()
            ]
            if blank:
                warn(f"{listing(blank)} is blank in every sample, so the answers are guesses.")
        found = self.arrange(replace(found, table=table), notation, request)
        yield Examples({"x": found.items}, found.table, notation)

    def align(self, table: Table, may_use_positions: bool) -> Table:
        table = self._with_channels(self._with_clock(table))
        if not table.named and len(table.columns) == len(self.fill) and not self.clock:
            return replace(
                table, columns=dict(zip(self.names, table.columns.values(), strict=True))
            )
        own = replace(table, columns={name: table.columns[name] for name in table.own_names})
        aligned = self.channels.align(own, may_use_positions).columns
        added = {k: v for k, v in table.columns.items() if k not in own.columns}
        table = replace(table, columns={**aligned, **added})
        for name in (self.clock, self.time_of_day):
            if name and name not in table.columns:
                raise DataError(
                    f"{table.source} lacks the time column {name!r}, without which its sampling "
                    "rate and gaps in time cannot be checked."
                )
        return table

    def _with_clock(self, table: Table) -> Table:
        """Find a time column whose name differs from the model's only in its unit."""
        if not self.clock or table.find(self.clock):
            return table
        stem = split_unit(self.clock)[0]
        found = [name for name in table.own_names if split_unit(name)[0] == stem]
        if len(found) != 1:
            return table
        return replace(table, columns={self.clock: table.columns[found[0]], **table.columns})

    def _with_channels(self, table: Table) -> Table:
        """Give each sensor its own columns, if the rows are those of several."""
        if SENSOR in table.columns:
            column: str | None = SENSOR
        elif not self.clock or all(map(table.find, self.names)):
            return table
        else:
            column = table.find(self.sensor or "") or naming_column(table, self.names)
        shared = (self.clock, self.time_of_day, *self.keys, *self.targets)
        own = [table.find(name) or name for name in shared if name]
        return spread(table, column, own, self.names) if column else table

    def parse(self, table: Table, notation: Notation) -> tuple[Floats, Floats | None]:
        """Return the channels, with NaN for a missing value, and the times."""
        parsed = self.channels.parse(table, notation)
        for name, values in parsed.items():
            if (large := np.abs(values) > _LARGEST).any():
                raise table.fault(name, int(large.argmax()), "is too large for single precision.")
        values = np.column_stack([parsed[name] for name in self.names])
        times = self._times(table, self.clock, notation) if self.clock else None
        if times is not None and self.time_of_day:
            times = times + read_time_of_day(table, self.time_of_day)
        return values, times

    def _times(self, table: Table, clock: str, notation: Notation) -> Floats:
        """Read the clock as it was written in training, or else as dates in place of numbers."""
        try:
            return notation.times(table, clock, self.clock_is_date)
        except DataError:
            other = notation.numbers if self.clock_is_date else notation.dates
            if not self.is_retimed or other(table, clock).share_read() < 1:
                raise
        return notation.times(table, clock, not self.clock_is_date)

    def frame_maker(self, source: str, said: set[str]) -> FrameMaker:
        """Start to turn one recording's rows into frames. `said` keeps messages from repeating."""
        fill = np.array(self.fill, np.float32)
        if self.sampling and self.is_retimed:
            return Retimer(self.sampling, fill, source, said)
        return RowKeeper(self.sampling, fill, source)

    def laid_out(self, table: Table, times: Floats | None) -> Layout:
        are_dates = self.clock_is_date and times is not None and times.max() < _LAST_DATE
        return lay_out(table, self.keys, times, are_dates, self.is_retimed)

    def step_between(self, earlier: float, later: float) -> float:
        """Return the time from one sample of a live stream to the next."""
        if self.clock_is_date and self.sampling and later < _LAST_DATE:
            return steady_step(earlier, later, self.sampling.gap)
        return later - earlier

    def arrange(
        self, found: Collection, notation: Notation, request: Request, layout: Layout | None = None
    ) -> Collection:
        """Return a timeline as the items, and a table with a row for each of its examples."""
        if found.items is not None:
            return self._from_arrays(found)
        table = found.table
        values, times = self.parse(table, notation)
        if layout is None:
            layout = self.laid_out(table, times)
            if request.scoring and not self.horizon:
                clock = (self.clock, self.clock_is_date) if self.clock else None
                given = request.labels, request.unlabelled
                table = labelled(table, layout, *given, self.targets[0], self.keys, clock)
        frames, starts, latest = self._frames(table, layout, values[layout.order])
        shown = np.bincount(latest, minlength=len(frames))
        x = Timeline(frames, starts, latest, latest, None if (shown == 1).all() else shown)
        if not self.per_sample:
            if self.keys and not any(map(table.find, self.keys)) and not table.joined:
                warn(f"{table.source} lacks {listing(self.keys)}, so it is one recording.")
            first, last = np.array([[span.start, span.stop - 1] for span in layout.spans]).T
            x = replace(x, first=latest[first], last=latest[last])
            return replace(found, table=table.take(self._label_rows(table, layout)), items=x)

        x = x[place := np.argsort(layout.order)]
        columns = {
            **table.columns,
            RECORDING: pa.array(layout.recording[place]),
            POSITION: pa.array(x.last),
        }
        if not (self.horizon and request.scoring):
            return replace(found, table=replace(table, columns=columns), items=x)
        # The answer for a row is the target of a row some frames on, if no gap lies between.
        ahead = x.last + self.horizon
        then = np.searchsorted(latest, ahead).clip(max=len(latest) - 1)
        for name, channel in zip(self.targets, self.fed_back, strict=True):
            columns[name] = pa.array(values[layout.order[then], channel], from_pandas=True)
        now, later = np.searchsorted(starts, [x.last, ahead], side="right")
        reached = (latest[then] == ahead) & (now == later)
        if not reached.any():
            raise DataError(f"{table.source} has no unbroken stretch longer than --horizon.")
        return replace(found, table=replace(table, columns=columns), items=x).take(
            np.flatnonzero(reached)
        )

    def _frames(self, table: Table, layout: Layout, values: Floats) -> Retimed:
        """Make the frames of all recordings from their rows, which are in the layout's order."""
        breaks, sampling, steps = layout.begins, self.sampling, layout.steps
        if sampling is None or steps is None or not self.is_retimed:
            if sampling and steps is not None:
                breaks = breaks | sampling.breaks(steps)
                self._check_rates(sampling, table, layout)
            return self._as_they_are(values, breaks)
        parts, said = [], set[str]()
        for span in layout.spans:
            own = steps[span][1:]
            if np.allclose(own, sampling.period, rtol=0.01, atol=0):  # No row would be moved.
                parts.append(self._as_they_are(values[span], breaks[span]))
            else:
                source = f"The recording at {table.place(layout.order[span.start])}"
                maker = self.frame_maker(source, said)
                parts.append(retimed(maker, own, values[span].astype(np.float32)))
        offsets = np.cumsum([0, *(len(part.frames) for part in parts)])
        return Retimed(
            np.concatenate([part.frames for part in parts]),
            np.concatenate([part.starts + n for part, n in zip(parts, offsets, strict=False)]),
            np.concatenate([part.latest + n for part, n in zip(parts, offsets, strict=False)]),
        )

    def _as_they_are(self, values: Floats, breaks: np.ndarray) -> Retimed:
        return Retimed(self._filled(values, breaks), np.flatnonzero(breaks), np.arange(len(values)))

    def _from_arrays(self, found: Collection) -> Collection:
        items, channels = [found.items[i] for i in range(len(found.table))], len(self.fill)
        shapes = [np.shape(item) for item in items]
        fit_as_given = all(shape[1:] == (channels,) for shape in shapes)
        if not fit_as_given and all(shape[:-1] == (channels,) for shape in shapes):
            items = list(map(np.transpose, items))
        recordings = [as_recording(item, i, channels) for i, item in enumerate(items)]
        lengths = np.array(list(map(len, recordings)))
        breaks = np.isin(np.arange(lengths.sum()), np.cumsum(lengths) - lengths)
        x = clips(self._filled(np.concatenate(recordings), breaks), lengths)
        if not self.per_sample:
            return replace(found, items=x)
        every, table = np.arange(len(breaks)), found.table.take(x.owners())
        return replace(found, table=table, items=replace(x, first=every, last=every))

    def _filled(self, values: Floats, breaks: np.ndarray) -> np.ndarray:
        """Replace a missing value with the channel's last one, as a live stream has to."""
        known = ~np.isnan(values) | breaks[:, None]
        latest = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], 0))
        held = np.take_along_axis(values, latest, axis=0)
        return np.where(np.isnan(held), self.fill, held).astype(np.float32)

    def _label_rows(self, table: Table, layout: Layout) -> Index:
        """Return each recording's first row that has a label, or else its first row."""
        blank = np.zeros(len(table), bool)
        if self.targets[0] in table.columns:
            codes, texts = table.levels(self.targets[0])
            blank = np.array([not text for text in texts])[codes[layout.order]]
            labelled = codes[layout.order][~blank]
            if (
                changes := (np.diff(labelled) != 0) & (np.diff(layout.recording[~blank]) == 0)
            ).any():
                raise table.fault(
                    self.targets[0],
                    int(layout.order[~blank][changes.argmax() + 1]),
                    "differs from the row before, but this model has one label per recording. "
                    f"Recordings are told apart by {listing(self.keys) or 'their files'}.",
                )
        return np.asarray(layout.order[np.lexsort((blank, layout.recording))[layout.begins]])

    def _check_rates(self, sampling: Sampling, table: Table, layout: Layout) -> None:
        assert layout.steps is not None
        starts = np.flatnonzero(layout.begins)
        for start, steps in zip(starts, np.split(layout.steps, starts[1:]), strict=True):
            if len(steps) <= 5:
                continue
            sampling.check(steps[1:], f"The recording at {table.place(layout.order[start])}")
            for first in range(1, len(steps) - BLOCK + 1, BLOCK):
                where = f"The stretch at {table.place(layout.order[start + first])}"
                if not sampling.check(steps[first : first + BLOCK], where, refuse=False):
                    break
        sampling.check(layout.steps[~layout.begins], table.source)


def as_recording(item: Any, position: int, channels: int | None = None) -> Floats:
    """Return an array of shape (time, channel), without the rows of NaN that pad its end."""
    array = np.asarray(item)
    if array.ndim != 2 or array.dtype.kind not in "buif" or channels not in (None, array.shape[1]):
        raise DataError(
            f"Recording {position + 1} is {array.dtype} of shape {array.shape}, where numbers of "
            f"shape (time, {channels or 'channel'}) are needed."
        )
    values = array.astype(np.float64)
    present = np.flatnonzero(~np.isnan(values).all(axis=1))
    if not len(present) or (np.abs(values) > _LARGEST).any():
        raise DataError(f"Recording {position + 1} is empty, or holds infinite values.")
    return values[: present[-1] + 1]
