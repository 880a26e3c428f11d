"""Random frames on which to check and time a streamer."""

from collections.abc import Sequence

import numpy as np

from wingspan.streaming.compiler.network import Array
from wingspan.streaming.program import Port


class RandomFrames:
    """`count` frames for each input, drawn from its example so that they suit the module."""

    def __init__(self, ports: Sequence[Port], examples: Sequence[Array], count: int) -> None:
        self._ports, random = ports, np.random.default_rng(0)
        self.frames = [
            _like(port.as_frames(example), count, random)
            for port, example in zip(ports, examples, strict=True)
        ]
        """For each input, the frames with time on the first axis."""

    def clips(self, start: int, stop: int) -> list[Array]:
        """Some of the frames, laid out as the module takes them."""
        pairs = zip(self._ports, self.frames, strict=True)
        return [np.ascontiguousarray(port.as_clip(frames[start:stop])) for port, frames in pairs]


def _like(given: Array, count: int, random: np.random.Generator) -> Array:
    """Each element is drawn from its own values in `given`."""
    shape = (count, *given.shape[1:])
    frames: Array = np.take_along_axis(given, random.integers(len(given), size=shape), 0)
    if (given != given[0]).any():
        return frames
    if given.dtype.kind == "f":  # A constant example would hide every mistake of timing.
        return frames + random.random(shape, np.float32)
    return random.integers(max(given.max(), 1), size=shape, endpoint=True).astype(given.dtype)
