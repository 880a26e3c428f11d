"""The examples that the model got most wrong."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from wingspan.data.kinds import KINDS
from wingspan.data.schema import Preview
from wingspan.data.table.cells import IN_MEMORY, START, Table
from wingspan.evaluation.importance import spreads
from wingspan.model.wording import figure, percent
from wingspan.report.charts import as_bytes, picture
from wingspan.report.evidence import Evidence
from wingspan.report.tags import tag_answers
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
    caption: str


def worst(evidence: Evidence, columns: Sequence[str]) -> list[Mistake]:
    """List the worst mistakes. `columns` are those to quote, the most important first."""
    misses = evidence.misses
    top = np.argpartition(-misses, min(_MOST, len(misses)) - 1)[:_MOST]
    top = top[np.lexsort((top, -misses[top]))]
    top = top[misses[top] > 0]
    table = evidence.table.take(evidence.places[top])
    quoted = [name for name in columns if name in table.columns][:_MOST_VALUES]
    cells = {name: table.texts(name) for name in quoted}
    mistakes, schema = [], evidence.model.content.schema
    for n, (i, row) in enumerate(zip(top, evidence.places[top], strict=True)):
        shown = Preview() if evidence.x is None else schema.preview(evidence.x, row)
        mistake = Mistake(
            _place(table, n, evidence),
            *_answers(evidence, i),
            [(name, texts[n]) for name, texts in cells.items()],
            _thumbnail(shown.pictures) if len(shown.pictures) else None,
            [] if shown.traces is None else traces(shown.traces),
            shown.caption,
        )
        mistakes.append(mistake)
    return mistakes


def _place(table: Table, n: int, evidence: Evidence) -> str:
    """Say where the user finds an example."""
    kind = KINDS[evidence.model.content.schema.kind]
    if "file" in table.columns and (table.joined or kind.is_media):
        when = f", at {table.columns[START][n].as_py():.1f} s" if START in table.columns else ""
        return table.texts("file")[n] + when
    keys = [name for name in getattr(evidence.model.content.schema, "keys", ()) if table.find(name)]
    if keys and keys[0] in table.columns:
        return f"{keys[0]} {table.texts(keys[0])[n]}"
    if table.files is not None:
        return f"{os.path.relpath(table.files[n], table.source)}, row {table.rows[n]:,}"
    is_array = table.source == IN_MEMORY or table.source.lower().endswith((".npz", ".npy"))
    return f"{evidence.noun if is_array else 'row'} {table.rows[n]:,}"


def _answers(evidence: Evidence, i: int) -> tuple[str, str, str]:
    y, predicted = evidence.y[i], evidence.predicted[i]
    if evidence.tags:
        return tag_answers(evidence, i)
    if labels := evidence.labels:
        said = evidence.answers[i]
        return labels[y], labels[said], f"{percent(predicted[said])} sure"
    k = int(np.argmax(np.abs(predicted - y) / spreads(evidence.task, evidence.y[:10_000])))
    error = predicted[k] - y[k]
    detail = f"{figure(abs(error))} too {'high' if error > 0 else 'low'}"
    of = f" in {evidence.model.content.task.columns[k]}" if len(y) > 1 else ""
    return f"{y[k]:,.7g}" if abs(y[k]) < 1e4 else figure(y[k]), figure(predicted[k]), detail + of


def _thumbnail(views: Sequence[np.ndarray]) -> str:
    """Draw the views of one example side by side."""
    images = [Image.fromarray(np.ascontiguousarray(view)) for view in as_bytes(views)]
    for image in images:
        image.thumbnail((_SIDE, _SIDE))
    height, width = max(each.height for each in images), max(each.width for each in images) + 1
    strip = Image.new("RGB", (width * len(images) - 1, height), "white")
    for i, image in enumerate(images):
        strip.paste(image, (i * width, (height - image.height) // 2))
    return picture(np.asarray(strip), "png" if height <= 64 else "jpeg")
