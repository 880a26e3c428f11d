"""Cutting an example into the parts that are given effects: columns, regions, or stretches."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wingspan.arrays import Batch, Index
from wingspan.data.schema import Schema
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.clips import Sounds
from wingspan.explain import spectra

# The number of parts sets the cost, and each costs a network several predictions.
_REGIONS = {2: 49, 3: 64}  # Of an image, and of a volume.
_CLIP_STRETCHES, _FRAME_REGIONS = 4, 9
_RECORDING_STRETCHES, _RECORDING_PARTS = 8, 48

AsInput = Callable[[np.ndarray], Batch]  # From stacked copies of an example to a model's `x`.


@dataclass(frozen=True)
class Parts:
    """One example, and the part that each of its values belongs to."""

    values: np.ndarray
    owners: Index  # This broadcasts to the shape of `values`.
    names: Sequence[str]
    as_input: AsInput
    is_sound: bool = False  # If so, the values are its spectrum, and zeros are silence.


@dataclass(frozen=True)
class Lookback:
    """How a temporal model's answer depends on the past."""

    frames: int  # How far back it looks.
    stride: int  # The frames from one answer to the next.


def cut(schema: Schema, x: Batch, row: int, lookback: Lookback | None) -> Parts:
    (values, as_input), columns = example(x, row, lookback), schema.input_columns
    names = [column.name for column in columns]
    if isinstance(x, Sounds):
        return Parts(values, spectra.cells(len(values), x.rate), spectra.NAMES, as_input, True)
    if lookback:
        layout = _channels(values.shape, names) if names else _clip_regions(values.shape)
    elif columns:
        layout = schema.owners, names
    else:
        sides = values.shape[:-1]
        layout = _grid(sides, _counts(sides, _REGIONS[len(sides)]), "zyx"[-len(sides) :])
    return Parts(values, *layout, as_input)


def example(x: Batch, row: int, lookback: Lookback | None) -> tuple[np.ndarray, AsInput]:
    """Return the values that an example's answer rests on, and a way to run copies of them."""
    if lookback and isinstance(x, Timeline):
        return _stretch(x, row, lookback)
    if isinstance(x, Sounds):
        return spectra.spectrum(x.sound(row), x.rate)
    return x[row], np.asarray


def _channels(shape: Sequence[int], names: Sequence[str]) -> tuple[Index, list[str]]:
    count = int(np.clip(_RECORDING_PARTS // len(names), 1, _RECORDING_STRETCHES))
    stretch, stretches = _grid(shape[:1], [count], "t")
    owners = stretch + count * np.arange(len(names))
    return owners, [f"{name}_{when}" for name in names for when in stretches]


def _clip_regions(shape: Sequence[int]) -> tuple[Index, list[str]]:
    return _grid(shape[:3], [_CLIP_STRETCHES, *_counts(shape[1:3], _FRAME_REGIONS)], "tyx")


def _counts(sides: Sequence[int], regions: int) -> list[int]:
    """Return how many times to cut each side, for about that many square regions.

    >>> _counts([28, 28], 49), _counts([40, 160], 36), _counts([1, 500], 49)
    ([7, 7], [3, 12], [1, 49])
    """
    scale = (regions / math.prod(sides)) ** (1 / len(sides))
    return [max(1, min(round(side * scale), side, regions)) for side in sides]


def _grid(sides: Sequence[int], counts: Sequence[int], axes: str) -> tuple[Index, list[str]]:
    """Return each position's region, with a last axis for channels, and the regions' names."""
    steps = [np.arange(side) * count // side for side, count in zip(sides, counts, strict=True)]
    owners = np.asarray(np.ravel_multi_index(np.ix_(*steps), tuple(counts)))
    labels = [[f"{axis}{i + 1}" for i in range(n)] for axis, n in zip(axes, counts, strict=True)]
    return owners[..., None], list(map("_".join, itertools.product(*labels)))


def _stretch(x: Timeline, row: int, lookback: Lookback) -> tuple[np.ndarray, AsInput]:
    first, stop = int(x.first[row]), int(x.last[row]) + 1
    origin = int(x.starts[np.searchsorted(x.starts, first, side="right") - 1])
    # Answers must fall due on the same frames as in the whole recording.
    latest = origin + (first - origin) // lookback.stride * lookback.stride
    begin = max(
        origin, latest - math.ceil((lookback.frames - 1) / lookback.stride) * lookback.stride
    )
    starts = np.append(begin, x.starts[(x.starts > begin) & (x.starts < stop)])

    def as_input(copies: np.ndarray) -> Batch:
        shifts = (stop - begin) * np.arange(len(copies)) - begin
        return replace(
            x,
            frames=np.concatenate(copies),
            starts=np.add.outer(shifts, starts).ravel(),
            first=shifts + first,
            last=shifts + stop - 1,
            shown=None if x.shown is None else np.tile(x.shown[begin:stop], len(copies)),
        )

    return np.asarray(x.frames[begin:stop]), as_input
