"""Targets: the classes or quantities that a model predicts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.infer import has_leading_zeros, sample_texts
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import common_unit, find_gaps, is_number
from wingspan.data.table.schema import canonical
from wingspan.errors import DataError, OptionError, listing

MAX_CLASSES = 5_000
_MOST_GRADES = 20  # Whole numbers with more distinct values than this are taken for a quantity.


@dataclass(frozen=True)
class Classes:
    """A column of labels, held verbatim."""

    columns: Sequence[str]
    labels: Sequence[str]
    dtype: str  # In which Python gets them back: "str", "int", "float" or "bool".
    positive: int | None  # Of two classes, the one that precision and recall are about.

    task = "classification"

    @property
    def values(self) -> NDArray[Any]:
        if self.dtype == "bool":
            return np.array([label == "True" for label in self.labels])
        return np.array(self.labels, dtype=object if self.dtype == "str" else self.dtype)

    def code(self, text: str) -> int | None:
        if text in self.labels:
            return self.labels.index(text)
        alike = [i for i, label in enumerate(self.labels) if canonical(label) == canonical(text)]
        return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class Quantities:
    """One or more columns of numbers."""

    columns: Sequence[str]
    units: Sequence[str]

    task = "regression"

    def read(self, table: Table, notation: Notation) -> Floats:
        """The values, of shape (rows, targets)."""
        pairs = zip(self.columns, self.units, strict=True)
        readings = {name: notation.numbers(table, name, unit) for name, unit in pairs}
        return np.column_stack(list(notation.settle(table, readings).values()))


Target = Classes | Quantities


def infer_task(table: Table, columns: Sequence[str], notation: Notation) -> str:
    name = columns[0]
    column = table.columns[name]
    if len(columns) > 1:
        return "regression"
    if name in table.categorical or has_leading_zeros(column):
        return "classification"
    reading = notation.numbers(table, name, common_unit(sample_texts(table, name)))
    values = reading.values[reading.best()[0]]
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) > _MOST_GRADES:  # A stray word among these is a slip, named when it is read.
        return "regression" if reading.share_read() > 0.7 else "classification"
    graded = (distinct % 1 == 0).all() and len(values) >= 2 * len(distinct)
    is_class = graded or len(distinct) <= 2 or reading.share_read() < 0.9
    return "classification" if is_class else "regression"


def labelled(table: Table, columns: Sequence[str], task: str) -> NDArray[np.bool_]:
    """Which rows have a label. `NA` and `None` are classes, but they are not numbers."""
    if task == "regression":
        return np.asarray(~np.any([find_gaps(table.columns[name]) for name in columns], axis=0))
    index, texts = table.levels(columns[0])
    return np.array(list(map(bool, texts)))[index]


def learn_quantities(table: Table, columns: Sequence[str]) -> Quantities:
    return Quantities(columns, [common_unit(sample_texts(table, name)) for name in columns])


def learn_classes(
    table: Table, name: str, positive: object, from_file: bool
) -> tuple[Classes, NDArray[np.intp]]:
    """The classes of a column without gaps, and each row's."""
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
    y = np.array([position[forms[normalize("NFC", text)]] for text in written], dtype=np.intp)[
        index
    ]
    dtype = _dtype(table.columns[name].type, labels, from_file)
    counts = np.bincount(y)
    chosen = None if len(labels) > 2 else int(counts[1] <= counts[0])
    if positive is not None:
        chosen = Classes([name], labels, dtype, None).code(str(positive))
        if chosen is None or len(labels) > 2:
            raise OptionError(
                f"--positive {positive}: it must name one of exactly two classes, and the classes "
                f"are {listing(labels)}."
            )
    return Classes([name], labels, dtype, chosen), y


def code_labels(
    classes: Classes, table: Table, relabel: Mapping[str, str]
) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's class, and the labels outside the model's, which are numbered on after them."""
    index, texts = table.levels(classes.columns[0])
    texts = [relabel.get(text, text) for text in texts]
    codes = {text: classes.code(text) for text in texts}
    new = [text for text, code in codes.items() if code is None]
    known = {_letters(label): label for label in classes.labels}
    if twins := {text: known[_letters(text)] for text in new if _letters(text) in known}:
        remedy = " ".join(f"--relabel '{old}={label}'" for old, label in list(twins.items())[:8])
        raise DataError(
            f"{table.source} has labels that the model never saw: {listing(new)}. Its classes are "
            f"{listing(classes.labels)}. If these are the same, correct the file or pass {remedy}"
        )
    if len(new) > MAX_CLASSES:
        raise DataError(f"{table.source} has over {MAX_CLASSES:,} labels that the model never saw.")
    codes |= {text: code for code, text in enumerate(new, len(classes.labels))}
    return np.array([codes[text] for text in texts], dtype=np.intp)[index], new


def _letters(label: str) -> str:
    """A label without the differences that are probably accidents."""
    return re.sub(r"[\s_]+|^0+(?=\d)", "", label.casefold().strip(".,;'\""))


def _natural(label: str) -> tuple[float, str]:
    plain = is_number(label) and not re.search("[, ']", label) and label.count(".") < 2
    return (float(label) if plain else np.inf), label


def _dtype(kind: pa.DataType, labels: Sequence[str], from_file: bool) -> str:
    if pa.types.is_boolean(kind):
        return "bool"
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels)
    if whole and (from_file or pa.types.is_integer(kind)):
        return "int"
    return "float" if pa.types.is_floating(kind) else "str"
