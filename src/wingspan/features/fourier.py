"""Random Fourier features, on which a linear model approximates a Gaussian process.

The features are those of Rahimi and Recht, "Random features for large-scale kernel machines"
(2007), for the Matérn 5/2 kernel. Each column's length scale maximises the marginal likelihood, as
in chapter 5 of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006). Unlike the
process itself, the result holds no training row.
"""

from typing import Any, Self

import numpy as np
import onnx
from scipy import linalg, optimize, sparse
from sklearn.base import BaseEstimator, TransformerMixin

from wingspan.arrays import Floats, Labels
from wingspan.graph import Graph
from wingspan.pacing import is_out_of_time
from wingspan.tasks import Task

_MOST_ROWS, _MOST_TARGETS, _STEPS = 500, 12, 20  # These bound the search for the length scales.
_PRIOR_SPREAD = 1.5  # Of the logarithm of a length scale, around the root of the width.
_NOISE = (1e-6, 0.1, 30.0)  # The least, first and greatest variance, beside the signal's.


class RandomFourier(TransformerMixin, BaseEstimator):
    """Turns standardised columns into `count` waves, whose dot products approximate the kernel."""

    def __init__(self, task: Task, count: int = 1024, random_state: int = 0) -> None:
        self.task = task
        self.count = count
        self.random_state = random_state

    def fit(self, X: Floats, y: Labels) -> Self:
        rng = np.random.default_rng(self.random_state)
        rows = rng.permutation(len(y))[:_MOST_ROWS]
        self.scales_ = _inverse_lengths(
            _dense(X[rows]), self.task.as_numbers(y[rows], _MOST_TARGETS)
        )
        # The kernel's spectrum is Student's t with 5 degrees of freedom.
        radii = np.sqrt(5 / rng.chisquare(5, self.count))
        self.frequencies_ = (
            rng.normal(size=(X.shape[1], self.count)) * radii * self.scales_[:, None]
        )
        self.phases_ = rng.uniform(0, 2 * np.pi, self.count)
        return self

    def transform(self, X: Floats) -> Floats:
        waves = _dense(X) @ self.frequencies_
        waves += self.phases_
        return np.asarray(np.sin(waves, out=waves) * np.sqrt(2 / self.count))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", len(self.scales_)])
        waves = graph.op("Sin", graph.op("Gemm", x, self.frequencies_, self.phases_))
        y = graph.op("Mul", waves, np.sqrt(2 / self.count))
        graph.output("y", y, np.float64, ["batch", self.count])
        return graph.model()


def _dense(x: Any) -> Floats:
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def _inverse_lengths(x: Floats, targets: Floats) -> Floats:
    prior = np.full(x.shape[1], -np.log(x.shape[1]) / 2)
    targets = (targets - targets.mean(axis=0))[:, np.ptp(targets, axis=0) > 0]
    if not targets.size:
        return np.asarray(np.exp(prior))
    targets /= np.abs(targets).max(axis=0)

    def objective(logs: Floats) -> tuple[float, Floats]:
        loss, gradient = _evidence(x * np.exp(logs[:-1]), targets, np.exp(logs[-1]))
        away = (logs[:-1] - prior) / _PRIOR_SPREAD
        gradient[:-1] += away / _PRIOR_SPREAD
        return (loss + away @ away / 2) / len(x), gradient / len(x)

    def watch(_: Floats) -> None:
        if is_out_of_time():
            raise StopIteration

    least, first, greatest = np.log(_NOISE)
    found = optimize.minimize(
        objective,
        np.append(prior, first),
        method="L-BFGS-B",
        jac=True,
        bounds=[*((each - 7, each + 4) for each in prior), (least, greatest)],
        callback=watch,
        options={"maxfun": _STEPS, "ftol": 3e-4},
    )
    return np.asarray(np.exp(found.x[:-1]))


def _evidence(z: Floats, targets: Floats, noise: float) -> tuple[float, Floats]:
    """Return minus the log marginal likelihood, with each target's variance at its best value.

    Its gradient is in the logarithms of the scales of the columns `z`, and then of the noise.
    """
    squares = np.square(z).sum(axis=1)
    reach = np.sqrt(5 * (squares[:, None] + squares - 2 * z @ z.T).clip(0))
    decay = np.exp(-reach.clip(0, 100))
    kernel = (1 + reach + reach * reach / 3) * decay + noise * np.eye(len(z))
    factor = linalg.cholesky(kernel, lower=True, check_finite=False)
    inverse = np.tril(linalg.lapack.dpotri(factor, lower=True)[0])
    inverse += np.tril(inverse, -1).T
    weights = inverse @ targets
    variances = np.mean(weights * targets, axis=0)
    loss = len(z) * np.log(variances).sum() / 2 + len(variances) * np.log(np.diag(factor)).sum()
    slopes = (len(variances) * inverse - (weights / variances) @ weights.T) / 2  # By the kernel.
    pairs = slopes * (1 + reach) * decay
    by_column = 10 / 3 * ((pairs @ z - pairs.sum(axis=1)[:, None] * z) * z).sum(axis=0)
    return float(loss), np.append(by_column, noise * np.trace(slopes))
