"""Predictions as CSV, in which users' text stays text when a spreadsheet opens it."""

import codecs
import csv
import gzip
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TextIO

import numpy as np

from wingspan import files
from wingspan.data.kinds import KINDS
from wingspan.data.table.cells import Table
from wingspan.data.table.numbers import is_number
from wingspan.errors import OptionError
from wingspan.model.content import Content
from wingspan.tasks import Prediction

_FORMULA = re.compile(r"[=+\-@\t].", re.DOTALL)


def as_text(cell: str) -> str:
    """Return the cell, behind an apostrophe if a spreadsheet would take it for a formula.

    >>> [as_text(cell) for cell in ("=1+1", "-1", "-", "@home")]
    ["'=1+1", '-1', '-', "'@home"]
    """
    cell = re.sub(r"\r\n?", "\n", cell)  # The csv module would leave a lone \r unquoted.
    return "'" + cell if _FORMULA.match(cell) and not is_number(cell.removesuffix("%")) else cell


def write_predictions(
    content: Content,
    answers: Iterable[tuple[Table, Prediction]],
    out: files.StrPath | TextIO,
    keep: Sequence[str],
) -> int:
    """Write the answers for each chunk of a table, and return the number of rows."""
    chunks = (prediction_columns(content, table, prediction, keep) for table, prediction in answers)
    if not isinstance(out, str | os.PathLike):
        return write_csv(chunks, out)
    with files.atomic_write(out) as raw:
        is_gzip = str(out).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 6, raw) if is_gzip else nullcontext(raw) as binary:
            return write_csv(chunks, codecs.getwriter("utf-8")(binary))  # type: ignore[arg-type]


def prediction_columns(
    content: Content, table: Table, prediction: Prediction, keep: Sequence[str]
) -> dict[str, list[str]]:
    ours = {name: _cells(values) for name, values in content.task.tabulate(prediction).items()}
    kept = [table.pick(name, "--keep") for name in keep]
    if KINDS[content.schema.kind].suffixes and "file" in table.columns:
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


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype != object:
        return [f"{value:.12g}" for value in values.tolist()]
    safe = {text: as_text(text) for text in set(values)}
    return [safe[text] for text in values]
