"""Growing boosted trees round by round, until validation stops improving or time runs out."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np


@dataclass(frozen=True)
class Booster:
    """One LightGBM problem, on any of its rows."""

    params: Mapping[str, Any]
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    categorical: list[int]

    def grow(self, rounds: int, deadline: float) -> str:
        """A model of all rows, in LightGBM's text form."""
        booster = lightgbm.Booster(dict(self.params), self._dataset(slice(None)))
        for _ in range(rounds):
            if booster.update() or time.monotonic() > deadline:
                break
        return booster.model_to_string()

    def stop_early(
        self, folds: Sequence[tuple[np.ndarray, np.ndarray]], rounds: int, deadline: float
    ) -> tuple[int, str]:
        """The number of rounds with the least loss over the folds, and the first fold's model."""
        boosters = []
        for train, valid in folds:
            dataset = self._dataset(train)
            boosters.append(lightgbm.Booster(dict(self.params), dataset))
            boosters[-1].add_valid(self._dataset(valid, dataset), "valid")
        patience = int(np.clip(2 / self.params["learning_rate"], 10, 200))
        losses: list[float] = []
        gained = 0  # The last round that brought a gain worth having.
        for done in range(rounds):
            for booster in boosters:
                booster.update()
            losses.append(sum(booster.eval_valid()[0][2] for booster in boosters))
            if losses[done] < losses[gained] - 1e-4 * losses[0]:
                gained = done
            if done - gained >= patience or time.monotonic() > deadline:
                break
        best = int(np.argmin(losses)) + 1
        return best, boosters[0].model_to_string(num_iteration=best)

    def _dataset(self, rows: Any, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            self.X[rows],
            self.y[rows],
            reference=reference,
            weight=None if self.weights is None else self.weights[rows],
            categorical_feature=self.categorical,
            params=dict(self.params),
        )
