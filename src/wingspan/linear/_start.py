"""Where a solver begins when it has no earlier answer to go on."""

import numpy as np
from scipy import sparse

from wingspan.linear._cholesky import Cholesky
from wingspan.linear._costs import gram_cost
from wingspan.linear._design import DenseDesign
from wingspan.linear._losses import Loss, Point, SoftmaxLoss
from wingspan.linear._types import Floats

_RIDGE = 30.0  # A row's curvature under softmax is far below 1, so the penalty counts for more.
_TEMPERATURE = 4  # Rows that are confidently wrong have no curvature, and mislead a Newton step.


def cold_start(loss: Loss, alpha: float) -> Point:
    """Return a first point. For softmax, the linear discriminant spares the first Hessians."""
    design, start = loss.design, loss.start()
    size = max(4096, 4 * design.n_features)
    worthwhile = design.n_rows >= size and gram_cost(design, size) < 20 * loss.pass_cost
    if isinstance(loss, SoftmaxLoss) and isinstance(design, DenseDesign) and worthwhile:
        totals = loss.task.totals
        chance = -float(totals @ np.log(totals / totals.sum()))
        with np.errstate(invalid="ignore", over="ignore"):
            step = _discriminant(loss, alpha, size)
            point = loss.evaluate(start + step, alpha)
            # Classes that lie far apart give weights whose penalty outweighs the loss.
            while alpha * np.sum(step[:-1] ** 2) > point.value:
                step = step / 2
                point = loss.evaluate(start + step, alpha)
        if point.value < chance:
            return point
    return loss.evaluate(start, alpha)


def _discriminant(loss: Loss, alpha: float, size: int) -> Floats:
    """Fit Gaussians with one covariance to a sample, and return their scores' parameters."""
    design = loss.design
    rows, boost = design.sample(loss.weight, max(size, 20 * loss.outputs))
    weight, labels = loss.weight[rows] * boost, loss.labels[rows]
    root = np.sqrt(weight / weight.mean())
    x = design.standard(rows, root, np.float32)
    cells = root.astype(np.float32), (labels, np.arange(len(rows)))
    members = sparse.csr_array(cells, shape=(loss.outputs, len(rows)))
    sums = members @ x
    means = sums / np.maximum(sums[:, -1:], 1e-30)
    x -= members.T @ means
    within, means = (x.T @ x)[:-1, :-1].astype(np.float64), means[:, :-1].T.astype(np.float64)
    if not np.isfinite(within).all():
        return np.zeros((design.n_features + 1, loss.outputs))
    ridge = _RIDGE * design.penalty(alpha)[:-1] / weight.mean() + 0.01 * within.diagonal()
    coef = Cholesky(within + np.diag(ridge)).solve(means) * len(rows)
    params = design.from_standard(np.vstack([coef, -(coef * means).sum(axis=0) / 2]))
    return np.asarray((params - params.mean(axis=1, keepdims=True)) / _TEMPERATURE)
