"""The mel spectrogram, as an ONNX graph. Training, prediction and pictures all run this one.

Frames are 25 ms long and 10 ms apart at every sampling rate, under a periodic Hann window. The
bands are Slaney's triangles of equal area. Each frame ends at its own last sample, with silence
before the sound, so the spectrogram is causal.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnxruntime import InferenceSession

from wingspan.arrays import Floats
from wingspan.data.sound.clips import Samples
from wingspan.runtime import open_session

if TYPE_CHECKING:
    from wingspan.graph import Graph

FRAMES_A_SECOND = 100

_LINEAR_HZ, _KNEE_MELS, _LOG_STEP = 200 / 3, 15, math.log(6.4) / 27  # It is linear below 1 kHz.
_REFERENCE_WINDOW = 400  # The power is scaled to that of a window of this many samples.


@dataclass(frozen=True)
class MelBank:
    rate: int
    bands: int
    top: float | None = None  # The highest frequency. By default it is half of the rate.

    @property
    def hop(self) -> int:
        return round(self.rate / FRAMES_A_SECOND)

    @property
    def window(self) -> int:
        return round(2.5 * self.rate / FRAMES_A_SECOND)

    @property
    def edges(self) -> Floats:
        """The frequencies at which the bands start, peak and end: two more than there are bands."""
        return hertz(np.linspace(0, mels(self.top or self.rate / 2), self.bands + 2))

    def power(self, sound: Samples) -> NDArray[np.float32]:
        """Return the spectrogram in the shape (bands, frames). Silence completes the last frame."""
        x = sound if len(sound) else np.zeros(1, np.float32)
        power: NDArray[np.float32] = _session(self).run(None, {"x": x[None, None]})[0][0]
        return power

    def add_power(self, graph: "Graph", x: str) -> str:
        """Add the spectrogram of (1, 1, samples), as (1, bands, frames). See `add_whole_frames`."""
        padded = graph.past(x, self.window - self.hop)
        waves = graph.op("Conv", padded, self._add_waves(graph), strides=[self.hop])
        real, imaginary = graph.multi_op(
            "Split", 2, graph.op("Mul", waves, waves), axis=1, num_outputs=2
        )
        return graph.op("MatMul", self._add_triangles(graph), graph.op("Add", real, imaginary))

    def add_whole_frames(self, graph: "Graph", x: str, frames: int = 1) -> str:
        """Add silence after (1, 1, samples), up to a multiple of that many frames."""
        short = graph.op("Mod", graph.op("Neg", graph.op("Shape", x, start=2)), frames * self.hop)
        return graph.op("Pad", x, graph.op("Concat", [0], short, axis=0), "", [2])

    @property
    def _bins(self) -> int:
        """Count the Fourier bins that some band takes in."""
        return min(self.window // 2, math.ceil(self.edges[-1] * self.window / self.rate)) + 1

    # These two matrices are computed when a graph is loaded. Stored, they would outweigh a network.

    def _add_waves(self, graph: "Graph") -> str:
        def turns(values: str) -> str:
            angles = graph.op("Mul", graph.cast(graph.op("Mod", values, self.window), "f4"), step)
            return graph.op("Unsqueeze", angles, [-2])

        step, places = np.float32(2 * np.pi / self.window), graph.op("Range", 0, self.window, 1)
        half = np.float32(0.5 * _REFERENCE_WINDOW / self.window)
        hann = graph.op("Sub", half, graph.op("Mul", graph.op("Cos", turns(places)), half))
        bins = graph.op("Unsqueeze", graph.op("Range", 0, self._bins, 1), [1])
        angles = turns(graph.op("Mul", bins, places))
        waves = graph.op("Concat", graph.op("Cos", angles), graph.op("Sin", angles), axis=0)
        return graph.op("Mul", waves, hann)

    def _add_triangles(self, graph: "Graph") -> str:
        edges = self.edges.astype(np.float32)[:, None]
        low, peak, high = edges[:-2], edges[1:-1], edges[2:]
        bins = graph.cast(graph.op("Range", 0, self._bins, 1), np.float32)
        frequency = graph.op("Mul", bins, np.float32(self.rate / self.window))
        rising = graph.op("Div", graph.op("Sub", frequency, low), peak - low)
        falling = graph.op("Div", graph.op("Sub", high, frequency), high - peak)
        return graph.op("Mul", graph.op("Relu", graph.op("Min", rising, falling)), 2 / (high - low))


def mels(frequency: float) -> float:
    linear = frequency / _LINEAR_HZ
    return linear if linear < _KNEE_MELS else _KNEE_MELS + math.log(linear / _KNEE_MELS) / _LOG_STEP


def hertz(pitches: ArrayLike) -> Floats:
    """Invert `mels`.

    >>> hertz([mels(440), mels(6400)]).round(6).tolist()
    [440.0, 6400.0]
    """
    pitches = np.asarray(pitches, np.float64)
    curved = _KNEE_MELS * np.exp(_LOG_STEP * (pitches - _KNEE_MELS))
    return _LINEAR_HZ * np.where(pitches < _KNEE_MELS, pitches, curved)


@cache
def _session(bank: MelBank) -> InferenceSession:
    from wingspan.graph import Graph  # `predict` starts without the onnx package.

    graph = Graph()
    x = bank.add_whole_frames(graph, graph.input("x", np.float32, [1, 1, None]))
    graph.output("y", bank.add_power(graph, x), np.float32, [1, bank.bands, None])
    return open_session(graph.model().SerializeToString(), threads=1)
