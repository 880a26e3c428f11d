"""The segments of the rows that a report scores, if the user has named none."""

import numpy as np

from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.notation import Notation
from wingspan.evaluation.importance import sample
from wingspan.evaluation.segments import segment_scores, segments_of
from wingspan.model.wording import Scores
from wingspan.report.evidence import Evidence

_MOST_COLUMNS, _MOST_SEGMENTS = 6, 12
_LEAST_ROWS, _MOST_ROWS = 60, 50_000


def segments(evidence: Evidence) -> list[Scores]:
    """Score the segments under the columns that bind the split, and under the strongest inputs."""
    scores, table = evidence.scores or evidence.model.summary, evidence.table
    if "segments" in scores:
        return list(scores["segments"])
    if len(evidence.y) < _LEAST_ROWS:
        return []
    rows = np.sort(sample(len(evidence.y), _MOST_ROWS))
    scorer = evidence.scorer.of_rows(rows)
    said = None if evidence.said is None else evidence.said[rows]
    outputs = np.pad(evidence.predicted[rows], [(0, 0), (0, len(evidence.unseen))])
    table, notation = table.take(evidence.places[rows]), Notation(ReadOptions())
    found: list[Scores] = []
    for name in [name for name in _columns(evidence) if name in table.columns][:_MOST_COLUMNS]:
        parts = segments_of(table, name, notation)
        if 2 <= len(np.unique(parts[0])) <= _MOST_SEGMENTS:
            found += segment_scores(name, parts, scorer, outputs, said, None, scores)
    return found


def _columns(evidence: Evidence) -> list[str]:
    content = evidence.model.content
    inputs = [
        column.name
        for column in content.schema.input_columns
        if column.type not in ("text", "file")
    ]
    ranked = [each.name for each in evidence.importance.effects] if evidence.importance else []
    own = [] if content.program else [*(name for name in ranked if name in inputs), *inputs]
    return list(dict.fromkeys([*content.summary["split"].get("columns", ()), *own]))
