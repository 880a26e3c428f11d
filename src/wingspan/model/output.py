"""Writing predictions, in the format that the output's name asks for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from wingspan import files
from wingspan.data.kinds import KINDS
from wingspan.data.table.cells import Table
from wingspan.data.table.write import Chunk, rounded, write_file, write_text
from wingspan.errors import OptionError
from wingspan.model.content import Content
from wingspan.tasks import Prediction


def write_predictions(
    content: Content,
    answers: Iterable[tuple[Table, Prediction]],
    out: files.StrPath | TextIO,
    keep: Sequence[str],
) -> int:
    """Write the answers for each chunk of a table, and return the number of rows."""
    tabulated = ((table, content.task.tabulate(prediction)) for table, prediction in answers)
    return write_columns(content, tabulated, out, keep)


def write_columns(
    content: Content,
    answers: Iterable[tuple[Table, Mapping[str, np.ndarray]]],
    out: files.StrPath | TextIO,
    keep: Sequence[str],
) -> int:
    """Write computed columns beside each chunk of a table, and return the number of rows."""
    chunks = (_with_kept(content, table, computed, keep) for table, computed in answers)
    return write_chunks(chunks, out)


def write_chunks(chunks: Iterable[Chunk], out: files.StrPath | TextIO) -> int:
    if isinstance(out, str | os.PathLike):
        return write_file(chunks, Path(out))
    return write_text(chunks, out)


def names_files(content: Content, table: Table) -> bool:
    """Say whether the table's column `file` tells its examples apart."""
    return bool(KINDS[content.schema.kind].suffixes) and "file" in table.columns


def _with_kept(
    content: Content, table: Table, computed: Mapping[str, np.ndarray], keep: Sequence[str]
) -> dict[str, pa.Array]:
    """Return the kept columns as they were read, and then the computed ones."""
    ours = {
        name: pa.array(values, pa.large_string())
        if values.dtype == object
        else pa.array(rounded(values) if values.dtype.kind == "f" else values)
        for name, values in computed.items()
    }
    kept = [table.pick(name, "--keep") for name in keep]
    if names_files(content, table):
        kept.append("file")
    if clash := next((name for name in kept if name in ours), None):
        raise OptionError(f"--keep {clash}: the output has a column of that name. Rename yours.")
    return {name: table.columns[name] for name in kept} | ours
