"""What a user should know about their data before trusting a score."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from wingspan.data.table.cells import Table, fold
from wingspan.data.table.column import canonical
from wingspan.errors import DataError, counted, listing, shorten
from wingspan.keywords import phrased
from wingspan.tasks import Task

_RARE = 5  # A class with fewer rows cannot appear in every fold.
_MINORITY = 0.15  # Where all classes but one hold less, accuracy hardly notices them.
_TAIL = 0.05  # Likewise for the rarer half of many classes.


class Finding(TypedDict):
    code: str
    columns: list[str]
    message: str


def finding(code: str, columns: Sequence[str], message: str) -> Finding:
    return {"code": code, "columns": list(columns), "message": phrased(message)}


def options(flag: str, columns: Sequence[str]) -> str:
    """The options to type, safe to paste into a shell.

    >>> options("--drop", ["a", "net $"])
    "--drop a --drop 'net $'"
    """
    return " ".join(f"{flag} {shlex.quote(name)}" for name in columns)


def is_doubtful(findings: Sequence[Finding]) -> bool:
    """Whether a suspected leak makes the score better than new data will bear out."""
    return any(each["code"] == "leak" for each in findings)


def unlabelled(table: Table, columns: Sequence[str], has_label: np.ndarray) -> list[Finding]:
    if not has_label.any():
        raise DataError(f"{table.source}: no row has a label in {listing(columns)}.")
    rows = table.rows[~has_label]
    if not len(rows):
        return []
    message = (
        f"Left out {counted(len(rows), 'row')} with no label in {listing(columns)}, "
        f"starting at {table.place(int(has_label.argmin()))}."
    )
    return [finding("unlabelled", columns, message)]


def similar_labels(task: Task) -> list[Finding]:
    keys = [fold(canonical(label)).rstrip(".") for label in task.class_names]
    counts = Counter(keys)
    alike = [label for label, key in zip(task.class_names, keys, strict=True) if counts[key] > 1]
    if not alike or all(len(label) == 1 for label in alike):  # Such as the letters a and A.
        return []
    message = (
        f"These are separate classes, though spelled much alike: {listing(alike)}. Is that meant?"
    )
    return [finding("similar-labels", task.columns, message)]


def rare_classes(task: Task, y: np.ndarray) -> list[Finding]:
    counts = np.bincount(y)
    rare = [
        f"{task.class_names[k]!r} ({counted(int(counts[k]), 'row')})"
        for k in np.flatnonzero(counts < _RARE).tolist()
    ]
    if not rare:
        return []
    more = f" and {len(rare) - 8} more" if len(rare) > 8 else ""
    message = (
        f"Too few rows to learn or score well for class {', '.join(rare[:8])}{more}. "
        "Check the spelling, merge with another class, or add rows."
    )
    return [finding("rare-class", task.columns, message)]


def imbalance(task: Task, y: np.ndarray, weights: np.ndarray | None) -> list[Finding]:
    """Classes so uneven that a high accuracy says little."""
    shares = np.bincount(y, weights)
    shares = shares / shares.sum()
    rarer = np.argsort(shares, kind="stable")[: len(shares) // 2]
    if shares.max() >= 1 - _MINORITY:
        effect = (
            f"always answering {shorten(task.class_names[shares.argmax()])!r} has an accuracy of "
            f"{shares.max():.1%}"
        )
    elif shares[rarer].sum() <= _TAIL:
        effect = (
            f"never answering {listing(task.class_names[k] for k in rarer)} costs at most "
            f"{shares[rarer].sum():.1%} of accuracy"
        )
    else:
        return []
    message = (
        f"The classes are very uneven: {effect}. Read balanced accuracy and each class's recall "
        "instead, and pass --metric balanced_accuracy if the classes matter equally."
    )
    return [finding("imbalance", task.columns, message)]
