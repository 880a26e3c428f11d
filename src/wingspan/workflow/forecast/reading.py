"""The series of a run, its task, and its test data."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Index
from wingspan.data.collection import parts_of
from wingspan.data.examples import Request
from wingspan.data.kinds import SERIES
from wingspan.data.panel.clock import refuse_periods_as_columns
from wingspan.data.panel.infer import learn_history
from wingspan.data.panel.rows import PIECE_ROWS, History, PanelReader
from wingspan.data.panel.schema import ForecastSchema, as_frame, is_table_file
from wingspan.data.roles import Roles
from wingspan.data.table.cells import ReadOptions, Table, concatenate
from wingspan.data.table.frames import is_series
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.data.table.read import read_chunks
from wingspan.errors import DataError, OptionError, listing
from wingspan.launch import place
from wingspan.model.forecast.evaluation import scorable_origins
from wingspan.tasks.forecast import Forecast
from wingspan.workflow.options import Options
from wingspan.workflow.problem import read_brief
from wingspan.workflow.reporting import differs

log = logging.getLogger(__name__)

_LONGEST_HORIZON = 2000
_MOST_CELLS = 3_000_000  # Learning and backtests use a sample of series that has about this many.
_INTERMITTENT = 0.4  # With this share of zeros, the median is too often zero to plan by.
# Any other option is refused, so that none that `fit` gains is silently ignored here.
_OPTIONS = """
    target test model budget task kind metric coverage split group time weight sequence window
    horizon known drop type set pretrained device seed jobs simplest output report resume reading
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Series:
    schema: ForecastSchema
    task: Forecast
    roles: Roles
    history: History  # It may hold only a sample of the series.
    count: int  # The number of all series, and of all their rows.
    rows: int
    origins: int  # The rows that have a whole horizon after them.
    test: tuple[History, Index] | None  # The test data, with its origins.


def read_series(data: Any, options: Options) -> Series:
    _check(options)
    data, answers = data if isinstance(data, tuple) else (data, None)
    if "train" in parts_of(data):
        raise DataError(
            f"{data} comes split. Name its training part, and pass --test for the other."
        )
    data, options = _named(data, answers, options)
    chunks: Iterator[Table] = iter(())
    first = data
    if is_table_file(data):
        chunks = read_chunks(data, options.reading, Expected(options.target_names))
        first = concatenate(list(_first_rows(chunks)))
    names = first.own_names if isinstance(first, Table) else getattr(first, "columns", ())
    if len(options.target) < 6:  # Otherwise each such column is a series.
        source = first.source if isinstance(first, Table) else "The data"
        refuse_periods_as_columns(source, list(names), Notation(ReadOptions()))
    found, brief = read_brief(first, answers, replace(options, kind=SERIES.name, known=()))
    if found.items is not None:
        raise OptionError("--horizon needs a table with one row for each period, not windows.")
    brief = replace(brief, known=[found.table.pick(name, "--known") for name in options.known])
    schema, history = learn_history(found.table, chunks, brief)
    roles = replace(brief.roles, time=schema.clock.column if schema.clock else None)
    task = _task(schema, history, options)
    count, rows = history.panel.count * len(schema.targets), len(history.panel)
    origins = int(np.maximum(np.diff(history.panel.bounds) - schema.horizon, 0).sum())
    test = None if options.test is None else _test(schema, history, roles, options)
    return Series(schema, task, roles, _sample(history, options.seed), count, rows, origins, test)


def _check(options: Options) -> None:
    if not options.horizon:
        raise OptionError("A forecast needs --horizon, the number of periods to look ahead.")
    if options.horizon > _LONGEST_HORIZON:
        raise OptionError(
            f"A forecast of every step has a --horizon of up to {_LONGEST_HORIZON:,}. Use longer "
            "periods, or pass --kind series to forecast the last step alone."
        )
    for name, usual in vars(Options()).items():
        if name not in _OPTIONS and differs(getattr(options, name), usual):
            raise OptionError(f"--{name.replace('_', '-')} does not apply to a forecast.")
    if callable(options.metric) and options.weight is not None:
        raise OptionError("In a forecast, --weight needs a metric that is given by its name.")
    if options.split == "random":
        raise OptionError("--split random would let a forecast learn from its own future.")
    if options.stated_task not in (Forecast.name, Forecast.learned_as):
        raise OptionError(f"--horizon forecasts numbers, and cannot do --task {options.task}.")
    if place().ranks_here > 1 or place().rank:
        raise OptionError("A forecast is fitted in one process. Run it without torchrun.")


def _named(data: Any, answers: object, options: Options) -> tuple[Any, Options]:
    """Take the time from a frame's index, and without a target, forecast all that it holds."""
    if is_series(data):
        name = data.name if data.name is not None else (options.target_names or ["value"])[0]
        data = data.to_frame(str(name))
    time = options.time if isinstance(options.time, str) else None
    is_indexed = type(getattr(data, "index", None)).__name__ in ("DatetimeIndex", "PeriodIndex")
    if is_indexed and options.time is None:
        time = data.index.name or "time"
        options = options if time in data.columns else replace(options, time=time)
    if not options.target and answers is None:
        taken = [
            options.sequence,
            options.group,
            options.weight,
            time,
            *options.drop,
            *options.known,
        ]
        if hasattr(data, "select_dtypes") and (is_indexed or data.shape[1] == 1):
            names = (str(name) for name in data.select_dtypes("number"))
            options = replace(options, target=[name for name in names if name not in taken])
        elif isinstance(data, np.ndarray | list) and np.ndim(data) == 1:
            options = replace(options, target=[1])
    return as_frame(data, time), options


def _first_rows(chunks: Iterator[Table]) -> Iterator[Table]:
    count = 0
    for chunk in chunks:
        yield chunk
        if (count := count + len(chunk)) >= PIECE_ROWS:
            return


def _task(schema: ForecastSchema, history: History, options: Options) -> Forecast:
    values, metric = history.panel.values[:, : len(schema.targets)], options.metric_name
    least, zeros = np.fmin.reduce(values, axis=0), np.count_nonzero(values == 0)
    if (metric in ("rmsle", "poisson_deviance") and (least < 0).any()) or (
        metric == "mape" and zeros
    ):
        raise DataError(
            f"{listing(schema.targets)} has values for which there is no {metric}. Choose another "
            "--metric, such as wape."
        )
    if not options.metric and zeros > _INTERMITTENT * values.size:
        metric = "rmse"
        log.info(
            f"{zeros / values.size:.0%} of the values are zero, so the mean is forecast and judged "
            "by RMSE. With --metric mase it would be the median, which is mostly zero."
        )
    return Forecast(
        schema.targets,
        [column.unit for column in schema.columns("x")],
        floors=[0.0 if low >= 0 else None for low in least],
        coverage=options.coverage or 0.9,
        horizon=schema.horizon,
        metric=metric,
    )


def _sample(history: History, seed: int) -> History:
    panel = history.panel
    count = max(50, int(panel.count * _MOST_CELLS / (len(panel) * panel.targets)))
    if count >= panel.count:
        return history
    log.info(f"A sample of {count:,} of the {panel.count:,} series is enough to learn from.")
    return history.of_series(
        np.sort(np.random.default_rng(seed).choice(panel.count, count, replace=False))
    )


def _test(
    schema: ForecastSchema, train: History, roles: Roles, options: Options
) -> tuple[History, Index]:
    """Read the test data. Where it carries on from the training data, that is its history."""
    request = Request(options.reading, scoring=True, outputs=options.outputs)
    test = schema.history(options.test, request, weight=roles.weight)
    reader = PanelReader(schema.table, schema.keys, schema.clock)
    if not schema.clock or train.labels.keys() != test.labels.keys():
        return test, scorable_origins(test, schema.horizon)
    reader.add_history(train)
    numbers, old, new = reader.add_history(test), train.panel, test.panel
    is_shared = numbers < old.count
    ends, starts = (
        old.times[old.bounds[1:] - 1][numbers[is_shared]],
        new.times[new.bounds[:-1]][is_shared],
    )
    if not is_shared.any() or (starts <= ends).any():
        return test, scorable_origins(test, schema.horizon)
    history = reader.history(schema.frequency)[0]
    is_new = np.zeros(len(history.panel), bool)
    is_new[history.rows[len(old) :]] = True
    panel = history.panel
    # A series' origins begin with its last old row, and end one horizon before its last new one.
    is_origin = is_new | np.append(is_new[1:] & (np.diff(panel.series(slice(None))) == 0), False)
    left = np.repeat(panel.keys[panel.ends], np.diff(panel.bounds)) - panel.keys
    origins = np.flatnonzero(is_origin & ((left >= schema.horizon) | ~is_new))
    later = panel.keys[np.minimum(origins + 1, len(panel) - 1)] - panel.keys[origins]
    if not (later <= schema.horizon).any():
        return test, scorable_origins(test, schema.horizon)
    return history, origins
