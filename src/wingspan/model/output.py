"""Predictions as CSV, in which users' text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.numbers import is_number
from wingspan.errors import OptionError
from wingspan.model.content import Content
from wingspan.tasks.decisions import decide
from wingspan.tasks.labels import Classes

_FORMULA = re.compile(r"[=+\-@\t].", re.DOTALL)


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would take it for a formula.

    >>> [as_text(cell) for cell in ("=1+1", "-1", "-", "@home")]
    ["'=1+1", '-1', '-', "'@home"]
    """
    cell = re.sub(r"\r\n?", "\n", cell)  # The csv module would leave a lone \r unquoted.
    return "'" + cell if _FORMULA.match(cell) and not is_number(cell.removesuffix("%")) else cell


def prediction_columns(
    content: Content, table: Table, outputs: Floats, keep: Sequence[str]
) -> dict[str, list[str]]:
    target, ours = content.target, {}
    if isinstance(target, Classes):
        labels = list(map(as_text, target.labels))
        ours["prediction"] = [labels[code] for code in decide(outputs, content.costs)]
        for label, proba in zip(target.labels, outputs.T, strict=True):
            ours[f"proba_{label}"] = _figures(proba)
    else:
        for name, values, margin in zip(target.columns, outputs.T, content.margin, strict=True):
            suffix = f"_{name}" if len(target.columns) > 1 else ""
            for stem, shift in [("prediction", 0), ("low", -margin), ("high", margin)]:
                ours[stem + suffix] = _figures(values + shift)
    kept = [table.pick(name, "--keep") for name in keep]
    if content.kind != "table" and "file" in table.columns:
        kept.append("file")
    if clash := next((name for name in kept if name in ours), None):
        raise OptionError(f"--keep {clash}: the output has a column of that name. Rename yours.")
    return {name: list(map(as_text, table.texts(name))) for name in kept} | ours


def write_csv(chunks: Iterable[Mapping[str, list[str]]], stream: TextIO) -> int:
    writer, count = csv.writer(stream, lineterminator="\n"), 0
    for chunk in chunks:
        if not count:
            writer.writerow(map(as_text, chunk))
        rows = list(zip(*chunk.values(), strict=True))
        writer.writerows(rows)
        count += len(rows)
    return count


def _figures(values: Floats) -> list[str]:
    return [f"{value:.12g}" for value in values.tolist()]
