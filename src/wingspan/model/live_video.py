"""Video frames, live."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from wingspan import files
from wingspan.data.media.footage import FramePicker, open_footage, upright
from wingspan.data.media.video import VideoSchema
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import DataError
from wingspan.evaluation.profile import picture_measures
from wingspan.model.annotate import annotated_copy
from wingspan.model.content import Content
from wingspan.model.live import Answer, Answers, Live, seconds
from wingspan.model.runner import Runner

log = logging.getLogger(__name__)

_WAITING_FRAMES = 32


class LiveVideo(Live):
    """`step` takes an RGB or grey image of any size, as an array from 0 to 255 or from Pillow."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        assert isinstance(content.schema, VideoSchema)
        self._schema, self._runner = content.schema, Runner(self.program)
        self.reset()

    def step(self, frame: Any, time: float | None = None) -> Answer:
        try:
            pixels = self._schema.pixels(frame)
        except ValueError as error:
            raise DataError(f"The frame cannot be used: {error}.") from error
        return self._push(
            lambda: pixels,
            self._index / self._schema.source_rate if time is None else seconds(time),
        )

    def reset(self) -> None:
        super().reset()
        self._picker = FramePicker(self._schema.rate, self._schema.holds_frames)

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        with ExitStack() as stack:
            frames = _frames(source)
            footage = next(frames)
            stack.callback(frames.close)
            draw = annotate and stack.enter_context(annotated_copy(annotate, footage.rate))
            # Being stopped is how a live stream ends, so the copy is finished and kept.
            with suppress(GeneratorExit, KeyboardInterrupt):
                for time, frame in frames:
                    answer = self._push(partial(self._scaled, frame), time)
                    if draw:
                        draw(upright(frame), time, answer)
                    yield answer

    def _scaled(self, frame: Any) -> np.ndarray:
        return self._schema.pixels(upright(frame))

    def _push(self, pixels: Callable[[], np.ndarray], time: float) -> Answer:
        start = perf_counter()
        restart, frames = self._picker.pick(time, pixels)
        if restart:
            self._runner.reset()
            self.restarts += 1
        for frame in frames:
            self._held = self._runner.push(frame)
            if self._watch:
                self._watch.add(picture_measures(frame))
        self.busy_seconds += perf_counter() - start
        return self._answer(self._held, round(time, 6))


def _frames(source: Path | str) -> Any:
    """Yield the opened footage, and then its frames."""
    try:
        with open_footage(source) as footage:
            yield footage
            # What has no end does not wait for us. A file, a pipe or a download does.
            is_live = isinstance(source, str) and source != "-" and not footage.container.duration
            yield from keep_up(footage.frames(True)) if is_live else footage.frames(True)
    except (OSError, ValueError) as error:
        raise DataError(f"{source} cannot be read as video: {error}.") from error


def keep_up(frames: Iterator[Any]) -> Iterator[Any]:
    """Read `frames` as they come, and drop the oldest of those that have to wait."""
    waiting: queue.Queue[Any] = queue.Queue(_WAITING_FRAMES)
    stop, dropped = threading.Event(), threading.Event()

    def offer(item: Any) -> None:
        if waiting.full():
            with suppress(queue.Empty):
                waiting.get_nowait()
            if not dropped.is_set():
                dropped.set()
                log.warning("The source outruns the model, so some frames are dropped.")
        waiting.put(item)

    def read() -> None:
        try:
            for frame in frames:
                if stop.is_set():
                    return
                offer(frame)
            offer(None)
        except Exception as error:  # noqa: BLE001  It is raised again in the reader's thread.
            offer(error)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        while (item := waiting.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stop.set()
        thread.join()  # The source must not be closed under it.
