"""Parquet files, and the folders of them that pandas, Spark and Delta Lake write."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from wingspan.data.table.cells import CHUNK_CELLS, Table
from wingspan.data.table.typed import typed_table
from wingspan.errors import DataError

DELTA_LOG = "_delta_log"
_EXPORT = "Read it with that format's own library, and pass the DataFrame or save plain Parquet."


def parquet_chunks(path: Path, groups: range | None = None) -> Iterator[Table]:
    """Yield all rows of a file, or those of some row groups."""
    import pyarrow.parquet as pq

    try:
        # In nanoseconds, the INT96 timestamps that Spark writes would overflow after 2262.
        with pq.ParquetFile(
            path, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit="us"
        ) as file:
            names = file.schema_arrow.names
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            names = [name for name in names if not (name in index and name.startswith("__"))]
            skipped = range(groups.start if groups else 0)
            first = 1 + sum(file.metadata.row_group(i).num_rows for i in skipped)
            size = max(256, CHUNK_CELLS // max(1, len(names)))
            for batch in file.iter_batches(size, groups, names):
                rows = np.arange(first, first + len(batch))
                yield typed_table(str(path), batch.schema.names, batch.columns, rows)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}).") from error


def current_parts(folder: Path) -> set[Path] | None:
    """Return the files of a Delta table's latest version, or None for an ordinary folder.

    Formats that keep versions leave overwritten and deleted rows in the folder.
    """
    if (folder / ".hoodie").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        raise DataError(f"{folder} is an Iceberg or Hudi table, which keeps old rows. {_EXPORT}")
    if not (folder / DELTA_LOG).is_dir():
        return None
    try:
        parts = _replay(folder)
    except (AttributeError, KeyError, TypeError, json.JSONDecodeError, pa.ArrowException) as error:
        raise DataError(f"{folder / DELTA_LOG} cannot be read as a Delta log ({error}).") from error
    if absent := next((path for path in parts if not path.is_file()), None):
        raise DataError(f"{absent} is part of the Delta table {folder}, but does not exist.")
    return parts


def _replay(folder: Path) -> set[Path]:
    added: dict[str, Any] = {}
    settings: dict[str, str] = {}
    for actions in _versions(folder / DELTA_LOG):
        for action in actions:
            if action.get("remove"):
                added.pop(action["remove"]["path"], None)
            if action.get("metaData"):
                settings = dict(action["metaData"].get("configuration") or {})
        added |= {action["add"]["path"]: action["add"] for action in actions if action.get("add")}
    if settings.get("delta.columnMapping.mode", "none") != "none" or any(
        add.get("deletionVector") for add in added.values()
    ):
        raise DataError(f"{folder} uses Delta's deletion vectors or column mapping. {_EXPORT}")
    return {folder / unquote(name) for name in added}


def _versions(log: Path) -> Iterator[list[dict[str, Any]]]:
    """Yield the actions of the latest checkpoint, and then those of each later commit."""
    import pyarrow.parquet as pq

    checkpoint = re.compile(r"\d{20}\.checkpoint(\.\d+\.\d+)?\.parquet")
    checkpoints = [path for path in log.iterdir() if checkpoint.fullmatch(path.name)]
    latest = max((int(path.name[:20]) for path in checkpoints), default=-1)
    for path in checkpoints:
        if int(path.name[:20]) == latest:
            yield pq.ParquetFile(path).read(["add", "metaData"]).to_pylist()
    commits = sorted(path for path in log.iterdir() if re.fullmatch(r"\d{20}\.json", path.name))
    later = (path for path in commits if int(path.stem) > latest)
    for version, path in enumerate(later, latest + 1):
        if int(path.stem) != version:
            raise DataError(f"{log} lacks the commit of version {version}. {_EXPORT}")
        yield [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
