"""Running a streaming program so that every frame has an answer."""

from typing import Any

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.series.timeline import Timeline
from wingspan.streaming import Program, Streamer

_BLOCK = 256


class Runner:
    """Warms up on the first frame repeated, and holds each answer until the next is due."""

    def __init__(self, program: Program) -> None:
        self._streamer = Streamer(program)
        self._held: Any = None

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

    def run(self, x: Timeline) -> Floats:
        def answers(start: int, stop: int) -> np.ndarray:
            self.reset()
            blocks = (x.frames[i : min(i + _BLOCK, stop)] for i in range(start, stop, _BLOCK))
            return np.array([self.push(frame) for block in blocks for frame in block])

        return x.pool(answers)
