"""A global linear model: one ridge regression for each step, on features that all series share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan.arrays import Floats
from wingspan.errors import OptionError
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import Described, Places
from wingspan.forecasting.learner import Lesson, Sitting, step_quantiles
from wingspan.forecasting.terms import Term
from wingspan.pacing import has_passed

_PENALTIES = (10.0, 1000.0, 30_000.0)
_ITERATIONS = 12
_MOST_PRODUCTS = 4e9  # This bounds the work on the Gram matrices, and so the cases that are used.
_PRODUCTS_A_SECOND = 2e9
_MOST_SOLVING = 4e9  # Inverting larger Gram matrices would hold up a stop.


@dataclass
class LinearForecaster:
    """The pinball loss is met by Huber's modified residuals, which keep the Gram matrices fixed.

    Each case is also weighted by the inverse of its typical error, as it would be by iteratively
    reweighted least squares. `alpha` is the penalty, which is otherwise tuned on earlier folds.
    """

    places: Places
    alpha: float | None = None

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        horizon, wide, deep = lesson.targets.shape[1], self.places.origin, self.places.steps
        if horizon * (count := len(wide.dense) + len(deep.dense)) ** 3 > _MOST_SOLVING:
            raise OptionError(f"{count:,} features at {horizon:,} steps are too many for linear.")
        most = int(
            min(_MOST_PRODUCTS, _PRODUCTS_A_SECOND * (sitting.seconds + 0.1))
            / (horizon * len(deep.dense) * count)
        )
        origin, steps = self._features(lesson.cases[:most])
        targets, weights = (
            each[:most].T.astype(np.float32) for each in (lesson.targets, lesson.weights)
        )
        is_used = (weights > 0).astype(np.float32)
        mass = weights.sum(axis=0) / is_used.sum(axis=0).clip(1)
        typical = (np.abs(targets) * is_used).sum(axis=0) / is_used.sum(axis=0).clip(1)
        typical += 0.5 * np.median(typical) + 1e-3
        mass = mass if lesson.quantile is None else mass / typical
        mass /= mass.mean() or 1

        weighted, count = origin * mass[:, None], origin.shape[1]
        gram = np.empty((horizon, *[count + steps.shape[2]] * 2))
        gram[:, :count, :count] = weighted.T @ origin
        gram[:, :count, count:] = weighted.T @ steps
        gram[:, count:, :count] = gram[:, :count, count:].transpose(0, 2, 1)
        gram[:, count:, count:] = (steps * mass[:, None]).transpose(0, 2, 1) @ steps
        # Rounding in single precision must not make a matrix singular.
        ridge = np.eye(gram.shape[1])
        gram += 1e-5 * ridge * np.einsum("hkk->hk", gram)[:, None]

        def solve(alpha: float) -> None:
            inverse = np.linalg.inv(gram + alpha * ridge)
            self.coefficients_: Floats = np.zeros(gram.shape[:2])
            corner = 0.5 * typical
            for _ in range(_ITERATIONS):
                residuals = targets - self._outputs(origin, steps)
                if q := lesson.quantile:
                    residuals = residuals.clip(2 * (q - 1) * corner, 2 * q * corner) * 1.8
                pull = residuals * is_used * mass
                slope = np.hstack([pull @ origin, (pull[:, None] @ steps)[:, 0]])
                self.coefficients_ += np.einsum(
                    "hjk,hk->hj", inverse, slope - alpha * self.coefficients_
                )
                if has_passed(sitting.deadline):
                    break
            if lesson.quantile:  # The rounded corner leaves the constant short of the quantile.
                residuals = targets - self._outputs(origin, steps)
                self.coefficients_[:, count - 1] += step_quantiles(
                    residuals.T, weights.T, lesson.quantile
                )

        chosen, losses, found = self.alpha or sitting.tuning.best(_PENALTIES[1]), {}, {}
        for alpha in dict.fromkeys(
            [chosen, *(_PENALTIES if sitting.check and not self.alpha else ())]
        ):
            solve(alpha)
            found[alpha] = self.coefficients_
            if sitting.check:
                losses[alpha] = sitting.check.loss(self.predict(sitting.check.cases))
            if has_passed(sitting.deadline):
                break
        sitting.tuning.curves += [losses] if losses else []
        self.coefficients_ = found[chosen]
        return self

    def _features(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Return those of each origin with a constant, and those of each step, step by step."""
        origin = np.pad(
            cases.origin[:, self.places.origin.dense], [(0, 0), (0, 1)], constant_values=1
        )
        return origin, np.take(cases.steps.transpose(1, 0, 2), self.places.steps.dense, axis=2)

    def _outputs(self, origin: np.ndarray, steps: np.ndarray) -> np.ndarray:
        wide, deep = np.hsplit(self.coefficients_.astype(np.float32), [origin.shape[1]])
        return np.asarray(wide @ origin.T + (steps @ deep[:, :, None])[:, :, 0])

    def predict(self, cases: Cases) -> Floats:
        return self._outputs(*self._features(cases)).T.astype(np.float64)

    def add_to(self, described: Described) -> Term:
        count = len(self.places.origin.dense)
        wide, constant, deep = np.hsplit(self.coefficients_, [count, count + 1])
        own = (described.steps.take(self.places.steps.dense, 2) * deep).sum(2).reshape(0, -1)
        return described.origin.take(self.places.origin.dense) @ wide.T + constant[:, 0] + own
