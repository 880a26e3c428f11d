"""A table on disk, measured without reading it and cut into pieces that can be read apart."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.delimited import open_bytes
from wingspan.data.table.header import Expected
from wingspan.data.table.read import is_parquet, part_chunks
from wingspan.errors import DataError

PIECE_CELLS = 10_000_000
_HEAD = 2**18  # Bytes of a text file that its size is judged by.
_CELL_BYTES = 16  # A longer text counts as several cells.


@dataclass(frozen=True)
class Stretch:
    """A file, or some row groups of a Parquet file. The size of other files is an estimate."""

    path: Path
    rows: float
    cells: float
    groups: range | None = None


def measure(path: Path) -> list[Stretch]:
    if is_parquet(path):
        return _row_groups(path)
    with open_bytes(path) as stream:
        head = stream.read(_HEAD)
        # Of a gzip file, this is how many of its own bytes the head took.
        taken = os.lseek(stream.fileno(), 0, os.SEEK_CUR) if hasattr(stream, "mtime") else len(head)
    factor = path.stat().st_size / max(taken, 1)
    rows = max(head.count(b"\n"), head.count(b"\r"), 1)
    cells = max(rows + max(map(head.count, b",;\t|")), len(head) / _CELL_BYTES)
    return [Stretch(path, rows * factor, cells * factor)]


def _row_groups(path: Path) -> list[Stretch]:
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}).") from error
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    cells = [max(g.num_rows * g.num_columns, g.total_byte_size / _CELL_BYTES) for g in groups]
    return [
        Stretch(path, sum(groups[i].num_rows for i in run), sum(cells[i] for i in run), run)
        for run in runs(cells)
    ]


def runs(cells: Sequence[float]) -> list[range]:
    """Consecutive items, in runs that each reach the size of a piece."""
    edges, size = [0], 0.0
    for i, own in enumerate(cells, 1):
        size += own
        if size >= PIECE_CELLS or i == len(cells):
            edges, size = [*edges, i], 0.0
    return list(map(range, edges, edges[1:]))


@dataclass(frozen=True)
class Source:
    """It holds no rows, so it can be sent to any process that sees the same files."""

    root: Path  # The file or folder.
    stretches: Sequence[Stretch]
    options: ReadOptions
    top: Table  # The columns, with no rows.
    seed: int

    @property
    def pieces(self) -> list[range]:
        return runs([stretch.cells for stretch in self.stretches])

    def read(self, index: int) -> Iterator[tuple[Table, Floats]]:
        """A stretch in chunks, with a draw from 0 to 1 for each row that is the same each time."""
        stretch, rng = self.stretches[index], np.random.default_rng([self.seed, index])
        if not stretch.path.is_file():
            raise DataError(
                f"{stretch.path} cannot be found. The files must stay in place until the fit "
                "ends, and every worker of a cluster must see them under the same path."
            )
        for chunk in part_chunks(
            self.root, stretch.path, self.options, Expected(), self.top, stretch.groups
        ):
            yield chunk, rng.random(len(chunk))
