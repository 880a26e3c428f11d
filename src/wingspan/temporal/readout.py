"""A linear map from thousands of features to calibrated scores, by ridge or logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy import special

from wingspan import pacing
from wingspan.arrays import Floats, Index
from wingspan.evaluation.splits import Fold
from wingspan.linear import LeastSquaresClassifier, LeastSquaresRegressor, LogisticClassifier
from wingspan.linear._calibration import calibrate

_MOST_DIRECTIONS = 768
_LEAST_SPREAD = 3e-3  # Features are shares or logarithms. One that varies less is mostly rounding.
_LEAST_VARIANCE = 1e-6  # Beside that of the first direction. Single precision resolves no less.
_CLEAR_GAIN = 0.02  # The share of the loss that a later option must save, since folds are noisy.
_PENALTY, _STEP = 0.1, 6  # The first to be tried, with rows of unit length, and its factor.


@dataclass(frozen=True)
class Readout:
    """The scores are `(features - centre) @ weights + offsets`: log probabilities, or values."""

    centre: np.ndarray
    weights: np.ndarray
    offsets: Floats

    def scores(self, features: np.ndarray) -> Floats:
        return np.asarray((features - self.centre) @ self.weights + self.offsets)


class _InBasis(NamedTuple):
    """The rows to learn from, and those to be judged on, in the coordinates of a basis."""

    basis: np.ndarray
    taught: Floats
    plain: Floats


class _TunedReadout(NamedTuple):
    """A penalty and a design, with their held-out loss and the calibration of their scores."""

    loss: float
    alpha: float
    design: _InBasis
    slope: float = 1
    offsets: np.ndarray | float = 0


@dataclass(frozen=True)
class ReadoutFit:
    """`y` holds the codes of classes, from 0 up and all present, or a column for each target."""

    y: np.ndarray
    weights: Floats
    folds: Sequence[Fold]
    solver: str
    n_jobs: int | None

    def run(self, versions: Sequence[np.ndarray], emphases: Sequence[np.ndarray]) -> Readout:
        """Fit with whichever version of the rows, emphasis and penalty best predicts the first.

        The last version and the first emphasis are preferred. An emphasis weighs each feature, once
        that is standardised. The versions are overwritten.
        """
        plain = versions[0]
        centre = plain.mean(axis=0, dtype=np.float64).astype(np.float32)
        for version in versions:
            version -= centre
        spread = np.sqrt(np.einsum("ij,ij->j", plain, plain) / len(plain))
        designs = []
        for emphasis in emphases:
            scale = emphasis / (spread + _LEAST_SPREAD)
            basis = _basis(plain, (scale / (np.linalg.norm(scale * spread) or 1)).astype("f4"))
            reduced = [(version @ basis).astype(np.float64) for version in versions]
            designs += [_InBasis(basis, each, reduced[0]) for each in reversed(reduced)]

        with pacing.time_share(0.7):
            _, alpha, design, slope, offsets = self._choose(designs)
        solved = slope * self._solve(alpha, design.taught, np.arange(len(plain)))
        return Readout(centre, design.basis @ solved[:-1].astype(np.float32), solved[-1] + offsets)

    def _solve(self, alpha: float, x: Floats, rows: Index) -> Floats:
        """Return a column of weights, ending with the intercept, for each class or target."""
        y, weights = self.y[rows], self.weights[rows]
        if y.ndim > 1:
            ridge = LeastSquaresRegressor(alpha, n_jobs=self.n_jobs).fit(x[rows], y, weights)
            return np.vstack([ridge.coef_.T, ridge.intercept_])
        model = (
            LogisticClassifier(alpha, tol=1e-3, n_jobs=self.n_jobs)
            if self.solver == "logistic"
            else LeastSquaresClassifier(alpha, n_jobs=self.n_jobs)
        ).fit(x[rows], y, weights)
        found = np.vstack([model.coef_.T, model.intercept_])
        solved = np.zeros((len(found), self.y.max() + 1))
        solved[-1] = -np.inf  # For a class that these rows lack.
        solved[:, model.classes_] = found * [-0.5, 0.5] if len(model.classes_) == 2 else found
        return solved

    def _choose(self, designs: Sequence[_InBasis]) -> _TunedReadout:
        """Try each design with the usual penalty, and then change that for as long as it helps."""
        best = self._validate(_PENALTY, designs[0])

        def improves(alpha: float, design: _InBasis) -> bool:
            nonlocal best
            tried = best if pacing.is_out_of_time() else self._validate(alpha, design)
            best = tried if tried.loss < (1 - _CLEAR_GAIN) * best.loss else best
            return best is tried and not pacing.is_out_of_time()

        for design in designs[1:]:
            improves(_PENALTY, design)
        for factor in (_STEP, 1 / _STEP):
            steps = (improves(_PENALTY * factor**step, best.design) for step in range(1, 5))
            if sum(takewhile(bool, steps)):
                break
        return best

    def _validate(self, alpha: float, design: _InBasis) -> _TunedReadout:
        """Score on the folds. If time ends them early, the loss is infinite."""
        y, held_out, is_whole = self.y, list[tuple[Floats, Index]](), True
        for train, valid in self.folds:
            if held_out and pacing.is_out_of_time():
                is_whole = False
                break
            valid = valid if y.ndim > 1 else valid[np.isin(y[valid], y[train])]
            if len(valid) and (y.ndim > 1 or np.ptp(y[train])):
                solved = self._solve(alpha, design.taught, train)
                held_out.append((design.plain[valid] @ solved[:-1] + solved[-1], valid))
        if not held_out:
            return _TunedReadout(np.inf, alpha, design)
        scores, rows = map(np.concatenate, zip(*held_out, strict=True))
        if y.ndim > 1:
            errors = (scores - y[rows]) / np.where(np.ptp(y, axis=0), y.std(axis=0), 1)
            losses, choice = np.square(errors).mean(axis=1), _TunedReadout(np.inf, alpha, design)
        else:
            slope, offsets = calibrate(held_out, y, self.weights)
            choice = _TunedReadout(np.inf, alpha, design, slope, offsets)
            logs = special.log_softmax(slope * scores + offsets, axis=1)
            losses = -logs[np.arange(len(rows)), y[rows]]
        return choice._replace(loss=float(self.weights[rows] @ losses)) if is_whole else choice


def _basis(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return a map that scales the features, and turns them into few orthonormal coordinates.

    A penalised solution lies in the span of the rows, so with few rows nothing is lost. Of many,
    random combinations span the directions in which they vary most (Halko and others, 2011).
    """
    if len(x) > _MOST_DIRECTIONS:
        x = np.random.default_rng(0).standard_normal((_MOST_DIRECTIONS, len(x)), "f4") @ x
    rows = x * scale
    variances, turn = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    kept = variances >= _LEAST_VARIANCE * variances[-1]
    turn = turn[:, kept] / np.sqrt(np.maximum(variances[kept], 1e-30))
    return np.asarray(scale[:, None] * (rows.T @ turn.astype(np.float32)))
