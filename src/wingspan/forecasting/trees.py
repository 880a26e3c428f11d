"""Global boosted trees: one LightGBM model for all series and steps, with the step as a feature."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import Described, Places
from wingspan.forecasting.learner import Lesson, Sitting
from wingspan.forecasting.terms import Term, join
from wingspan.pacing import has_passed
from wingspan.trees.boosting import in_new_thread, new_booster
from wingspan.trees.ensemble import add_ensemble, from_lightgbm

_CELLS_A_SECOND = 1_500_000  # A matrix of this size leaves time for some 500 rounds.
_MOST_CELLS = 40_000_000
_CHECKED_ROWS = 20_000
_EVERY = 10  # The loss on the fold is noted after this many rounds.
_FIRST_ROUNDS, _MOST_ROUNDS = 100, 1500


@dataclass
class TreeForecaster:
    """The settings are LightGBM's. Without `n_estimators`, earlier folds set the rounds."""

    places: Places
    n_jobs: int = 1
    random_state: int = 0
    n_estimators: int | None = None
    learning_rate: float = 0.07
    num_leaves: int | None = None
    min_child_samples: int | None = None
    colsample_bytree: float = 0.4

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        in_new_thread(lambda: self._grow(lesson, sitting))
        return self

    def _grow(self, lesson: Lesson, sitting: Sitting) -> None:
        origin, steps = self.places.origin, self.places.steps
        width = len(origin.trees) + len(steps.trees)
        cells = np.clip(_CELLS_A_SECOND * self.n_jobs * sitting.seconds, 3e5, _MOST_CELLS)
        rows = self._rows(lesson, int(cells / width))
        count, horizon = len(rows[1]), lesson.targets.shape[1]
        categories = [origin.trees.index(k) for k in origin.categories]
        categories += [len(origin.trees) + steps.trees.index(k) for k in steps.categories]
        # The steps of one origin err together, so a leaf needs many of them.
        per_case = count / len(lesson.cases)
        params = {
            "objective": "l2" if lesson.quantile is None else "quantile",
            "alpha": lesson.quantile or 0.5,
            "learning_rate": self.learning_rate,
            "num_leaves": self.num_leaves or int(np.clip(len(lesson.cases) / 300, 6, 63)),
            "min_data_in_leaf": self.min_child_samples
            or int(np.clip(15 * per_case, 10, 10 * horizon + 50)),
            "feature_fraction": self.colsample_bytree,
            "extra_trees": True,  # Random thresholds fit less of the noise that series share.
            "max_bin": 63,
            "bin_construct_sample_cnt": 30_000,
            "categorical_column": categories,
            "force_col_wise": True,
            "num_threads": self.n_jobs,
            "seed": self.random_state,
            "verbosity": -1,
        }
        check = sitting.check and not self.n_estimators and self._rows(sitting.check, _CHECKED_ROWS)
        booster, losses = new_booster(params, rows, [check] if check else []), {}
        wanted = self.n_estimators or sitting.tuning.best(_FIRST_ROUNDS)
        if sitting.tuning.wants_more():
            wanted = min(_MOST_ROUNDS, 2 * wanted)
        done, best = 0, 0.0
        while not booster.update():
            if (done := done + 1) % _EVERY == 0 and check:
                losses[float(done)] = booster.eval_valid()[0][2]
                best = min(losses, key=losses.__getitem__)
            is_improving = check and done < min(_MOST_ROUNDS, 1.3 * best + 8 * _EVERY)
            if has_passed(sitting.deadline) or not (done < wanted or is_improving):
                break
        sitting.tuning.curves += [losses] if losses else []
        self.text_ = booster.model_to_string(max(1, min(done, int(wanted))))
        self._booster = type(booster)(model_str=self.text_)

    def _rows(self, lesson: Lesson, most: int) -> tuple[np.ndarray, Floats, Floats]:
        """Return a random part of the steps that have a weight, each as a row."""
        cells = np.flatnonzero(lesson.weights)
        if len(cells) > most:
            cells = cells[
                np.random.default_rng(self.random_state).random(len(cells)) < most / len(cells)
            ]
        matrix = self._matrix(lesson.cases, cells)
        return matrix, lesson.targets.ravel()[cells], lesson.weights.ravel()[cells]

    def _matrix(self, cases: Cases, cells: Index) -> np.ndarray:
        steps = cases.steps.reshape(-1, cases.steps.shape[2])[cells]
        origin = cases.origin[:, self.places.origin.trees][cells // cases.steps.shape[1]]
        return np.hstack([origin, np.take(steps, self.places.steps.trees, axis=1)])

    def predict(self, cases: Cases) -> Floats:
        matrix = self._matrix(cases, np.arange(cases.anchor.size))
        found = in_new_thread(lambda: self._booster.predict(matrix, num_threads=self.n_jobs))
        return np.asarray(found).reshape(cases.anchor.shape)

    def add_to(self, described: Described) -> Term:
        origin, steps = self.places.origin.trees, self.places.steps.trees
        shared = described.origin.take(origin)[:, None] + 0 * described.anchor[:, :, None]
        matrix = join([shared, described.steps.take(steps, 2)]).reshape(
            -1, len(origin) + len(steps)
        )
        nodes = from_lightgbm(self.text_, 0, 1, np.zeros(len(origin) + len(steps)))
        sums = Term(matrix.graph, add_ensemble(matrix.graph, matrix.name, [nodes], 1))
        return sums.op("Reshape", described.anchor.op("Shape"))
