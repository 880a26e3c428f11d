"""Columns from which a target is computed exactly, as a weighted sum or a product."""

from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats
from wingspan.evaluation.variables import standardised

# Unexplained shares of the target's variance. Measurements are seldom as exact as the first, and
# their weights are not all 1 or -1, as those of a total or a difference are.
_EXACT, _EXACT_TOTAL = 1e-6, 5e-4
_MOST_TERMS = 30
_SLIPS = 0.03  # The share of rows that may break the formula.


@dataclass(frozen=True)
class Formula:
    terms: list[int]
    weights: Floats
    unexplained: float

    @property
    def is_total(self) -> bool:
        return bool(np.allclose(np.abs(self.weights), 1, atol=0.02))


def find_formula(x: Floats, y: Floats) -> Formula | None:
    """Adds the column that explains most of the rest, until nothing is left to explain."""
    rows = ordinary(y)
    x, y = x[rows], y[rows]
    z, rest = standardised(x), standardised(y)
    room = np.sum(z**2, axis=0)  # Of each column, outside the span of those chosen.
    basis, terms = np.empty((len(y), 0)), []
    for _ in range(min(_MOST_TERMS, x.shape[1], len(y) // 5)):
        is_open = room > 1e-9 * len(y)
        if not is_open.any():
            break
        terms.append(
            int(np.argmax(np.where(is_open, (rest @ z) ** 2, -1) / np.maximum(room, 1e-9)))
        )
        new = z[:, terms[-1]] - basis @ (basis.T @ z[:, terms[-1]])
        new /= np.linalg.norm(new)
        basis, room = np.column_stack([basis, new]), room - (new @ z) ** 2
        rest = rest - new * (new @ rest)
        if np.median(np.abs(rest)) < 0.2 and _fit(x, y, terms).unexplained <= _EXACT_TOTAL:
            formula = _pruned(x, y, terms)
            if formula.is_total or formula.unexplained <= _EXACT + 2 * _rounding(x, y, formula):
                return formula
    return None


def ordinary(y: Floats) -> np.ndarray:
    """The rows but for the most extreme, any one of which could pass for the whole variance."""
    return np.argsort(np.abs(y - np.median(y)), kind="stable")[: len(y) - 1 - len(y) // 100]


def _rounding(x: Floats, y: Floats, formula: Formula) -> float:
    """The share of the variance that comes of writing the columns with few decimals."""
    steps = [_last_place(y), *(formula.weights * [_last_place(x[:, j]) for j in formula.terms])]
    return float(np.sum(np.square(steps)) / 12 / y.var())


def _last_place(values: Floats) -> float:
    """Whole numbers are taken to be exact."""
    values = values[~np.isnan(values)]
    places = next((k for k in range(7) if np.allclose(values, values.round(k), 0, 1e-9)), 0)
    return 10.0**-places if places else 0


def _pruned(x: Floats, y: Floats, terms: list[int]) -> Formula:
    formula = _fit(x, y, terms)
    limit = max(2 * formula.unexplained, 1e-14)
    for term in terms:
        fewer = _fit(x, y, [other for other in formula.terms if other != term])
        formula = fewer if fewer.unexplained <= limit else formula
    return formula


def _fit(x: Floats, y: Floats, terms: list[int]) -> Formula:
    """Least squares on the rows without gaps, then again without those that fit worst."""
    rows = np.flatnonzero(~np.isnan(x[:, terms]).any(axis=1))
    if not terms or len(rows) < max(15, 5 * len(terms), 0.3 * len(y)):
        return Formula(terms, np.zeros(len(terms)), 1)
    parts, y = x[:, terms][rows], y[rows]
    design = np.column_stack([standardised(parts), np.ones(len(y))])
    kept = np.arange(len(y))
    for _ in range(3):
        weights = np.linalg.lstsq(design[kept], y[kept])[0]
        errors = (y - design @ weights) ** 2
        kept = np.argsort(errors)[: len(y) - int(_SLIPS * len(y))]
    # A formula must hold beyond the target's commonest value, which may fill nearly every row.
    is_telling = np.sum(y[kept] != np.median(y)) >= 5 + len(terms)
    unexplained = errors[kept].mean() / y[kept].var() if is_telling else 1
    return Formula(terms, weights[:-1] / np.maximum(parts.std(axis=0), 1e-300), float(unexplained))
