"""Turning files, encoded bytes and arrays into one channel of samples at a model's rate.

Whatever cannot be used raises ValueError or OSError, with the reason.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from wingspan.data.media.footage import ANY_TAGS, SELF_CONTAINED, open_media
from wingspan.data.sound.clips import Samples
from wingspan.errors import warn

LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
MOST_CHANNELS = 8  # An array's axis of channels is told from that of samples by its length.

_LOUDEST = 64  # Floats may pass 1 a little. Far beyond, they are whole numbers in disguise.
_LEAST_INTACT = 0.75
_PIECE = 2**16  # A long array is resampled in pieces of this many samples.


class Stretch(NamedTuple):
    """Some samples at their source's own rate."""

    samples: Samples
    rate: int

    @classmethod
    def of(cls, values: np.ndarray, rate: object) -> "Stretch":
        """Check and average values of the shape (channels, samples)."""
        return cls(_mono(values), _checked_rate(rate))


class RateConverter:
    """Resamples a sound that comes in stretches. How it is cut up does not change the result."""

    def __init__(self, rate: int) -> None:
        self._rate, self._source_rate = rate, rate
        self._resampler: av.AudioResampler | None = None

    def push(self, stretch: Stretch) -> Samples:
        parts = [self.flush()] if stretch.rate != self._source_rate else []
        self._source_rate = stretch.rate
        if stretch.rate == self._rate or not len(stretch.samples):
            return np.concatenate([*parts, stretch.samples])
        self._resampler = self._resampler or av.AudioResampler("flt", "mono", self._rate)
        frame = av.AudioFrame.from_ndarray(stretch.samples[None].copy(), "flt", "mono")
        frame.sample_rate = stretch.rate
        return np.concatenate([*parts, _joined(self._resampler.resample(frame))])

    def flush(self) -> Samples:
        """Return the few samples that the filter still holds at the end of a sound."""
        resampler, self._resampler = self._resampler, None
        return _joined(resampler.resample(None) if resampler else [])


def _joined(frames: list[av.AudioFrame]) -> Samples:
    return np.concatenate([np.empty(0, np.float32), *(frame.to_ndarray()[0] for frame in frames)])


def load_sound(item: object, rate: int, array_rate: int, most: int) -> Samples:
    """Return a sound's samples at `rate`. Decoding ends soon after there are more than `most`."""
    converter, parts, count, is_empty = RateConverter(rate), [], 0, True
    for stretch in gathered(stretches(item, array_rate)):
        parts.append(converter.push(stretch))
        count, is_empty = count + len(parts[-1]), False
        if count > most:
            break
    if is_empty:
        raise ValueError("it has no samples")
    return np.concatenate([*parts, converter.flush()])


def stretches(item: object, array_rate: int) -> Iterator[Stretch]:
    """Decode a `Path`, bytes or an array. An array that comes without a rate has `array_rate`."""
    if isinstance(item, Path | bytes | bytearray):
        yield from sound_track(partial(open_file, item if isinstance(item, Path) else bytes(item)))
        return
    samples, rate = from_array(item, array_rate)
    for start in range(0, len(samples), _PIECE):
        yield Stretch(samples[start : start + _PIECE], rate)


def gathered(given: Iterator[Stretch]) -> Iterator[Stretch]:
    """Join a codec's short frames, since each call of the resampler has a cost of its own."""
    held, count, rate = list[Samples](), 0, 0
    for stretch in given:
        if held and (stretch.rate != rate or count >= _PIECE):
            yield Stretch(np.concatenate(held), rate)
            held, count = [], 0
        held.append(stretch.samples)
        count, rate = count + len(stretch.samples), stretch.rate
    if count:
        yield Stretch(np.concatenate(held), rate)


def open_file(source: Path | bytes) -> Any:
    """Open a file, or the bytes of one."""
    if isinstance(source, bytes):
        options = {"format_whitelist": SELF_CONTAINED, "protocol_whitelist": "none"}
        return av.open(io.BytesIO(source), "r", options=options, **ANY_TAGS)
    if source.is_file() and not source.stat().st_size:
        raise ValueError("it is empty")
    return open_media(source)


def sound_track(open_container: Callable[[], Any]) -> Iterator[Stretch]:
    """Yield the first sound track, with its channels averaged."""
    try:
        with open_container() as container:
            if not container.streams.audio:
                raise ValueError("it holds no sound")
            yield from _decoded(container)
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from error


def _decoded(container: Any) -> Iterator[Stretch]:
    """Go on past a damaged frame, as a player does, unless much of the sound is lost."""
    seconds, is_damaged = 0.0, False
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, is_damaged = [], True
        for frame in frames:
            yield (stretch := Stretch.of(_by_channel(frame), frame.sample_rate))
            seconds += len(stretch.samples) / stretch.rate
    if is_damaged and seconds <= _LEAST_INTACT * (container.duration or 0) / av.time_base:
        raise ValueError(f"it is damaged or cut short, and only {seconds:.3g} s can be decoded")
    if is_damaged:
        warn("Some damaged frames of sound were skipped.")


def _by_channel(frame: av.AudioFrame) -> np.ndarray:
    """Return a frame's values in the shape (channels, samples)."""
    channels = frame.layout.nb_channels
    if frame.format.is_planar and channels >= 8:  # PyAV misreads so many planes.
        packed = av.AudioResampler(frame.format.packed.name)
        [frame] = packed.resample(frame)
    values: np.ndarray = frame.to_ndarray()
    return values if frame.format.is_planar else values.reshape(-1, channels).T


def split_rate(item: object) -> tuple[object, object | None]:
    """Return the samples and any rate of a pair in either order, or of a Hugging Face record."""
    if isinstance(item, Mapping):
        if "array" not in item:
            raise ValueError("a sound in a dict needs the keys 'array' and 'sampling_rate'")
        return item["array"], item.get("sampling_rate")
    if isinstance(item, tuple | list) and len(item) == 2:
        first, second = (isinstance(each, Real) for each in item)
        if first != second:
            return (item[1], item[0]) if first else (item[0], item[1])
    return item, None


def from_array(item: object, array_rate: int) -> Stretch:
    samples, rate = split_rate(item)
    values = np.asarray(samples)
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2):
        raise ValueError("a sound is an array of samples, or of samples by channels")
    if values.ndim == 2 and min(values.shape) > MOST_CHANNELS:
        raise ValueError(f"its shape {values.shape} has more than {MOST_CHANNELS} channels")
    if values.dtype == np.int64:  # Python's whole numbers have no depth, and 16 bits are usual.
        values = values / 2**15
    is_last = values.ndim == 2 and values.shape[1] <= values.shape[0]
    planes = np.atleast_2d(values.T if is_last else values) if values.size else np.empty((1, 0))
    return Stretch.of(planes, array_rate if rate is None else rate)


def _mono(values: np.ndarray) -> Samples:
    """Average the first axis, and bring whole numbers to the scale from -1 to 1."""
    with np.errstate(over="ignore", invalid="ignore"):
        mono: Samples = values.mean(axis=0, dtype=np.float32)
    if values.dtype.kind in "iu":
        return mono / np.float32(2 ** (8 * values.itemsize - 1)) - (values.dtype.kind == "u")
    if not (peak := np.abs(mono).max(initial=0)) <= _LOUDEST:
        raise ValueError(
            f"its samples reach {peak:,.0f}; scale them to lie between -1 and 1"
            if np.isfinite(peak)
            else "it holds NaN or infinity"
        )
    return mono


def _checked_rate(rate: object) -> int:
    if not (isinstance(rate, Real) and LOWEST_RATE <= float(rate) <= HIGHEST_RATE):
        raise ValueError(f"its rate of {rate} is not from {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz")
    return round(float(rate))
