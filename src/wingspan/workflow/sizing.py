"""Deciding whether data is one table in several files, and how much of it can be held at once."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from wingspan.data.collection import held_out, parts_of
from wingspan.data.kinds import KINDS, TABLE
from wingspan.data.memory import CELL_BYTES, memory_limit
from wingspan.data.table.header import Expected
from wingspan.data.table.read import (
    MAX_TABLE_BYTES,
    WORKBOOK,
    are_parts,
    check_options,
    folder_files,
    folder_heading,
    table_files,
)
from wingspan.data.table.relabelling import Relabelling
from wingspan.data.table.source import FilePart, Source, measure
from wingspan.errors import OptionError, counted, listing
from wingspan.linear.chunks import can_refit
from wingspan.workflow.candidates import dense, linear, trees
from wingspan.workflow.options import Options

log = logging.getLogger(__name__)

SUMMED = ("logistic", "least-squares", "gaussian")
CELLS_TO_SUM = 20_000_000  # From this size on, summing pays even where the table would fit.
SAMPLE_CELLS, SAMPLE_ROWS = 5_000_000, 250_000

_OWN_BYTES = 600 * 2**20  # The libraries take this much.
_MEDIA = (*(end for kind in KINDS.values() if kind.is_media for end in kind.suffixes), ".npz")
_WHOLE = (*WORKBOOK, *_MEDIA)


def is_summed(options: Options) -> bool:
    """Say whether the learner that is asked for can learn from all rows of any table."""
    return options.model in SUMMED and can_refit(options.set)


def measure_table(data: object, options: Options) -> tuple[Source, float] | None:
    """Return a large or many-part table's files, and the share of its rows that can be held."""
    is_table = options.stated_kind == TABLE.name or not (
        options.stated_kind or options.implies_recordings
    )
    if not (isinstance(data, str | os.PathLike) and is_table and options.target):
        return None
    root = train.path if (train := parts_of(data).get("train")) else Path(data)
    files = _files(root, options)
    stretches = [stretch for path in files for stretch in measure(path.absolute())]
    rate = _rate(stretches, options)
    if not stretches or not (rate < 1 or (root.is_dir() and _is_one_table(root, files, options))):
        return None
    if root.is_dir() and not _is_one_table(root, files, options):
        raise OptionError(
            f"{root} may be too large to hold as recordings. If its files are parts of one table, "
            "pass --kind table, and otherwise --kind series."
        )
    if root.is_dir():
        names = listing((str(path.relative_to(root)) for path in files), 3)
        hint = " --kind series reads them as recordings." if options.model == "auto" else ""
        log.info(f"Reading {counted(len(files), 'file')} as one table: {names}.{hint}")

    check_options(files[0], options.reading)
    expected = Expected(options.target_names)
    top = folder_heading(root, files, options.reading, expected)
    targets = [top.pick(name, "--target") for name in options.target]
    has_test = options.test is not None or held_out(data) is not None
    relabelling = Relabelling.of_training(targets, options.relabel, has_test)
    source = Source(root.absolute(), stretches, options.reading, top, options.seed, relabelling)
    return source, rate


def _files(root: Path, options: Options) -> list[Path]:
    if not root.is_dir():
        return [root] if root.is_file() and not root.name.lower().endswith(_WHOLE) else []
    # Images beside the parts do not make this a folder of images, if the learner takes none.
    takes_media = not options.kind and (not _takes_only_tables(options) or options.model == "mlp")
    if takes_media and any(path.name.lower().endswith(_MEDIA) for path in folder_files(root)):
        return []
    test = Path(options.test).resolve() if isinstance(options.test, str | os.PathLike) else None
    # Test data that lies among the parts must not be learned from.
    return [p for p in table_files(root) if not (test and p.resolve().is_relative_to(test))]


def _takes_only_tables(options: Options) -> bool:
    return options.model in (*linear.FAMILY.names, *trees.FAMILY.names, *dense.FAMILY.names, "mlp")


def _is_one_table(root: Path, files: Sequence[Path], options: Options) -> bool:
    """Say whether the files of a folder are parts of one table, and not recordings."""
    is_named_so = options.model == "auto" and are_parts(root, files)
    return options.kind == TABLE.name or _takes_only_tables(options) or is_named_so


def _rate(stretches: Sequence[FilePart], options: Options) -> float:
    """Return the share of the rows that the sample takes, or 1 if there is room for all."""
    rows, cells = (sum(getattr(each, name) for each in stretches) for name in ("rows", "cells"))
    if cells <= SAMPLE_CELLS or not (options.model == "auto" or _takes_only_tables(options)):
        return 1.0
    room = min(max(memory_limit() - _OWN_BYTES, 0) / CELL_BYTES, MAX_TABLE_BYTES / 16)
    if cells <= (min(room, CELLS_TO_SUM) if is_summed(options) else room):
        return 1.0
    # A learner that sees only the sample gets as many rows as it has time and room for.
    times = 1 if is_summed(options) else min((options.budget or 60) / 30, room / 4 / SAMPLE_CELLS)
    return float(min(0.99, max(times, 1) * min(SAMPLE_CELLS / cells, SAMPLE_ROWS / rows)))
