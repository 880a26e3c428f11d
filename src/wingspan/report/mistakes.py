"""The examples that the model got most wrong."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import IN_MEMORY, Table
from wingspan.model.wording import figure, percent
from wingspan.report.charts import picture
from wingspan.report.evidence import Evidence, spreads
from wingspan.report.timelines import traces

_MOST = 12
_MOST_VALUES = 4
_SIDE = 160  # Of a thumbnail, at most.


@dataclass(frozen=True)
class Mistake:
    place: str
    true: str
    said: str
    detail: str
    values: list[tuple[str, str]]  # Of a table: some columns and their cells.
    picture: str | None
    traces: list[str]


def worst(evidence: Evidence, columns: Sequence[str]) -> list[Mistake]:
    """`columns` are those to quote, the most telling first."""
    misses, kind = evidence.misses, evidence.model.content.kind
    top = np.argpartition(-misses, min(_MOST, len(misses)) - 1)[:_MOST]
    top = top[np.lexsort((top, -misses[top]))]
    top = top[misses[top] > 0]
    table = evidence.table.take(evidence.places[top])
    quoted = [name for name in columns if name in table.columns][:_MOST_VALUES]
    cells = {name: table.texts(name) for name in quoted}
    return [
        Mistake(
            _place(table, n, evidence),
            *_answers(evidence, i),
            [(name, texts[n]) for name, texts in cells.items()],
            None if kind in ("table", "series") else _thumbnail(evidence, row),
            traces(_frames(evidence.x, row, 200)) if kind == "series" else [],
        )
        for n, (i, row) in enumerate(zip(top, evidence.places[top], strict=True))
    ]


def _place(table: Table, n: int, evidence: Evidence) -> str:
    """Where the user finds it."""
    kind = evidence.model.content.kind
    if "file" in table.columns and (table.joined or kind not in ("table", "series")):
        return table.texts("file")[n]
    keys = [name for name in getattr(evidence.model.content.schema, "keys", ()) if table.find(name)]
    if keys and keys[0] in table.columns:
        return f"{keys[0]} {table.texts(keys[0])[n]}"
    if table.files is not None:
        return f"{os.path.relpath(table.files[n], table.source)}, row {table.rows[n]:,}"
    is_array = table.source == IN_MEMORY or table.source.lower().endswith((".npz", ".npy"))
    return f"{evidence.noun if is_array else 'row'} {table.rows[n]:,}"


def _answers(evidence: Evidence, i: int) -> tuple[str, str, str]:
    y, predicted = evidence.y[i], evidence.predicted[i]
    if labels := evidence.labels:
        said = evidence.answers[i]
        return labels[y], labels[said], f"{percent(predicted[said])} sure"
    k = int(np.argmax(np.abs(predicted - y) / spreads(evidence.y[:10_000])))
    error = predicted[k] - y[k]
    detail = f"{figure(abs(error))} too {'high' if error > 0 else 'low'}"
    of = f" in {evidence.model.content.target.columns[k]}" if len(y) > 1 else ""
    return f"{y[k]:,.7g}" if abs(y[k]) < 1e4 else figure(y[k]), figure(predicted[k]), detail + of


def _frames(x: Timeline, row: int, count: int) -> np.ndarray:
    places = np.unique(np.linspace(x.first[row], x.last[row], count).round().astype(np.intp))
    return np.asarray(x.frames[places])


def _thumbnail(evidence: Evidence, row: int) -> str:
    """An image, three slices through the middle of a volume, or four frames of a clip."""
    kind = evidence.model.content.kind
    pixels = _frames(evidence.x, row, 4) if kind == "video" else evidence.x[row]
    pixels = pixels[..., :3] if pixels.shape[-1] in (3, 4) else pixels[..., [0, 0, 0]]
    if pixels.dtype != np.uint8 or pixels.max() < 32:  # Such as a mask of zeros and ones.
        pixels = (255 * ((pixels - pixels.min()) / (np.ptp(pixels) or 1))).astype(np.uint8)
    views = list(pixels) if kind == "video" else [pixels]
    if kind == "volume":
        views = [pixels.take(side // 2, axis) for axis, side in enumerate(pixels.shape[:3])]
    images = [Image.fromarray(np.ascontiguousarray(view)) for view in views]
    for image in images:
        image.thumbnail((_SIDE, _SIDE))
    height, width = max(each.height for each in images), max(each.width for each in images) + 1
    strip = Image.new("RGB", (width * len(images) - 1, height), "white")
    for i, image in enumerate(images):
        strip.paste(image, (i * width, (height - image.height) // 2))
    return picture(np.asarray(strip), "png" if height <= 64 else "jpeg")
