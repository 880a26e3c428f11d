"""Growing boosted trees round by round, until validation stops improving or time runs out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import lightgbm
import numpy as np

from wingspan.pacing import has_passed

Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # Inputs, answers, weights.


@dataclass
class Curve:
    """A validation loss by round, up to where it stopped improving."""

    patience: int
    losses: list[float] = field(default_factory=list)
    gained: int = 0  # The last round that brought a gain worth having.

    @property
    def has_ended(self) -> bool:
        return len(self.losses) - self.gained > self.patience

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses)) + 1

    def add(self, loss: float) -> None:
        if not self.has_ended:
            self.losses.append(loss)
            if loss < self.losses[self.gained] - 1e-4 * self.losses[0]:
                self.gained = len(self.losses) - 1


@dataclass(frozen=True)
class Stopped:
    text: str  # The first fold's model, in LightGBM's text form, with every round that it grew.
    rounds: int  # With the least loss over all validation rows.
    rounds_by_part: list[int]  # As each part of them would have chosen alone.
    history: list[dict[str, float]]


@dataclass(frozen=True)
class Booster:
    """One LightGBM configuration."""

    params: Mapping[str, Any]
    categorical: list[int]

    def grow(self, rows: Rows, rounds: int, deadline: float) -> str:
        """A model in LightGBM's text form."""
        booster = lightgbm.Booster(dict(self.params), self._dataset(rows))
        for _ in range(rounds):
            if booster.update() or has_passed(deadline):
                break
        return booster.model_to_string()

    def stop_early(
        self, folds: Sequence[tuple[Rows, Sequence[Rows]]], rounds: int, deadline: float
    ) -> Stopped:
        """Grow every fold in step. Each has its validation rows in the same number of parts."""
        boosters = []
        for train, parts in folds:
            dataset = self._dataset(train)
            boosters.append(lightgbm.Booster(dict(self.params), dataset))
            for i, part in enumerate(parts):
                boosters[-1].add_valid(self._dataset(part, dataset), str(i))
        patience = int(np.clip(2 / self.params["learning_rate"], 10, 200))
        whole, *curves = (Curve(patience) for _ in range(1 + len(folds[0][1])))
        history: list[dict[str, float]] = []
        for done in range(1, rounds + 1):
            for booster in boosters:
                booster.update()
            losses = np.mean([[part[2] for part in each.eval_valid()] for each in boosters], axis=0)
            for curve, loss in zip([whole, *curves], [losses.mean(), *losses], strict=True):
                curve.add(float(loss))
            if not history or done > 1.15 * history[-1]["round"]:
                own = float(np.mean([booster.eval_train()[0][2] for booster in boosters]))
                history.append({"round": done, "loss": own, "validation_loss": losses.mean()})
            if all(curve.has_ended for curve in [whole, *curves]) or has_passed(deadline):
                break
        by_part = [curve.best for curve in curves]
        text = boosters[0].model_to_string(num_iteration=max(whole.best, *by_part))
        return Stopped(text, whole.best, by_part, history)

    def _dataset(self, rows: Rows, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        X, y, weights = rows
        return lightgbm.Dataset(
            X,
            y,
            reference=reference,
            weight=weights,
            categorical_feature=self.categorical,
            params=dict(self.params),
        )
