"""The schema of series to forecast, which makes windows of their history.

| Input    | Shape                              | Periods, counted from the forecast's origin |
|----------|------------------------------------|---------------------------------------------|
| `x`      | (batch, window, targets)           | 1 - window to 0                             |
| `past`   | (batch, window, columns)           | 1 - window to 0                             |
| `known`  | (batch, window + horizon, columns) | 1 - window to horizon                       |
| `static` | (batch, 1, columns)                | 0                                           |
| `time`   | (batch,)                           | 0                                           |

Only `known` reaches past the origin, so nothing else can leak. A model has only those that it uses.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta

from wingspan.arrays import Batch, Index, Inputs
from wingspan.data.collection import Collection, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.kinds import SERIES
from wingspan.data.panel.clock import Clock
from wingspan.data.panel.frequency import Frequency
from wingspan.data.panel.panel import Panel, Windows
from wingspan.data.panel.rows import History, PanelReader, pieces
from wingspan.data.schema import Learned, Schema
from wingspan.data.series.temporal import Window
from wingspan.data.table.cells import Table
from wingspan.data.table.column import Column
from wingspan.data.table.dates import DAY
from wingspan.data.table.frames import is_series
from wingspan.data.table.notation import Notation
from wingspan.data.table.read import read_chunks
from wingspan.data.table.schema import TableSchema
from wingspan.errors import DataError, counted, listing, warn

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

Count = Annotated[int, Meta(ge=0)]

_BATCH_CELLS = 300_000
_USES = {"past": "known up to now", "known": "known ahead", "static": "constant in each series"}


class InputSpan(NamedTuple):
    """What one input holds: these periods from the origin, of these columns."""

    first: int
    last: int
    columns: slice


@dataclass(frozen=True)
class ForecastSchema(Schema):
    table: TableSchema  # Its columns are the targets, and then the past, known and static ones.
    past: Count
    known: Count
    keys: Sequence[str]  # The columns that tell series apart.
    clock: Clock | None
    frequency: Frequency
    seasons: Sequence[int]
    calendar: Sequence[str]  # The parts of the calendar that the training data spanned.
    window: Window
    horizon: Annotated[int, Meta(ge=1, le=2**20)]
    kind: Literal["forecast"] = field(default="forecast", kw_only=True)

    def __post_init__(self) -> None:
        if len(self.targets) + self.past + self.known > len(self.table.columns):
            raise ValueError("its columns do not agree with each other")

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        from wingspan.data.panel.infer import learn_history

        schema, history = learn_history(found.table, (), brief)
        examples = Examples(schema.inputs(history.panel, history.rows), found.table, brief.notation)
        return Learned(schema, examples, brief.roles)

    @property
    def targets(self) -> Sequence[str]:
        return self.table.targets

    @property
    def season(self) -> int:
        """The lag of the seasonal naive forecast and of MASE, which is 1 without a season."""
        return self.seasons[0] if self.seasons else 1

    @property
    def noun(self) -> str:
        return "forecast"

    @property
    def labels_each_sample(self) -> bool:
        return True

    @property
    def input_columns(self) -> Sequence[Column]:
        return self.table.columns

    @property
    def spans(self) -> dict[str, InputSpan]:
        sizes = [0, len(self.targets), self.past, self.known]
        edges, start = [*np.cumsum(sizes).tolist(), len(self.table.columns)], 1 - self.window
        reach = {"x": (start, 0), "past": (start, 0), "known": (start, self.horizon)}
        return {
            name: InputSpan(first, last, slice(edges[k], edges[k + 1]))
            for k, (name, (first, last)) in enumerate((reach | {"static": (0, 0)}).items())
            if edges[k] < edges[k + 1]
        }

    def columns(self, name: str) -> Sequence[Column]:
        """Return the columns of one input."""
        return self.table.columns[self.spans[name].columns] if name in self.spans else []

    def inputs(self, panel: Panel, rows: Index) -> Inputs:
        """Return the inputs of the forecasts whose origins are these rows."""
        found: dict[str, Batch] = {n: Windows(panel, rows, *s) for n, s in self.spans.items()}
        return found | ({"time": panel.times[rows]} if self.calendar else {})

    def blank(self) -> Inputs:
        values, zero = np.full((1, len(self.table.columns)), np.nan), np.zeros(1, np.int64)
        return self.inputs(Panel(zero, np.zeros(1), values, len(self.targets)), zero)

    @property
    def batch_rows(self) -> int:
        cells = (self.window + 10 * self.horizon) * len(self.targets) * (1 + self.past + self.known)
        return int(np.clip(_BATCH_CELLS // cells, 1, 256))

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        from wingspan.data.panel.export import add_history

        return add_history(draft, self)

    def describe(self) -> list[tuple[str, str]]:
        noun = self.frequency.noun
        use = f"{counted(self.horizon, noun)} ahead, from the last {self.window:,}"
        if self.seasons:
            lengths = " and ".join(f"{each:,}" for each in self.seasons)
            use += f", with {'seasons' if self.seasons[1:] else 'a season'} of {lengths}"
        uses = dict(self.table.describe()) | dict.fromkeys(self.targets, "target")
        uses |= dict.fromkeys(self.keys, "tells series apart")
        uses |= dict.fromkeys(self._clocks, "the time")
        for name, meaning in _USES.items():
            uses |= {each.name: f"{uses[each.name]}, {meaning}" for each in self.columns(name)}
        return [("(forecast)", use), *uses.items()]

    def read(self, data: object, request: Request) -> Iterator[Examples]:
        """Make each row the origin of a forecast."""
        by_position = self.table.may_use_positions(data, request.options)
        table = self.align(self.whole_table(data, request), by_position)
        history = self.history(table, request)
        self._warn_of_blanks(history)
        notation = Notation(request.options, self.table.habits)
        yield Examples(self.inputs(history.panel, history.rows), table, notation)

    def history(
        self, data: object, request: Request, future: object = None, weight: str | None = None
    ) -> History:
        """Read series, and any later rows that hold only the columns that are known ahead."""
        reader = PanelReader(self.table, self.keys, self.clock)
        self._add_rows(reader, data, request, weight=weight)
        if future is not None:
            self._add_rows(reader, future, request, is_future=True)
        history = reader.history(self.frequency)[0]
        if not history.panel.is_observed.any():
            raise self.lacks_targets(history.source)
        return history

    def lacks_targets(self, source: str) -> DataError:
        return DataError(
            f"{source} has no value of {listing(self.targets)}. A forecast starts from the past "
            "values of its target, so give the history of each series. `wingspan forecast` gives "
            "the periods after it."
        )

    def _add_rows(
        self,
        reader: PanelReader,
        data: object,
        request: Request,
        is_future: bool = False,
        weight: str | None = None,
    ) -> None:
        notation, data = Notation(request.options, self.table.habits), self._framed(data)
        by_position = self.table.may_use_positions(data, request.options)
        is_whole = isinstance(data, str | os.PathLike) and not is_table_file(data)
        tables: Iterable[Table] = (
            [self.whole_table(data, request)]
            if is_whole
            else read_chunks(data, request.options, self.table.expected)
        )
        for table in pieces(tables):
            table = self.align(table, by_position, is_future)
            if reader.count and (
                lacking := [k for k in reader.keys_read if k not in table.columns]
            ):
                raise DataError(f"{table.source} lacks {listing(lacking)}, which names the series.")
            is_daily = is_future and self.frequency.are_dates and self.frequency.seconds >= DAY
            reader.add(table, notation, weight if weight in table.columns else None, is_daily)

    def align(self, table: Table, by_position: bool, is_future: bool = False) -> Table:
        """Return the table under the training names. Of the future, only known columns count."""
        columns = self.table.columns
        wanted = self.columns("known") if is_future else columns
        if not table.named and len(table.columns) == len(columns) and not self.clock:
            names = sorted((each.name for each in columns), key=self.table.layout.index)
            table = replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
        else:
            if not is_future and table.named and not any(map(table.find, self.targets)):
                raise self.lacks_targets(table.source)
            own = replace(table, columns={name: table.columns[name] for name in table.own_names})
            aligned = replace(self.table, columns=wanted).align(own, by_position).columns
            table = replace(table, columns={**table.columns, **aligned})
        if lacking := [name for name in self._clocks if name not in table.columns]:
            raise DataError(f"{table.source} lacks the time column {listing(lacking)}.")
        blank = pa.nulls(len(table), pa.float64())
        unread = {each.name: blank for each in columns if each not in wanted} if is_future else {}
        return replace(table, columns={**table.columns, **unread})

    @property
    def _clocks(self) -> list[str]:
        return self.clock.columns if self.clock else []

    def whole_table(self, data: object, request: Request) -> Table:
        return collect_new(self._framed(data), SERIES.name, request, self.table.expected).table

    def _framed(self, data: Any) -> Any:
        """Make a table of a Series or a flat array, and columns of a frame's index."""
        if is_series(data):
            data = data.to_frame(self.targets[0] if len(self.targets) == 1 else data.name)
        return as_frame(data, self.clock.column if self.clock else None)

    def _warn_of_blanks(self, history: History) -> None:
        panel = history.panel
        if late := int(np.sum(panel.bounds[1:] - np.maximum(panel.ends + 1, panel.bounds[:-1]))):
            warn(
                f"{history.source} has no {listing(self.targets)} in {counted(late, 'row')} at the "
                "end of a series, so their predictions rest on older values, or are left empty. "
                "To forecast the periods after the last value, use `wingspan forecast`."
            )
        if self.known:
            warn(
                f"The last {counted(self.horizon, 'row')} of each series are predicted without "
                f"all the later values of {listing(each.name for each in self.columns('known'))}. "
                "`wingspan forecast` takes those with --future."
            )


def is_table_file(data: object) -> bool:
    """Say whether the data is one file that can be read in chunks."""
    if not isinstance(data, str | os.PathLike):
        return False
    return Path(data).is_file() and Path(data).suffix.lower() not in (".npz", ".npy")


def as_frame(data: Any, time: str | None) -> Any:
    """Move a frame's index into its columns. An index without a name gets the name `time`."""
    if isinstance(data, np.ndarray | list) and len(data) and np.isscalar(data[0]):
        return np.asarray(data)[:, None]
    if not hasattr(data, "reset_index"):
        return data
    if time and data.index.names == [None] and time not in data.columns:
        data = data.rename_axis(time)
    levels = [name for name in data.index.names if name is not None and name not in data.columns]
    return data.reset_index(levels) if levels else data
