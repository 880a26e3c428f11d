"""The schema of video: one frame size and rate for every clip."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from wingspan.arrays import Batch, Inputs
from wingspan.data.collection import Collection, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.media.decode import UNREADABLE, Side, check_size, decode
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.schema import Learned, Preview
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline, clips
from wingspan.data.store import store
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

Rate = Annotated[float, Meta(ge=1e-6, le=1e6)]

_SIDE = 96
_HIGHEST_RATE = 15
_WINDOW = 16

_PROBED_FRAMES = 30
_SPREAD = 9  # The frames that stand for a clip in a table.


@dataclass(frozen=True)
class VideoSchema(TemporalSchema):
    shape: tuple[Side, Side, Literal[3]]
    rate: Rate  # The frames that the model takes each second.
    source_rate: Rate  # The training clips' rate, which frames without times are taken to have.
    targets: Sequence[str]
    holds_frames: bool = False  # Whether a short pause repeats the frame before it, or the next.
    kind: Literal["video"] = field(default="video", kw_only=True)

    def __post_init__(self) -> None:
        check_size(self.shape)

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        failures: dict[int, Exception] = {}
        some = found.items[:: -(-len(found.table) // 64)]
        facts = list(attempt_each(_probe, some, failures))
        height, width, rate = np.median(facts or [(_SIDE, _SIDE, _HIGHEST_RATE)], axis=0)
        longest = max(height, width)
        scale = (brief.size or min(_SIDE, longest)) / longest
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        # A whole fraction of the source's rate takes evenly spaced frames.
        taken = float(rate / math.ceil(rate / _HIGHEST_RATE - 0.01))
        window = brief.window or _WINDOW
        schema = cls(
            window, (height, width, 3), taken, float(rate), brief.targets, holds_frames=True
        )
        found, x = schema.load(found, brief.reading)
        return Learned(schema, Examples({"x": x}, found.table, brief.notation), brief.roles)

    @property
    def frame_description(self) -> str:
        return "RGB from 0 to 255"

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        """Take the frames that `Resampler` would, and show each frame the latest of them."""
        graph, rate = draft.graph, f"{self.source_rate:.4g} frames a second"
        shape: list[int | str] = ["time", "height", "width", 3]
        frames = draft.input("frames", np.uint8, shape, f"One clip in RGB, at {rate}")
        draft.notes.append(f"Files are not decoded. Give one clip's frames, upright and at {rate}.")
        times = graph.op("Div", graph.cast(graph.positions(frames), np.float64), self.source_rate)
        due = graph.op("Floor", graph.op("Add", graph.op("Mul", times, self.rate), 0.1))
        _, taken, latest = graph.multi_op("Unique", 3, graph.cast(due, np.int64))
        return {"x": graph.op("Gather", frames, taken), "shown": latest}

    def for_encoder(self, x: Batch) -> Batch:
        """Return a few evenly spaced frames of each clip."""
        assert isinstance(x, Timeline)
        places = np.linspace(x.first, x.last, _SPREAD, axis=1).round().astype(np.intp)
        return store((x.frames[row] for row in places), len(x), (_SPREAD, *self.shape), np.uint8)

    def add_encoder_input(self, draft: "Draft") -> str:
        from wingspan.data.media.export import add_resized

        meaning = f"Of a clip at {self.rate:.4g} frames a second, {_SPREAD} evenly spaced, in RGB"
        frames = draft.input("frames", np.uint8, ["batch", _SPREAD, "height", "width", 3], meaning)
        graph = draft.graph
        each = graph.op("Concat", [-1], graph.op("Shape", frames, start=2), axis=0)
        resized = add_resized(graph, graph.op("Reshape", frames, each), self.shape, "uint8")
        return graph.op("Reshape", resized, [-1, _SPREAD, *self.shape])

    def add_frames(self, graph: "Graph") -> str:
        from wingspan.data.media.export import add_resized

        frames = graph.input("frames", np.uint8, [None, None, None, 3])
        return graph.cast(add_resized(graph, frames, self.shape, "uint8"), np.float32)

    def preview(self, x: Batch, row: int) -> Preview:
        assert isinstance(x, Timeline)
        return Preview(list(x.spread(row, 4)), caption="Each strip is four frames, first to last.")

    def describe(self) -> list[tuple[str, str]]:
        height, width, _ = self.shape
        use = (
            f"{height} x {width}, {self.rate:.4g} frames a second, a window of {self.window} frames"
        )
        return [("video", use), *((name, "target") for name in self.targets)]

    def blank(self) -> Inputs:
        return {"x": clips(np.zeros((1, *self.shape), np.uint8), np.ones(1, np.intp))}

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        if isinstance(data, np.ndarray) and data.ndim == 4 and data.shape[-1] <= 3:
            data = data[None]
        found = collect_new(data, self.kind, request, Expected(self.targets))
        found, x = self.load(found, request.options)
        yield Examples({"x": x}, found.labelled_as(self.targets), Notation(request.options))

    def pixels(self, image: Any) -> np.ndarray:
        """Return a frame at the model's size. Files and arrays share this, so they agree."""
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
                    for restart, taken in self._steps(found.items[i]):
                        if restart:
                            starts.append(len(shown))
                        shown.extend([0] * len(taken))
                        shown[-1] += 1
                        yield from taken
                    spans.append((first, len(shown) - 1))
                except UNREADABLE as error:
                    failures[i] = error

        stored = store(frames(), math.inf, tuple(self.shape), np.uint8)
        found = without_unreadable(found, failures, options)
        first, last = np.array(spans).T
        return found, Timeline(stored, np.array(starts), first, last, np.array(shown))

    def _steps(self, item: Any) -> Iterator[tuple[bool, list[np.ndarray]]]:
        from wingspan.data.excerpts import Excerpt
        from wingspan.data.media.footage import FramePicker, open_footage, upright

        def scaled(frame: Any) -> np.ndarray:
            return self.pixels(upright(frame))

        picker = FramePicker(self.rate, self.holds_frames)
        if isinstance(item, Excerpt):
            yield from (picker.pick(time, partial(scaled, frame)) for time, frame in item.frames())
            return
        if not isinstance(item, Path):
            if not len(item):
                raise ValueError("it has no frames")
            for i, frame in enumerate(item):
                yield picker.pick(i / self.source_rate, partial(self.pixels, frame))
            return
        with open_footage(item) as footage:
            for time, frame in footage.frames():
                yield picker.pick(time, partial(scaled, frame))


def _probe(item: Any) -> tuple[float, ...]:
    """Return a clip's height, width and frames a second."""
    from wingspan.data.excerpts import Excerpt
    from wingspan.data.media.footage import open_footage, upright

    item = item.reel.path if isinstance(item, Excerpt) else item
    if not isinstance(item, Path):
        return (*np.atleast_3d(item[0]).shape[:2], _HIGHEST_RATE)
    with open_footage(item) as footage:
        frames = islice(footage.frames(), _PROBED_FRAMES)
        size, rate = upright(next(frames)[1]).shape[:2], footage.rate
        steps = np.diff([0, *(time for time, _ in frames)])
    # The declared rate is an average, which pauses lower. Timestamps are rounded, so it is kept
    # wherever it agrees with them.
    usual = steps[steps <= 1.5 * np.median(steps)] if len(steps) else steps
    is_declared = not usual.any() or abs(usual.mean() * rate - 1) < 0.03
    return (*size, rate if is_declared else 1 / usual.mean())
