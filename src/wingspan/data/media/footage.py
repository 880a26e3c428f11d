"""Opening and decoding video through PyAV: files, standard input, cameras and URLs."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from wingspan.data.kinds import kind_of_file
from wingspan.errors import warn

_CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}")}
# These formats hold their own data, unlike playlists, which name other files.
SELF_CONTAINED = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dv,eac3,flac,flv,gif,h263,h264,hevc,ivf,m4v,matroska,"
    "mjpeg,mov,mp3,mpeg,mpegts,mpegvideo,mxf,nistsphere,nut,obu,ogg,rm,voc,w64,wav,wv,yuv4mpegpipe"
)
# Before version 19, PyAV has to be told to open a file whose tags are not UTF-8.
ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_TIMEOUT = 15  # A URL is given up after this many seconds without data.


@dataclass(frozen=True)
class Footage:
    container: Any
    stream: Any

    @property
    def rate(self) -> float:
        return float(self.stream.average_rate or self.stream.guessed_rate or 25)

    def frames(self, lenient: bool = False) -> Iterator[tuple[float, Any]]:
        """Yield each frame with its seconds from the first. `lenient` goes on past damage."""
        origin, count, packets, end = None, 0, 0, 0.0
        for packet in self.container.demux(self.stream):
            packets += bool(packet.size)
            for frame in _decoded(packet, lenient):
                stamp = count / self.rate if frame.time is None else frame.time
                origin = stamp if origin is None else origin
                count, shown_for = count + 1, float((packet.duration or 0) * self.stream.time_base)
                end = stamp - origin + max(shown_for, 1 / self.rate)
                yield stamp - origin, frame
        if not count or (self._is_cut_short(packets, end) and not lenient):
            raise ValueError(f"it is cut short after {count} frames")

    def _is_cut_short(self, packets: int, seconds: float) -> bool:
        """Say whether the file has far less video than it declares."""
        declared = (self.stream.duration or 0) * self.stream.time_base
        if not self.stream.frames:  # Sound may outlast the frames, but not by this much.
            declared = declared or (self.container.duration or 0) / av.time_base
            return bool(seconds < 0.54 * declared)
        # The declared frames include those that an edit list hides, and in AVI those of pauses.
        if self.container.format.name == "avi":
            declared = self.stream.frames * self.stream.time_base
        return bool(packets < 0.75 * self.stream.frames and seconds < 0.75 * declared)


def _decoded(packet: Any, lenient: bool) -> list[Any]:
    try:
        return list(packet.decode())
    except av.InvalidDataError:
        if not lenient:
            raise
        warn("A damaged frame is skipped.")
        return []


@contextmanager
def open_footage(source: Path | str) -> Iterator[Footage]:
    """Open a `Path` as a file, and text as `-`, a camera's number or device, or a URL.

    Raises ValueError or OSError where the source is damaged or is not video.
    """
    try:
        with open_media(source) as container:
            if not container.streams.video:
                raise ValueError("it holds no video")
            yield Footage(container, container.streams.video[0])
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from error


def open_media(source: Path | str) -> Any:
    """Open a file, standard input, a URL, or else a camera."""
    if isinstance(source, Path):
        # A file may be a playlist in disguise, and must not lead to the network.
        options = {"protocol_whitelist": "file"}
        if kind_of_file(source.name) in ("audio", "video"):  # Nor may it lead to other files.
            options["format_whitelist"] = SELF_CONTAINED
        return av.open(str(source.absolute()), options=options, **ANY_TAGS)
    if source == "-":
        return av.open(sys.stdin.buffer, "r")
    if "://" in source:
        return av.open(source, timeout=_TIMEOUT)
    driver, pattern = _CAMERAS.get(sys.platform, ("dshow", "{}"))
    return av.open(pattern.format(source) if source.isdecimal() else source, format=driver)


def upright(frame: Any) -> np.ndarray:
    """Return the frame as RGB, turned and mirrored as a player would show it."""
    pixels: np.ndarray = frame.to_ndarray(format="rgb24")
    if (display := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # A player shows the pixel (x, y) at (xx x + yx y, xy x + yy y).
    xx, xy, _, yx, yy = np.frombuffer(bytes(display), np.int32)[:5].tolist()
    if abs(xy) > abs(xx):
        pixels, xx, yy = pixels.swapaxes(0, 1), yx, xy
    return pixels[:: -1 if yy < 0 else 1, :: -1 if xx < 0 else 1]


class Resampler:
    """Picks frames by their timestamps, for a model that takes `rate` of them a second."""

    def __init__(self, rate: float) -> None:
        self._rate, self._origin, self._latest, self._taken = rate, 0.0, math.inf, 0

    def advance(self, time: float) -> tuple[bool, int]:
        """Return whether a segment starts with the frame at `time`, and how often to take it."""
        restart = not -1 / self._rate <= time - self._latest <= max(1, 4 / self._rate)
        if restart:
            self._origin, self._taken = time, 0
        due = math.floor((time - self._origin) * self._rate + 0.1) + 1  # Timestamps are rounded.
        count, self._latest = max(0, due - self._taken), time
        self._taken += count
        return restart, count


class FramePicker:
    """Gives the frames that a model takes as each frame of a source comes."""

    def __init__(self, rate: float, holds_frames: bool) -> None:
        self._resampler, self._holds_frames = Resampler(rate), holds_frames
        self._previous: Callable[[], np.ndarray] | None = None

    def pick(self, time: float, pixels: Callable[[], np.ndarray]) -> tuple[bool, list[np.ndarray]]:
        """Return whether a segment starts here, and the frames. `pixels` is called if need be."""
        restart, count = self._resampler.advance(time)
        previous, self._previous = self._previous, pixels
        if count > 1 and previous and self._holds_frames:  # That frame showed during the pause.
            return restart, [previous()] * (count - 1) + [pixels()]
        return restart, [pixels()] * count if count else []
