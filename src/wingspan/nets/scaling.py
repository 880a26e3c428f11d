"""These fixed layers turn a batch of the user's array into what a network takes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wingspan.errors import DataError, OptionError
from wingspan.features.quantile_bins import cut_points
from wingspan.nets.architectures.perceptron import Columns

FARTHEST = 1e6  # Clipping at this many robust scales keeps squares finite in single precision.
SOFT_LIMIT = 3.0

_MOST_BINNED = 128  # With more numbers than this, embeddings cost more than they give.
_MOST_CODES = 1_000_000


class Cast(nn.Module):
    """The user's own module gets the values as they are, in its own type."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)


class GridScaler(nn.Module):
    """This puts the channels of signals, images or volumes first, and standardises each."""

    def __init__(self, layout: str, mean: np.ndarray, scale: np.ndarray) -> None:
        super().__init__()
        self.layout, shape = layout, (-1, *[1] * len(layout.strip("N").replace("C", "")))
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32).reshape(shape))
        self.scale = nn.Buffer(torch.tensor(scale, dtype=torch.float32).reshape(shape))

    @classmethod
    def learn(cls, layout: str, sample: np.ndarray) -> Self:
        """Standardise each channel. A constant one becomes zero."""
        values = channels_first(torch.from_numpy(sample), layout).double().movedim(1, 0).flatten(1)
        varies = (values.amax(dim=1) > values.amin(dim=1)).numpy()
        spread = values.std(dim=1, correction=0).numpy()
        return cls(layout, values.mean(dim=1).numpy(), np.where(varies, spread, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (channels_first(x, self.layout).float() - self.mean) / self.scale


def channels_first(x: Tensor, layout: str) -> Tensor:
    return x.movedim(layout.index("C"), 1) if "C" in layout else x.unsqueeze(1)


def example_shape(layout: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Return one example's shape with its channels first."""
    return tuple(channels_first(torch.empty(0, *shape), layout).shape[1:])


class Resize(nn.Module):
    """This resamples by one matrix for each side, which every runtime computes alike."""

    def __init__(self, sides: Sequence[int], to: Sequence[int], mode: str = "bilinear") -> None:
        super().__init__()
        self.rank = 2 + len(sides)
        self.axes = [axis for axis, (a, b) in enumerate(zip(sides, to, strict=True), 2) if a != b]
        for axis in self.axes:
            old, new = sides[axis - 2], to[axis - 2]
            impulses = torch.eye(old)[None, None]
            matrix = functional.interpolate(impulses, (old, new), mode=mode, antialias=True)[0, 0]
            self.register_buffer(f"matrix{axis}", matrix, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        for axis, matrix in zip(self.axes, self.buffers(), strict=True):
            x = (x.transpose(axis, -1) @ matrix).transpose(axis, -1)
        return x


class TableScaler(nn.Module):
    """This encodes a table with missing values and category codes, as `Columns` describes.

    Numbers are centred on the median, divided by the interquartile range and softly clipped, so
    an outlier moves neither the other rows nor, by much, its own. A missing value becomes the
    median and raises a flag. Each category has one slot for missing and barely seen levels.
    """

    numbers: Tensor  # These columns of the row hold numbers.
    centre: Tensor
    inverse: Tensor  # It is one over the scale, or zero for a constant.
    gappy: Tensor  # These of the numbers had missing values. Saved weights fix the name.
    binned: Tensor  # These of the numbers also come as ramps.
    starts: Tensor  # Each ramp leaves 0 here. The shape is (binned, bins).
    steepness: Tensor
    categories: Tensor  # These columns of the row hold codes.
    counts: Tensor  # Each category has this many codes. This code itself stands for any other.
    offsets: Tensor  # Each category's codes start here in `slots`.
    slots: Tensor

    def __init__(self, buffers: dict[str, Tensor]) -> None:
        super().__init__()
        for name in TableScaler.__annotations__:
            self.register_buffer(name, buffers[name])

    @classmethod
    def learn(cls, sample: np.ndarray, categorical: Sequence[int]) -> Self:
        width = sample.shape[1]
        if not all(isinstance(j, int | np.integer) and 0 <= j < width for j in categorical):
            raise OptionError(f"categorical holds positions below {width}, not {categorical!r}.")
        sample = sample.astype(np.float64)
        categories = np.unique(np.array(categorical, np.int64))
        numbers = np.setdiff1d(np.arange(width), categories)
        arrays = {"numbers": numbers, "categories": categories}
        arrays |= _learn_numbers(sample[:, numbers]) | _learn_levels(sample, categories)
        return cls({name: torch.tensor(values) for name, values in arrays.items()})

    @property
    def columns(self) -> Columns:
        binned, bins = self.starts.shape
        slots = int(self.slots.max()) + 1 if len(self.slots) else 0
        plain = len(self.numbers) + len(self.gappy)
        return Columns(plain, binned, bins, len(self.categories), slots)

    def forward(self, x: Tensor) -> Tensor:
        x = x.double()
        raw = x.index_select(1, self.numbers)
        z = ((raw - self.centre) * self.inverse).nan_to_num().clamp(-FARTHEST, FARTHEST).float()
        parts = [z / (1 + (z / SOFT_LIMIT).square()).sqrt()]
        if len(self.gappy):
            parts.append(raw.index_select(1, self.gappy).isnan())
        if len(self.binned):
            ramps = (z.index_select(1, self.binned)[..., None] - self.starts) * self.steepness
            parts.append(ramps.clamp_(0, 1).flatten(1))
        if len(self.categories):
            codes = x.index_select(1, self.categories)
            known = torch.where((codes >= 0) & (codes < self.counts), codes, self.counts)
            parts.append(self.slots.take(known.long() + self.offsets))
        return torch.cat(parts, dim=1)


def _learn_numbers(table: np.ndarray) -> dict[str, np.ndarray]:
    bins = int(np.clip(len(table) // 300, 2, 48))
    span = np.nan_to_num(np.fmax.reduce(table) - np.fmin.reduce(table))
    values = _anonymised(table)
    places = np.outer([0.25, 0.5, 0.75], (~np.isnan(values[1:])).sum(axis=0))
    low, centre, high = np.take_along_axis(values, places.round().astype(np.intp), axis=0)
    # Where the quartiles meet, the range serves, rounded so that it gives no value away.
    scale = np.where(high > low, high - low, np.ldexp(0.25, np.frexp(span)[1]))
    centre, inverse = np.where(span, centre, 0), np.where(span, 1 / scale.clip(min=1e-300), 0)
    z = np.clip((values - centre) * inverse, -FARTHEST, FARTHEST).astype(np.float32)
    varied = np.flatnonzero((np.diff(z, axis=0) > 0).sum(axis=0) > 1)  # Two values need no ramp.
    varied = varied if len(varied) <= _MOST_BINNED else varied[:0]
    edges = [cut_points(z[~np.isnan(z[:, j]), j], bins) for j in varied]
    longest = max(map(len, edges), default=1) - 1
    starts, steepness = np.zeros((2, len(edges), longest), np.float32)
    for i, knots in enumerate(edges):
        starts[i, : len(knots) - 1] = knots[:-1]
        steepness[i, : len(knots) - 1] = 1 / np.maximum(np.diff(knots), 1 / FARTHEST)
    gappy = np.flatnonzero(np.isnan(table).any(axis=0))
    arrays = {"centre": centre, "inverse": inverse, "starts": starts, "steepness": steepness}
    return arrays | {"gappy": gappy, "binned": varied}


def _anonymised(table: np.ndarray) -> np.ndarray:
    """Sort each column, and leave no value in it that belongs to one row alone.

    The quantiles are saved with the model, and a row that is extreme in every column could be read
    back from them. So the extremes are dropped, and a value that is not repeated is averaged with
    the next. Missing values come last.
    """
    mean = np.nansum(table, axis=0) / (~np.isnan(table)).sum(axis=0).clip(min=1)
    ordered = np.pad(np.sort(table, axis=0), [(0, 3), (0, 0)], constant_values=np.nan)
    before, value, after, beyond = (ordered[i : i + len(table)] for i in range(4))
    values = np.where(value == before, value, value / 2 + after / 2)
    values[np.isnan(beyond)] = np.nan
    values[0] = np.where(np.isnan(values[0]), mean, values[0])  # The column has under four values.
    return values


def _learn_levels(table: np.ndarray, categories: np.ndarray) -> dict[str, np.ndarray]:
    tables, used = [], 0
    for j in categories:
        codes = table[~np.isnan(table[:, j]), j]
        if not np.all((codes >= 0) & (codes < _MOST_CODES) & (codes == np.floor(codes))):
            raise DataError(
                f"Column {j} is categorical, so it must hold NaN or whole codes from 0 to "
                f"{_MOST_CODES - 1:,}."
            )
        # Levels seen once share the slot for unknown ones, which trains that slot.
        common = np.append(np.bincount(codes.astype(np.intp)) > 1, False)
        tables.append(used + np.where(common, np.cumsum(common), 0))
        used += common.sum() + 1
    lengths = np.array([len(slots) for slots in tables], np.int64)
    slots = np.concatenate([[], *tables]).astype(np.float32)
    return {"counts": lengths - 1.0, "offsets": np.cumsum(lengths) - lengths, "slots": slots}
