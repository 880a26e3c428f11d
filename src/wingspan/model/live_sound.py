"""Sound, live. An answer is the model's for the latest window of it."""

import copy
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from wingspan import files
from wingspan.arrays import Floats, Inputs
from wingspan.data.sound import decode
from wingspan.data.sound.clips import Samples
from wingspan.data.sound.mel import MelBank
from wingspan.data.sound.schema import SoundSchema
from wingspan.data.sound.sources import listen
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.read import check_options
from wingspan.errors import DataError, OptionError
from wingspan.features.sound_step import SoundStep, sound_step
from wingspan.model.content import Content
from wingspan.model.live import Answer, Answers, Live, seconds
from wingspan.runtime import open_session

log = logging.getLogger(__name__)

_FRAMES_AN_ANSWER = 10
_ANSWERS_A_WINDOW = 10  # A model that recomputes its window answers no more often than this.
_GAP = 0.5  # Sound that comes this many seconds early or late starts afresh.
_LAG = 3  # The user is told once the answers are this many seconds behind a microphone.


class _Stepping:
    """A causal network, which computes only what each new stretch of sound adds."""

    def __init__(self, step: SoundStep) -> None:
        self._session = open_session(step.graph.SerializeToString(), threads=1)
        self._stride, self._state = step.stride, step.state

    def advance(self, chunk: Samples, ends: Sequence[int]) -> Sequence[Floats]:
        """Take in a chunk, and return the outputs as they were after each of `ends` samples."""
        whole = np.concatenate([chunk, np.zeros(-len(chunk) % self._stride, np.float32)])
        outputs, *state = self._session.run(None, {"chunk": whole[None, None], **self._state})
        self._state = dict(zip(self._state, state, strict=True))
        return [outputs[(end - 1) // self._stride] for end in ends]


class _Recomputing:
    """Any other model, which is run on the whole window for each answer."""

    def __init__(self, run: Callable[[Inputs], Floats], window: int) -> None:
        self._run, self._window, self._recent = run, window, np.empty(0, np.float32)

    def advance(self, chunk: Samples, ends: Sequence[int]) -> Sequence[Floats]:
        sound, before = np.concatenate([self._recent, chunk]), len(self._recent)
        self._recent = sound[-self._window :]
        windows = (sound[: before + end][-self._window :] for end in ends)
        return [self._run({"x": window[None, :, None]})[0] for window in windows]


class LiveSound(Live):
    """Takes sound in chunks of any length, each in any form of array that `predict` takes.

    `hop` is the seconds between the answers of `feed`, and `window` those that each looks back on.
    """

    _DEVICES = re.compile(r"mic(:.+)?")
    _taken: int  # The samples that the listener has had since the last restart.
    _pending: Samples  # Those that it has not had yet.

    def __init__(self, content: Content, run: Callable[[Inputs], Floats]) -> None:
        super().__init__(content)
        assert isinstance(content.schema, SoundSchema)
        self._watch = None  # The pauses in a stream are unlike any clip, and are no sign of drift.
        schema = self._schema = content.schema
        self._hop = _FRAMES_AN_ANSWER * MelBank(schema.rate, 1).hop
        self._fresh: _Stepping | _Recomputing
        if step := sound_step(content.graph, schema.rate, schema.window):
            self._fresh = _Stepping(step)
        else:
            self._fresh = _Recomputing(run, window := round(schema.window * schema.rate))
            self._hop *= max(1, round(window / _ANSWERS_A_WINDOW / self._hop))
        self.hop, self.window = self._hop / schema.rate, schema.window
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._restart(0)

    def feed(self, chunk: Any) -> list[Answer]:
        """Take in more sound, and return the answers that fell due, which may be none."""
        return self._due(self._converter.push(self._stretch(chunk)))

    def finish(self) -> list[Answer]:
        """End the sound, and return the answers for the rest of it. Any more starts afresh."""
        answers = self._due(self._converter.flush())
        answers += [self._present()] if len(self._pending) else []
        self._restart(self._time(len(self._pending)))
        return answers

    def step(self, frame: Any, time: float | None = None) -> Answer:
        """Take in more sound, and return one answer, for the moment at which it ends.

        `time` is that of its first sample. A jump in it starts afresh.
        """
        stretch = self._stretch(frame)
        if not len(stretch.samples):
            raise DataError("The sound cannot be used: it has no samples.")
        if time is not None:
            if abs(seconds(time) - self._time(len(self._pending))) > _GAP:
                self.restarts += bool(self._taken or len(self._pending))
                self._restart(seconds(time))
            elif not (self._taken or len(self._pending)):
                self._origin = seconds(time)
        self._pending = np.concatenate([self._pending, self._converter.push(stretch)])
        self._advance(max(0, len(self._pending) - 1) // self._hop * self._hop, [])
        return self._present()

    def _follow(
        self, source: Path | str, annotate: files.StrPath | None, options: ReadOptions
    ) -> Answers:
        if annotate:
            raise OptionError("--annotate draws on video, and this model is for sound.")
        check_options(Path(source), options, is_table=False)
        may_lag = isinstance(source, str) and source != "-" and "://" not in source
        for stretch in _heard(source):
            yield from self._due(self._converter.push(stretch))
            if may_lag and self.busy_seconds > self._taken / self._schema.rate + _LAG:
                log.warning("The microphone outruns the model. --model cnn fits a faster one.")
                may_lag = False
        yield from self.finish()
        if not self._index:
            raise DataError(f"{source} cannot be read as sound: it has no samples.")

    def _restart(self, time: float) -> None:
        self._listener = copy.copy(self._fresh)  # Its state is replaced, and never written to.
        self._converter = decode.RateConverter(self._schema.rate)
        self._origin, self._taken, self._pending = time, 0, np.empty(0, np.float32)

    def _stretch(self, chunk: Any) -> decode.Stretch:
        try:
            return decode.from_array(chunk, self._schema.source_rate)
        except ValueError as error:
            raise DataError(f"The sound cannot be used: {error}.") from error

    def _time(self, pending: int) -> float:
        return round(self._origin + (self._taken + pending) / self._schema.rate, 6)

    def _due(self, samples: Samples) -> list[Answer]:
        self._pending = np.concatenate([self._pending, samples])
        ends = range(self._hop, len(self._pending) + 1, self._hop)
        times = list(map(self._time, ends))
        return list(map(self._answer, self._advance(len(ends) * self._hop, ends), times))

    def _advance(self, count: int, ends: Sequence[int]) -> Sequence[Floats]:
        if not count:
            return []
        start, chunk, self._pending = perf_counter(), self._pending[:count], self._pending[count:]
        outputs, self._taken = self._listener.advance(chunk, ends), self._taken + count
        self.busy_seconds += perf_counter() - start
        return outputs

    def _present(self) -> Answer:
        """Answer for all sound so far. What is short of a hop stays pending."""
        start, rest = perf_counter(), self._pending if len(self._pending) else np.zeros(1, "f4")
        [output] = copy.copy(self._listener).advance(rest, [len(rest)])
        self.busy_seconds += perf_counter() - start
        return self._answer(output, self._time(len(self._pending)))


def _heard(source: Path | str) -> Iterator[decode.Stretch]:
    try:
        yield from listen(source)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{source} cannot be read as sound: {reason}.") from error
