"""A sound as cells of time and pitch, which can be left out one by one and heard again."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from wingspan.arrays import Index
from wingspan.data.sound.clips import Samples
from wingspan.data.sound.mel import MelBank

if TYPE_CHECKING:
    from scipy.signal import ShortTimeFFT

STRETCHES, BANDS = 6, 4
NAMES = [f"t{t + 1}_f{f + 1}" for t in range(STRETCHES) for f in range(BANDS)]


def spectrum(sound: Samples, rate: int) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return the short-time Fourier transform, as (frames, bins), and its inverse for a batch."""
    transform = _transform(rate)
    padded = np.pad(sound, (0, max(0, transform.m_num - len(sound))))

    def as_sounds(spectra: np.ndarray) -> np.ndarray:
        sounds = transform.istft(spectra, k1=len(padded), f_axis=2, t_axis=1)
        return np.asarray(sounds[:, : max(1, len(sound)), None], np.float32)

    return transform.stft(padded).T.astype(np.complex64), as_sounds


def cells(frames: int, rate: int) -> Index:
    """Return the cell of each value of `spectrum`. Its bands are equally wide on the mel scale."""
    edges = MelBank(rate, BANDS - 1).edges[1:-1]
    bands = np.searchsorted(edges, _transform(rate).f)
    return np.asarray(BANDS * (np.arange(frames) * STRETCHES // frames)[:, None] + bands)


def picture_cells(height: int, width: int) -> Index:
    """Return the cell of each pixel of a mel spectrogram, whose top row is the highest band."""
    bands = np.arange(height)[::-1, None] * BANDS // height
    return np.asarray(BANDS * (np.arange(width) * STRETCHES // width) + bands)[..., None]


def _transform(rate: int) -> "ShortTimeFFT":
    from scipy.signal import (
        ShortTimeFFT,
    )  # It is slow to import, and every fit imports this module.

    window = MelBank(rate, BANDS).window
    return ShortTimeFFT.from_window("hann", rate, window, window // 2)
