"""How well each tag of a multi-label model is found."""

from typing import NamedTuple

import numpy as np

from wingspan.model.wording import percent
from wingspan.report.evidence import Evidence
from wingspan.tasks.class_metrics import Unresampled, average_precision


class TagScore(NamedTuple):
    name: str
    size: float
    precision: float | None  # It is None if the tag was never predicted,
    recall: float | None  # and this if it never occurred.
    average_precision: float | None
    threshold: float


def tag_scores(evidence: Evidence) -> list[TagScore]:
    """Score each tag, the one with the least average precision first."""
    mass, scores = evidence.mass, []
    thresholds = np.asarray(evidence.task.facts()["thresholds"]).tolist()
    columns = evidence.y.T > 0, evidence.answers.T > 0, evidence.predicted.T
    for name, cut, true, said, proba in zip(evidence.tags, thresholds, *columns, strict=True):
        size, called, hits = (float(mass @ each) for each in (true, said, true & said))
        ranking = average_precision([(true, proba)], Unresampled(mass)).values[0] if size else None
        shares = hits / called if called else None, hits / size if size else None
        scores.append(TagScore(name, size, *shares, ranking, cut))
    return sorted(scores, key=lambda each: each.average_precision or 0)


def tag_answers(evidence: Evidence, i: int) -> tuple[str, str, str]:
    """Return an example's true tags, its predicted tags, and its worst probability."""
    tags, proba = np.array(evidence.tags, object), evidence.predicted[i]
    true, said = (
        ", ".join(tags[each[i] > 0]) or "(none)" for each in (evidence.y, evidence.answers)
    )
    k = int(np.abs(proba - evidence.y[i]).argmax())
    return true, said, f"{tags[k]}: {percent(proba[k])}"
