"""Running a streaming program so that every frame has an answer."""

from collections import deque

import numpy as np

from wingspan.arrays import Floats, Inputs
from wingspan.data.series.timeline import Timeline
from wingspan.streaming import Program, Streamer

_BLOCK = 256


class Runner:
    """Warms up on the first frame repeated, and holds each answer until the next is due."""

    def __init__(self, program: Program) -> None:
        self._streamer = Streamer(program)
        self._held: np.ndarray | None = None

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

        def answers(start: int, stop: int) -> np.ndarray:
            runner.reset()
            blocks = (x.frames[i : min(i + _BLOCK, stop)] for i in range(start, stop, _BLOCK))
            return np.array([runner.push(frame) for block in blocks for frame in block])

        outputs = x.pool(answers, self._program.uncounted)
        self._idle.append(runner)
        return outputs
