"""The schema of video: one frame size and rate for every clip."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from wingspan.data.collection import Collection, collect, part_to_read
from wingspan.data.media.decode import UNREADABLE, decode
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.schema import Examples, Request
from wingspan.data.series.timeline import Timeline, clips
from wingspan.data.store import store
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation

_SIDE = 96
_HIGHEST_RATE = 15
_WINDOW = 16

Step = tuple[bool, int, np.ndarray | None]  # As `Resampler.advance`, and the pixels if taken.


@dataclass(frozen=True)
class VideoSchema:
    shape: Sequence[int]  # Height, width, 3.
    rate: float  # Frames a second.
    source_rate: float  # The training clips', which frames without times are taken to have.
    window: int
    targets: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)

    def describe(self) -> list[tuple[str, str]]:
        height, width, _ = self.shape
        use = (
            f"{height} x {width}, {self.rate:.4g} frames a second, a window of {self.window} frames"
        )
        return [("video", use), *((name, "target") for name in self.targets)]

    def blank(self) -> Timeline:
        return clips(np.zeros((1, *self.shape), np.uint8), np.ones(1, np.intp))

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        if isinstance(data, np.ndarray) and data.ndim == 4 and data.shape[-1] <= 3:
            data = data[None]
        found = collect(
            part_to_read(data, request), "video", request.options, Expected(self.targets)
        )
        found, x = self.load(found, request.options)
        yield Examples(x, found.labelled_as(self.targets), Notation(request.options))

    def pixels(self, image: Any) -> np.ndarray:
        """A frame at the model's size. Files and arrays share this, so that their answers agree."""
        array = decode(image, tuple(self.shape))
        if array.dtype != np.uint8 and np.asarray(image).dtype.kind == "f" and 0 < array.max() <= 1:
            raise ValueError("its values run from 0 to 1, and frames are from 0 to 255")
        return np.asarray(array.round().clip(0, 255), np.uint8)

    def load(self, found: Collection, options: ReadOptions) -> tuple[Collection, Timeline]:
        """Decode every clip once, at the model's size and rate."""
        failures: dict[int, Exception] = {}
        starts: list[int] = []
        shown: list[int] = []
        spans = []

        def frames() -> Iterator[np.ndarray]:
            for i in range(len(found.table)):
                first = len(shown)
                try:
                    for restart, count, pixels in self._steps(found.items[i]):
                        starts.extend([len(shown)] * restart)
                        shown.extend([0] * count)
                        shown[-1] += 1
                        yield from [] if pixels is None else [pixels] * count
                    spans.append((first, len(shown) - 1))
                except UNREADABLE as error:
                    failures[i] = error

        stored = store(frames(), math.inf, tuple(self.shape), np.uint8)
        found = without_unreadable(found, failures, options)
        first, last = np.array(spans).T
        return found, Timeline(stored, np.array(starts), first, last, np.array(shown))

    def _steps(self, item: Any) -> Iterator[Step]:
        from wingspan.data.media.footage import Resampler, open_footage, upright

        resampler = Resampler(self.rate)
        if not isinstance(item, Path):
            if not len(item):
                raise ValueError("it has no frames")
            for i, frame in enumerate(item):
                restart, count = resampler.advance(i / self.source_rate)
                yield restart, count, self.pixels(frame) if count else None
            return
        with open_footage(item) as footage:
            for time, frame in footage.frames():
                restart, count = resampler.advance(time)
                yield restart, count, self.pixels(upright(frame)) if count else None


def learn_video(
    found: Collection,
    targets: Sequence[str],
    side: int | None,
    window: int | None,
    options: ReadOptions,
) -> tuple[VideoSchema, Collection, Timeline]:
    failures: dict[int, Exception] = {}
    some = found.items[:: -(-len(found.table) // 64)]
    facts = list(attempt_each(_probe, some, failures))
    height, width, rate = np.median(facts or [(_SIDE, _SIDE, _HIGHEST_RATE)], axis=0)
    longest = max(height, width)
    scale = (side or min(_SIDE, longest)) / longest
    shape = (max(1, round(height * scale)), max(1, round(width * scale)), 3)
    # A whole fraction of the source's rate takes evenly spaced frames.
    taken = float(rate / math.ceil(rate / _HIGHEST_RATE - 0.01))
    schema = VideoSchema(shape, taken, float(rate), window or _WINDOW, targets)
    return schema, *schema.load(found, options)


def _probe(item: Any) -> tuple[float, ...]:
    from wingspan.data.media.footage import open_footage, upright

    if not isinstance(item, Path):
        return (*np.atleast_3d(item[0]).shape[:2], _HIGHEST_RATE)
    with open_footage(item) as footage:
        return (*upright(next(footage.frames())[1]).shape[:2], footage.rate)
