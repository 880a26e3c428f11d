"""What a report is drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.series.schema import SeriesSchema
from wingspan.data.table.cells import Table
from wingspan.model import Model
from wingspan.model.wording import Scores
from wingspan.tasks.decisions import decide
from wingspan.tasks.labels import Classes

_NOUNS = {"table": "row", "image": "image", "volume": "volume", "video": "clip"}


@dataclass(frozen=True)
class Probe:
    """A predictor, and rows of a table or of sensor recordings that it did not learn from."""

    predict: Callable[[Any], Floats]
    x: Any
    y: np.ndarray
    weights: Floats | None
    seconds: float  # For all of its predictions.


@dataclass(frozen=True)
class Evidence:
    """A model, and its answers for held-out examples: all of them, or a random sample."""

    model: Model
    command: str  # That repeats the run.
    y: np.ndarray  # Class codes, of shape (examples,), or values, of shape (examples, targets).
    predicted: Floats  # Probabilities or values.
    table: Table  # As it was read. It tells the user which example is meant.
    x: Any = None  # The model's inputs for the rows of `table`. A plain table needs none.
    rows: Index | None = None  # Each example's row of `table`, if they are not the same in order.
    said: Index | None = None  # The predicted classes, if not those that the model's costs pick.
    weights: Floats | None = None
    probe: Probe | None = None
    scores: Scores | None = None  # From `evaluate`. Otherwise they are the model's own.
    unseen: Sequence[str] = ()  # Labels that are numbered on after the model's.

    @property
    def labels(self) -> list[str]:
        """Empty in a regression."""
        target = self.model.content.target
        return [*target.labels, *self.unseen] if isinstance(target, Classes) else []

    @property
    def is_per_sample(self) -> bool:
        schema = self.model.content.schema
        return isinstance(schema, SeriesSchema) and schema.per_sample

    @property
    def noun(self) -> str:
        """What one example is called."""
        return _NOUNS.get(self.model.content.kind, "sample" if self.is_per_sample else "recording")

    @cached_property
    def places(self) -> Index:
        return np.arange(len(self.y)) if self.rows is None else self.rows

    @cached_property
    def mass(self) -> Floats:
        """Each example's weight, with a mean of one."""
        return np.ones(len(self.y)) if self.weights is None else self.weights / self.weights.mean()

    @cached_property
    def answers(self) -> Index:
        return decide(self.predicted, self.model.content.costs) if self.said is None else self.said

    @cached_property
    def misses(self) -> Floats:
        """How bad each answer is. A right class is 0; several targets count alike."""
        if not self.labels:
            return np.asarray(np.mean(((self.predicted - self.y) / spreads(self.y)) ** 2, axis=1))
        known = self.y < self.predicted.shape[1]
        given = self.predicted[np.arange(len(self.y)), self.y * known] * known
        return np.where(self.answers == self.y, 0, 1 - np.log(np.maximum(given, 1e-300)))


def spreads(y: Floats) -> Floats:
    """What to divide errors by, so that the unit of a target does not decide how much it counts."""
    spread = y.std(axis=0)
    return np.where((spread > 0) & (y.shape[1] > 1), spread, 1.0)


def sample(size: int, most: int) -> Index:
    """Up to `most` of `size` places, in a random order that is the same every time."""
    return np.random.default_rng(0).choice(size, min(size, most), replace=False).astype(np.intp)
