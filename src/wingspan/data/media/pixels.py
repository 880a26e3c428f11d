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
from wingspan.data.media.framing import Framing, border, centred, choose_grid, resampled, within
from wingspan.data.media.patients import with_patients
from wingspan.data.media.picture import Picture, Revision
from wingspan.data.media.unreadable import attempt_each, without_unreadable
from wingspan.data.schema import Learned, Preview, Schema
from wingspan.data.store import store
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.errors import collected_warnings, counted, warn

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

log = logging.getLogger(__name__)

_DIMS = {"image": 2, "volume": 3}
_CHUNK_CELLS = 2**24
_BORDERS = 9  # The colour around an example is learned from the borders of this many.
_CUT = 1.1  # The user is told of a scan that is this many times the field of view.
_DEPTHS = (8, 10, 12, 14, 16)  # Sensors fill this many bits of a 16-bit file.

Spacing = Sequence[Annotated[float, Meta(gt=0)]]  # The millimetres between cells, along each side.


@dataclass(frozen=True)
class PixelSchema(Schema):
    shape: Annotated[Sequence[Side], Meta(min_length=3, max_length=4)]  # The channels come last.
    dtype: Literal["uint8", "float32"]
    range: tuple[float, float]  # The least and greatest values in training.
    targets: Sequence[str]
    divisor: Annotated[float, Meta(ge=1)] = 257  # This brings 16-bit values to the scale of bytes.
    revision: Revision = 1
    fill: Sequence[float] | None = (
        None  # The colour around an example. Without it, one is stretched.
    )
    spacing: Spacing | None = None  # Scans are resampled to it, around their middle.
    usual_spacing: Spacing | None = None  # This is assumed of an example that states none.
    kind: Literal["image", "volume"] = field(default="image", kw_only=True)

    def __post_init__(self) -> None:
        check_size(self.shape)
        spacings = {len(each or ()) for each in (self.spacing, self.usual_spacing)}
        if spacings != {len(self.shape) - 1 if self.framing == "physical" else 0} or (
            self.fill is not None and len(self.fill) != self.shape[-1]
        ):
            raise ValueError("its spacing or its fill does not match its shape")

    @property
    def framing(self) -> Framing:
        return "stretched" if self.fill is None else "physical" if self.spacing else "within"

    @property
    def batch_rows(self) -> int:
        return max(1, min(super().batch_rows, 2**22 // math.prod(self.shape[:-1])))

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
        size += f" at {millimetres(self.spacing)}" if self.spacing else ""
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
        found, x = self.load(with_patients(found), request.options)
        yield Examples({"x": x}, found.labelled_as(self.targets), Notation(request.options))

    def load(self, found: Collection, options: ReadOptions) -> tuple[Collection, Any]:
        """Decode the readable examples. All others are listed before anything is returned."""
        failures: dict[int, Exception] = {}
        decoded = attempt_each(self._decode, found.items, failures)
        x = store(decoded, len(found.table), tuple(self.shape), self.dtype)
        return without_unreadable(found, failures, options), x

    def _decode(self, item: Any) -> np.ndarray:
        picture = load(item, tuple(self.shape), self.revision, self.framing)
        array = self._framed(picture)
        if picture.values.dtype != np.uint8 or self.dtype != "uint8":
            self._check_range(picture, array)
        is_rounded = self.dtype == "uint8" and array.dtype != np.uint8
        return array.round().clip(0, 255) if is_rounded else array

    def _framed(self, picture: Picture) -> np.ndarray:
        (*grid, channels), sides = self.shape, picture.values.shape[:-1]
        if self.fill is None:
            return conformed(picture, tuple(self.shape), self.divisor)
        if not (self.spacing and self.usual_spacing):
            inner = conformed(picture, (*within(sides, grid), channels), self.divisor)
            return centred(inner, grid, self.fill)
        if not picture.spacing:
            usual = millimetres(self.usual_spacing)
            warn(f"Some {self.noun}s state no spacing, and are taken to have the usual {usual}.")
        steps = np.divide(self.spacing, picture.spacing or self.usual_spacing)
        if (sides > _CUT * steps * grid).any():
            view = millimetres(np.multiply(self.spacing, grid).tolist())
            warn(f"Some {self.noun}s are cut to the field of view, which is their middle {view}.")
        whole = conformed(picture, (*sides, channels), self.divisor)
        return resampled(whole, grid, steps.tolist(), self.fill)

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


def millimetres(lengths: Sequence[float]) -> str:
    return " x ".join(f"{each:.4g}" for each in lengths) + " mm"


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
    sides, spacing, usual = choose_grid(headers, side)
    shape = (*sides, max(header.shape[-1] for header in headers))
    readable = items[np.setdiff1d(np.arange(len(items)), list(failures))] if failures else items
    schema = PixelSchema(shape, "uint8", (0, 255), targets, revision=2, kind=kind)
    if not all(header.is_bytes for header in headers):
        divisor, high = 1.0, 0
        if any(header.is_bytes for header in headers) and kind == "image":
            deep = readable[[not header.is_bytes for header in headers]]
            divisor, high = _divisor(deep, shape), 255
        schema = replace(schema, dtype="float32", range=(-math.inf, high), divisor=divisor)
    fill = _usual_border(schema, found.items)
    schema = replace(schema, fill=fill, spacing=spacing, usual_spacing=usual)
    found, x = schema.load(found, options)
    return (schema if schema.dtype == "uint8" else with_range(schema, x)), found, x


def with_range(schema: PixelSchema, x: Batch) -> PixelSchema:
    step = max(1, _CHUNK_CELLS // math.prod(schema.shape))
    chunks = (x[start : start + step] for start in range(0, len(x), step))
    ends = np.array([(chunk.min(), chunk.max()) for chunk in chunks])
    return replace(schema, range=(float(ends.min()), float(ends.max())))


def _usual_border(schema: PixelSchema, items: Any) -> list[float]:
    """Return the colour that examples usually have at their edges, such as air's or paper's."""
    shape, rows = tuple(schema.shape), np.linspace(0, len(items) - 1, _BORDERS).astype(int)

    def colour(item: Any) -> np.ndarray:
        return border(conformed(load(item, shape), shape, schema.divisor))

    with collected_warnings():  # They are given when all examples are read.
        colours = list(attempt_each(colour, items[np.unique(rows)], {}))
    usual = np.median(colours, axis=0) if colours else np.zeros(shape[-1])
    return [round(each) if schema.dtype == "uint8" else float(f"{each:.3g}") for each in usual]


def _divisor(deep: np.ndarray, shape: tuple[int, ...]) -> float:
    """Return what brings the 16-bit images among 8-bit ones to 255, given the bits they fill."""

    def peak(item: Any) -> int:
        values, white, _ = load(item, shape)
        return int(values.max()) if values.dtype == np.uint16 and not white else 0

    greatest = max(attempt_each(peak, deep, {}), default=0)
    bits = next(bits for bits in _DEPTHS if greatest < 2**bits) if greatest else 16
    if bits < 16:
        log.info(f"The 16-bit images reach only {greatest:,}, so they are read as {bits}-bit data.")
    return float((2**bits - 1) / 255)
