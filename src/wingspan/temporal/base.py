"""The temporal learners share the way from answers for frames to predictions for examples."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator

from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline, hold
from wingspan.streaming import Program


class TemporalLearner(BaseEstimator):
    """It answers at every `stride_`-th frame of a segment, and holds each answer until the next.

    A forecast is learned as the change from the channels `fed_back`.
    """

    fed_back: Sequence[int]
    stride_: int

    @property
    def licence(self) -> str | None:
        """Name the licence of the pretrained weights in the learner, if it has any."""
        return None

    def predict(self, x: Timeline) -> Floats:
        def answers(start: int, stop: int) -> np.ndarray:
            values = self.answers(x, start, stop)
            if len(self.fed_back):
                values = values + self._present(x, np.arange(start, stop, self.stride_))
            return hold(values, self.stride_, stop - start)

        return x.pool(answers)

    predict_proba = predict

    def to_program(self) -> Program:
        raise NotImplementedError

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        """Return one row for each stride of a segment."""
        raise NotImplementedError

    def _present(self, x: Timeline, frames: Index) -> np.ndarray:
        return np.asarray(x.frames[frames][:, list(self.fed_back)], np.float64)

    def _targets(self, x: Timeline, y: np.ndarray) -> np.ndarray:
        """Return what is to be learned for each example: its label, or a forecast's change."""
        return y - self._present(x, x.last) if len(self.fed_back) else y
