"""A temporal model run live: raw samples or frames in, one answer out for each."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan import files
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import DataError, OptionError, listing
from wingspan.evaluation.drift import Limits
from wingspan.model.content import Content
from wingspan.model.guard import LiveWatch
from wingspan.model.segmenting import segments

if TYPE_CHECKING:
    from wingspan.streaming import Program
    from wingspan.streaming.plan import Plan

Answer = dict[str, Any]
Answers = Generator[Answer, None, None]


class Live:
    """Get one from `Model.stream()`, and use it from one thread at a time.

    An answer is a dict, as a line of `wingspan stream` is: `index`, `time`, `prediction`, and
    `proba`, or `low` and `high`. While recent frames lie far from the training data, it also has
    `drift`, the names of the inputs concerned.
    """

    _DEVICES = re.compile(r"/dev/video\d+|video=.+")  # The names of cameras, beside their numbers.

    def __init__(self, content: Content) -> None:
        self.content = content
        self.busy_seconds = 0.0  # Spent in the model so far.
        self.restarts = 0  # These happen at gaps in time, and where a recording begins.
        self.recording: tuple[str, ...] = ()  # What tells the latest answer's recording apart.
        self.span: float | None = None  # For sensors, the frames that the latest answer adds.
        self._index = 0
        self._watch = (
            LiveWatch(Limits(content.profile, content.schema)) if content.profile else None
        )
        self._latest: tuple[Any, Answer] = None, {}

    @property
    def program(self) -> "Program":
        if self.content.program is None:
            raise AttributeError("Models of sound and of every step ahead have no program.")
        return self.content.program

    @property
    def count(self) -> int:
        """The answers so far."""
        return self._index

    @property
    def plan(self) -> "Plan":
        return self.program.plan

    def step(self, frame: Any, time: float | None = None) -> Answer:
        """Answer for one sample or frame.

        With `time`, gaps reset the state and the rate is checked or adapted to. Without it,
        frames are taken to come at the training data's rate. A bad frame raises `DataError`.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Forget the past, and count from 0 again."""
        self._index = 0
        if self._watch:
            self._watch.reset()

    def follow(
        self, source: files.StrPath, annotate: files.StrPath | None = None, **reading: Any
    ) -> Answers:
        """Answer all that comes from a file, a URL, a camera's number, `mic`, or `-` for a pipe.

        `annotate` names a file for a copy of a video with the predictions drawn on it.
        """
        text = os.fspath(source)
        is_device = self._DEVICES.fullmatch(text)
        if Path(text).exists() and not is_device:
            return self._follow(Path(text), annotate, ReadOptions.of(reading))
        if not (text == "-" or "://" in text or text.isdecimal() or is_device):
            raise DataError(f"{text} does not exist. Check the path.")
        return self._follow(text, annotate, ReadOptions.of(reading))

    def segments(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """Join this run's answers, as they are made, into the lines of `stream --segments`."""
        if not self.content.task.class_names:
            raise OptionError("--segments needs a model of classes.")
        return segments(self, answers)

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        raise NotImplementedError

    def _answer(self, output: np.ndarray, time: object) -> Answer:
        if output is not self._latest[0]:  # Between strides, the same array is held.
            task = self.content.task
            self._latest = output, task.record(task.decode(output[None].astype(np.float64)))
        self._index += 1
        answer = {"index": self._index - 1, "time": time, **self._latest[1]}
        if self._watch and self._watch.columns:
            answer["drift"] = list(self._watch.columns)
        return answer


def as_sample(frame: Any, names: Sequence[str], dtype: type) -> np.ndarray:
    """Check that a frame is a number for each of the columns."""
    try:
        with np.errstate(over="ignore"):
            values: np.ndarray = np.asarray(frame, dtype).reshape(len(names))
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"A sample is a number for each of {listing(names)}.") from error
    if np.isinf(values).any():
        raise DataError("The sample holds an infinite value. For a missing one, pass NaN.")
    return values


def seconds(time: Any) -> float:
    """Return a number as it is, or a date as seconds since 1970."""
    import pandas as pd  # `predict` starts without it.

    try:
        is_number = isinstance(time, int | float | np.number)
        value = float(time) if is_number else pd.Timestamp(time).timestamp()
    except (TypeError, ValueError, OverflowError):
        value = np.nan
    if not np.isfinite(value):
        raise DataError(f"The time {time!r} is neither a number nor a date.")
    return float(value)
