"""Ridge regression's exact leave-one-out error, for every penalty from one factorisation.

See Rifkin and Lippert, "Notes on regularized least squares" (2007).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wingspan.linear._design import blocks
from wingspan.linear._threads import Threads, total
from wingspan.linear._types import Floats

_LARGE = 1e10  # Leverages that take more multiply-adds than this are computed in float32.
_SMALL_LEVERAGE = 0.1  # A larger one is computed again in float64.
_ALONE = 1e-9  # A row whose leverage is this close to 1 alone decides a direction.


class Spectrum(NamedTuple):
    """In these coordinates each penalty's hat matrix is `Z diag(1 / (1 + extra · stiffness)) Zᵀ`.

    `extra` is the penalty less `base`. Rows of Z and y are multiplied by their weight's root.
    """

    rows: Callable[[slice], tuple[Floats, Floats]]  # A run of `x`, and of the centred targets.
    basis: Floats  # Z is `x @ basis`.
    stiffness: Floats
    projection: Floats  # Zᵀy.
    base: float
    well_conditioned: bool = False  # Whether Z keeps most of its digits in float32.


def leave_one_out(spectrum: Spectrum, alphas: Floats, n_rows: int, threads: Threads) -> Floats:
    """Return each penalty's `Σ weight · error²` on rows left out in turn, averaged over targets.

    A row's error is its residual over one minus its leverage.
    """
    rank, targets = spectrum.projection.shape
    stiffness, extra = spectrum.stiffness[:, None], alphas - spectrum.base
    # What each penalty takes from each direction, per unit of `extra`.
    lost = stiffness / (1 + stiffness * extra)
    removed = (lost[:, :, None] * spectrum.projection[:, None]).reshape(rank, -1)
    linear = spectrum.basis @ np.hstack([spectrum.projection, removed])
    quadratic = np.column_stack([np.ones(rank), lost])
    single = None
    if spectrum.well_conditioned and n_rows * rank**2 > _LARGE:
        single = spectrum.basis.astype(np.float32)

    def leverages(x: Floats) -> Floats:
        if single is None:
            return np.square(x @ spectrum.basis) @ quadratic
        # This product is most of the work. A small leverage is only a correction to 1, so its
        # rounding in float32 moves the row's error by less than a part in a million.
        result: Floats = np.square(x.astype(np.float32) @ single, dtype=np.float64) @ quadratic
        large = ~(result[:, 0] < _SMALL_LEVERAGE)
        result[large] = np.square(x[large] @ spectrum.basis) @ quadratic
        return result

    def share(start: int, stop: int) -> Floats:
        sums = np.zeros(len(alphas))
        for run in blocks(start, stop, rank + linear.shape[1], at_least=1024):
            x, y = spectrum.rows(run)
            fitted, leverage = (x @ linear).reshape(len(x), -1, targets), leverages(x)
            residual = (y - fitted[:, 0])[:, None] + extra[:, None] * fitted[:, 1:]
            room = 1 - leverage[:, :1] + extra * leverage[:, 1:]
            # A row that alone decides a direction gives 0/0, whose limit is in the other terms.
            alone = 1 - leverage[:, 0] < _ALONE
            residual[alone], room[alone] = fitted[alone, 1:], leverage[alone, 1:]
            with np.errstate(divide="ignore", invalid="ignore"):
                sums += (np.square(residual).mean(axis=2) / np.square(room)).sum(axis=0)
        return sums

    sums = total(threads.split(share, n_rows, n_rows * rank**2))
    return np.where(np.isnan(sums), np.inf, sums)
