"""A table on disk, measured without reading it and cut into pieces that can be read apart."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats
from wingspan.data.table.cells import ReadOptions, Table
from wingspan.data.table.decoding import open_bytes
from wingspan.data.table.header import Expected
from wingspan.data.table.read import is_parquet, part_chunks
from wingspan.data.table.relabelling import Relabelling
from wingspan.errors import DataError

PIECE_CELLS = 10_000_000
_HEAD = 2**18  # The number of cells in a text file is estimated from this many bytes.
_CELL_BYTES = 16  # A longer text counts as several cells.


@dataclass(frozen=True)
class FilePart:
    """A file, or some row groups of a Parquet file. Only Parquet's number of rows is exact."""

    path: Path
    rows: float
    cells: float
    groups: range | None = None


def measure(path: Path) -> list[FilePart]:
    if is_parquet(path):
        return _row_groups(path)
    with open_bytes(path) as stream:
        head = stream.read(_HEAD)
    expansion = _gzip_expansion(path) if path.suffix.lower() == ".gz" else 1
    factor = expansion * path.stat().st_size / max(len(head), 1)
    rows = max(head.count(b"\n"), head.count(b"\r"), 1)
    cells = max(rows + max(map(head.count, b",;\t|")), len(head) / _CELL_BYTES)
    return [FilePart(path, rows * factor, cells * factor)]


def _gzip_expansion(path: Path) -> float:
    """Return how many bytes of text each byte at the start of a gzip file unpacks to."""
    with path.open("rb") as stream:
        packed, unpacker = stream.read(_HEAD), zlib.decompressobj(zlib.MAX_WBITS | 16)
    size = len(unpacker.decompress(packed, _HEAD))
    unread = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
    return max(1, size / max(len(packed) - len(unread), 1))


def _row_groups(path: Path) -> list[FilePart]:
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}).") from error
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    cells = [max(g.num_rows * g.num_columns, g.total_byte_size / _CELL_BYTES) for g in groups]
    return [
        FilePart(path, sum(groups[i].num_rows for i in run), sum(cells[i] for i in run), run)
        for run in runs(cells)
    ]


def runs(cells: Sequence[float]) -> list[range]:
    """Group consecutive items into runs that each reach the size of a piece."""
    edges, size = [0], 0.0
    for i, own in enumerate(cells, 1):
        size += own
        if size >= PIECE_CELLS or i == len(cells):
            edges, size = [*edges, i], 0.0
    return list(map(range, edges, edges[1:]))


@dataclass(frozen=True)
class Source:
    """A table's files. This holds no rows, so it can go to any process that sees those files."""

    root: Path  # The file or folder.
    stretches: Sequence[FilePart]
    options: ReadOptions
    top: Table  # The columns, with no rows.
    seed: int
    relabelling: Relabelling | None = None

    @property
    def pieces(self) -> list[range]:
        return runs([stretch.cells for stretch in self.stretches])

    def read(self, index: int) -> Iterator[tuple[Table, Floats]]:
        """Yield a stretch in chunks, with a repeatable random number below 1 for each row."""
        stretch, rng = self.stretches[index], np.random.default_rng([self.seed, index])
        if not stretch.path.is_file():
            raise DataError(
                f"{stretch.path} cannot be found. The files must stay in place until the fit "
                "ends, and every worker of a cluster must see them under the same path."
            )
        for chunk in part_chunks(
            self.root, stretch.path, self.options, Expected(), self.top, stretch.groups
        ):
            chunk = self.relabelling.applied_to(chunk) if self.relabelling else chunk
            yield chunk, rng.random(len(chunk))
