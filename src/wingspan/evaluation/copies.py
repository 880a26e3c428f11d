"""Identical examples: telling them from chance, and keeping them on one side of every split."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc

from wingspan.arrays import Batch, Floats, Index, Inputs
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.cells import Table
from wingspan.data.table.column import Column
from wingspan.data.table.file_columns import is_blank, with_digests
from wingspan.errors import counted
from wingspan.evaluation.dependence import Dependence, dense
from wingspan.evaluation.findings import Finding, finding

log = logging.getLogger(__name__)

Hashes = NDArray[np.uint64]

_FOLDS = 5
_MOST_SHARING = 20
_BLOCK = 2**16  # Cells that are hashed at once.
_NOTABLE_SHARE = 0.02  # Of a table's rows. Fewer copies are kept together without a word.


def compared(inputs: Inputs) -> Batch:
    """Return what two examples have to share to be copies."""
    return inputs["x"] if (rows := with_digests(inputs)) is None else rows


def as_rows(x: Batch) -> Floats | None:
    """The examples as rows of numbers, unless they are images, volumes or clips."""
    if not isinstance(x, Timeline):
        return np.asarray(x) if len(x.shape) == 2 else None
    return None if x.has_clips or x.frames.ndim > 2 else x.frames[x.last].astype(np.float64)


def fingerprints(x: Batch) -> Floats:
    """A number for each example, equal for identical ones."""
    if (rows := as_rows(x)) is not None:
        hashes = row_hashes(rows)
    else:
        examples = x.glimpses() if isinstance(x, Timeline) else (x[i] for i in range(len(x)))
        digests = (hashlib.blake2b(each.tobytes(), digest_size=8).digest() for each in examples)
        hashes = np.frombuffer(b"".join(digests), np.uint64)
    return (hashes >> np.uint64(11)).astype(np.float64)


def copy_groups(x: Batch) -> Index | None:
    """Groups of identical examples, unless chance explains them."""
    groups = dense(fingerprints(x))
    repeats = len(x) - (int(groups.max()) + 1)
    if not repeats or groups.max() + 1 < _FOLDS:
        return None
    return groups if exceeds(repeats, chance_of_match(x) * len(x) * (len(x) - 1) / 2) else None


def with_shared_cells(
    copies: Index | None, columns: Sequence[Column], table: Table
) -> Index | None:
    """Join to the copies the rows that share a text or a file, which a model would recognise.

    One that many rows share, such as a stock reply or a placeholder, will be in new rows too.
    """
    rows = np.arange(len(table))
    groups = rows if copies is None else copies
    for column in (each for each in columns if each.type in ("text", "file")):
        codes, _ = table.levels(column.name)
        is_own = (np.bincount(codes)[codes] > _MOST_SHARING) | is_blank(table, column.name)
        joined = _joined(groups, dense(np.where(is_own, -1 - rows, codes)))
        is_notable = groups.max() - joined.max() >= _NOTABLE_SHARE * len(rows)
        if is_notable and np.bincount(joined).max() <= len(rows) / (2 * _FOLDS):
            log.info(f"Rows that have the same {column.name!r} are kept in one fold.")
            copies = groups = joined
    return copies


def _joined(first: Index, second: Index) -> Index:
    """Return groups in which rows are together if a chain of either kind of group links them."""
    count = int(first.max()) + 1
    size = count + int(second.max()) + 1
    links = coo_array((np.ones(len(first)), (first, count + second)), shape=(size, size))
    return dense(connected_components(links, directed=False)[1][first])


def exceeds(count: int, expected: float) -> bool:
    """Whether a count is well beyond a rough expectation."""
    return bool(count and pdtrc(count - 1, 2 * expected) < 1e-3)


def chance_of_match(x: Batch) -> float:
    """That two unrelated examples are identical, as they can be where columns are coarse.

    The product of each column's chance is too low if columns depend on each other. So pairs that
    differ in one column alone are counted too: chance makes many of those, and copying makes none.
    """
    rows = as_rows(x)
    if rows is None:
        return 0
    sample = np.sort(_cells(rows[:: 1 + len(rows) // 5000, :500]), axis=0)
    chances = np.array([_match_share(column) for column in sample.T])
    hashes = row_hashes(rows)
    equal, estimates = _match_share(np.sort(hashes)), [chances.prod()]
    varied = np.argsort(chances)[: np.sum(chances < 0.8)]
    for j in varied[:: 1 + len(varied) // 6]:
        near = _match_share(np.sort(hashes - _cells(rows[:, [j]], j)[:, 0])) - equal
        estimates.append(near * chances[j] / (1 - chances[j]))
    return float(max(estimates))


def bind_copies(dependence: Dependence, copies: Index | None) -> Dependence:
    """Lets no set of copies be split. Groups that share one are joined, if enough remain."""
    if copies is None:
        return dependence
    if dependence.groups is None:
        if dependence.times is not None and not _straddle(copies, dense(dependence.times)):
            return dependence  # One moment is never cut in two.
        return replace(dependence, groups=copies, only_copies=True)
    groups = dense(dependence.groups)
    joined = _joined(groups, copies)
    left, count = joined.max() + 1, groups.max() + 1
    is_usable = left >= _FOLDS and np.bincount(joined).max() <= len(joined) / 2
    return replace(dependence, groups=joined) if left < count and is_usable else dependence


def duplicates(copies: Index | None, dependence: Dependence, noun: str) -> list[Finding]:
    """`dependence` is what `bind_copies` gave."""
    if copies is None:
        return []
    repeats = len(copies) - (int(copies.max()) + 1)
    if noun == "row" and repeats < max(2, _NOTABLE_SHARE * len(copies)):
        return []
    message = f"Found {counted(repeats, noun)} of {len(copies):,} with the same inputs as another. "
    if dependence.groups is not None and _straddle(copies, dependence.groups):
        message += (
            "They link so many groups that they cannot be kept in one fold, and so they flatter "
            "the score. Remove them, or check that --group names the right column."
        )
    else:
        message += (
            "Copies are kept in one fold, so they do not flatter the score. If they are "
            "accidents, remove them: each counts again in training and scoring."
        )
    return [finding("duplicates", [], message)]


def _straddle(copies: Index, parts: Index) -> bool:
    """Whether any set of copies lies in more than one part."""
    part = np.empty(copies.max() + 1, np.intp)
    part[copies] = parts
    return bool((part[copies] != parts).any())


def _match_share(ordered: Hashes) -> float:
    """The share of all pairs that are equal."""
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sizes = np.diff(starts, append=len(ordered)).astype(np.float64)
    return float(sizes @ (sizes - 1)) / max(1, len(ordered) * (len(ordered) - 1))


def row_hashes(rows: Floats) -> Hashes:
    """Sums over the cells, so that a column can be taken out again."""
    step = 1 + _BLOCK // rows.shape[1]
    blocks = (_cells(rows[start : start + step]) for start in range(0, len(rows), step))
    return np.concatenate([block.sum(axis=1) for block in blocks])


def _cells(block: Floats, first: int = 0) -> Hashes:
    """A hash of each value and its column, counted from `first`. All gaps are alike."""
    bits = np.where(np.isnan(block), np.inf, block + 0.0).view(np.uint64)
    odd = np.uint64(0x9E3779B97F4A7C15)
    bits += np.arange(first + 1, first + 1 + block.shape[1], dtype=np.uint64) * odd
    for shift in (32, 29, 32):
        bits ^= bits >> np.uint64(shift)
        bits *= odd
    return bits ^ (bits >> np.uint64(32))
