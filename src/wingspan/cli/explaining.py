"""The options and outputs of `wingspan explain`."""

import logging
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wingspan
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import OptionError
from wingspan.model import Model
from wingspan.model.explaining import Question, write_table

log = logging.getLogger(__name__)

_MOST_PICKED = 10_000_000


def write(
    model: Model,
    data: Path,
    output: Path | None,
    rows: str | None,
    of: str | None,
    background: Path | None,
    keep: Sequence[str],
    reading: Mapping[str, Any],
) -> None:
    """Write a page if the output's name asks for one, and otherwise a table."""
    picked = None if rows is None else _positions(rows)
    if not output or output.suffix.lower() not in (".html", ".htm"):
        question, options = Question(data, background, of, picked), ReadOptions(**reading)
        write_table(model.content, model.run, question, options, output or sys.stdout, keep)
        sys.stdout.flush()
        return
    if keep:
        raise OptionError(f"--keep copies a column to a table, and {output} is a page.")
    wingspan.report.explain(
        model, data, to=output, background=background, of=of, rows=picked, **reading
    )
    log.info(f"Saved {output}.")


def _positions(text: str) -> list[int]:
    """Turn numbers and ranges that count from 1 into positions.

    >>> _positions("1-3, 10")
    [0, 1, 2, 9]
    """
    positions: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,15})(?:-(\d{1,15}))?\s*", item)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last < first + _MOST_PICKED:
            raise OptionError(f"--rows takes numbers and ranges such as 1-10,25, not {text!r}.")
        positions += range(first - 1, last)
    return positions
