"""What a user should know about their data before trusting a score."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from wingspan.data.labels import Classes
from wingspan.data.schema import canonical
from wingspan.data.table import Table, counted, fold, listing
from wingspan.errors import DataError

_RARE = 5  # A class with fewer rows cannot appear in every fold.


class Finding(TypedDict):
    code: str
    columns: list[str]
    message: str


def is_doubtful(findings: Sequence[Finding]) -> bool:
    """Whether a suspected leak makes the score better than new data will bear out."""
    return any(finding["code"] == "leak" for finding in findings)


def unlabelled(table: Table, columns: Sequence[str], has_label: np.ndarray) -> list[Finding]:
    if not has_label.any():
        raise DataError(f"{table.source}: no row has a label in {listing(columns)}.")
    rows = table.rows[~has_label]
    if not len(rows):
        return []
    message = (
        f"Left out {counted(len(rows), 'row')} with no label in {listing(columns)}, "
        f"from row {rows[0]} of {table.source}."
    )
    return [{"code": "unlabelled", "columns": list(columns), "message": message}]


def similar_labels(classes: Classes) -> list[Finding]:
    keys = [fold(canonical(label)).rstrip(".") for label in classes.labels]
    counts = Counter(keys)
    alike = [label for label, key in zip(classes.labels, keys, strict=True) if counts[key] > 1]
    if not alike or all(len(label) == 1 for label in alike):  # Such as the letters a and A.
        return []
    message = (
        f"These are separate classes, though spelled much alike: {listing(alike)}. Is that meant?"
    )
    return [{"code": "similar-labels", "columns": list(classes.columns), "message": message}]


def rare_classes(classes: Classes, y: np.ndarray) -> list[Finding]:
    counts = np.bincount(y)
    rare = [
        f"{classes.labels[k]!r} ({counted(int(counts[k]), 'row')})"
        for k in np.flatnonzero(counts < _RARE).tolist()
    ]
    if not rare:
        return []
    more = f" and {len(rare) - 8} more" if len(rare) > 8 else ""
    message = (
        f"Too few rows to learn or score well for class {', '.join(rare[:8])}{more}. "
        "Check the spelling, merge with another class, or add rows."
    )
    return [{"code": "rare-class", "columns": list(classes.columns), "message": message}]
