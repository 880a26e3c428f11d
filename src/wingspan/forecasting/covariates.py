"""Features from the calendar, and from the columns beside the target."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.panel.frequency import MONDAY, WEEK, Frequency
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.table.column import Column
from wingspan.data.table.dates import DAY
from wingspan.data.table.export import add_date_parts
from wingspan.forecasting.adjustment import carried_forward
from wingspan.forecasting.terms import TINY, Term, join

_MOST_LEVELS = 32  # A category with more is left to the trees.
_MOST_PAST_LAGS = 120  # Those of all the columns that are known only up to now.
_CYCLES = {"hour": (24, 2), "weekday": (7, 3), "day_of_month": (31, 2), "day_of_year": (365.25, 2)}


@dataclass
class Features:
    """Values to be joined along their last axis, with the learners that each is meant for.

    Trees can take missing values and the codes of categories, and the other learners cannot.
    """

    values: list[Term] = field(default_factory=list)
    dense: list[int] = field(default_factory=list)
    trees: list[int] = field(default_factory=list)
    categories: list[int] = field(default_factory=list)
    width: int = 0

    def add(self, value: Term, width: int = 1, to: str = "dense trees") -> None:
        """`to` names some of the lists of places."""
        self.values.append(value)
        for name in to.split():
            getattr(self, name).extend(range(self.width, self.width + width))
        self.width += width


def add_calendar(steps: Features, time: Term, schema: ForecastSchema) -> None:
    """Describe the time that each step forecasts. `time` has one column."""
    times = _later_times(time, schema.frequency, schema.horizon)[:, :, None]
    is_monthly = schema.frequency.unit == "month"
    names = ["month" if is_monthly else name for name in schema.calendar]
    for name, part in zip(names, add_date_parts(time.graph, times.name, names), strict=True):
        value, (length, harmonics) = Term(time.graph, part), _CYCLES.get(name, (12, 2))
        steps.add(value, to="trees")
        position, is_known = value.observed()
        angles = position * (2 * np.pi / length * np.repeat(np.arange(1, harmonics + 1), 2))
        waves = (angles + np.tile([0, np.pi / 2], harmonics)).op("Sin") * is_known
        steps.add(waves, 2 * harmonics, "dense")


def _later_times(time: Term, frequency: Frequency, horizon: int) -> Term:
    """Return a time within each period ahead."""
    steps = np.arange(1, horizon + 1)
    if frequency.unit == "month":
        [day] = add_date_parts(time.graph, time.name, ["day_of_month"])
        return time + (14 - Term(time.graph, day)) * DAY + steps * frequency.seconds
    if not frequency.slots:
        return time + steps * frequency.step
    # The table holds the start of each period from one Monday on, for a week and a horizon.
    first = np.array([MONDAY + frequency.slots[0] * frequency.step])
    table = frequency.after(first, np.arange(len(frequency.slots) + horizon)) - MONDAY
    ranks = np.searchsorted(frequency.slots, np.arange(WEEK / frequency.step), side="right") - 1
    within = (time - MONDAY).modulo(WEEK)
    slot = (within.observed()[0] / frequency.step).floor().cast(np.int64)
    places = time.like(ranks).take(slot, 0) + steps
    return time - within + time.like(table).take(places.cast(np.int64), 0)


def as_numbers(values: Term, columns: Sequence[Column]) -> tuple[Term, list[int]] | None:
    """Spread small categories over a column for each level. Also return each one's own column."""
    parts, sources = [], []
    for k, column in enumerate(columns):
        own, levels = values[:, :, k : k + 1], len(column.levels)
        if levels <= _MOST_LEVELS:
            parts.append(own.one_hot(levels) + 0 * own if levels else own)
            sources += [k] * max(1, levels)
    return (join(parts), sources) if parts else None


def add_raw(features: Features, values: Term, columns: Sequence[Column]) -> None:
    for k, column in enumerate(columns):
        own = values.op("Slice", [k], [k + 1], [-1])
        features.add(own, to="trees categories" if column.levels else "trees")


def add_static(origin: Features, static: Term, columns: Sequence[Column], moments: Floats) -> None:
    """`moments` has each column's mean and standard deviation in training."""
    add_raw(origin, static.reshape(0, -1), columns)
    if found := as_numbers(static, columns):
        mean, spread = moments[:, found[1]]
        standard = ((found[0] - mean) / spread).observed()[0]
        origin.add(standard.clip(5).reshape(0, -1), len(mean), "dense")


def standardised(
    values: Term, columns: Sequence[Column], moments: Floats, window: int
) -> tuple[Term, int] | None:
    """Centre and scale columns by their own window. A missing value becomes zero."""
    if not (found := as_numbers(values, columns)):
        return None
    numbers, seen = found[0].observed()
    centred = (numbers - numbers[:, :window].average(seen[:, :window])) * seen
    centred = centred * (seen[:, :window].sum() > 0)
    spread = centred[:, :window].square().average(seen[:, :window]).sqrt()
    return (centred / (spread + 0.1 * moments[1, found[1]] + TINY)).clip(12), len(found[1])


def add_known(steps: Features, known: Term, width: int, schema: ForecastSchema) -> None:
    """Describe the standardised known columns at each step, just before it, and a season before."""
    start, stop = schema.window, schema.window + schema.horizon
    now = known[:, start:]
    steps.add(now, width)
    if width <= 8:
        steps.add(known[:, start - 1 : stop - 1], width)
        steps.add(now - known[:, start - 1 : start], width, "trees")
        steps.add(
            now - known[:, start - min(schema.season * 4, start) : start].mean(), width, "trees"
        )


def add_past(origin: Features, past: Term, width: int, schema: ForecastSchema) -> Term:
    """Describe the standardised columns that are known up to now. Return them without gaps."""
    window = schema.window
    flat = past.transpose(0, 2, 1).reshape(-1, window)
    filled = carried_forward(flat, abs(flat) > 0) * (abs(flat).max() > 0)
    lags = int(np.clip(_MOST_PAST_LAGS // width - 2, 1, min(window, max(6, schema.horizon + 2))))
    last, recent = filled[:, -1:], filled[:, -min(window, max(4, schema.season)) :].mean()
    seasonal = filled[:, -min(window, schema.season + 1) :][:, :1]
    origin.add(last.reshape(-1, width), width)
    changes = join([last - recent, last - seasonal]).reshape(-1, 2 * width)
    origin.add(changes, 2 * width, "dense trees" if 3 * width <= _MOST_PAST_LAGS else "trees")
    if lags > 1:
        changes = (filled[:, -lags:-1] - last).reshape(-1, (lags - 1) * width)
        origin.add(changes, (lags - 1) * width, "dense trees" if lags * width <= 24 else "dense")
    return filled.reshape(-1, width, window).transpose(0, 2, 1)
