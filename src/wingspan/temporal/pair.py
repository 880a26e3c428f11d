"""Two video networks make one model: a pretrained backbone sees poses, and a 3-D CNN motion."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan import streaming
from wingspan.data.series.timeline import Timeline
from wingspan.streaming.joining import joined
from wingspan.temporal.base import TemporalLearner
from wingspan.temporal.network import TemporalNet


@dataclass(eq=False, repr=False)
class Pair(TemporalLearner):
    """It answers with the mean of both. The CNN gets the time that the backbone's head leaves."""

    pretrained: TemporalNet
    cnn: TemporalNet
    max_seconds: float

    fed_back, stride_, uncounted = (), 1, 0

    @property
    def licence(self) -> str | None:
        return self.pretrained.licence

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        end = time.monotonic() + self.max_seconds
        self.pretrained.set_params(max_seconds=0.2 * self.max_seconds).fit(x, y, sample_weight)
        self.cnn.set_params(max_seconds=max(end - time.monotonic(), 1)).fit(x, y, sample_weight)
        self.history_ = self.cnn.history_
        if self.cnn.n_classes:
            self.classes_ = self.cnn.classes_
        return self

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        one, other = (net.answers(x, start, stop) for net in (self.pretrained, self.cnn))
        return np.asarray((one + other) / 2)

    def to_program(self) -> streaming.Program:
        programs = [self.pretrained.to_program(), self.cnn.to_program()]
        return joined(
            programs, lambda graph, answers: graph.op("Mul", graph.op("Sum", *answers), 0.5)
        )
