"""Opening and decoding video through PyAV: files, standard input, cameras and URLs."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

log = logging.getLogger(__name__)

_CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}")}
_TIMEOUT = 15  # Seconds without data from a URL.


@dataclass(frozen=True)
class Footage:
    container: Any
    stream: Any

    @property
    def rate(self) -> float:
        return float(self.stream.average_rate or self.stream.guessed_rate or 25)

    def frames(self, lenient: bool = False) -> Iterator[tuple[float, Any]]:
        """Each frame with its time in seconds from the first. `lenient` goes on past damage."""
        origin, count, time = None, 0, 0.0
        for count, frame in enumerate(self._decoded(lenient), 1):
            stamp = (count - 1) / self.rate if frame.time is None else frame.time
            origin = stamp if origin is None else origin
            yield (time := stamp - origin), frame
        # An edit list may hide some frames, and sound may outlast them, but not by this much.
        promised = self.stream.frames or (self.container.duration or 0) / av.time_base * self.rate
        reached = count if self.stream.frames else 1.4 * (time * self.rate + 1)
        if not count or (reached < 0.75 * promised and not lenient):
            raise ValueError(f"it is cut short after {count} frames")

    def _decoded(self, lenient: bool) -> Iterator[Any]:
        for packet in self.container.demux(self.stream):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if not lenient:
                    raise
                log.warning("A damaged frame is skipped.")


@contextmanager
def open_footage(source: Path | str) -> Iterator[Footage]:
    """A `Path` is only ever a file. Text is `-`, a camera's number or device, or a URL.

    Raises ValueError or OSError where the source is not sound video.
    """
    try:
        with _open(source) as container:
            if not container.streams.video:
                raise ValueError("it holds no video")
            yield Footage(container, container.streams.video[0])
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from error


def _open(source: Path | str) -> Any:
    if isinstance(source, Path):
        # A file may be a playlist in disguise, and must not lead to the network.
        options = {"protocol_whitelist": "file"}
        return av.open(str(source.absolute()), options=options, metadata_errors="ignore")
    if source == "-":
        return av.open(sys.stdin.buffer, "r")
    if "://" in source:
        return av.open(source, timeout=_TIMEOUT)
    driver, pattern = _CAMERAS.get(sys.platform, ("dshow", "{}"))
    return av.open(pattern.format(source) if source.isdecimal() else source, format=driver)


def upright(frame: Any) -> np.ndarray:
    """The frame as RGB, turned as its metadata says."""
    return np.asarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


class Resampler:
    """Picks frames by their timestamps, for a model that takes `rate` of them a second."""

    def __init__(self, rate: float) -> None:
        self._rate, self._origin, self._latest, self._taken = rate, 0.0, math.inf, 0

    def advance(self, time: float) -> tuple[bool, int]:
        """Whether a new segment starts with the frame at `time`, and how often to take it."""
        restart = not -1 / self._rate <= time - self._latest <= max(1, 4 / self._rate)
        if restart:
            self._origin, self._taken = time, 0
        due = math.floor((time - self._origin) * self._rate + 0.1) + 1  # Timestamps are rounded.
        count, self._latest = max(0, due - self._taken), time
        self._taken += count
        return restart, count
