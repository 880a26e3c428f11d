"""What a report is drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wingspan.arrays import Batch, Floats, Index, Labels
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import Table
from wingspan.evaluation.importance import Importance, Probe, importance, spreads
from wingspan.evaluation.metrics import Scorer
from wingspan.model import Model
from wingspan.model.wording import Scores
from wingspan.tasks import Task


@dataclass(frozen=True)
class Evidence:
    """A model, and its answers for held-out examples: all of them, or a random sample."""

    model: Model
    command: str  # The command that repeats the run.
    scorer: Scorer
    predicted: Floats  # Probabilities or values.
    table: Table  # As it was read. It tells the user which example is meant.
    x: Batch | None = None  # The model's inputs for the rows of `table`. A plain table needs none.
    rows: Index | None = None  # Each example's row of `table`, if they are not the same in order.
    said: Index | None = None  # The predicted classes, if not those that the model's costs pick.
    probe: Probe | None = None
    scores: Scores | None = None  # From `evaluate`. Otherwise they are the model's own.
    unseen: Sequence[str] = ()  # Labels that are numbered on after the model's.

    @property
    def y(self) -> Labels:
        return self.scorer.y

    @property
    def labels(self) -> list[str]:
        """The classes, of which a regression has none."""
        return [*self.task.class_names, *self.unseen]

    @property
    def tags(self) -> list[str]:
        """The tags, if an example may have several."""
        names = self.task.classes
        return [] if names is None or self.labels else list(names)

    @property
    def task(self) -> Task:
        return self.model.content.task

    @property
    def timeline(self) -> Timeline:
        assert isinstance(self.x, Timeline)
        return self.x

    @property
    def noun(self) -> str:
        """What one example is called."""
        return self.model.content.schema.noun

    @cached_property
    def importance(self) -> Importance | None:
        return importance(self.probe, self.model.content.schema, self.task) if self.probe else None

    @cached_property
    def places(self) -> Index:
        return np.arange(len(self.y)) if self.rows is None else self.rows

    @cached_property
    def mass(self) -> Floats:
        """Each example's weight, with a mean of one."""
        return self.scorer.bootstrap.weights

    @cached_property
    def answers(self) -> Index:
        said = self.task.decide(self.predicted) if self.said is None else self.said
        assert said is not None
        return said

    @cached_property
    def misses(self) -> Floats:
        """How bad each answer is. A right class is 0; several targets count alike."""
        if self.tags:
            is_wrong = (self.answers != self.y).any(axis=1)
            return np.where(is_wrong, self.task.row_losses(self.y, self.predicted), 0)
        if not self.labels:
            return np.asarray(
                np.mean(((self.predicted - self.y) / spreads(self.task, self.y)) ** 2, axis=1)
            )
        known = self.y < self.predicted.shape[1]
        given = self.predicted[np.arange(len(self.y)), np.where(known, self.y, 0)]
        return np.where(
            self.answers == self.y, 0, 1 - np.log(np.maximum(np.where(known, given, 0), 1e-300))
        )
