"""A global network that reads each origin, and weighs the simple forecasts of every step.

    hidden = relu(relu(origin @ A + a) @ B + b)
    gates  = hidden @ G + g
    y[h]   = hidden @ C[:, h] + c[h] + steps[h] @ (gates[near] + late[h] * gates[far])

The gates let it follow whichever season or trend has served this series, which trees cannot do in a
few splits. It is trained by AdamW in NumPy, and the running mean of its weights is what is kept.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from wingspan.arrays import Floats
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import Described, Places
from wingspan.forecasting.learner import Lesson, Sitting
from wingspan.forecasting.terms import Term
from wingspan.pacing import has_passed

Layers = list[np.ndarray]  # Three matrices, each followed by its biases.

_FIRST_EPOCHS, _MOST_EPOCHS = 3, 60
_CHECKS = np.unique(np.round(20 * 1.25 ** np.arange(45))).tolist()  # In updates.
_MOST_CHECKED = 1500
_CORNER = 0.05  # The pinball loss is rounded within this many scales of no error.
_GATE_SIZE = 0.15


@dataclass
class GatedMLP:
    """Without `epochs`, earlier folds set how long it trains."""

    places: Places
    random_state: int = 0
    width: int = 128
    dropout: float = 0.25
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float = 1.5e-3
    weight_decay: float = 0.3

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        rng, raw = (
            np.random.default_rng(self.random_state),
            lesson.cases.origin[:, self.places.origin.dense],
        )
        self.centre_, self.spread_ = raw.mean(axis=0), raw.std(axis=0) + np.float32(0.1)
        origin, steps = self._features(lesson.cases)
        targets, weights = lesson.targets.astype(np.float32), lesson.weights.astype(np.float32)
        weights /= weights.mean() * self.batch_size * weights.shape[1]
        sizes = [origin.shape[1], self.width, self.width, steps.shape[1] + 2 * steps.shape[2]]
        flat, layers = _laid_out(sizes)
        for matrix in layers[:4:2]:
            matrix[:] = rng.normal(0, (1 / len(matrix)) ** 0.5, matrix.shape)
        (mean, self.layers_), (slope, slopes) = _laid_out(sizes), _laid_out(sizes)
        mean[:], first, second = flat, np.zeros_like(flat), np.zeros_like(flat)

        per_epoch = max(10, len(origin) / self.batch_size)
        check = None if self.epochs else sitting.check
        checked = check and self._features(check.cases[:: 1 + len(check.cases) // _MOST_CHECKED])
        wanted = sitting.tuning.best(_FIRST_EPOCHS * per_epoch) * (1 + sitting.tuning.wants_more())
        wanted = self.epochs * per_epoch if self.epochs else min(wanted, _MOST_EPOCHS * per_epoch)
        losses: dict[float, float] = {}
        kept, done, best = None, 0, 0.0
        while True:
            done, rows = done + 1, rng.integers(len(origin), size=self.batch_size)
            self._slopes(
                layers,
                slopes,
                origin[rows],
                steps[rows],
                targets[rows],
                weights[rows],
                lesson.quantile,
                rng,
            )
            first += np.float32(0.1) * (slope - first)
            second += np.float32(0.01) * (slope * slope - second)
            rate = self.learning_rate * min(1, done / 30)
            flat *= np.float32(1 - rate * self.weight_decay)
            flat -= (
                np.float32(rate * (1 - 0.99**done) ** 0.5)
                * first
                / (np.sqrt(second) + np.float32(1e-9))
            )
            mean += np.float32(min(1, 6 / done)) * (flat - mean)
            if check and checked and done in _CHECKS:
                outputs = self._forward(self.layers_, *checked)[-1]
                losses[done] = check.loss(outputs, 1 + len(check.cases) // _MOST_CHECKED)
                best = min(losses, key=losses.__getitem__)
            if kept is None and done >= wanted:
                kept = mean.copy()
            is_improving = check and done < min(_MOST_EPOCHS * per_epoch, 2 * best + 3 * per_epoch)
            if has_passed(sitting.deadline) or not (kept is None or is_improving):
                break
        sitting.tuning.curves += [losses] if losses else []
        mean[:] = mean if kept is None else kept
        return self

    def _features(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        origin = (cases.origin[:, self.places.origin.dense] - self.centre_) / self.spread_
        return origin.clip(-5, 5), np.take(cases.steps, self.places.steps.dense, axis=2)

    def _forward(
        self, layers: Layers, origin: np.ndarray, steps: np.ndarray, masks: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return the two hidden layers and the corrections."""
        found, horizon = [origin], steps.shape[1]
        for k in range(2):
            hidden = np.maximum(found[-1] @ layers[2 * k] + layers[2 * k + 1], 0)
            found.append(hidden if masks is None else hidden * masks[k])
        outputs = found[-1] @ layers[4] + layers[5]
        gated = steps @ outputs[:, horizon:].reshape(len(origin), -1, 2)
        return [*found[1:], outputs[:, :horizon] + np.einsum("nhk,hk->nh", gated, _reach(horizon))]

    def _slopes(
        self,
        layers: Layers,
        slopes: Layers,
        origin: np.ndarray,
        steps: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        quantile: float | None,
        rng: np.random.Generator,
    ) -> None:
        """Write the gradient of one batch's loss into `slopes`."""
        is_kept = rng.random((2, len(origin), self.width), np.float32) >= self.dropout
        masks = is_kept * np.float32(1 / (1 - self.dropout))
        *hidden, outputs = self._forward(layers, origin, steps, masks)
        pull = outputs - targets
        pull = weights * (
            pull if quantile is None else (pull / _CORNER).clip(-quantile, 1 - quantile)
        )
        on_gates = steps.transpose(0, 2, 1) @ (pull[:, :, None] * _reach(steps.shape[1]))
        back = np.hstack([pull, on_gates.reshape(len(origin), -1)])
        for k, below in reversed(list(enumerate([origin, *hidden]))):
            slopes[2 * k][:], slopes[2 * k + 1][:] = below.T @ back, back.sum(axis=0)
            if k:
                back = (back @ layers[2 * k].T) * (below > 0) * np.float32(1 / (1 - self.dropout))

    def predict(self, cases: Cases) -> Floats:
        return self._forward(self.layers_, *self._features(cases))[-1].astype(np.float64)

    def add_to(self, described: Described) -> Term:
        layers, count = self.layers_, len(self.places.steps.dense)
        horizon = len(layers[5]) - 2 * count
        hidden = (
            (described.origin.take(self.places.origin.dense) - self.centre_) / self.spread_
        ).clip(5)
        for k in range(2):
            hidden = (hidden @ layers[2 * k] + layers[2 * k + 1]).at_least(0)
        outputs: Term = hidden @ layers[4] + layers[5]
        gates = outputs[:, horizon:].reshape(0, count, 2)
        gated = described.steps.take(self.places.steps.dense, 2) @ gates
        own = gated.op("Mul", _reach(horizon).astype(np.float64)).sum(2).reshape(0, horizon)
        return outputs[:, :horizon] + own


def _reach(horizon: int) -> np.ndarray:
    """Return what each step takes of the two sets of gates."""
    late = 2 * np.log(np.arange(1, horizon + 1)) / np.log(horizon + 1) - 1.4
    return (_GATE_SIZE * np.column_stack([np.ones(horizon), late])).astype(np.float32)


def _laid_out(sizes: list[int]) -> tuple[np.ndarray, Layers]:
    """Return one vector of zeros, and views of it as the layers."""
    shapes = [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    flat = np.zeros(ends[-1], np.float32)
    return flat, [
        part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
    ]
