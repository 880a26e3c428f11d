"""What the exact Hessian says about a logistic fit: standard errors, and whether it can exist."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wingspan.errors import OptionError
from wingspan.linear import _hessians
from wingspan.linear._costs import MAX_CELLS, can_decompose
from wingspan.linear._hessians import exact_hessian, exact_newton_step, penalised, without_shared
from wingspan.linear._losses import LabelledDesign, Loss, Point, leads, make_loss
from wingspan.linear._multiclass import Subproblem
from wingspan.linear._newton import line_search
from wingspan.linear._types import Floats, Ints
from wingspan.pacing import is_out_of_time

_CERTAIN = 15.0  # A lead at which a row no longer shapes the fit.
_GAINING, _NOISE = 0.3, 1e-6  # A separating step adds this to a lead, and takes this share of none.
_SINGULAR = 1e-14  # An eigenvalue below this share of the largest counts as zero.
_STILL = 0.01  # A Newton step that moves no lead by more than this is at an optimum.


class Separation(NamedTuple):
    """The coefficients can grow for ever in this direction, and no row's loss grows with them."""

    rows: int  # It makes this many rows certain.
    complete: bool
    columns: Ints  # It uses these most.

    def explain(self, names: Sequence[str] | None) -> str:
        shown = [int(j) if names is None else str(names[j]) for j in self.columns]
        how = "every row" if self.complete else f"{self.rows} of the rows"
        return (
            f"The classes are separable: a plane, mainly in columns {shown}, classifies {how} "
            "with no mistake. Without a penalty the coefficients grow without bound, so their "
            "sizes and the probabilities mean nothing. Use alpha > 0."
        )


def find_separation(loss: Loss, params: Floats) -> Separation | None:
    """Look for one from where a solver stopped."""
    design, counted = loss.design, loss.weight > 0

    def judge(direction: Floats, ceiling: Floats | float = np.inf) -> Separation | None:
        lead = np.minimum(_all_leads(loss, direction), ceiling)[counted]
        rivals = lead if loss.outputs == 1 else lead[lead != 0]
        complete = rivals.size == len(lead) * max(1, loss.outputs - 1) and rivals.min() > 0
        if not complete and (lead.max() < _GAINING or lead.min() < -_NOISE * lead.max()):
            return None
        sizes = np.abs(direction[:-1]).max(axis=1) / design.frame[1]
        columns = np.argsort(-sizes, kind="stable")[:5]
        rows = int((lead.max(axis=1) > 10 * _NOISE * lead.max()).sum())
        return Separation(rows, bool(complete), columns[sizes[columns] >= 0.1 * sizes.max()])

    if (found := judge(params)) and found.complete:
        return found
    if params.size**2 > MAX_CELLS or not can_decompose(params.size, params.size):
        return None
    certain = _all_leads(loss, params) > _CERTAIN
    if certain.any() and (found := judge(_unopposed(loss, params))):
        return found
    # Short of certainty, Newton's steps tell. Near an optimum they vanish; without one, each adds
    # about 1 to the lead of the rows that can be separated, and leaves the others alone.
    point: Point | None = loss.evaluate(params, 0.0)
    for _ in range(20):
        if point is None or is_out_of_time():
            break
        step = exact_newton_step(loss, point, 0.0)
        # A row with an extreme value gains from the least step, which shows nothing.
        found = judge(step, np.where(certain, 0.0, np.inf))
        moves = np.abs(_all_leads(loss, step))[counted[:, None] & ~certain]
        if found or moves.max(initial=0) < _STILL:
            return found
        point = line_search(loss, point, 0.0, step, -float(np.vdot(step, point.gradient)))[0]
    return None


def _all_leads(loss: Loss, params: Floats) -> Floats:
    return leads(loss.design.scores_at(slice(0, loss.design.n_rows), params), loss.labels)


def _unopposed(loss: Loss, params: Floats) -> Floats:
    """Return the part of `params` that changes no lead but those that are already certain."""
    design, rows = loss.design, np.flatnonzero(loss.weight)
    doubtful = (_all_leads(loss, params)[rows] <= _CERTAIN).astype(np.float64)
    if loss.outputs == 1:
        matrix = design.gram(rows, doubtful[:, 0], np.float64)
    else:
        matrix = _hessians.pairwise_hessian(design, rows, loss.labels[rows], doubtful, np.float64)
    size, values, vectors = _scaled_eigenvectors(matrix)
    null, (centre, scale) = vectors[:, values <= 10 * _SINGULAR * values[-1]], design.frame
    standard = np.vstack([params[:-1] / scale[:, None], params[-1] + centre @ params[:-1]])
    part = null @ (null.T @ (standard.T.ravel() * size)) / size
    return without_shared(design.from_standard(part.reshape(loss.outputs, -1).T))


def _scaled_eigenvectors(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the roots of the diagonal, and the eigenvalues and vectors once it is scaled to 1."""
    size = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    return size, values, vectors


def part_errors(part: Subproblem, whole: LabelledDesign, params: Floats, alpha: float) -> Floats:
    """Return a subproblem's standard errors, which are infinite for a class with no weight."""
    errors = np.full((len(params), 1 if len(part.present) == 2 else len(part.present)), np.inf)
    if part.solvable:
        own = standard_errors(make_loss(part.task(whole)), params, alpha)
        if part.present.all():
            return own
        errors[:, part.present] = own / 2 if own.shape[1] == 1 else own
    return errors


def standard_errors(loss: Loss, params: Floats, alpha: float) -> Floats:
    """Return the roots of the inverse Hessian's diagonal, or infinity where it has none.

    Softmax parameters are those that sum to zero across the classes.
    """
    if params.size**2 > MAX_CELLS:
        raise OptionError(
            f"standard_errors serve {MAX_CELLS**0.5:g} parameters, not {params.size}."
        )
    design, (width, outputs) = loss.design, params.shape
    matrix = penalised(design, exact_hessian(loss, loss.evaluate(params, alpha)), alpha)
    size, values, vectors = _scaled_eigenvectors(matrix)
    # (width, outputs, directions): what a unit of each direction does to each parameter.
    moves: Floats = (vectors / size[:, None]).reshape(outputs, width, -1).transpose(1, 0, 2)
    moves = design.from_standard(moves.reshape(width, -1)).reshape(moves.shape)
    if outputs > 1:
        moves -= moves.mean(axis=1, keepdims=True)
    squares, known = moves**2, values > _SINGULAR * values[-1]
    unknown = squares[..., ~known].sum(axis=2) > 1e-10 * squares.sum(axis=2)
    return np.where(unknown, np.inf, np.sqrt(squares[..., known] @ (1 / values[known])))
