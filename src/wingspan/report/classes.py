"""How well each class is told from the others, and how far the probabilities can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wingspan.arrays import Floats
from wingspan.evaluation.importance import sample
from wingspan.evaluation.intervals import wilson
from wingspan.report.charts import BLUE, COLOURS, GREY, Chart, Marks, picture
from wingspan.report.evidence import Evidence

MOST_IN_GRID = 12  # Classes, in a confusion matrix with numbers.
_MOST_IN_MAP = 400
_MOST_CURVES = 5
_SQUARE = ((-0.02, 1.02), (-0.02, 1.02))
_DIAGONAL = Marks([0, 1], [0, 1], "guide", GREY)


class ClassScore(NamedTuple):
    code: int
    size: float
    precision: float | None  # None if it was never predicted,
    recall: float | None  # and if it never occurred.
    f1: float


class Mixup(NamedTuple):
    true: int
    said: int
    size: float
    share: float  # Of the true class.


@dataclass(frozen=True)
class Breakdown:
    scores: list[ClassScore]  # Of the classes that occurred or were predicted.
    grid: list[list[Mixup]] | None  # The confusion matrix, of few classes;
    map: str | None  # as a picture, of more;
    mixups: list[Mixup]  # and its largest cells off the diagonal.


def breakdown(evidence: Evidence) -> Breakdown:
    y, said, mass, width = evidence.y, evidence.answers, evidence.mass, len(evidence.labels)
    true, called = np.bincount(y, mass, width), np.bincount(said, mass, width)
    hits = np.bincount(y, mass * (y == said), width)
    scores = [
        ClassScore(k, t, h / c if c else None, h / t if t else None, 2 * h / (t + c))
        for k, (t, c, h) in enumerate(np.column_stack([true, called, hits]).tolist())
        if t + c
    ]
    wrong = y != said
    cells, owner = np.unique(y[wrong] * width + said[wrong], return_inverse=True)
    sizes = np.bincount(owner, mass[wrong])
    mixups = [
        Mixup(*divmod(int(cells[i]), width), sizes[i], sizes[i] / true[cells[i] // width])
        for i in np.argsort(-sizes, kind="stable")[:10]
        if sizes[i]
    ]
    if width > _MOST_IN_MAP:
        return Breakdown(scores, None, None, mixups)
    counts = np.bincount(y * width + said, mass, width**2).reshape(width, width)
    shares = counts / np.where(true > 0, true, 1)[:, None]
    if width > MOST_IN_GRID:
        return Breakdown(scores, None, _map(shares), mixups)
    grid = [[Mixup(i, j, counts[i, j], shares[i, j]) for j in range(width)] for i in range(width)]
    return Breakdown(scores, grid, None, mixups)


def _map(shares: Floats) -> str:
    ink = np.where(np.eye(len(shares), dtype=bool)[..., None], [36, 99, 166], [200, 90, 0])
    # The root keeps rare mistakes visible.
    return picture((255 - np.sqrt(shares)[..., None] * (255 - ink)).round().astype(np.uint8))


def roc_points(proba: Floats, is_positive: np.ndarray, mass: Floats) -> tuple[Floats, Floats]:
    """Exact rates of false and true positives, at thresholds that are spread over both sides."""
    sides = [np.flatnonzero(side) for side in (~is_positive, is_positive)]
    some = [np.sort(proba[side[sample(len(side), 5000)]]) for side in sides]
    cuts = np.unique(np.concatenate([each[:: -(-len(each) // 150)] for each in some]))
    level = np.searchsorted(cuts, proba, side="right")
    sums = (np.bincount(level[side], mass[side], len(cuts) + 1)[::-1].cumsum() for side in sides)
    false, true = (np.append(0, each / each[-1]) for each in sums)
    return false, true


def roc(evidence: Evidence, scores: list[ClassScore]) -> Chart | None:
    present = [each for each in scores if each.size]
    drawn = [each for each in present if each.code < evidence.predicted.shape[1]]
    note = "The nearer the top left corner, the better. The dashed line is guessing."
    if (positive := positive_class(evidence)) is not None:
        drawn = [each for each in drawn if each.code == positive]
    elif len(drawn) > _MOST_CURVES:
        drawn = sorted(drawn, key=lambda each: (each.size < 5, each.f1))[:_MOST_CURVES]
        note = f"The {_MOST_CURVES} hardest classes, each against all others. {note}"
    else:
        note = f"Each class against all others. {note}"
    if len(present) < 2 or not drawn:
        return None
    curves = [
        Marks(
            *roc_points(evidence.predicted[:, k], evidence.y == k, evidence.mass),
            colour=colour,
            name=evidence.labels[k],
        )
        for (k, *_), colour in zip(drawn, COLOURS, strict=False)
    ]
    labels = "Share of the others that raise a false alarm", "Share of the class that is found"
    return Chart("ROC curve", note, *labels, [_DIAGONAL, *curves], _SQUARE)


def calibration(evidence: Evidence) -> Chart:
    proba, mass, positive = evidence.predicted, evidence.mass, positive_class(evidence)
    about = proba.argmax(axis=1) if positive is None else np.full(len(proba), positive)
    stated, count = proba[np.arange(len(proba)), about], 10 if len(proba) >= 300 else 5
    bins = np.searchsorted(np.linspace(0, 1, count + 1)[1:-1], stated)
    sums = np.array(
        [np.bincount(bins, mass * each) for each in (1, mass, stated, evidence.y == about)]
    )
    total, squares, *parts = sums[:, sums[0] > 0]
    means, shares = np.array(parts) / total
    bars = np.transpose([wilson(*pair) for pair in zip(shares, total**2 / squares, strict=True)])
    gap = 100 * np.average(np.abs(means - shares), weights=total)
    note = (
        "On the dashed line, what is given a 70% chance comes true 70% of the time. These points "
        f"are {gap:.1f} percentage points from it on average. The bars show how far chance could "
        f"move them, if the {evidence.noun}s are independent."
    )
    name = "the likeliest class" if positive is None else f"“{evidence.labels[positive]}”"
    marks = [_DIAGONAL, Marks(means, bars, "bars", BLUE), Marks(means, shares, "points")]
    return Chart(
        "Calibration", note, f"Probability given to {name}", "How often it was true", marks, _SQUARE
    )


def positive_class(evidence: Evidence) -> int | None:
    return getattr(evidence.model.content.task, "positive", None)
