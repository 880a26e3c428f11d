"""How the model's answer moves with each of the columns that matter most: partial dependence."""

from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.table.column import Column
from wingspan.evaluation.importance import Probe, pace, sample
from wingspan.explain.answers import answer_names, fixed_answer, gives_probabilities
from wingspan.model.wording import figure, percent
from wingspan.report.charts import COLOURS, Chart, Marks
from wingspan.report.evidence import Evidence

_MOST_COLUMNS, _MOST_LINES = 6, 4
_POINTS, _MOST_LEVELS = 16, 8
_FEWEST_ROWS, _MOST_ROWS = 8, 200
_WEAKEST = 0.02  # A column gets no curve below this share of the greatest importance.
_TIME_SHARE = 0.25  # The curves may take this share of the probe's time.


@dataclass(frozen=True)
class Levels:
    """The mean answer at each of a category's commonest levels."""

    title: str
    answer: str
    bars: list[tuple[str, float, str]]  # Each has a level, a share of the width, and the answer.


def effect_curves(evidence: Evidence) -> tuple[list[Chart], list[Levels]]:
    """Set one column to each of several values in all of some rows, and average the answers."""
    probe, importance, content = evidence.probe, evidence.importance, evidence.model.content
    if not probe or not importance or content.program:
        return [], []
    columns = content.schema.input_columns
    edges = np.cumsum([0, *(len(column.feature_types) for column in columns)])
    plain = {c.name: (c, j) for c, j in zip(columns, edges, strict=False) if _is_plain(c)}
    least = max(0, _WEAKEST * importance.effects[0].rise)
    names = [each.name for each in importance.effects if each.rise > least and each.name in plain]
    x = np.asarray(probe.x[sample(len(probe.x), 2000)])
    chosen = [plain[name] for name in names[:_MOST_COLUMNS]]
    rows = x[: _affordable(probe, x, len(chosen))]
    charts, tables = [], []
    for column, j in chosen:
        grid = _grid(column, x[~np.isnan(x[:, j]), j])
        if len(grid) < 2 or len(rows) < min(len(x), _FEWEST_ROWS):
            continue
        varied = np.tile(rows, (len(grid), 1))
        varied[:, j] = grid.repeat(len(rows))
        means = probe.predict(varied).reshape(len(grid), len(rows), -1).mean(axis=1)
        if column.levels:
            tables.append(_levels(evidence, column, grid, means))
        else:
            charts.append(_chart(evidence, column, grid, means))
    return charts, tables


def _is_plain(column: Column) -> bool:
    return column.type in ("number", "category")


def _affordable(probe: Probe, x: Floats, curves: int) -> int:
    if not curves:
        return 0
    pilot = x[: 4 * _POINTS]
    each = pace(probe, pilot)[0] / len(pilot) * curves * _POINTS
    return min(_MOST_ROWS, int(_TIME_SHARE * probe.seconds / each))


def _grid(column: Column, values: Floats) -> Floats:
    if column.levels or not len(values):
        codes, counts = np.unique(values, return_counts=True)
        return codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
    # Without its commonest value, a column that is mostly zero still has its range covered.
    distinct, counts = np.unique(values, return_counts=True)
    usual, shares = distinct[counts.argmax()], np.linspace(0.02, 0.98, _POINTS - 1)
    others = values[values != usual] if len(distinct) > 1 else values
    return np.union1d([usual], np.quantile(others, shares, method="nearest"))


def _shown(evidence: Evidence, means: Floats) -> Index:
    """Return the answers to draw: the only one that counts, or the classes that move most."""
    fixed = fixed_answer(evidence.task)
    if fixed is not None or not gives_probabilities(
        evidence.task
    ):  # Targets may have different units.
        return np.array([fixed or 0])
    return np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MOST_LINES]


def _title(evidence: Evidence, k: int) -> str:
    name = answer_names(evidence.task)[k]
    return f"Probability of {name}" if gives_probabilities(evidence.task) else f"Predicted {name}"


def _chart(evidence: Evidence, column: Column, grid: Floats, means: Floats) -> Chart:
    shown, names = _shown(evidence, means).tolist(), answer_names(evidence.task)
    marks = [
        Marks(grid, means[:, k], "points", colour, names[k] if len(shown) > 1 else "")
        for k, colour in zip(shown, COLOURS, strict=False)
    ]
    answer = "Probability" if len(shown) > 1 else _title(evidence, shown[0])
    across = f"{column.name} ({column.unit})" if column.unit else column.name
    return Chart(column.name, "", across, answer, marks)


def _levels(evidence: Evidence, column: Column, grid: Floats, means: Floats) -> Levels:
    k = int(_shown(evidence, means)[0])
    values, written = means[:, k], percent if gives_probabilities(evidence.task) else figure
    floor = min(0.0, values.min())
    shares = (values - floor) / ((values.max() - floor) or 1)
    order = np.argsort(-values, kind="stable")
    bars = [(column.levels[int(grid[i])], float(shares[i]), written(values[i])) for i in order]
    return Levels(column.name, _title(evidence, k), bars)
