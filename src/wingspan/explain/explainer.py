"""Explaining examples one at a time, through the whole of a model's saved graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Batch, Floats, Index, Inputs
from wingspan.data.examples import Examples
from wingspan.data.schema import Schema
from wingspan.data.table.cells import Table
from wingspan.data.table.column import Column
from wingspan.data.table.schema import TableSchema
from wingspan.explain.answers import answer_names, own_answers
from wingspan.explain.parts import Lookback, Parts, cut
from wingspan.explain.shapley import Game, Masks, shapley
from wingspan.explain.words import LEFT_OUT, Piece, word_effects
from wingspan.tasks import Task

_MOST_CELLS = 2_000_000  # Of the mixtures that are made at once, or of their outputs.
_TABLE_STEPS = 8000  # A table's orders times its columns is at most this, unless it is very wide.
_MOST_ORDERS, _FEWEST_ORDERS = 100, 4


@dataclass(frozen=True)
class Explanation:
    """`value` is `base` plus the effects."""

    row: Table  # The example as it was read.
    of: str  # The class or tag whose probability is explained, or the target.
    value: float
    base: float  # The mean of that answer over the background.
    effects: Floats  # One for each of the parts.
    parts: Parts
    words: Mapping[str, list[Piece]]  # For each column of text.


def orders_for(schema: Schema, lookback: Lookback | None) -> int:
    """Return how many orders are walked, which is also the most backgrounds that can be used."""
    if lookback or not schema.input_columns:
        return _FEWEST_ORDERS
    return int(np.clip(_TABLE_STEPS // len(schema.input_columns), _FEWEST_ORDERS, _MOST_ORDERS))


@dataclass
class Explainer:
    schema: Schema
    task: Task
    run: Callable[[Inputs], Floats]
    lookback: Lookback | None  # Only a temporal model has one.
    background: Sequence[np.ndarray] | None  # None stands for a blank picture, or for silence.
    of: int | None  # The answer to explain. None stands for each example's own.

    def __post_init__(self) -> None:
        self._starts: Floats | None = None  # These are kept where all examples share them.

    def explain(self, examples: Examples) -> Iterator[Explanation]:
        outputs = self.run(examples.inputs)
        own = own_answers(self.task, outputs)
        for row in range(len(outputs)):
            of = int(own[row]) if self.of is None else self.of
            parts, cells = (
                cut(self.schema, examples.x, row, self.lookback),
                examples.table.take(np.array([row])),
            )
            game = self._game(parts, of, float(outputs[row, of]))
            base, effects = shapley(game, orders_for(self.schema, self.lookback))
            words = {
                column.name: word_effects(
                    cells.texts(column.name)[0], partial(self._with_texts, parts, column, of)
                )
                for column in self.schema.input_columns
                if column.slots
            }
            name = answer_names(self.task)[of]
            yield Explanation(cells, name, game.value, base, effects, parts, words)

    def _answers(self, x: Batch) -> Floats:
        return self.run({"x": x})

    def _game(self, parts: Parts, of: int, value: float) -> Game:
        own, backgrounds = parts.values, self._backgrounds(parts)
        is_same = (backgrounds == own) | (np.isnan(backgrounds) & np.isnan(own))
        differs = np.zeros((len(backgrounds), len(parts.names)), bool)
        origins, places = np.nonzero(~is_same.reshape(len(backgrounds), -1))
        differs[origins, np.broadcast_to(parts.owners, own.shape).ravel()[places]] = True

        def play(masks: Masks, origins: Index) -> Floats:
            mixtures = np.where(masks[:, parts.owners], own, backgrounds[origins])
            return self._answers(parts.as_input(mixtures))[:, of]

        if self._starts is None or self.background is None or self.lookback or parts.is_sound:
            self._starts = self._answers(parts.as_input(backgrounds))
        batch = 1 + _MOST_CELLS // max(own.size, self.task.outputs)
        return Game(play, differs, self._starts[:, of], value, batch)

    def _backgrounds(self, parts: Parts) -> np.ndarray:
        """Return the backgrounds in the example's shape."""
        own, found = parts.values, self.background
        if found is None and parts.is_sound:
            found = [np.zeros(1)]
        elif found is None:
            found = [np.median(own.reshape(-1, own.shape[-1]), axis=0)]
            # Against a still of a clip's own scene, only what moves has an effect.
            found += [np.median(own, axis=0)] if self.lookback else []
        elif self.lookback or parts.is_sound:  # It is cut or repeated to end with the example.
            found = [
                np.atleast_2d(each).take(np.arange(-len(own), 0), axis=0, mode="wrap")
                for each in found
            ]
        return np.stack([np.broadcast_to(each.astype(own.dtype), own.shape) for each in found])

    def _with_texts(self, parts: Parts, column: Column, of: int, texts: pa.Array) -> Floats:
        """Answer for the row with the features of each text, and its own text's length."""
        rows = np.tile(parts.values, (len(texts), 1))
        features = np.flatnonzero(parts.owners == parts.names.index(column.name))
        rows[:, features[1 : 1 + column.slots]] = column.ngrams(texts)[:, 1:]
        assert isinstance(self.schema, TableSchema)
        for encoder, name, span in self.schema.encoded():
            if name == column.name:
                rows[:, span] = encoder.of_texts(pc.replace_substring(texts, LEFT_OUT, ""))
        return self._answers(rows)[:, of]
