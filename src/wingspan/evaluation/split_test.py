"""A quick test of whether a random split would give a better score than new data will.

It would if related rows have errors in common, since each then teaches the model about the others.
The rows are put in the order of a suspect, and two things are tested on a small model's residuals:

- Whether the residuals of neighbours are correlated, as in Durbin and Watson's test. Neighbours are
  rows of one group, or rows that are close in time. Each is predicted without the others.
- Whether a linear model's coefficients change slowly over time, by a score test like Nyblom's
  (1989). That finds a drift which is too gradual to make neighbours much alike.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr
from sklearn.ensemble import ExtraTreesRegressor

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.clips import Sounds
from wingspan.data.sound.measures import mean_spectrum
from wingspan.evaluation.dependence import dense, time_blocks
from wingspan.evaluation.suspects import Suspect
from wingspan.evaluation.variables import ranks

LEAST_ROWS, MOST_ROWS = 60, 4000
_MOST_CELLS = 4_000_000  # A wide table gives up rows, to stay within this.
_MOST_FEATURES, _MOST_SLOPES = 20, 8
_RUNS = 40  # A long table is sampled in this many runs, so that neighbours stay together.
_LAGS = 5  # How many of the rows that follow a row are its neighbours.
_CHANCE = 0.004  # How often one of the tests is to raise a false alarm.
# A smaller share of the error is not worth the wider interval of a stricter split. A drift goes on
# after the training data ends, so its effect on later rows is several times that within them.
_LEAST_SHARE, _GROWTH = 0.1, 4


class Flattery(NamedTuple):
    """The shares of the error that have each cause. A share that may be chance is 0."""

    shared: float  # The share that neighbours have in common.
    drifting: float  # The share that comes from a slow change in the relation.

    @property
    def size(self) -> float:
        return max(self.shared, _GROWTH * self.drifting)

    @property
    def is_clear(self) -> bool:
        return self.size >= _LEAST_SHARE


def flattery(
    suspect: Suspect, x: Batch, usable: Index, own: Index, targets: Floats, rows: Index
) -> Flattery:
    """Test a suspect on some of `rows`.

    If `x` is a matrix, `usable` lists the features to use, and `own` those made from the suspect.
    """
    rng = np.random.default_rng(0)
    keys = dense(suspect.keys[rows])
    if suspect.by == "group":
        keys = rng.permutation(keys.max() + 1)[keys]
    most = int(np.clip(_MOST_CELLS // np.prod(x.shape[1:]), 600, MOST_ROWS))
    chosen = _runs(np.lexsort((rng.permutation(len(keys)), keys)), most)
    rows, keys = rows[chosen], keys[chosen]
    y = _basis(ranks(targets[rows])) * len(rows) ** 0.5
    if not y.size or keys[0] == keys[-1]:
        return Flattery(0, 0)
    features = ranks(_features(x, usable, rows))
    residuals = _held_out_residuals(_strongest(features, y, _MOST_FEATURES), y, keys)
    if suspect.by == "group":
        return Flattery(_shared(residuals, keys), 0)
    others = features[:, ~np.isin(usable, own)] if len(own) else features
    drifting = _drifting(_strongest(others, y, _MOST_FEATURES), y, keys)
    return Flattery(_shared(residuals, np.zeros_like(keys)), drifting)


def _shared(residuals: Floats, groups: Index) -> float:
    """Return the correlation of residuals that follow each other within a group."""
    products = np.concatenate(
        [
            np.sum(residuals[lag:] * residuals[:-lag], axis=1)[groups[lag:] == groups[:-lag]]
            for lag in range(1, _LAGS + 1)
        ]
    )
    spread = np.sqrt(products @ products)
    if spread < 1e-9 or ndtr(-products.sum() / spread) > _CHANCE / 2:
        return 0
    # Where hardly any error is left, it does not matter who shares it.
    return min(1, float(products.mean() / (np.mean(np.sum(residuals**2, axis=1)) + 1e-3)))


def _drifting(features: Floats, y: Floats, times: Index) -> float:
    """Return the share of a linear model's error that slow changes of its coefficients explain."""
    count = len(y)
    residuals = _ridge_residuals(features, y, np.arange(count))[:, :3]
    place = (np.searchsorted(times, times) + np.searchsorted(times, times, "right")) / (2 * count)
    waves = np.cos(np.pi * place[:, None] * np.arange(1, 4))
    waves = np.linalg.qr(waves - waves.mean(axis=0))[0] * count**0.5
    design = np.column_stack([np.ones(count), features[:, :_MOST_SLOPES]])
    shares = [0.0]
    # The level alone, then the slopes too, and then changes that are not in one direction.
    for coefficients, frequencies in [(1, 1), (design.shape[1], 1), (design.shape[1], 3)]:
        gradients = _basis((design[:, :coefficients, None] * residuals[:, None]).reshape(count, -1))
        statistic = np.sum((gradients.T @ waves[:, :frequencies]) ** 2)
        freedom = gradients.shape[1] * frequencies
        if freedom and chdtrc(freedom, statistic) < _CHANCE:
            shares.append(float(statistic - freedom) / residuals.size)
    return min(1, max(shares))


def _basis(columns: Floats) -> Floats:
    """Return orthonormal columns that span the same space, with the strongest first."""
    basis, strengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(basis[:, strengths > 1e-6 * len(columns) ** 0.5])


def _runs(order: Index, most: int) -> Index:
    if len(order) <= most:
        return order
    length = most // _RUNS
    starts = np.linspace(0, len(order) - length, _RUNS).astype(np.intp)
    return np.asarray(order[(starts[:, None] + np.arange(length)).ravel()])


def _features(x: Batch, usable: Index, rows: Index) -> Floats:
    if isinstance(x, Timeline):
        clips = (x.spread(row, 16).astype(np.float64) for row in rows.tolist())
        return np.array([[*_pooled(c.mean(axis=0)), *_pooled(c.std(axis=0))] for c in clips])
    if isinstance(x, Sounds):
        return np.array([mean_spectrum(sound, x.rate) for sound in x.subset(rows)])
    if len(x.shape) > 2:
        return np.array([_pooled(x[row]) for row in rows.tolist()])
    return np.asarray(x[rows])[:, usable]


def _pooled(values: np.ndarray) -> Floats:
    """Reduce a picture or a frame to the means of a few strips."""
    count = min(values.size, _MOST_FEATURES)
    strips = values.ravel()[: values.size // count * count].reshape(count, -1)
    return np.asarray(strips.mean(axis=1, dtype=np.float64))


def _strongest(features: Floats, y: Floats, most: int) -> Floats:
    strength = np.abs(features.T @ y).max(axis=1)
    return features[:, np.argsort(-strength, kind="stable")[:most]]


def _ridge_residuals(features: Floats, y: Floats, train: Index) -> Floats:
    design = np.column_stack([features, np.ones(len(y))])
    gram = design[train].T @ design[train] + np.eye(design.shape[1])
    return np.asarray(y - design @ np.linalg.solve(gram, design[train].T @ y[train]))


def _held_out_residuals(features: Floats, y: Floats, keys: Index) -> Floats:
    """Predict each third of the rows from the others, by a ridge regression and random trees."""
    block, found = time_blocks(keys, 3), np.empty_like(y)
    for k in np.unique(block):
        train, held = np.flatnonzero(block != k), block == k
        residuals = _ridge_residuals(features, y, train)
        trees = ExtraTreesRegressor(16, min_samples_leaf=5, max_features=0.5, random_state=0)
        trees.fit(features[train], residuals[train] if y.shape[1] > 1 else residuals[train, 0])
        found[held] = residuals[held] - trees.predict(features[held]).reshape(-1, y.shape[1])
        found[held] -= found[held].mean(axis=0)
    return found
