"""The table that `forecast` gives: a row for each step of each series, with its date."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.examples import Request
from wingspan.data.panel.frequency import find_anchor
from wingspan.data.panel.rows import time_texts
from wingspan.data.table.write import Chunk, rounded
from wingspan.errors import DataError, OptionError, counted, listing, warn

if TYPE_CHECKING:
    from wingspan.model.forecast.model import ForecastModel

_CHUNK_ROWS = 100_000
_FAR = 2  # A planned value is doubted at this many ranges from the middle of its history.
_ENDS = ("prediction", "low", "high")


class ForecastTable:
    """Each series is forecast from its last value. Later rows only supply the known columns."""

    def __init__(
        self, model: "ForecastModel", data: object, future: object, request: Request
    ) -> None:
        self._model, self._schema = model, model.schema
        if future is not None and not self._schema.known:
            raise OptionError(
                "--future gives the columns that are known ahead, and this model has none. Leave "
                "it out, or fit with --known."
            )
        self._history = history = self._schema.history(data, request, future)
        panel = history.panel
        if len(empty := np.flatnonzero(panel.ends < 0)):
            warn(
                f"There is no forecast for {listing(map(history.name, empty.tolist()), 5)}, for "
                f"want of any past value of {listing(self._schema.targets)}."
            )
        self._origins = panel.ends[panel.ends >= 0]
        is_monthly, some = self._schema.frequency.unit == "month", 1 + len(panel) // 10_000
        self._anchor = find_anchor(panel.times[::some]) if is_monthly else None
        if self._schema.known:
            self._check_plans(future is not None)

    def _check_plans(self, has_future: bool) -> None:
        schema, panel, origins = self._schema, self._history.panel, self._origins
        names = listing(column.name for column in schema.columns("known"))
        rows = panel.find(panel.keys[origins, None] + 1 + np.arange(schema.horizon))
        is_blank = np.isnan(panel.values[:, schema.spans["known"].columns][rows]).any(axis=2)
        is_absent = rows < 0
        # A calendar has holidays, so only a plan that stops short or lies elsewhere is refused.
        later = panel.keys[panel.bounds[1:] - 1][panel.series(origins)] - panel.keys[origins]
        later[is_absent.all(axis=1)] = 0
        if (is_short := later < schema.horizon).any():
            first = int(is_short.argmax())
            [time] = time_texts(
                self._times(origins[first : first + 1])[0, later[first], None], schema.frequency
            )
            series = self._history.name(int(panel.series(origins)[first]))
            raise DataError(
                f"The forecast needs {names} for each of the next "
                f"{counted(schema.horizon, schema.frequency.noun)}, and has no row for {time}"
                + (f" in the series {series!r}. " if series else ". ")
                + ("Add the rows to --future." if has_future else "Give them with --future.")
            )
        if unknown := int(np.sum(is_blank | is_absent)):
            warn(
                f"A value of {names} is missing for {counted(unknown, 'future period')}. Its "
                "recent average is used there."
            )
        values = panel.values[:, schema.spans["known"].columns]
        past, plans = values[panel.is_observed], values[rows[~is_absent]]
        for column, old, new in zip(schema.columns("known"), past.T, plans.T, strict=True):
            low, high = np.fmin.reduce(old), np.fmax.reduce(old)
            is_far = np.abs(new - (low + high) / 2) > _FAR * (high - low)
            if column.type == "number" and low < high and is_far.any():
                warn(
                    f"{column.name!r} is planned at {new[is_far][0]:g}, far outside the {low:g} to "
                    f"{high:g} of its history. Check its unit. Those forecasts are guesses."
                )

    def _times(self, origins: Index) -> Floats:
        steps, times = np.arange(1, self._schema.horizon + 1), self._history.panel.times[origins]
        return self._schema.frequency.after(times[:, None], steps, self._anchor)

    def chunks(self, as_text: bool) -> Iterator[Chunk]:
        """`as_text` writes dates as ISO text, and rounds the values as `predict` does."""
        schema, history = self._schema, self._history
        targets, horizon = len(schema.targets), schema.horizon
        size = max(1, _CHUNK_ROWS // (targets * horizon))
        for start in range(0, len(self._origins), size):
            origins = self._origins[start : start + size]
            outputs = self._model.run(schema.inputs(history.panel, origins)).reshape(-1, 3)
            origin, target, step = np.indices((len(origins), targets, horizon)).reshape(3, -1)
            series = history.panel.series(origins)[origin]
            theirs = {name: cells.take(series) for name, cells in history.labels.items()}
            ours = (
                {"target": pa.array(schema.targets, pa.large_string()).take(target)}
                if targets > 1
                else {}
            )
            if schema.clock:
                ours[schema.clock.column] = self._time_column(origins, as_text).take(
                    origin * horizon + step
                )
            computed = {"step": pa.array(step + 1)} | {
                name: pa.array(rounded(values) if as_text else values, from_pandas=True)
                for name, values in zip(_ENDS, outputs.T, strict=True)
            }
            # A column of the user's gives way to one of ours that has its name.
            named = {n + "_" * (n in {*ours, *computed}): c for n, c in theirs.items()}
            yield named | {n + "_" * (n in computed): c for n, c in ours.items()} | computed

    def _time_column(self, origins: Index, as_text: bool) -> pa.Array:
        frequency, panel = self._schema.frequency, self._history.panel
        times, clock = self._times(origins).ravel(), self._schema.clock
        if not frequency.are_dates:
            is_whole = not (frequency.step % 1 or (panel.times % 1).any())
            return pa.array(times.astype(np.int64) if is_whole else rounded(times))
        stamps = np.round(times * 1e6).astype(np.int64).astype("M8[us]")
        if clock and clock.written == "year and month":
            years, months = np.divmod(stamps.astype("M8[M]").astype(np.int64), 12)
            return pa.array(100 * (1970 + years) + months + 1)
        if panel.offsets is None:
            return (
                pa.array(time_texts(times, frequency), pa.large_string())
                if as_text
                else pa.array(stamps)
            )
        return self._zoned(stamps, panel.offsets[origins].repeat(self._schema.horizon), as_text)

    def _zoned(self, local: np.ndarray, offsets: Floats, as_text: bool) -> pa.Array:
        """Follow the time column's zone through a change of its clock, or keep its last offset."""
        import pyarrow.compute as pc

        zone = getattr(self._history.time_type, "tz", None)
        if zone and self._schema.frequency.follows_wall_clock:
            stamps = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
        else:
            instants = local - (offsets * 1e6).astype("m8[us]")
            stamps = pa.array(instants, pa.timestamp("us", zone or "UTC"))
        if not as_text:
            return stamps
        walls = np.asarray(pc.local_timestamp(stamps)) if zone else local
        minutes = (walls - np.asarray(stamps)).astype("m8[m]").astype(np.int64).tolist()
        texts = np.datetime_as_string(walls, "s" if not self._schema.frequency.step % 1 else "ms")
        signed = (f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes)
        return pa.array(
            [t.replace("T", " ") + s for t, s in zip(texts, signed, strict=True)], pa.large_string()
        )
