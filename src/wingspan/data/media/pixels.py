"""The schema of images and volumes: one size, set of channels and scale for every example."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from wingspan.arrays import Batch, Inputs
from wingspan.data.collection import Collection, collect, collect_new
from wingspan.data.examples import Brief, Examples, Request
from wingspan.data.media.decode import Side, check_size, conformed, load, probe
from wingspan.data.media.picture import Picture, Revision
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.schema import Learned, Preview, Schema
from wingspan.data.store import store
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.errors import counted

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

log = logging.getLogger(__name__)

_DIMS = {"image": 2, "volume": 3}
_MOST_CELLS = {"image": 256**2, "volume": 64**3}  # Larger examples are shrunk, by default.
_CHUNK = 64
_DEPTHS = (8, 10, 12, 14, 16)  # Sensors fill this many bits of a 16-bit file.


@dataclass(frozen=True)
class PixelSchema(Schema):
    shape: Annotated[Sequence[Side], Meta(min_length=3, max_length=4)]  # The channels come last.
    dtype: Literal["uint8", "float32"]
    range: tuple[float, float]  # The least and greatest values in training.
    targets: Sequence[str]
    divisor: Annotated[float, Meta(ge=1)] = 257  # This brings 16-bit values to the scale of bytes.
    revision: Revision = 1
    kind: Literal["image", "volume"] = field(default="image", kw_only=True)

    def __post_init__(self) -> None:
        check_size(self.shape)

    @classmethod
    def learn(cls, found: Collection, brief: Brief) -> Learned:
        schema, found, x = _learn(found, brief.targets, brief.size, brief.reading)
        return Learned(schema, Examples({"x": x}, found.table, brief.notation), brief.roles)

    def add_inputs(self, draft: "Draft") -> dict[str, str]:
        from wingspan.data.media.export import add_pixels

        return {"x": add_pixels(draft, self)}

    def preview(self, x: Batch, row: int) -> Preview:
        pixels = x[row]
        if self.kind == "image":
            return Preview([pixels])
        slices = [pixels.take(side // 2, axis) for axis, side in enumerate(pixels.shape[:3])]
        return Preview(slices, caption="Each picture is three slices through the middle.")

    def describe(self) -> list[tuple[str, str]]:
        size = " x ".join(map(str, self.shape[:-1]))
        use = f"{size}, {counted(self.shape[-1], 'channel')}, {self.dtype}"
        return [(self.kind, use), *((name, "target") for name in self.targets)]

    def blank(self) -> Inputs:
        return {"x": np.zeros((1, *self.shape), self.dtype)}

    def read(self, data: Any, request: Request) -> Iterator[Examples]:
        if isinstance(data, str | Path) and Path(data).suffix.lower() == ".npy":
            items = collect(data, self.kind, request.options, Expected(self.targets)).items
            data = [data] if self._is_one(items) else data
        elif isinstance(data, np.ndarray) and self._is_one(data):
            data = data[None]
        found = collect_new(data, self.kind, request, Expected(self.targets))
        found, x = self.load(found, request.options)
        yield Examples({"x": x}, found.labelled_as(self.targets), Notation(request.options))

    def load(self, found: Collection, options: ReadOptions) -> tuple[Collection, Any]:
        """Decode the readable examples. All others are listed before anything is returned."""
        failures: dict[int, Exception] = {}
        decoded = attempt_each(self._decode, found.items, failures)
        x = store(decoded, len(found.table), tuple(self.shape), self.dtype)
        return without_unreadable(found, failures, options), x

    def _decode(self, item: Any) -> np.ndarray:
        picture = load(item, tuple(self.shape), self.revision)
        array = conformed(picture, tuple(self.shape), self.divisor)
        if picture.values.dtype != np.uint8 or self.dtype != "uint8":
            self._check_range(picture, array)
        is_rounded = self.dtype == "uint8" and array.dtype != np.uint8
        return array.round().clip(0, 255) if is_rounded else array

    def _check_range(self, picture: Picture, array: np.ndarray) -> None:
        """Refuse values on another scale than in training. `array` is what the model would get."""
        (low, high), source = self.range, picture.values
        peak = max(float(source.max()), -float(source.min()))
        if source.dtype.kind == "f":  # The usual slip is 0 to 1 for 0 to 255, or the reverse.
            is_too_small = high > 100 and 0 < peak <= 1
        elif source.dtype == np.uint16 and self.kind == "image" and self.dtype == "uint8":
            is_too_small = not picture.white and 0 < peak < 2**12  # It would be nearly black.
        else:
            is_too_small = high > 1000 and source.dtype == np.uint8
        reach = 1 if self.dtype == "uint8" else 30 * (high - low)
        if is_too_small or array.min() < low - reach or array.max() > high + reach:
            trained = f"from {low:.3g} to {high:.3g}" if math.isfinite(low) else "up to 255"
            raise ValueError(
                f"its values run from {source.min():.4g} to {source.max():.4g}, but in training "
                f"{trained}; scale it as the training data were"
            )

    def _is_one(self, array: Any) -> bool:
        """Say whether an array is one example rather than a batch."""
        dims, shape = len(self.shape) - 1, array.shape
        channels = shape[-1] <= max(4, self.shape[-1]) or shape[0] == self.shape[-1] > 1
        return bool(len(shape) == dims or (len(shape) == dims + 1 and channels))


def _learn(
    found: Collection, targets: Sequence[str], side: int | None, options: ReadOptions
) -> tuple[PixelSchema, Collection, Any]:
    """Return the schema, the readable examples and their array. `side` is the longest side."""
    kind: Literal["image", "volume"] = "image" if found.kind == "image" else "volume"
    dims, failures = _DIMS[kind], dict[int, Exception]()
    items = found.items if found.items.dtype == object else found.items[:1]
    headers = list(attempt_each(lambda item: probe(item, dims), items, failures))
    if not headers:
        without_unreadable(found, failures, replace(options, skip_unreadable=False))
    size = np.median([header.shape[:-1] for header in headers], axis=0)
    shrink = min(1, (_MOST_CELLS[found.kind] / size.prod()) ** (1 / dims))
    size = np.maximum(1, np.round(size * (side / size.max() if side else shrink))).astype(int)
    shape = (*size.tolist(), max(header.shape[-1] for header in headers))
    if all(header.is_bytes for header in headers):
        schema = PixelSchema(shape, "uint8", (0, 255), targets, revision=2, kind=kind)
        return schema, *schema.load(found, options)
    divisor, high = 1.0, 0
    if any(header.is_bytes for header in headers) and kind == "image":
        readable = items[np.setdiff1d(np.arange(len(items)), list(failures))]
        deep = readable[[not header.is_bytes for header in headers]]
        divisor, high = _divisor(deep, shape), 255
    schema = PixelSchema(shape, "float32", (-math.inf, high), targets, divisor, 2, kind=kind)
    found, x = schema.load(found, options)
    chunks = (x[start : start + _CHUNK] for start in range(0, len(x), _CHUNK))
    ends = np.array([(chunk.min(), chunk.max()) for chunk in chunks])
    return replace(schema, range=(float(ends.min()), float(ends.max()))), found, x


def _divisor(deep: np.ndarray, shape: tuple[int, ...]) -> float:
    """Return what brings the 16-bit images among 8-bit ones to 255, given the bits they fill."""

    def peak(item: Any) -> int:
        values, white = load(item, shape)
        return int(values.max()) if values.dtype == np.uint16 and not white else 0

    greatest = max(attempt_each(peak, deep, {}), default=0)
    bits = next(bits for bits in _DEPTHS if greatest < 2**bits) if greatest else 16
    if bits < 16:
        log.info(f"The 16-bit images reach only {greatest:,}, so they are read as {bits}-bit data.")
    return float((2**bits - 1) / 255)
