"""Reading multi-label targets: several yes-or-no columns, or one column of joined tags."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.column import canonical
from wingspan.data.table.numbers import MISSING

_FLAGS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def read_flags(table: Table, name: str) -> Floats:
    """Return 1 or 0 for each row, NaN for a missing value, and -1 for anything else."""
    index, texts = table.levels(name)
    flags = [
        np.nan if text.lower() in MISSING else _FLAGS.get(canonical(text).lower(), -1)
        for text in texts
    ]
    return np.array(flags, np.float64)[index]


def find_separator(texts: Sequence[str]) -> str:
    """Return what most often stands between tags, with any space that usually follows it.

    >>> find_separator(["red, dark blue", "red"]), find_separator(["a|b"]), find_separator(["a b"])
    (', ', '|', ' ')
    """
    found = Counter(mark for text in texts for mark in re.findall(r"[,;|] ?", text))
    return found.most_common(1)[0][0] if found else " "


def split_tags(text: str, separator: str) -> list[str]:
    """Cut a cell into its tags. It may be written as a list, as pandas writes one.

    >>> split_tags("['a', 'b c']", ", "), split_tags("a;b; a;", ";"), split_tags("", " ")
    (['a', 'b c'], ['a', 'b'], [])
    """
    is_list = re.fullmatch(r"\[.*\]|\(.*\)|\{.*\}", text, re.DOTALL)
    pieces = (text[1:-1] if is_list else text).split(separator.strip() or None)
    tags = (piece.strip().strip("'\"") if is_list else piece.strip() for piece in pieces)
    return list(dict.fromkeys(filter(None, tags)))
