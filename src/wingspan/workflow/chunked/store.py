"""The rows of a large table as numbers. Each piece is parsed once, and then kept on disk."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.source import Source
from wingspan.errors import DataError, WingspanError, listing
from wingspan.tasks import Task
from wingspan.workflow.chunked.holdout import Holdout
from wingspan.workflow.chunked.passes import check_stop

_BLOCK_CELLS = 1_000_000  # Text and classes make a block wider than its table.

_Place = tuple[int, np.dtype[Any], tuple[int, ...]]  # An array's offset, type and shape.


class RowBlock(NamedTuple):
    x: Floats
    y: np.ndarray
    weight: Floats  # These are not yet scaled to a mean of one.
    trains: np.ndarray  # See `Holdout.trains`.


@dataclass(frozen=True)
class BlockReader:
    source: Source
    schema: TableSchema
    task: Task
    holdout: Holdout

    def blocks(self, piece: range) -> Iterator[RowBlock]:
        """Yield the rows that have a label and some weight."""
        task = self.task
        size = 1 + _BLOCK_CELLS // (len(self.schema.feature_types) + task.outputs)
        for index in piece:
            notation = Notation(self.source.options, self.schema.habits)
            for chunk, draws in self.source.read(index):
                rows = np.flatnonzero(task.labelled(chunk, task.columns))
                weight = self.holdout.roles.written_weights(_take(chunk, rows), notation)
                rows, weight = rows[weight > 0], weight[weight > 0]
                for run in (slice(start, start + size) for start in range(0, len(rows), size)):
                    table = _take(chunk, rows[run])
                    x = self.schema.encode(table, self.schema.parse(table, notation))[0]
                    trains = self.holdout.trains(table, x, draws[rows[run]], notation)
                    yield RowBlock(x, self._answers(table, notation), weight[run], trains)

    def _answers(self, table: Table, notation: Notation) -> np.ndarray:
        codes, new = self.task.read(table, notation, {})
        if new:
            raise DataError(f"{table.source} has changed during the fit: {listing(new)} is new.")
        return codes


def _take(table: Table, rows: np.ndarray) -> Table:
    return table if len(rows) == len(table) else table.take(rows)


class Store:
    """One file with no name, which the system removes however the process ends.

    A copy that is sent to a worker starts empty, in that worker's temporary folder.
    """

    def __init__(self, reader: BlockReader, folder: Path | None = None) -> None:
        self._reader, self._folder = reader, folder or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._places: dict[range, list[list[_Place]]] = {}
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type["Store"], tuple[BlockReader]]:
        return Store, (self._reader,)

    def blocks(self, piece: range) -> Iterator[RowBlock]:
        if piece in self._places:
            for places in self._places[piece]:
                check_stop()
                x, *rest = map(self._read, places)
                yield RowBlock(x.astype(np.float64, copy=False), *rest)
            return
        written = []
        for block in self._reader.blocks(piece):
            check_stop()
            written.append(self._write([_narrow(block.x), *block[1:]]))
            yield block
        self._places[piece] = written

    def _write(self, arrays: Sequence[np.ndarray]) -> list[_Place]:
        places = []
        try:
            with self._lock:
                for array in arrays:
                    places.append((self._file.seek(0, 2), array.dtype, array.shape))
                    self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
        except OSError as error:
            raise WingspanError(
                f"The parsed rows, up to 8 bytes a cell, cannot be kept in {self._folder} "
                f"({error.strerror}). Make room there, or put the output on another disk."
            ) from error
        return places

    def _read(self, place: _Place) -> np.ndarray:
        array = np.empty(place[2], place[1])
        with self._lock:
            self._file.seek(place[0])
            self._file.readinto(array.data)
        return array


def _narrow(x: Floats) -> np.ndarray:
    """Return the matrix in single precision, if that loses nothing."""
    with np.errstate(over="ignore"):
        single = x.astype(np.float32)
    return single if ((single == x) | np.isnan(single)).all() else x
