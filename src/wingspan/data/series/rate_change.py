"""Changing the rate of evenly spaced samples as they arrive, without aliasing.

Each frame is a weighted mean of the samples around it, under a Lanczos kernel with two lobes. The
kernel is as wide as the slower rate needs, and a frame is given once its last sample has come. So
frames run late by up to two steps of the slower rate.
"""

import math
from collections import deque
from functools import lru_cache

import numpy as np

FASTEST, SLOWEST = 21, 5  # How many times faster or slower than the frames the samples may come.

_LOBES = 2
_PHASES = 64  # Weights are kept for this many places between two samples.


class RateChanger:
    def __init__(self, first: np.ndarray) -> None:
        """Start after a sample that was a frame itself. Its past is that sample repeated."""
        size = 2 * _LOBES * FASTEST + 2
        self._recent = deque([first] * size, size)
        self._latest = 0.0  # The place of the latest frame, in samples after the latest sample.

    def push(self, sample: np.ndarray, spacing: float) -> list[np.ndarray]:
        """Take a sample, and return the frames that fall due. They are `spacing` samples apart."""
        self._recent.append(sample)
        if spacing == 1:
            self._latest = 0
            return [sample]
        self._latest -= 1
        frames, width = [], max(1, spacing)
        while self._latest + spacing + _LOBES * width <= 1 + 0.5 / _PHASES:
            self._latest += spacing
            weights = _weights(round(self._latest * _PHASES), round(width * _PHASES))
            weights = weights[-len(self._recent) :]
            samples = np.array([self._recent[i] for i in range(-len(weights), 0)])
            frames.append((weights @ samples).astype(np.float32))
        return frames


@lru_cache(4096)
def _weights(place: int, width: int) -> np.ndarray:
    """Return the weights of the latest samples, oldest first. The arguments count phases."""
    oldest = math.ceil((place - _LOBES * width) / _PHASES)
    distances = (np.arange(oldest, 1) * _PHASES - place) / width
    weights = np.sinc(distances) * np.sinc(distances / _LOBES) * (np.abs(distances) < _LOBES)
    return np.asarray(weights / weights.sum())
