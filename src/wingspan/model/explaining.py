"""A model's explanations for some data, as a DataFrame or in a file."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from wingspan.arrays import Floats, Index, Inputs
from wingspan.data.examples import Data, Examples, Request
from wingspan.data.kinds import KINDS
from wingspan.data.outputs import check_output
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.table.cells import ReadOptions, Table, concatenate
from wingspan.errors import DataError, OptionError, collected_warnings, counted, warn
from wingspan.explain.answers import answer_names, fixed_answer, gives_probabilities
from wingspan.explain.background import made_up_rows, sampled
from wingspan.explain.explainer import Explainer, Explanation, orders_for
from wingspan.explain.forecasts import ForecastExplainer
from wingspan.explain.parts import Lookback
from wingspan.explain.words import Piece
from wingspan.model.content import Content
from wingspan.model.output import names_files, write_columns
from wingspan.tasks.forecast import Forecast

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

Numbered = tuple[int, Explanation]  # An explanation, and its example's position in the data.

_FEWEST_ROWS = 20  # Data with fewer cannot serve as its own background.
_MOST_WORDS = 10  # A cell of `words_COLUMN` lists this many.
_AT_ONCE = 64  # The examples whose own predictions are made together.
_LONG = 60  # The user is told of a wait of more seconds than this.


@dataclass(frozen=True)
class Question:
    """What the user wants explained. `Model.explain` describes each field."""

    data: Data
    background: Data | None = None
    of: object = None
    rows: Iterable[int] | None = None
    most: int | None = None  # Without `rows`, no more than this many examples are explained.


def explanations(
    content: Content, run: Callable[[Inputs], Floats], question: Question, request: Request
) -> Iterator[Numbered]:
    """Explain the examples that were asked for, in the order of the data."""
    explainer, is_first = _explainer(content, run, question, request), True
    for examples, rows, offset in _asked_for(content, question, request):
        started = monotonic()
        for start in range(0, len(rows), _AT_ONCE):
            some = rows[start : start + _AT_ONCE]
            for row, found in zip(some, explainer.explain(examples.take(some)), strict=True):
                if is_first:
                    _tell_of_wait(monotonic() - started, len(rows), content.schema.noun)
                is_first = False
                yield offset + int(row), found


def _asked_for(
    content: Content, question: Question, request: Request
) -> Iterator[tuple[Examples, Index, int]]:
    """Give each chunk, its rows that are wanted, and the number of rows before it."""
    schema, wanted, most, read = content.schema, _positions(question.rows), question.most, 0
    for examples in schema.read(question.data, request):
        rows = np.arange(len(examples.table))
        if wanted is not None:
            rows = rows[np.isin(read + rows, wanted)]
        elif most and read + len(rows) > most:
            # Neighbouring samples of a recording would all be explained alike.
            step = len(rows) // most if schema.labels_each_sample else 1
            log.info(f"Only {counted(most, schema.noun)} are explained. --rows picks others.")
            yield examples, rows[step - 1 :: step][: most - read], read
            return
        yield examples, rows, read
        read += len(examples.table)
        if wanted is not None and wanted[-1] < read:
            return
    if wanted is not None:
        raise OptionError(f"--rows goes past the data's {counted(read, schema.noun)}.")


def _explainer(
    content: Content, run: Callable[[Inputs], Floats], question: Question, request: Request
) -> Explainer | ForecastExplainer:
    schema, task, lookback = content.schema, content.task, None
    of = fixed_answer(task, question.of)
    if of is None and not gives_probabilities(task):
        warn(f"Only the first target, {task.columns[0]!r}, is explained. --of names another.")
    if isinstance(schema, ForecastSchema) and isinstance(task, Forecast):
        if question.background is not None:
            raise OptionError("--background does not apply to a forecast, whose base is its past.")
        return ForecastExplainer(schema, task, run, of or 0)
    if len(schema.blank()) > 1 or (
        KINDS[schema.kind].form == "matrix" and not schema.input_columns
    ):
        raise OptionError(f"This model of {schema.kind} data has inputs that cannot be explained.")
    if content.program and isinstance(schema, TemporalSchema):
        plan = content.program.plan
        lookback = Lookback(max(schema.window, plan.warmup), plan.stride)
    background = _background(content, question, request, lookback)
    return Explainer(schema, task, run, lookback, background, of)


def _background(
    content: Content, question: Question, request: Request, lookback: Lookback | None
) -> list[np.ndarray] | None:
    count = orders_for(content.schema, lookback)

    def read(data: Data) -> Iterator[Examples]:
        return content.schema.read(data, replace(request, scoring=False))

    if question.background is not None:
        return sampled(read(question.background), count, lookback)
    if not content.schema.input_columns:
        return None
    typical = content.profile.typical if content.profile else ()
    if len(typical) == len(content.schema.feature_types) and all(typical):
        return made_up_rows(typical, count)
    with collected_warnings():  # They are given when the data is read again.
        rows = sampled(read(question.data), max(count, _FEWEST_ROWS), lookback)
    problem = "This model is too old to hold the typical values of its inputs"
    if len(rows) < _FEWEST_ROWS:
        raise DataError(f"{problem}. Refit it, or pass some ordinary data with --background.")
    warn(f"{problem}, so the examples are compared with each other. --background names other data.")
    return rows[:count]


def _positions(rows: Iterable[int] | None) -> Index | None:
    if rows is None:
        return None
    places = np.unique(list(rows) if isinstance(rows, Iterable) else [rows])
    if not len(places) or places.dtype.kind not in "iu" or places[0] < 0:
        raise OptionError("`rows` holds one position or more, as whole numbers from 0.")
    return places


def _tell_of_wait(each: float, count: int, noun: str) -> None:
    if each * count > _LONG:
        wait = counted(round(each * count / 60), "minute")
        log.warning(f"Explaining {counted(count, noun)} takes about {wait}. --rows picks some.")


def _columns(content: Content, found: Sequence[Explanation]) -> dict[str, np.ndarray]:
    """Return the columns of the output for some explanations."""
    usual, first = fixed_answer(content.task), found[0]
    columns = {}
    if usual is None or first.of != answer_names(content.task)[usual]:
        columns["of"] = np.array([each.of for each in found], object)
    columns["value"], columns["base"] = np.array([(each.value, each.base) for each in found]).T
    effects = dict(zip(first.parts.names, np.array([e.effects for e in found]).T, strict=True))
    # A model holds a table's columns in an order of its own, and the user's is restored.
    places = {name: place for place, (name, _) in enumerate(content.schema.describe())}
    for name in sorted(effects, key=lambda name: places.get(name, 0)):
        columns[f"effect_{name}"] = effects[name]
    for name in first.words:
        columns[f"words_{name}"] = np.array([_strongest(e.words[name]) for e in found], object)
    return columns


def _chunks(
    content: Content, numbered: Iterator[Numbered]
) -> Iterator[tuple[Index, Table, dict[str, np.ndarray]]]:
    """Give the positions of some examples, their rows as read, and their columns of the output."""
    while batch := list(islice(numbered, _AT_ONCE)):
        places, found = zip(*batch, strict=True)
        yield np.array(places), concatenate([each.row for each in found]), _columns(content, found)


def _strongest(pieces: Sequence[Piece]) -> str:
    ranked = sorted((each for each in pieces if each.effect), key=lambda each: -abs(each.effect))
    return "; ".join(f"{each.text} {each.effect:+.3g}" for each in ranked[:_MOST_WORDS])


def as_frame(content: Content, numbered: Iterator[Numbered], data: Any) -> "pd.DataFrame":
    """Return a row for each explanation, under the index of a table that was a DataFrame."""
    import pandas as pd

    is_indexed, frames = isinstance(data, pd.DataFrame) and not content.program, []
    for places, table, columns in _chunks(content, numbered):
        files = {"file": table.texts("file")} if names_files(content, table) else {}
        frames.append(pd.DataFrame(files | columns, data.index[places] if is_indexed else places))
    return pd.concat(frames)


def write_table(
    content: Content,
    run: Callable[[Inputs], Floats],
    question: Question,
    options: ReadOptions,
    out: Path | TextIO,
    keep: Sequence[str] = (),
) -> None:
    """Write what `wingspan explain` does. Rows that were picked get their numbers, from 1."""

    def chunks() -> Iterator[tuple[Table, dict[str, np.ndarray]]]:
        found = explanations(content, run, question, Request(options, outputs=outputs))
        for places, table, columns in _chunks(content, found):
            yield table, columns if question.rows is None else {"row": places + 1} | columns

    outputs = [out] if isinstance(out, Path) else []
    for path in outputs:
        check_output(path, question.data, question.background)
    write_columns(content, chunks(), out, keep)
