"""Cutting long files of sound or video into examples, by labels that have a start and an end."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.intervals import Intervals, Stretches, tell_of_rest
from wingspan.data.kinds import AUDIO
from wingspan.data.media.footage import open_footage
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.sound import decode
from wingspan.data.table.cells import END, PATH, SINCE, START, UNTIL, ReadOptions, Table
from wingspan.errors import DataError, listing, warn

if TYPE_CHECKING:
    from wingspan.data.collection import Collection

_VIDEO_PIECE, _SOUND_PIECES = 2.0, (0.5, 2.0)  # The seconds of one example.


class _DecodedSound:
    """A file's sound, decoded once into a temporary file."""

    def __init__(self, path: Path) -> None:
        self.path, stretches = path, decode.gathered(decode.stretches(path, 0))
        if (first := next(stretches, None)) is None:
            raise ValueError("it has no samples")
        self.rate, converter = first.rate, decode.RateConverter(first.rate)
        with tempfile.TemporaryFile() as file:
            for stretch in chain([first], stretches):
                file.write(converter.push(stretch).tobytes())
            file.flush()
            self._samples = np.memmap(file, np.float32, "r")
        self.seconds = len(self._samples) / self.rate

    def cut(self, start: float, end: float) -> object:
        first = min(round(start * self.rate), len(self._samples) - 1)
        return self._samples[first : max(first + 1, round(end * self.rate))], self.rate


class _Reel:
    """A file's video. Excerpts that are asked for in order share one pass through it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_footage(path) as footage:
            self.rate, stream = footage.rate, footage.stream
            stamps = [p.pts for p in footage.container.demux(stream) if p.pts is not None]
            if not stamps:
                raise ValueError("its frames have no times")
            self.seconds = float((max(stamps) - min(stamps)) * stream.time_base) + 1 / self.rate
        self._rest: Iterator[tuple[float, Any]] = iter(())
        self._next: tuple[float, Any] | None = None
        self._reached = math.inf

    def cut(self, start: float, end: float) -> object:
        return Excerpt(self, start, end)

    def between(self, start: float, end: float) -> Iterator[tuple[float, Any]]:
        if start < self._reached:
            self._rest = self._frames()
            self._next = next(self._rest)
        self._reached, shown = end, None
        while self._next and self._next[0] < end - 1e-6:
            shown, self._next = self._next, next(self._rest, None)
            if shown[0] >= start - 1e-6:
                yield shown
        if shown is None or shown[0] < start - 1e-6:  # It lies between two frames.
            if not (nearest := shown or self._next):
                raise ValueError(f"it has no frame at {start:.1f} s")
            yield nearest

    def _frames(self) -> Iterator[tuple[float, Any]]:
        with open_footage(self.path) as footage:
            yield from footage.frames()


@dataclass(frozen=True)
class Excerpt:
    """A stretch of a video file."""

    reel: _Reel
    start: float
    end: float

    def frames(self) -> Iterator[tuple[float, Any]]:
        return self.reel.between(self.start, self.end)


class _Cutting(NamedTuple):
    file: int
    start: float
    end: float
    row: int = -1  # Of the labels, or -1 for time that has none.
    since: float = 0  # The ends of its label.
    until: float = 0


def cut_by_labels(
    found: "Collection",
    intervals: Intervals,
    unlabelled: str | None,
    target: str,
    options: ReadOptions,
) -> "Collection":
    """Return pieces of the files as the examples, with their labels in the column `target`."""
    source = intervals.table.source
    if len(found.files) < len(found.table):
        raise DataError("--labels cuts files of sound or video, and not arrays. Pass their paths.")
    if intervals.are_dates:
        raise DataError(f"{source} gives dates. Give the seconds from the start of each file.")
    if len(found.table) > 1 and not intervals.file:
        raise DataError(f"{source} needs a column `file`, since there are several files.")
    failures: dict[int, Exception] = {}
    opener = _DecodedSound if found.kind == AUDIO.name else _Reel
    media: list[_DecodedSound | _Reel] = list(attempt_each(opener, found.items, failures))
    found = without_unreadable(found, failures, options)
    members = intervals.of_recordings([[each.path.as_posix()] for each in media], {})
    intervals.tell_of_unused(members)
    if bare := [each.path.name for each, rows in zip(media, members, strict=True) if not len(rows)]:
        warn(f"{source} has no label for {listing(bare, 3)}.")

    stretches = [_within(intervals, *both) for both in zip(media, members, strict=True)]
    lengths = np.concatenate([each.ends - each.starts for each in stretches])
    if not len(lengths):
        raise DataError(f"{source} labels no time in {found.table.source}.")
    covered = min(1, round(lengths.sum() / sum(each.seconds for each in media), 3))
    tell_of_rest(covered, background := intervals.background(unlabelled, covered))
    usual = float(np.clip(math.ceil(2 * np.median(lengths)) / 2, *_SOUND_PIECES))
    length = intervals.piece or (usual if opener is _DecodedSound else _VIDEO_PIECE)
    pieces = [
        piece
        for i, (each, own) in enumerate(zip(media, stretches, strict=True))
        for piece in sorted(_pieces(i, own, each.seconds, length, bool(background)))
    ]
    items = np.fromiter((media[p.file].cut(p.start, p.end) for p in pieces), object, len(pieces))
    table = _table(found, intervals, pieces, target, background or "")
    return replace(found, table=table, items=items, labels=[target], linked={}, listing="")


def _within(intervals: Intervals, medium: _DecodedSound | _Reel, rows: Index) -> Stretches:
    """Return a file's intervals in seconds, as far as they lie within it."""
    second = medium.rate if intervals.are_counts else intervals.second or 1
    starts, ends = intervals.starts[rows] / second, intervals.ends[rows] / second
    if (late := starts >= medium.seconds).any():
        message = (
            f"{intervals.table.place(int(rows[late.argmax()]))} starts at {starts[late][0]:g} s, "
            f"but {medium.path.name} lasts {medium.seconds:.4g} s."
        )
        if late.mean() > 0.5:
            raise DataError(f"{message} Give seconds, or name the unit as in `start_ms`.")
        warn(f"{message} Such labels are left out.")
    inside = ~late & (ends > 0)
    starts, ends = starts[inside].clip(min=0), ends[inside].clip(max=medium.seconds)
    return intervals.stretches(rows[inside], starts, ends)


def _pieces(
    file: int, own: Stretches, seconds: float, length: float, has_background: bool
) -> Iterator[_Cutting]:
    """Yield the pieces of one file.

    Pieces have one length wherever there is room, so that their length says nothing of their class.
    A brief event gets some of the time around it, as it will have in the window of a stream.
    """
    free_from, free_to = np.append(0, own.ends), np.append(own.starts, seconds)
    for i, (start, end, row) in enumerate(zip(*(each.tolist() for each in own), strict=True)):
        if has_background and (spare := length - (end - start)) > 0:
            share = i * 0.618 % 1  # The golden ratio spreads the events' places evenly.
            first = max(free_from[i], min(start - share * spare, free_to[i + 1] - length))
            yield _Cutting(file, first, min(first + length, free_to[i + 1]), row, start, end)
        else:
            yield from (
                _Cutting(file, *ends, row, start, end) for ends in _tiles(start, end, length)
            )
        # A window that only grazes an event is background, or a stream would guess its class.
        graze = (0.1 + 0.25 * (i * 0.618 % 1)) * min(length, end - start)
        for first in (start + graze - length, end - graze) if has_background else ():
            if free_from[i] <= first <= free_to[i + 1] - length:
                yield _Cutting(file, first, first + length)
    for start, end in zip(free_from.tolist(), free_to.tolist(), strict=True):
        if has_background and end - start >= length / 2:
            yield from (_Cutting(file, *ends) for ends in _tiles(start, end, length))


def _tiles(start: float, end: float, length: float) -> list[tuple[float, float]]:
    count = max(1, math.floor((end - start) / length + 1e-6))
    starts: Floats = np.linspace(start, max(start, end - length), count)
    return [(first, min(first + length, end)) for first in starts.tolist()]


def _table(
    found: "Collection", intervals: Intervals, pieces: list[_Cutting], target: str, background: str
) -> Table:
    """Describe each piece by its file's columns, and by those that all its file's labels share."""
    file, starts, ends, rows, since, until = map(np.array, zip(*pieces, strict=True))
    table, first = found.table.take(file), np.full(len(found.table), -1)
    first[file[rows >= 0]] = rows[rows >= 0]
    columns = {}
    for name in intervals.others:
        codes, texts = intervals.table.levels(name)
        if (codes[rows] == codes[first[file]])[rows >= 0].all():
            cells = np.array([*(texts[code] for code in codes), ""], object)
            columns[name] = pa.array(cells[first[file]], pa.large_string())
    labels = pa.array(np.array([*intervals.labels, background], object)[rows], pa.large_string())
    times = {START: starts, END: ends, SINCE: since, UNTIL: until}
    paths = pa.array(map(str, found.files), pa.large_string()).take(file)
    columns |= {**table.columns, PATH: paths, target: labels}
    columns |= {name: pa.array(values, pa.float64()) for name, values in times.items()}
    numbers = np.arange(1, len(pieces) + 1)
    return replace(table, columns=columns, rows=numbers, categorical=table.categorical | {target})
