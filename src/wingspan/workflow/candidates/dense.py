"""The small NumPy perceptron as a candidate."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from wingspan.dense import DenseClassifier, DenseRegressor
from wingspan.features.design import Design
from wingspan.workflow.candidates.base import (
    TOLERANCE,
    Candidate,
    Context,
    Setup,
    Steps,
    dense_width,
)

NAMES = ("dense",)

_LEVELS = 40  # Of each category.
_MOST_CELLS = 30_000_000  # Of its inputs.
_STEP_ROWS = 200_000  # That a run sees in all, unless that is too few or too many passes.

_PLAIN = {"width": 192, "depth": 3, "dropout": 0.1, "learning_rate": 0.015}
_BINNED = {"width": 128, "depth": 2, "weight_decay": 0.2, "learning_rate": 0.015}


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if problem.kind != "table" or asked not in ("auto", "dense"):
        return []
    width, numbers = dense_width(problem, _LEVELS), problem.kinds.count("number")
    plain = _candidate("dense", _PLAIN, 0, 1, width, turn=4)
    if asked == "dense":
        return [plain]
    # Ramps let it follow sharp turns in a number, as trees do.
    pieces = int(min(32, len(problem.y) // 200, 2000 // max(numbers, 1)))
    binned = _candidate("dense, binned", _BINNED, pieces, 1, width + numbers * pieces, turn=5)
    return [plain] * (len(problem.y) >= 200) + [binned] * (pieces >= 4 and numbers > 0)


def _candidate(
    name: str, settings: Mapping[str, Any], pieces: int, length: int, width: int, turn: int = 0
) -> Candidate:
    return Candidate(
        name,
        partial(_build, settings, pieces, length),
        tolerance=TOLERANCE,
        most_rows=max(1000, _MOST_CELLS // width),
        watches=True,
        turn=turn,
        bagged=True,
        variants=partial(_variants, name.partition(" (")[0], settings, pieces, length, width),
    )


def _variants(
    stem: str, settings: Mapping[str, Any], pieces: int, length: int, width: int, _: Any
) -> list[Candidate]:
    rate = settings["learning_rate"]
    return [
        _candidate(
            f"{stem} (rate {new:.2g}, {longer}x epochs)",
            {**settings, "learning_rate": new},
            pieces,
            longer,
            width,
        )
        for new, longer in [(rate, 3 * length), (rate / 4, length)]
    ]


def _build(settings: Mapping[str, Any], pieces: int, length: int, setup: Setup) -> Steps:
    (steps, kinds), rows = setup.digested(), len(setup.rows)
    if pieces:
        steps.append(setup.ranks(kinds, pieces=pieces, append=True))
        kinds = steps[-1].kinds_out
    learner = DenseClassifier if setup.problem.y.ndim == 1 else DenseRegressor
    network = learner(
        epochs=length * int(np.clip(_STEP_ROWS / rows, 8, 40)),
        batch_size=int(np.clip(rows // 40, 32, 256)),
        max_seconds=0.85 * setup.seconds,
        cv=setup.split(7)[:1],
        random_state=setup.seed,
        **settings,
    )
    return [*steps, Design(kinds, _LEVELS), network]
