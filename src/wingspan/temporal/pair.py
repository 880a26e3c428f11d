"""Two video networks as one model: a pretrained backbone sees poses, and a 3-D CNN motion."""

import time
from typing import Self

import numpy as np

from wingspan import streaming
from wingspan.data.series.timeline import Timeline
from wingspan.nets import causal
from wingspan.temporal.base import TemporalLearner
from wingspan.temporal.network import TemporalNet


class Pair(TemporalLearner):
    """Answers with the mean of both. The CNN gets the time that the backbone's head leaves."""

    fed_back, stride_ = (), 1

    def __init__(self, pretrained: TemporalNet, cnn: TemporalNet, max_seconds: float) -> None:
        self.pretrained = pretrained
        self.cnn = cnn
        self.max_seconds = max_seconds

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
        return np.asarray(
            (self.pretrained.answers(x, start, stop) + self.cnn.answers(x, start, stop)) / 2
        )

    def to_program(self) -> streaming.Program:
        module = causal.Mean([self.pretrained.deployed(), self.cnn.deployed()])
        return streaming.convert(module, self.cnn.example(max(module.windows)), time_axis=1).program
