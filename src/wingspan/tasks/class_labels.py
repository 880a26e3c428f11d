"""Reading a column of class labels, which are held exactly as they are written."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from wingspan.arrays import Index
from wingspan.data.table.cells import Table
from wingspan.data.table.column import canonical
from wingspan.data.table.infer import has_leading_zeros, sample_texts
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import common_unit, is_number
from wingspan.errors import DataError, listing, warn
from wingspan.tasks.counts import meaning

LabelType = Literal["str", "int", "float", "bool"]

MAX_CLASSES = 5_000
_MOST_GRADES = 20  # Whole numbers with more distinct values than this are taken for a quantity.


def holds_classes(table: Table, name: str, notation: Notation) -> bool:
    """Whether a column holds classes rather than a quantity."""
    if name in table.categorical or has_leading_zeros(table.columns[name]):
        return True
    reading = notation.numbers(table, name, common_unit(sample_texts(table, name)))
    values = reading.values[reading.best()[0]]
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) > _MOST_GRADES:  # A stray word among these is a slip, named when it is read.
        return reading.share_read() <= 0.7
    graded = (distinct % 1 == 0).all() and len(values) >= 2 * len(distinct)
    if not graded or reading.share_read() < 0.9:
        return bool(len(distinct) <= 2 or reading.share_read() < 0.9)
    found = meaning(table, name, reading.values[reading.best()[0]])
    if found == "either":
        warn(
            f"{name!r} is read as {len(distinct)} classes, but they have an order, like ratings. "
            "Pass --task regression to predict a number, or --task classification to agree."
        )
    return found != "count"


def learn_labels(table: Table, name: str) -> tuple[list[str], Index]:
    """Return the classes of a column in which no label is missing, and each row's class."""
    index, written = table.levels(name)
    # An accent may be stored in its letter or after it. That is one text, not two spellings.
    forms = {normalize("NFC", text): text for text in sorted(written)}
    texts = list(forms.values())
    if len(texts) < 2:
        raise DataError(
            f"{table.source}: column {name!r} has only one class, {listing(texts)}. "
            "Learning needs at least two."
        )
    if len(texts) > MAX_CLASSES:
        raise DataError(
            f"{table.source}: column {name!r} has {len(texts):,} classes, past the limit of "
            f"{MAX_CLASSES:,}. Check --target or, if it holds quantities, pass --task regression."
        )
    labels = sorted(texts, key=_natural)
    position = {label: code for code, label in enumerate(labels)}
    codes = [position[forms[normalize("NFC", text)]] for text in written]
    return labels, np.array(codes, np.intp)[index]


def find_label(labels: Sequence[str], text: str) -> int | None:
    if text in labels:
        return labels.index(text)
    alike = [i for i, label in enumerate(labels) if canonical(label) == canonical(text)]
    return alike[0] if len(alike) == 1 else None


def code_labels(
    labels: Sequence[str], table: Table, name: str, relabel: Mapping[str, str]
) -> tuple[Index, list[str]]:
    """Return each row's class, and the unknown labels, which are numbered after the known."""
    index, texts = table.levels(name)
    texts = [relabel.get(text, text) for text in texts]
    codes = {text: find_label(labels, text) for text in texts}
    new = [text for text, code in codes.items() if code is None]
    known = {_letters(label): label for label in labels}
    if twins := {text: known[_letters(text)] for text in new if _letters(text) in known}:
        remedy = " ".join(f"--relabel '{old}={label}'" for old, label in list(twins.items())[:8])
        raise DataError(
            f"{table.source} has labels that the model never saw: {listing(new)}. Its classes are "
            f"{listing(labels)}. If these are the same, correct the file or pass {remedy}"
        )
    if len(new) > MAX_CLASSES:
        raise DataError(f"{table.source} has over {MAX_CLASSES:,} labels that the model never saw.")
    codes |= {text: code for code, text in enumerate(new, len(labels))}
    return np.array([codes[text] for text in texts], dtype=np.intp)[index], new


def _letters(label: str) -> str:
    """A label without the differences that are probably accidents."""
    return re.sub(r"[\s_]+|^0+(?=\d)", "", label.casefold().strip(".,;'\""))


def _natural(label: str) -> tuple[float, str]:
    plain = is_number(label) and not re.search("[, ']", label) and label.count(".") < 2
    return (float(label) if plain else np.inf), label


def label_type(kind: pa.DataType, labels: Sequence[str], from_file: bool) -> LabelType:
    """Return the type in which Python gets the labels back."""
    if pa.types.is_boolean(kind):
        return "bool"
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels)
    if whole and (from_file or pa.types.is_integer(kind)):
        return "int"
    return "float" if pa.types.is_floating(kind) else "str"
