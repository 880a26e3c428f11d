"""Recordings laid end to end, and the examples that they hold.

A temporal model answers at every frame, from that frame and those before it in its *segment*: an
unbroken stretch of one recording. An example is a span of frames, and its prediction is the mean
answer over them. So a clip spans a recording, and a labelled sample spans one frame.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Index


@dataclass(frozen=True)
class Timeline:
    frames: Any  # An array, which may be on disk.
    starts: Index  # The first frame of each segment.
    first: Index  # Each example's first and last frame.
    last: Index
    shown: np.ndarray | None = None  # For how many of the source's frames each answer stands.

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: Index) -> Self:
        """Return the same frames with only these examples."""
        return replace(self, first=self.first[rows], last=self.last[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of examples, and then the shape of one frame."""
        return (len(self), *self.frames.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.frames.dtype
        return dtype

    @property
    def size(self) -> int:
        return int(self.frames.size)

    @property
    def has_clips(self) -> bool:
        return bool((self.first < self.last).any())

    def owners(self) -> Index:
        """Return the example that each frame belongs to, or -1.

        A frame that was filled in belongs to the sample after it, and one that several samples
        share belongs to the last of them.
        """
        lengths = self.last - self.first + 1
        example = np.repeat(np.arange(len(self)), lengths)
        offset = np.arange(len(example)) - (np.cumsum(lengths) - lengths)[example]
        owners = np.full(len(self.frames), -1)
        owners[self.first[example] + offset] = example
        if self.shown is None or self.has_clips:
            return owners
        own = np.flatnonzero(self.shown)
        return np.asarray(
            owners[own[np.searchsorted(own, np.arange(len(owners))).clip(max=len(own) - 1)]]
        )

    def segments(self) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each segment, as far as the examples reach into it."""
        owned = np.flatnonzero(self.owners() >= 0)
        segment = np.searchsorted(self.starts, owned, side="right") - 1
        is_last = np.append(segment[1:] > segment[:-1], True)
        starts, stops = self.starts[segment[is_last]], owned[is_last] + 1
        return zip(starts.tolist(), stops.tolist(), strict=True)

    def glimpses(self) -> Iterator[np.ndarray]:
        """Yield frames from all over each example, enough to tell it from any but a copy."""
        for places in np.linspace(self.first, self.last, 16, axis=1).astype(np.intp):
            yield self.frames[places]

    def spread(self, row: int, count: int) -> np.ndarray:
        """Return up to `count` evenly spaced frames of one example."""
        places = np.linspace(self.first[row], self.last[row], count).round().astype(np.intp)
        return np.asarray(self.frames[np.unique(places)])

    def start_of(self, frames: Index) -> Index:
        """Return the first frame of the segment that each of these frames is in."""
        return self.starts[np.searchsorted(self.starts, frames, side="right") - 1]

    def places(self, ends: Index, length: int) -> Index:
        """Return the places up to each of `ends`. Before a segment, its first frame repeats."""
        places = ends[:, None] + np.arange(1 - length, 1)
        return np.asarray(np.maximum(places, self.start_of(ends)[:, None]))

    def windows(self, ends: Index, length: int) -> np.ndarray:
        """Return the frames at those `places`."""
        return np.asarray(self.frames[self.places(ends, length)])

    def pool(
        self, answer: Callable[[int, int], np.ndarray], uncounted: int = 0
    ) -> NDArray[np.float64]:
        """Return each example's mean answer. `answer(start, stop)` gives a row for each frame.

        The first `uncounted` answers of each segment are left out, but never its last.
        """
        if not self.has_clips:  # Several samples may share a frame.
            spans = list(self.segments())
            starts, stops = np.array(spans).T
            answers = np.concatenate([answer(*span) for span in spans], dtype=np.float64)
            span = np.searchsorted(starts, self.last, side="right") - 1
            return np.asarray(answers[self.last + (np.cumsum(stops - starts) - stops)[span]])
        owners, mass = self.owners(), np.zeros((len(self), 1))
        sums = None
        for start, stop in self.segments():
            answers, owner = answer(start, stop), owners[start:stop]
            sums = np.zeros((len(self), answers.shape[1])) if sums is None else sums
            owned = owner >= 0
            weights = np.ones(stop - start) if self.shown is None else self.shown[start:stop]
            if uncounted:
                weights = np.where(np.arange(stop - start) < uncounted, 0, weights)
                weights[-1] += not weights.any()
            np.add.at(sums, owner[owned], (answers * weights[:, None])[owned])
            np.add.at(mass[:, 0], owner[owned], weights[owned])
        assert sums is not None
        return sums / mass


def clips(frames: Any, lengths: Index, starts: Index | None = None) -> Timeline:
    """Return a timeline in which each recording is one example."""
    first = np.cumsum(lengths) - lengths
    return Timeline(frames, first if starts is None else starts, first, first + lengths - 1)


def hold(answers: np.ndarray, stride: int, length: int) -> np.ndarray:
    """Repeat an answer that comes at every `stride`-th frame, so that each frame has one."""
    return np.repeat(answers, stride, axis=0)[:length]
