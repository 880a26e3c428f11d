"""Turning a stream's flickering answers into segments, without looking ahead.

This is Page's CUSUM test, run for each class against the present one. A rival gathers the amount
by which its probability exceeds the present class's, and loses it again, down to nothing, while it
is behind. Once it has gathered its `patience`, it takes over. Its segment is dated from when it
began to gather, so the wait delays the news of a change but does not move the change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wingspan.arrays import Floats

_BLOCK = 256


class Change(NamedTuple):
    start: int  # The first answer of the new segment, counted from 0.
    noticed: int  # The answer at which that became known.
    label: int


class Smoother:
    """Follows one unbroken run of answers. How they are cut into calls makes no difference."""

    def __init__(self, patience: Sequence[float]) -> None:
        self._patience, self._count, classes = np.array(patience), 0, len(patience)
        self._gathered, self.since = np.zeros(classes), np.zeros(classes, np.intp)
        self.label: int | None = None
        self._age = 0.0  # The time so far, until it reaches the patience.

    def feed(self, proba: Floats, spans: Floats) -> list[Change]:
        """Take answers, each of which stands for a span of time, and return the changes."""
        changes, done = [], 0
        while done < len(proba):
            block, steps = proba[done : done + _BLOCK], spans[done : done + _BLOCK, None]
            taken, change = (
                self._open(block, steps) if self.label is None else self._test(block, steps)
            )
            done, self._count = done + taken, self._count + taken
            if change:
                changes.append(change)
                self._gathered[:], self.since[:], self.label = 0, self._count, change.label
        return changes

    def finish(self) -> list[Change]:
        """End the run. One that was too short to settle on a class gets its likeliest."""
        is_open = self.label is None and self._count
        return [Change(0, self._count - 1, int(self._gathered.argmax()))] if is_open else []

    def _open(self, block: Floats, spans: Floats) -> tuple[int, Change | None]:
        """Choose the first class as the likeliest over the least patience."""
        ages = self._age + np.cumsum(spans)
        taken = min(int(np.searchsorted(ages, self._patience.min())) + 1, len(block))
        self._age = float(ages[taken - 1])
        self._gathered += (block * spans)[:taken].sum(axis=0)
        change = Change(0, self._count + taken - 1, int(self._gathered.argmax()))
        return taken, change if self._age >= self._patience.min() else None

    def _test(self, block: Floats, spans: Floats) -> tuple[int, Change | None]:
        sums = self._gathered + np.cumsum((block - block[:, self.label, None]) * spans, axis=0)
        gathered = sums - np.minimum.accumulate(np.minimum(sums, 0), axis=0)
        is_due = np.asarray((gathered > self._patience).any(axis=1))
        taken = int(is_due.argmax()) + 1 if is_due.any() else len(block)
        after = self._count + np.arange(1, taken + 1)[:, None]
        self.since = np.where(gathered[:taken] <= 0, after, self.since).max(axis=0)
        self._gathered = gathered[taken - 1]
        if not is_due[taken - 1]:
            return taken, None
        label = int(np.argmax(self._gathered * (self._gathered > self._patience)))
        return taken, Change(int(self.since[label]), self._count + taken - 1, label)
