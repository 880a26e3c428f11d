"""A quick test of whether a random split would give a better score than new data will.

The rows are put in the order of a suspect, and half of each of three late blocks is predicted
twice by a small model. One fit learns from earlier rows alone. The other learns from as many rows,
among them the block's other half, as it would under a random split. If the rows are independent,
the two fits are equally good, so their paired losses are compared.
"""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.dependence import dense, time_blocks
from wingspan.evaluation.suspects import Suspect
from wingspan.evaluation.variables import ranks, standardised

LEAST_ROWS = 60
MOST_ROWS = 4000
_MOST_CELLS = 4_000_000  # A wide table gives up rows, to stay within this.
_MOST_FEATURES = 20
_RUNS = 40  # A long table is sampled in this many runs, so that neighbours stay together.
_BLOCKS, _LATE_BLOCKS = 6, 3
_SURE = 3  # Standard errors.
_LEAST_RATIO = 1.1  # A smaller gain is not worth the wider interval of a stricter split.


class Flattery(NamedTuple):
    ratio: float  # The loss without related rows in training, over the loss with them.
    z: float  # The difference between the two, in standard errors.

    @property
    def is_clear(self) -> bool:
        return self.z >= _SURE and self.ratio >= _LEAST_RATIO


def flattery(suspect: Suspect, x: Batch, usable: Index, targets: Floats, rows: Index) -> Flattery:
    """Test a suspect on some of `rows`. `usable` lists the features to use, if `x` is a matrix."""
    rng = np.random.default_rng(0)
    keys = dense(suspect.keys[rows])
    if suspect.by == "group":
        keys = rng.permutation(keys.max() + 1)[keys]
    most = int(np.clip(_MOST_CELLS // np.prod(x.shape[1:]), 600, MOST_ROWS))
    chosen = _runs(np.lexsort((rng.permutation(len(keys)), keys)), most)
    rows, keys = rows[chosen], keys[chosen]
    y = ranks(targets[rows])
    features = _strongest(ranks(_features(x, usable, rows)), y)
    place = standardised(dense(keys)[:, None].astype(np.float64))

    block, apart, mixed = time_blocks(keys, _BLOCKS), [], []
    for late in range(int(block.max()), max(0, int(block.max()) - _LATE_BLOCKS), -1):
        earlier = rng.permutation(np.flatnonzero(block < late))
        scored, related = np.array_split(rng.permutation(np.flatnonzero(block == late)), 2)
        together = np.append(related, earlier)[: len(earlier)]
        # The place of a row lets the trees find its neighbours. The strict fit gets noise instead.
        apart.append(_losses(features, rng.permutation(place), y, earlier, scored))
        mixed.append(_losses(features, place, y, together, scored))
    if not apart:
        return Flattery(1, 0)
    strict, flattered = np.concatenate(apart), np.concatenate(mixed)
    gains, tiny = strict - flattered, 1e-3  # The targets have a variance of one.
    error = gains.std() / np.sqrt(len(gains)) + 1e-9
    ratio = (strict.mean() + tiny) / (flattered.mean() + tiny)
    return Flattery(float(ratio), float(gains.mean() / error))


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
    if len(x.shape) > 2:
        return np.array([_pooled(x[row]) for row in rows.tolist()])
    return np.asarray(x[rows])[:, usable]


def _pooled(values: np.ndarray) -> Floats:
    """Reduce a picture or a frame to the means of a few strips."""
    count = min(values.size, _MOST_FEATURES)
    strips = values.ravel()[: values.size // count * count].reshape(count, -1)
    return np.asarray(strips.mean(axis=1, dtype=np.float64))


def _strongest(features: Floats, y: Floats) -> Floats:
    strength = np.abs(features.T @ y).max(axis=1)
    return features[:, np.sort(np.argsort(-strength, kind="stable")[:_MOST_FEATURES])]


def _losses(features: Floats, place: Floats, y: Floats, train: Index, scored: Index) -> Floats:
    """Return the squared errors of a ridge regression with random trees on its residuals."""
    design = np.column_stack([features, np.ones(len(y))])
    gram = design[train].T @ design[train] + np.eye(design.shape[1])
    residuals = y - design @ np.linalg.solve(gram, design[train].T @ y[train])
    # Repeating the place keeps it among the candidates of most splits.
    inputs = np.hstack([features, np.repeat(place, 1 + features.shape[1] // 4, axis=1)])
    trees = ExtraTreesRegressor(16, min_samples_leaf=4, max_features=0.5, random_state=0)
    trees.fit(inputs[train], residuals[train] if y.shape[1] > 1 else residuals[train, 0])
    errors = residuals[scored] - trees.predict(inputs[scored]).reshape(len(scored), -1)
    return np.asarray(np.mean(errors**2, axis=1))
