"""Columns of paths to images, volumes, sounds or clips, beside a table's other inputs."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from wingspan.arrays import Floats, Inputs
from wingspan.data.table.cells import Table
from wingspan.data.table.numbers import find_missing

_PREFIX = "files of "
_DIGESTED = 2**20  # The bytes by which files are told apart.


def input_name(column: str) -> str:
    """Name the input that holds a column's paths, until an encoder turns them into features."""
    return _PREFIX + column


def is_blank(table: Table, column: str) -> np.ndarray:
    return np.asarray(find_missing(table.strings(column)))


def paths_in(table: Table, column: str, folder: Path) -> np.ndarray:
    """Return the path that each cell names, or an empty string for a blank cell."""
    names = (name.replace("\\", "/") for name in table.texts(column))
    return np.where(is_blank(table, column), "", [os.fspath(folder / name) for name in names])


def with_digests(inputs: Inputs) -> Floats | None:
    """Return the matrix with a number for each file's content, or None if it names no files."""
    digests = [list(map(_digest, x[:])) for name, x in inputs.items() if name.startswith(_PREFIX)]
    return np.column_stack([inputs["x"][:], *digests]) if digests else None


def _digest(path: str) -> float:
    with suppress(OSError), Path(path).open("rb") as stream:  # Decoding reports what is wrong.
        return zlib.crc32(stream.read(_DIGESTED))
    return np.nan
