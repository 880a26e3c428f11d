"""Effects as colours: over words, over pictures, and behind the channels of a recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex, to_rgb
from numpy.typing import ArrayLike

from wingspan.arrays import Floats
from wingspan.data.schema import Schema
from wingspan.explain.explainer import Explanation
from wingspan.explain.spectra import picture_cells
from wingspan.report.charts import BLUE, ORANGE, as_bytes, picture
from wingspan.report.timelines import traces

UP, DOWN = ORANGE, BLUE

_OPACITY = 0.7  # This is the opacity of the strongest effect.
_MOST_LANES = 12


class TintedView(NamedTuple):
    """A picture, a slice of a volume or a frame of a clip, plain and with its effects."""

    title: str
    plain: str
    tinted: str
    effect: float


class Lane(NamedTuple):
    """One channel of a recording."""

    name: str
    trace: str
    stretches: list[tuple[float, float, str]]  # Each has a start, a length and a colour.
    effect: float


def tints(effects: ArrayLike) -> list[str]:
    """Return a CSS colour for each effect."""
    return [to_hex(tuple(colour), keep_alpha=True) for colour in _colours(effects)]


def _colours(effects: ArrayLike) -> Floats:
    values = np.asarray(effects, np.float64)[:, None]
    opacity = _OPACITY * np.abs(values) / (np.abs(values).max() or 1)
    return np.hstack([np.where(values > 0, to_rgb(UP), to_rgb(DOWN)), opacity])


def views(found: Explanation, is_clip: bool) -> list[TintedView]:
    """Draw an image, or the middle of each layer of regions in a volume or a clip."""
    pixels, owners = found.parts.values, found.parts.owners[..., 0]
    if owners.ndim == 2:
        pixels, owners, layers = pixels[None], owners[None], {"": 0}
    else:
        _, starts, sizes = np.unique(owners[:, 0, 0], return_index=True, return_counts=True)
        noun = "Frame" if is_clip else "Slice"
        spans = zip(starts.tolist(), sizes.tolist(), strict=True)
        layers = {
            f"{noun}s {at + 1} to {at + n}" if n > 1 else f"{noun} {at + 1}": at + n // 2
            for at, n in spans
        }
    shown, colours, drawn = (
        as_bytes(list(pixels[list(layers.values())])),
        _colours(found.effects),
        [],
    )
    for (title, place), plain in zip(layers.items(), shown, strict=True):
        tint, opacity = np.split(colours[owners[place]], [3], axis=2)
        grey = plain.mean(axis=2, keepdims=True)  # Its own colours would pass for effects.
        tinted = ((1 - opacity) * grey + opacity * 255 * tint).astype(np.uint8)
        effect = float(found.effects[np.unique(owners[place])].sum())
        drawn.append(TintedView(title, picture(plain), picture(tinted), effect))
    return drawn


def sound_views(found: Explanation, schema: Schema) -> list[TintedView]:
    """Draw a sound's spectrogram."""
    [shown] = schema.preview(found.parts.as_input(found.parts.values[None]), 0).pictures
    parts = replace(found.parts, values=shown, owners=picture_cells(*shown.shape[:2]))
    return views(replace(found, parts=parts), is_clip=False)


def lanes(found: Explanation, names: Sequence[str]) -> list[Lane]:
    """Draw the channels with the largest effects, in their own order."""
    frames, owners, colours = found.parts.values, found.parts.owners, tints(found.effects)
    by_channel, drawn = found.effects.reshape(len(names), -1), []
    for j in np.sort(np.argsort(-np.abs(by_channel).sum(axis=1))[:_MOST_LANES]).tolist():
        spans = zip(*np.unique(owners[:, j], return_index=True, return_counts=True), strict=True)
        stretches = [(at / len(frames), n / len(frames), colours[part]) for part, at, n in spans]
        drawn.append(Lane(names[j], traces(frames[:, [j]])[0], stretches, by_channel[j].sum()))
    return drawn
