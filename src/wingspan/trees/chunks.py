"""Growing boosted trees again, on many more rows than those that they were first fitted to.

The first fit, on a sample, has found by early stopping how many rounds the data bears. The second
keeps that many and gives each tree more leaves, so it needs no validation rows of its own.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from wingspan.arrays import Floats, Labels
from wingspan.process_state import kept_warning_filters
from wingspan.trees import boosting
from wingspan.trees.boosting import Boosted, Stop, WeightedRows, in_new_thread
from wingspan.trees.estimators import TreesClassifier, TreesRegressor

_MOST_LEAVES, _BINS, _BATCH_CELLS = 255, 255, 1_000_000
_TYPICAL_CELLS = 100_000
_MORE_ROUNDS, _MOST_ROUNDS = 1.3, 1000


@dataclass(frozen=True)
class Regrowth:
    """`learner` was fitted to the rows `sample`, and will have the trees of `rows` rows."""

    learner: TreesClassifier | TreesRegressor
    sample: Floats
    rows: int

    @property
    def rounds(self) -> int:
        learner = self.learner
        most = learner.n_estimators or min(learner._rounds, _MOST_ROUNDS)
        return min(round(_MORE_ROUNDS * learner.n_estimators_), most)

    @property
    def bytes(self) -> float:
        """A cell takes one. A row has its labels, its weight, and a score and gradients a tree."""
        return float(self.rows * (self.sample.shape[1] + 40 + 16 * self.learner._width))

    def seconds(self, cores: int) -> float:
        """Estimate the time. Each cell of a long table costs a third of what a short one's does."""
        cells = self.rows * self.sample.shape[1] // 3
        return self.rounds * boosting.round_seconds(cells, self.learner._width, cores)

    def grow(self, y: Labels, weights: Floats, blocks: Iterator[Floats], deadline: float) -> None:
        """Learn from the rows that `blocks` yields, which are binned as they come and not kept."""
        self._keep(in_new_thread(partial(self._grow, y, weights, blocks, deadline)))

    def grow_on_cluster(self, client: Any, pieces: Sequence[Callable[[], WeightedRows]]) -> None:
        """Have Dask's workers each read some pieces, and exchange their histograms."""
        import dask.array as da
        from dask.delayed import delayed
        from lightgbm import DaskLGBMRegressor

        typical = self.sample[:: 1 + self.sample.size // _TYPICAL_CELLS]
        read = delayed(partial(_coded, self.learner, typical), nout=3)
        xs, ys, weights = zip(*(read(delayed(piece)()) for piece in pieces), strict=True)

        def joined(parts: Sequence[Any], *width: int) -> Any:
            return da.concatenate([da.from_delayed(p, (np.nan, *width), float) for p in parts])

        params, found = self._params(), []
        params.update(tree_learner="data", time_out=2)  # The minutes to wait for a lost worker.
        del params["num_threads"]
        for target in range(len(self.learner.boosted_)):
            model = DaskLGBMRegressor(client=client, n_estimators=self.rounds, **params)
            with client.as_current(), kept_warning_filters():
                warnings.filterwarnings("ignore", "Parameter n_jobs will be ignored")
                model.fit(
                    joined(xs, self.sample.shape[1]),
                    joined([each[:, target] for each in ys]),
                    sample_weight=self._scaled(joined(weights)),
                    categorical_feature=self.learner._categorical,
                )
            found.append(Boosted(model.booster_, Stop(model.booster_.current_iteration())))
        self._keep(found)

    def _grow(
        self, y: Labels, weights: Floats, blocks: Iterator[Floats], deadline: float
    ) -> list[Boosted]:
        import lightgbm

        learner, params = self.learner, self._params()
        options: dict[str, Any] = {"categorical_feature": learner._categorical, "params": params}
        lightgbm.Sequence.register(_Batches)
        rows = _Batches(map(learner._rescaled, blocks), len(y), self.sample.shape[1])
        bins = lightgbm.Dataset(learner._rescaled(self.sample), **options)
        targets, weights = _labels(learner, y, weights)
        weights = self._scaled(weights)
        dataset = lightgbm.Dataset(rows, targets[:, 0], bins, weights, **options).construct()
        found: list[Boosted] = []
        for target in targets.T[: len(learner.boosted_)]:
            booster = lightgbm.Booster(params, dataset.set_label(target))
            until = boosting.share_of(deadline, 1 / (len(learner.boosted_) - len(found)))
            found.append(boosting.boost(booster, self.rounds, until))
        return found

    def _scaled(self, weights: Any) -> Any:
        """Give weights a mean of one, since the penalties and the least leaf are in their unit."""
        return weights * (self.rows / weights.sum())

    def _params(self) -> dict[str, Any]:
        learner, times = self.learner, max(self.rows / len(self.sample), 1)
        leaves = min(_MOST_LEAVES, round(learner.params_["num_leaves"] * times**0.5))
        return {
            **learner.params_,
            "num_leaves": learner.num_leaves or leaves,
            "max_bin": min(_BINS, learner.params_["max_bin"]),
            "bagging_fraction": learner.subsample or 1,
            "num_threads": max(learner.n_jobs or 1, 1),
        }

    def _keep(self, found: list[Boosted]) -> None:
        """Overconfidence fades as the rows grow, so less of the sample's softening is kept."""
        softening = self.learner.softening_ ** min(len(self.sample) / self.rows, 1)
        self.learner.boosted_ = [Boosted(b.booster, Stop(b.stop.rounds, softening)) for b in found]
        self.learner.n_estimators_ = max(each.stop.rounds for each in found)


def _labels(
    learner: TreesClassifier | TreesRegressor, y: Labels, w: Floats
) -> tuple[Floats, Floats]:
    """A class that was too rare for the first fit has no trees, so its rows get no weight."""
    if is_classifier(learner):
        is_known = np.isin(y, learner.classes_)
        y, w = np.where(is_known, y, learner.classes_[0]), w * is_known
    return learner._targets(y).astype(np.float32, order="F"), w


def _coded(
    learner: TreesClassifier | TreesRegressor, typical: Floats, rows: WeightedRows
) -> WeightedRows:
    """Add rows from all over the table to a piece, without weight.

    Each column's bins come from one worker's rows, and in a sorted table those lack most values.
    """
    x, y, weights = rows
    added = np.linspace(0, len(typical) - 1, 1 + len(x) // 4).astype(np.intp)
    targets, weights = _labels(learner, y, np.asarray(weights))
    return (
        learner._rescaled(np.vstack([x, typical[added]])),
        np.pad(targets, [(0, len(added)), (0, 0)]),
        np.pad(weights, (0, len(added))),
    )


class _Batches:
    """Blocks of rows as a `lightgbm.Sequence`. Given the bins, LightGBM reads one in order."""

    def __init__(self, blocks: Iterator[Floats], rows: int, width: int) -> None:
        self._blocks, self._rows, self._spare = blocks, rows, np.empty((0, width))
        self.batch_size = 1 + _BATCH_CELLS // width

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice) -> Floats:
        parts, count = [self._spare], rows.stop - rows.start
        while sum(map(len, parts)) < count:
            parts.append(next(self._blocks))
        batch, self._spare = np.split(np.concatenate(parts), [count])
        return batch
