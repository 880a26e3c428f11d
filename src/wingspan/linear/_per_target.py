"""Linear models under other losses, with one model for each target.

The pinball loss is minimised by iteratively reweighted least squares, as a majorise-minimise
algorithm (Hunter and Lange, 2000), and the Poisson deviance by Fisher scoring (Nelder and
Wedderburn, 1972). Either way each step is one fit of the given least-squares learner.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone

from wingspan.graph import Graph
from wingspan.linear._types import Floats, Input
from wingspan.pacing import seconds_left, time_share

_MOST_STEPS = 40
_LEAST_GAIN = 2e-4  # Steps end once one lowers the loss by less than this share.
_CORNER = 0.01  # No residual counts as smaller than this share of the mean residual.
_LARGEST_LOG = 30.0  # A Poisson mean stays within this many powers of e of the targets' mean.


@dataclass(eq=False, repr=False)
class PerTargetRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Fit a copy of `estimator` to each target, under a loss other than squared error.

    Parameters
    ----------
    estimator : A least-squares regressor or, for the binary loss, a probabilistic classifier.
        It chooses any `alpha` in its first fit, and keeps that one.
    loss : `quantile` predicts that quantile, `poisson` a mean through a log link, and `binary` the
        probability of each column of zeros and ones.
    """

    estimator: BaseEstimator
    loss: Literal["quantile", "poisson", "binary"]
    quantile: float | None = 0.5

    def fit(self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        targets = np.asarray(y, np.float64)
        self.flat_, targets = targets.ndim == 1, targets.reshape(len(targets), -1)
        weights = np.ones(len(targets)) if sample_weight is None else np.asarray(sample_weight)
        self.n_features_in_ = np.shape(X)[1]
        self.models_: list[BaseEstimator | None] = []
        self.offsets_ = np.average(targets, axis=0, weights=weights)
        for k, target in enumerate(targets.T):
            with time_share(1 / (targets.shape[1] - k)):
                self.models_.append(
                    self._fit_one(X, target, weights, k) if np.ptp(target) else None
                )
        return self

    def predict(self, X: Input) -> Floats:
        values = np.tile(self.offsets_, (np.shape(X)[0], 1))
        for k, model in enumerate(self.models_):
            if model is not None and self.loss == "binary":
                values[:, k] = model.predict_proba(X)[:, 1]
            elif model is not None and self.loss == "poisson":
                values[:, k] *= np.exp(model.predict(X).clip(-_LARGEST_LOG, _LARGEST_LOG))
            elif model is not None:
                values[:, k] += model.predict(X)
        return values[:, 0] if self.flat_ else values

    def to_onnx(self) -> onnx.ModelProto:
        graph, columns = Graph(), []
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        for model, offset in zip(self.models_, self.offsets_.tolist(), strict=True):
            if model is None:
                shape = graph.op("Concat", graph.op("Shape", x, end=1), [1], axis=0)
                columns.append(graph.op("Expand", offset, shape))
                continue
            [value] = graph.inline(model.to_onnx(), x)
            if self.loss == "binary":
                columns.append(graph.op("Gather", value, [1], axis=1))
            elif self.loss == "poisson":
                value = graph.op("Exp", graph.op("Clip", value, -_LARGEST_LOG, _LARGEST_LOG))
                columns.append(graph.op("Mul", value, offset))
            else:
                columns.append(graph.op("Add", value, offset))
        graph.output("y", graph.op("Concat", *columns, axis=1), np.float64, ["batch", len(columns)])
        return graph.model()

    def _fit_one(self, X: Input, y: Floats, weights: Floats, k: int) -> BaseEstimator | None:
        if self.loss == "binary":  # The weights for a tag of one row would be an image of that row.
            is_learnable = min(y.sum(), len(y) - y.sum()) > 1
            return clone(self.estimator).fit(X, y, sample_weight=weights) if is_learnable else None
        y = y / self.offsets_[k] if self.loss == "poisson" else y
        model, best, least = clone(self.estimator), None, math.inf
        goal, mass = (y - 1, weights) if self.loss == "poisson" else (y, weights)
        for _ in range(_MOST_STEPS):
            scores = model.fit(X, goal, sample_weight=mass).predict(X)
            loss, goal, mass = self._step(y, scores, weights)
            is_done = loss > (1 - _LEAST_GAIN) * least
            if best is None or loss < least:
                best, least = model, loss
            if is_done or not loss or not seconds_left():
                break
            model = clone(model).set_params(alpha=model.alpha_)
        assert best is not None
        if self.loss == "quantile":  # The intercept alone can be made exact.
            errors = y - best.predict(X)
            self.offsets_[k] = np.quantile(
                errors, self.quantile or 0.5, weights=weights, method="inverted_cdf"
            )
        return best

    def _step(self, y: Floats, scores: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, and the targets and weights of the next least-squares problem."""
        if self.loss == "poisson":
            mean = np.exp(scores := scores.clip(-_LARGEST_LOG, _LARGEST_LOG))
            deviance = y * (np.log(np.where(y > 0, y, 1)) - scores) + mean - y
            # The curvature is raised where the mean is far too low, or the step would overshoot.
            curvature = np.maximum(mean, y / 4)
            return float(weights @ deviance), scores + (y - mean) / curvature, weights * curvature
        errors, q = y - scores, self.quantile or 0.5
        size = np.abs(errors).mean() or 1.0
        spread = np.maximum(np.abs(errors), _CORNER * size)
        loss = float(weights @ (q * errors - np.minimum(errors, 0)))
        return loss, y + (2 * q - 1) * spread, weights * size / spread
