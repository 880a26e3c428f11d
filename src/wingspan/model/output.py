"""Writing predictions, in the format that the output's name asks for."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from wingspan import files
from wingspan.data.kinds import KINDS
from wingspan.data.table.cells import Table
from wingspan.data.table.write import rounded, write_file, write_text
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
    chunks = (prediction_columns(content, table, prediction, keep) for table, prediction in answers)
    if isinstance(out, str | os.PathLike):
        return write_file(chunks, Path(out))
    return write_text(chunks, out)


def prediction_columns(
    content: Content, table: Table, prediction: Prediction, keep: Sequence[str]
) -> dict[str, pa.Array]:
    """Return the kept columns as they were read, and then the task's own."""
    ours = {
        name: pa.array(values, pa.large_string())
        if values.dtype == object
        else pa.array(rounded(values))
        for name, values in content.task.tabulate(prediction).items()
    }
    if prediction.value.dtype.kind == "i" and prediction.value.ndim == 1:
        ours["prediction"] = pa.array(prediction.value)  # Formats with types keep whole numbers.
    kept = [table.pick(name, "--keep") for name in keep]
    if KINDS[content.schema.kind].suffixes and "file" in table.columns:
        kept.append("file")
    if clash := next((name for name in kept if name in ours), None):
        raise OptionError(f"--keep {clash}: the output has a column of that name. Rename yours.")
    return {name: table.columns[name] for name in kept} | ours
