"""The one split rule, for outer folds and for every choice made inside them.

No group is on both sides of a split, and no training row is as late as a validation row.
Within those bounds, classes are spread evenly.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from wingspan.arrays import Index
from wingspan.evaluation.dependence import Dependence, dense, time_blocks

Fold = tuple[Index, Index]  # Training rows, validation rows.

_FEW_GROUPS = 300


def make_folds(dependence: Dependence, classes: Index | None, count: int, seed: int) -> list[Fold]:
    """Up to `count` folds, the most telling first. Empty if the rows cannot be split at all."""
    rng = np.random.default_rng(seed)
    strata = np.zeros(dependence.size, np.intp) if classes is None else dense(classes)
    groups = None if dependence.groups is None else dense(dependence.groups)
    if dependence.times is not None:
        sides = _forward(dependence.times, dependence.gap, groups, count, rng)
    else:
        part = _partition(np.arange(len(strata)) if groups is None else groups, strata, count, rng)
        sides = [(part != k, part == k) for k in range(count)]
    return [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in sides if a.any() and b.any()]


def growing_folds(dependence: Dependence) -> list[Fold]:
    """In time order, folds that validate on nearly every row: small blocks first, then larger."""
    times, groups = dependence.times, dependence.groups
    assert times is not None
    shares = [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4]
    starts, folds = np.unique(np.quantile(times, shares, method="higher")), []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        train, valid = times < start - dependence.gap, (start <= times) & (times < stop)
        train = train if groups is None else train & ~np.isin(groups, groups[valid])
        if train.any():
            folds.append((np.flatnonzero(train), np.flatnonzero(valid)))
    return folds


def parts_of(folds: Sequence[Fold], rows: int) -> Index:
    """Number each row by the fold that validates on it. Any other rows form a last part."""
    parts = np.full(rows, len(folds))
    for number, (_, valid) in enumerate(folds):
        parts[valid] = number
    return parts


def _partition(groups: Index, strata: Index, count: int, rng: np.random.Generator) -> Index:
    """Each row's fold."""
    n_groups = int(groups.max()) + 1
    if n_groups <= count:
        return rng.permutation(n_groups)[groups]
    if n_groups <= _FEW_GROUPS and n_groups < len(groups) and np.bincount(strata).max() >= count:
        # With few groups, each has to be placed with care to balance the folds.
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=int(rng.integers(2**31)))
        part = np.empty(len(groups), np.intp)
        sizes = np.bincount(strata)  # A class that cannot reach every fold needs no balancing.
        strata = np.where(sizes[strata] < count, sizes.argmax(), strata)
        for k, (_, valid) in enumerate(splitter.split(groups, strata, groups)):
            part[valid] = k
        return part
    # Otherwise deal them out like cards, sorted by their rarest class and then by size.
    rarity = dense(np.bincount(strata) + np.linspace(0, 0.5, strata.max() + 1))[strata]
    rarest = np.full(n_groups, rarity.max())
    np.minimum.at(rarest, groups, rarity)
    sizes = np.bincount(groups)
    keys = rarest * (sizes.max() + 1) + sizes
    # NumPy sorts small integers in linear time, which matters with a million rows.
    shuffled = _inverse(rng.permutation(n_groups))
    ranked = np.argsort(keys.astype(np.min_scalar_type(keys.max()))[shuffled], kind="stable")
    return np.asarray((_inverse(shuffled[ranked]) % count)[groups])


def _inverse(permutation: Index) -> Index:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def _forward(
    times: np.ndarray, gap: float, groups: Index | None, count: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each fold validates on one block of the later half, and trains on all that came before."""
    block = time_blocks(times, 2 * count)
    last = int(block.max())
    sides = []
    if groups is not None:
        share = rng.permutation(groups.max() + 1)[groups] % min(count, groups.max() + 1)
    for k, b in enumerate(range(last, max(0, last - count), -1)):
        valid = block == b
        train = times < times[valid].min() - gap
        if groups is not None:
            # Groups new in this block are held out for free; of the others, a share takes its turn.
            turns = np.unique(share[valid])
            held = ~np.isin(groups, groups[train]) | (share == turns[k % len(turns)])
            valid &= held
            train &= ~np.isin(groups, groups[valid])
        sides.append((train, valid))
    return sides
