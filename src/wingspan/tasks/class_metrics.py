"""The metrics of classification, on the data and on each bootstrap resample.

With two classes, precision, recall and F1 are the positive class's. With more, each is the plain
mean over the classes.
"""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.tasks.base import Resamples, Scored, Statistic

_BLOCK = 64  # Columns of probabilities that are made contiguous at once.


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


def roc_auc(scored: Scored, resamples: Resamples) -> Statistic:
    """Compute the mean area under the ROC curves of each class against the rest.

    Pairs lie within a fold, or each fold's own class shares would count as skill. Resamples use
    each row's influence on the area (DeLong's placement values), so no class is ranked twice.
    """
    y, proba, weights = scored.y, scored.outputs, resamples.weights
    present, everything = np.unique(y), [np.arange(len(y))]
    classes = present[1:] if proba.shape[1] == 2 else present
    folds = everything
    if scored.folds is not None:
        folds = [np.flatnonzero(scored.folds == fold) for fold in np.unique(scored.folds)]
    area, influence = 0.0, np.zeros(len(y))
    for block in np.array_split(classes, -(-len(classes) // _BLOCK)):
        for k, scores in zip(block, np.ascontiguousarray(proba[:, block].T), strict=True):
            is_positive = y == k
            wins, rivals = _placements(scores, is_positive, weights, folds)
            if not rivals.any():  # No fold holds both sides.
                wins, rivals = _placements(scores, is_positive, weights, everything)
            pairs = weights @ rivals / 2
            own = float(weights @ wins / 2 / pairs)
            area += own / len(classes)
            influence += (wins - own * rivals) / (pairs * len(classes))
    total = resamples.sums(1.0)[:, 0]
    values = area + resamples.sums(influence)[:, 0] * total[0] / total
    # No resample of a perfect ranking is imperfect, so that needs Wilson's interval.
    trials = 2 * (len(y) - np.bincount(y).max()) if area >= 1 - 1e-12 else None
    return Statistic(values, 0, 1, trials)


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
