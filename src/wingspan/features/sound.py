"""Frozen maps from a sound of any length to features, and the one that needs no weights."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx
from onnxruntime import InferenceSession, RunOptions

from wingspan.arrays import Batch, Floats
from wingspan.data.sound.clips import add_for_each_sound, sound_at
from wingspan.data.sound.mel import MelBank
from wingspan.graph import Graph
from wingspan.runtime import open_session

_BANDS = 40
_FLOOR = np.float32(1e-8)  # It is about the power that rounding to 16 bits leaves in a band.
_LAGS = (1, 4, 16)  # The change over this many frames tells a steady sound from a restless one.
_PARTS = 4  # The mean spectrum of each part of a sound tells its course.


@dataclass(frozen=True, eq=False)
class SoundEncoder:
    """An `Encoder` whose `transform` runs its own graph, so that the two cannot differ."""

    key: str
    licence: str | None
    add_features: Callable[[Graph, str], str]  # From (1, 1, samples) to a vector.
    n_jobs: int = 1

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return int(self.transform(np.zeros((1, 1, 1), np.float32)).shape[1])

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float32, ["batch", None, 1])
        features = add_for_each_sound(graph, x, self.add_features)
        graph.output("y", graph.cast(features, np.float64), np.float64, ["batch", None])
        return graph.model()

    def transform(self, X: Batch, /) -> Floats:
        """Encode the sounds side by side, each on one thread."""
        session, run = self._session, RunOptions()

        def encode(row: int) -> Floats:
            features: Floats = session.run(None, {"x": sound_at(X, row)[None, :, None]}, run)[0]
            return features

        with ThreadPoolExecutor(self.n_jobs) as pool:
            try:
                return np.concatenate(list(pool.map(encode, range(len(X)))))
            finally:
                run.terminate = True  # Ctrl-C need not wait for a long sound.

    @cached_property
    def _session(self) -> InferenceSession:
        return open_session(self.to_onnx().SerializeToString(), threads=1)


def mel_statistics(rate: int, n_jobs: int = 1) -> SoundEncoder:
    """Return an encoder of each mel band's level, spread, changes and course over time."""
    add = partial(_add_statistics, MelBank(rate, _BANDS))
    return SoundEncoder(f"log-mel statistics {rate}", None, add, n_jobs)


def add_moments(graph: Graph, values: str, axis: int) -> tuple[str, str]:
    """Add the mean and the variance along an axis, which both keep with a length of one."""
    mean = graph.op("ReduceMean", values, [axis])
    centred = graph.op("Sub", values, mean)
    return mean, graph.op("ReduceMean", graph.op("Mul", centred, centred), [axis])


def _add_statistics(bank: MelBank, graph: Graph, x: str) -> str:
    power = bank.add_power(graph, bank.add_whole_frames(graph, x))
    power = graph.op("Add", graph.op("Squeeze", power, [0]), _FLOOR)
    # Levels count from the sound's own peak, down to 70 dB below. Only the last features show gain.
    peak = graph.op("ReduceMax", power)
    levels = graph.op("Log", graph.op("Add", graph.op("Div", power, peak), np.float32(1e-7)))
    mean, variance = add_moments(graph, levels, 1)
    features = [mean, graph.op("Sqrt", variance), graph.op("ReduceMax", levels, [1])]
    for lag in _LAGS:
        earlier = graph.op("Pad", levels, [lag, 0], "", [1], mode="edge")
        change = graph.op("Sub", levels, graph.op("Slice", earlier, [0], [-lag], [1]))
        features.append(graph.op("ReduceMean", graph.op("Abs", change), [1]))
    course = graph.op("MatMul", graph.op("Sub", levels, mean), _add_parts(graph, power))
    features += [course, graph.op("Log", graph.op("ReduceMean", power, [1]))]
    return graph.op("Concat", *(graph.op("Reshape", each, [-1]) for each in features), axis=0)


def _add_parts(graph: Graph, power: str) -> str:
    """Add each frame's weight in each part. Parts hold equal shares of the loudness, not of time.

    So silence before or after a word does not move them.
    """
    loudness = graph.op("Pow", graph.op("ReduceSum", power, [0], keepdims=0), np.float32(0.3))
    shares = graph.op("Unsqueeze", graph.op("Div", loudness, graph.op("ReduceSum", loudness)), [1])
    until = graph.op("Mul", graph.op("CumSum", shares, 0), np.float32(_PARTS))
    distance = graph.op("Abs", graph.op("Sub", until, np.arange(_PARTS, dtype=np.float32) + 0.5))
    nearness = graph.op("Relu", graph.op("Sub", np.float32(1), distance))
    return graph.op("Mul", graph.op("Mul", nearness, shares), np.float32(_PARTS))
