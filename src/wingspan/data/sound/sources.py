"""Sound as it arrives from a file, a URL, a pipe or a microphone."""

import io
import math
import os
import platform
import sys
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from wingspan.data.media.footage import ANY_TAGS, open_media
from wingspan.data.sound import decode

_MICROPHONES = {"linux": ("alsa", "{}", "default"), "darwin": ("avfoundation", ":{}", "default")}
_ALSA_FOLDERS = {
    "ALSA_CONFIG_DIR": ["share/alsa"],
    "ALSA_PLUGIN_DIR": [f"lib/{platform.machine()}*/alsa-lib", "lib64/alsa-lib", "lib/alsa-lib"],
}
_AT_ONCE = {"probesize": "32", "max_probe_packets": "1"}  # FFmpeg would study seconds of it first.
_HEADER_BYTES = 36
_DEPTHS = {1: "u1", 2: "<i2", 4: "<i4"}  # By the bytes of a sample.
_READS_A_SECOND = 50


def listen(source: Path | str) -> Iterator[decode.Stretch]:
    """Follow a `Path`, `-`, a URL, or `mic` with any `:DEVICE`."""
    if isinstance(source, Path) and source.is_file():
        yield from decode.gathered(decode.sound_track(partial(decode.open_file, source)))
    elif isinstance(source, Path):  # It is a named pipe.
        with source.open("rb") as stream:
            yield from _piped(stream)
    elif source == "-":
        yield from _piped(sys.stdin.buffer)
    else:
        opener = open_media if "://" in source else _open_microphone
        yield from decode.sound_track(partial(opener, source))


def _open_microphone(source: str) -> Any:
    driver, pattern, default = _MICROPHONES.get(sys.platform, ("dshow", "audio={}", ""))
    if driver not in av.formats_available:
        raise ValueError(f"this build of PyAV lacks {driver}; pipe a recorder's WAV output to -")
    if not (device := source.removeprefix("mic").removeprefix(":") or default):
        raise ValueError("the microphone must be named, as in mic:NAME")
    is_card = driver == "alsa" and device.isdecimal()
    try:
        with _system_alsa():
            return av.open(f"plughw:{device}" if is_card else pattern.format(device), format=driver)
    except av.FFmpegError as error:
        raise ValueError(
            f"{driver} cannot open the microphone {device!r}; name another as in mic:NAME, or "
            "pipe a recorder's WAV output to -"
        ) from error


@contextmanager
def _system_alsa() -> Iterator[None]:
    """Point ALSA to the system's files. PyAV's copy of it looks where it was built."""
    added = {}
    for name, patterns in _ALSA_FOLDERS.items():
        folders = (folder for pattern in patterns for folder in Path("/usr").glob(pattern))
        if name not in os.environ and (folder := next(folders, None)):
            added[name] = str(folder)
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


class _Trickle(io.RawIOBase):
    """Gives bytes that were already read, and then a stream's own as soon as any arrive."""

    def __init__(self, first: bytes, stream: Any) -> None:
        self._first, self._stream = io.BytesIO(first), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._first.readinto(buffer) or int(self._stream.readinto1(buffer))


def _piped(stream: Any) -> Iterator[decode.Stretch]:
    """FFmpeg waits for 64 kB of a WAV stream, which is seconds of sound, so plain PCM avoids it."""
    if not (header := stream.read(_HEADER_BYTES)):
        raise ValueError("it is empty")
    pipe = _Trickle(header, stream)
    is_pcm = header[:4] == b"RIFF" and header[8:16] == b"WAVEfmt " and header[20:22] == b"\1\0"
    if is_pcm and header[4:8] != bytes(4) and header[-2] // 8 in _DEPTHS:
        return _plain_wav(io.BufferedReader(pipe))
    opener = partial(av.open, pipe, "r", options=_AT_ONCE, **ANY_TAGS)
    return decode.sound_track(opener)


def _plain_wav(stream: Any) -> Iterator[decode.Stretch]:
    try:
        with wave.open(stream) as wav:
            channels, width, rate, count, *_ = wav.getparams()
    except (EOFError, RuntimeError, wave.Error) as error:
        raise ValueError("its WAV header is damaged") from error
    # A recorder cannot know the length, and writes none or the greatest that it can.
    size = channels * width
    left = count if 0 < count * size < 2**31 - 2**16 else math.inf
    while len(block := stream.read(size * int(min(left, 1 + rate // _READS_A_SECOND)))) >= size:
        values = np.frombuffer(block, _DEPTHS[width], len(block) // size * channels)
        left -= len(values) // channels
        yield decode.Stretch.of(values.reshape(-1, channels).T, rate)
