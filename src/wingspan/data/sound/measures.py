"""Coarse views of a sound: the figures that are checked for drift, and a picture."""

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.sound.clips import Samples
from wingspan.data.sound.mel import MelBank

SOUND_MEASURES = ("loudness (dB)", "median frequency (Hz)")

_FLOOR = 1e-10  # Silence is taken to have this power, which is -100 dB.
_MOST_SAMPLES = 2**18  # The spectrum of a longer sound is taken from frames all over it.
_FRAME = 512
_HEIGHT, _WIDTH, _SHOWN_DECIBELS = 80, 160, 70


def sound_measures(sound: Samples, rate: int) -> tuple[float, float]:
    power = float(sound @ sound) / max(1, len(sound))
    return 10 * np.log10(power + _FLOOR), median_frequency(sound, rate)


def median_frequency(sound: Samples, rate: int) -> float:
    """Return the frequency below which half of the energy lies."""
    frames = np.pad(sound, (0, _FRAME - len(sound) % _FRAME)).reshape(-1, _FRAME)
    frames = frames[:: 1 + len(sound) // _MOST_SAMPLES]
    centred = frames - frames.mean(axis=1, keepdims=True)
    energy = np.cumsum((np.abs(np.fft.rfft(centred * np.hanning(_FRAME))) ** 2).sum(axis=0))
    return float(np.searchsorted(energy, energy[-1] / 2) * rate / _FRAME)


def mean_spectrum(sound: Samples, rate: int, bands: int = 24) -> Floats:
    """Return the logarithm of each mel band's mean power."""
    power = MelBank(rate, bands).power(sound)
    return np.asarray(np.log(power.mean(axis=1, dtype=np.float64) + _FLOOR))


def spectrogram_picture(sound: Samples, rate: int) -> NDArray[np.uint8]:
    """Draw the whole sound in grey, with time to the right, pitch upwards, and loud parts dark."""
    power = MelBank(rate, _HEIGHT).power(sound)
    # Each column shows the loudest of its frames, so that a brief event in a long sound is seen.
    columns = np.maximum.reduceat(power, np.arange(_WIDTH) * power.shape[1] // _WIDTH, axis=1)
    decibels = 10 * np.log10(columns[::-1] + _FLOOR)
    top = max(float(decibels.max()), 10 * np.log10(_FLOOR) + _SHOWN_DECIBELS)
    paleness = np.clip((top - decibels) / _SHOWN_DECIBELS, 0, 1)
    return np.asarray(255 * paleness[..., None], np.uint8)
