"""The metrics of classification, on the data and on each bootstrap resample.

With two classes, precision, recall and F1 are the positive class's. With more, each is the plain
mean over the classes.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.tasks.base import Resamples, Scored, Statistic

_BLOCK = 64  # Columns of probabilities that are made contiguous at once.


class Unresampled:
    """The rows as they are, for where a metric is wanted without its interval."""

    def __init__(self, weights: Floats) -> None:
        self.weights, self.units = weights, np.arange(len(weights))

    def sums(self, values: np.ndarray | float, by: Index | None = None, width: int = 1) -> Floats:
        by = np.zeros(len(self.weights), np.intp) if by is None else by
        return np.asarray(np.bincount(by, values * self.weights, width)[None], np.float64)


def label_metrics(
    scored: Scored, resamples: Resamples, positive: int | None
) -> dict[str, Statistic]:
    """Compute the metrics that depend only on the predicted classes."""
    y, decided, width = scored.y, scored.decided, scored.outputs.shape[1]
    true, hits = resamples.sums(1.0, y, width), resamples.sums(y == decided, y, width)
    called = resamples.sums(1.0, decided, width)
    present = np.flatnonzero(true[0])
    chosen = np.flatnonzero(true[0] + called[0]) if positive is None else np.array([positive])

    def mean_share(part: Floats, whole: Floats, classes: Index) -> Statistic:
        part, whole = part[:, classes], whole[:, classes]
        # A class that a resample misses keeps its observed share.
        shares = np.where(whole > 0, part / whole, np.nan_to_num(part[0] / whole[0]))
        trials = len(classes) ** 2 / np.sum(1 / np.maximum(whole[0], 1))
        return Statistic(shares.mean(axis=1), 0, 1, trials)

    return {
        "accuracy": Statistic(hits.sum(axis=1) / true.sum(axis=1), 0, 1, len(y)),
        "balanced_accuracy": mean_share(hits, true, present),
        "precision": mean_share(hits, called, chosen),
        "recall": mean_share(hits, true, chosen),
        "f1": mean_share(2 * hits, true + called, chosen),
    }


def matthews(scored: Scored, resamples: Resamples) -> Statistic:
    """Compute the Matthews correlation between the true and the predicted classes."""
    y, decided, width = scored.y, scored.decided, scored.outputs.shape[1]
    true, called = resamples.sums(1.0, y, width), resamples.sums(1.0, decided, width)
    total, hits = true.sum(axis=1), resamples.sums(y == decided)[:, 0]
    spreads = (total**2 - np.sum(true**2, axis=1)) * (total**2 - np.sum(called**2, axis=1))
    covariance = hits * total - np.sum(true * called, axis=1)
    return Statistic(np.where(spreads > 0, covariance / np.sqrt(np.abs(spreads)), 0), -1, 1)


def average_precision(
    pairs: Iterable[tuple[np.ndarray, Floats]], resamples: Resamples
) -> Statistic:
    """Compute the mean average precision of several scores, each beside its true positives."""
    weights, values = resamples.weights, []
    influence = np.zeros(len(weights))
    for is_positive, scores in pairs:
        level = np.unique(-scores, return_inverse=True)[1]
        found, called = (
            np.bincount(level, weights * is_positive),
            np.cumsum(np.bincount(level, weights)),
        )
        precision, total = np.cumsum(found) / called, found.sum()
        values.append(own := found @ precision / total)
        # A row counts among those that are called at its own threshold, and at each lower one.
        hit, miss = (
            np.cumsum((found * each / called)[::-1])[::-1] for each in (1 - precision, -precision)
        )
        influence += np.where(is_positive, (precision - own + hit)[level], miss[level]) / total
    return Statistic(linearised(float(np.mean(values)), influence / len(values), resamples), 0, 1)


def linearised(value: float, influence: Floats, resamples: Resamples) -> Floats:
    """Approximate a statistic on each resample from each row's influence on it."""
    total = resamples.sums(1.0)[:, 0]
    return np.asarray(value + resamples.sums(influence)[:, 0] * total[0] / total)


def against_the_rest(scored: Scored, classes: Index) -> Iterator[tuple[np.ndarray, Floats]]:
    """Yield, for each of the classes, which rows belong to it and its probabilities."""
    for block in np.array_split(classes, -(-len(classes) // _BLOCK)):
        for k, scores in zip(block, np.ascontiguousarray(scored.outputs[:, block].T), strict=True):
            yield scored.y == k, scores


def roc_auc(
    pairs: Iterable[tuple[np.ndarray, Floats]], fold: Index | None, resamples: Resamples
) -> Statistic:
    """Compute the mean area under the ROC curves of several scores, each beside its positives.

    Pairs lie within a fold, or each fold's own class shares would count as skill. Resamples use
    each row's influence on the area (DeLong's placement values), so nothing is ranked twice.
    """
    weights = resamples.weights
    folds = everything = [np.arange(len(weights))]
    if fold is not None:
        folds = [np.flatnonzero(fold == each) for each in np.unique(fold)]
    areas, influence, rarer = [], np.zeros(len(weights)), 0
    for is_positive, scores in pairs:
        wins, rivals = _placements(scores, is_positive, weights, folds)
        if not rivals.any():  # No fold holds both sides.
            wins, rivals = _placements(scores, is_positive, weights, everything)
        areas.append(float(weights @ wins / (weights @ rivals)))
        influence += 2 * (wins - areas[-1] * rivals) / (weights @ rivals)
        rarer += min(is_positive.sum(), len(weights) - is_positive.sum())
    area = float(np.mean(areas))
    # No resample of a perfect ranking is imperfect, so that needs Wilson's interval.
    trials = 2 * rarer if area >= 1 - 1e-12 else None
    return Statistic(linearised(area, influence / len(areas), resamples), 0, 1, trials)


def _placements(
    scores: Floats, is_positive: np.ndarray, weights: Floats, folds: Sequence[Index]
) -> tuple[Floats, Floats]:
    """Return, for each row, the weight of its rightly ordered pairs and that of all its pairs."""
    wins, rivals = np.zeros((2, len(scores)))
    for rows in folds:
        side = is_positive[rows]
        positives, negatives = rows[side], rows[~side]
        if not len(positives) or not len(negatives):
            continue
        levels, level = np.unique(scores[positives], return_inverse=True)
        # Odd slots hold the ties with a positive's score, and even ones what lies between.
        own, others, size = 2 * level + 1, scores[negatives], 2 * len(levels) + 1
        below = np.searchsorted(levels, others)
        slot = 2 * below + (np.append(levels, np.inf)[below] == others)
        high, low = (
            np.bincount(own, weights[positives], size),
            np.bincount(slot, weights[negatives], size),
        )
        wins[positives] = (np.cumsum(low) - low / 2)[own]
        wins[negatives] = (high.sum() - np.cumsum(high) + high / 2)[slot]
        rivals[positives], rivals[negatives] = low.sum(), high.sum()
    return wins, rivals
