"""Running a streaming program so that every frame has an answer."""

import math
from collections import deque
from functools import partial

import numpy as np

from wingspan.arrays import Batch, Floats, Inputs
from wingspan.data.series.timeline import Timeline
from wingspan.streaming import Program, Streamer

_BLOCK_CELLS = 1_000_000
_LONG = 100_000  # From this many frames in all, it pays to compile the program for whole chunks.


class Runner:
    """Warms up on the first frame repeated, and holds each answer until the next is due."""

    def __init__(self, program: Program) -> None:
        self._streamer = Streamer(program)
        self._held: np.ndarray | None = None
        self._frames = 0  # Those of all recordings so far.

    def reset(self) -> None:
        self._held = None

    def push(self, frame: np.ndarray) -> np.ndarray:
        streamer, frame = self._streamer, frame[None].astype(np.float32, copy=False)
        if self._held is None:
            streamer.reset()
            for _ in range(streamer.plan.warmup - 1):
                streamer.step(frame)
        if (answer := streamer.step(frame)) is not None:
            self._held = answer[0]
        return np.asarray(self._held)

    def run(self, frames: Batch, start: int, stop: int) -> np.ndarray:
        """Start afresh, and return what `push` would give for each frame of one recording."""
        self.reset()
        streamer, stride = self._streamer, self._streamer.plan.stride
        answers, axis = (
            [self.push(frames[start : start + 1][0])[None]],
            streamer.program.ports[0].time_axis,
        )
        self._frames += stop - start
        size = max(1, _BLOCK_CELLS // math.prod(frames.shape[1:]))
        for at in range(start + 1, stop, size):
            block = frames[at : min(at + size, stop)][:, None].astype(np.float32, copy=False)
            if axis is None or self._frames < _LONG:  # Formats 1 and 2 do not record the axis.
                due = np.array([each for each in streamer.steps(block) if each is not None])
            else:
                due = streamer.feed(np.moveaxis(block, 0, axis))
            answers.append(due.reshape(-1, *answers[0].shape[1:]))
        return np.concatenate(answers).repeat(stride, axis=0)[: stop - start]


class RecordingRunner:
    """Runs whole recordings, on runners that are kept from one call to the next."""

    def __init__(self, program: Program) -> None:
        self._program, self._idle = program, deque[Runner]()

    def run(self, inputs: Inputs) -> Floats:
        x = inputs["x"]
        assert isinstance(x, Timeline)
        try:
            runner = self._idle.pop()
        except IndexError:  # Every runner is busy in another thread, or this is the first call.
            runner = Runner(self._program)

        outputs = x.pool(partial(runner.run, x.frames), self._program.uncounted)
        self._idle.append(runner)
        return outputs
