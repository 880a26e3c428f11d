"""The page that draws explanations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from wingspan.data.examples import Data, Request
from wingspan.data.outputs import check_output
from wingspan.data.table.cells import ReadingKeywords, ReadOptions
from wingspan.explain.answers import gives_probabilities
from wingspan.explain.explainer import Explanation
from wingspan.explain.words import Piece
from wingspan.files import StrPath, atomic_write
from wingspan.model import Model, explaining
from wingspan.model.output import names_files
from wingspan.model.wording import figure, percent
from wingspan.report import heat_maps
from wingspan.report.page import fill

_MOST_EXAMPLES = 12  # These are drawn, unless the user picks rows.
_MOST_BARS = 10


@dataclass(frozen=True)
class EffectBar:
    """One step from the base to the value. Its place and length are shares of the whole width."""

    name: str
    cell: str
    effect: float
    left: float
    width: float


@dataclass(frozen=True)
class Drawing:
    place: str
    found: Explanation
    bars: Sequence[EffectBar] = ()
    texts: Sequence[tuple[str, Sequence[tuple[Piece, str]]]] = ()  # Each piece has its colour.
    views: Sequence[heat_maps.TintedView] = ()
    lanes: Sequence[heat_maps.Lane] = ()


def explain(
    model: Model,
    data: Data,
    *,
    to: StrPath,
    background: Data | None = None,
    of: object = None,
    rows: Iterable[int] | None = None,
    **reading: Unpack[ReadingKeywords],
) -> None:
    """Draw what `model.explain` gives for `rows`, or else for 12 examples, in the file `to`."""
    check_output(to, data, background, option="The page")
    content, request = model.content, Request(ReadOptions.of(reading), outputs=[Path(to)])
    question = explaining.Question(data, background, of, rows, _MOST_EXAMPLES)
    numbered = explaining.explanations(content, model.run, question, request)
    drawings = [_drawing(model, place, found) for place, found in numbered]
    is_probability = gives_probabilities(content.task)
    page = fill(
        "explanations.html",
        {
            "content": content,
            "noun": content.schema.noun,
            "drawings": drawings,
            "is_probability": is_probability,
            "has_own_background": background is not None,
            "amount": percent if is_probability else figure,
            "change": _points if is_probability else _signed,
            "UP": heat_maps.UP,
            "DOWN": heat_maps.DOWN,
        },
    )
    with atomic_write(to) as stream:
        stream.write(page)


def _drawing(model: Model, place: int, found: Explanation) -> Drawing:
    schema, row = model.content.schema, found.row
    title = f"{schema.noun.capitalize()} {place + 1:,}"
    if names_files(model.content, row):
        title += f": {row.texts('file')[0]}"
    if found.parts.is_sound:
        return Drawing(title, found, views=heat_maps.sound_views(found, schema))
    if not schema.input_columns:
        return Drawing(title, found, views=heat_maps.views(found, bool(model.content.program)))
    if model.content.program:
        names = [column.name for column in schema.input_columns]
        return Drawing(title, found, lanes=heat_maps.lanes(found, names))
    texts = [
        (name, list(zip(pieces, heat_maps.tints([p.effect for p in pieces]), strict=True)))
        for name, pieces in found.words.items()
    ]
    return Drawing(title, found, _bars(found), texts)


def _bars(found: Explanation) -> list[EffectBar]:
    order, names = np.argsort(-np.abs(found.effects), kind="stable"), found.parts.names
    shown = order[: _MOST_BARS - 1] if len(order) > _MOST_BARS else order
    steps = [(names[j], found.row.texts(names[j])[0] or "blank", found.effects[j]) for j in shown]
    if len(rest := order[len(shown) :]):
        steps.append((f"{len(rest):,} other columns", "", found.effects[rest].sum()))
    ends = np.cumsum([0, *(effect for _, _, effect in steps)])
    places = (ends - ends.min()) / (np.ptp(ends) or 1)
    return [
        EffectBar(*step, min(start, stop), abs(stop - start))
        for step, start, stop in zip(steps, places, places[1:], strict=False)
    ]


def _points(effect: float) -> str:
    return f"{100 * effect:+z.{1 if abs(effect) >= 0.001 or not effect else 3}f} points"


def _signed(effect: float) -> str:
    return ("+" if effect > 0 else "") + figure(effect)
