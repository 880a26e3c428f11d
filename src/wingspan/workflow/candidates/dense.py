"""The small NumPy perceptron as a candidate."""

from functools import partial

import numpy as np

from wingspan.dense import DenseClassifier, DenseRegressor
from wingspan.features.design import Design
from wingspan.workflow.candidates.base import (
    TOLERANCE,
    Candidate,
    Context,
    Family,
    Pipeline,
    Racing,
    Settings,
    Setup,
    dense_width,
)
from wingspan.workflow.candidates.smaller import narrower

_LEVELS = 40  # The most levels of each category that get a column.
_MOST_CELLS = 30_000_000  # The largest design matrix that it is given.
_STEP_ROWS = 200_000  # The rows that a run sees in all, unless that is too few or too many passes.

_PLAIN = {"width": 192, "depth": 3, "dropout": 0.1, "learning_rate": 0.015}
_BINNED = {"width": 128, "depth": 2, "weight_decay": 0.2, "learning_rate": 0.015, "patience": 20}
# These run to their end. Each then scores worse by itself, but adds more to a blend.
_FULL = {"width": 128, "depth": 3, "weight_decay": 0.1, "learning_rate": 0.02, "patience": None}
_PERIODIC = {**_PLAIN, "width": 128, "waves": 16, "patience": None}
_MOST_PERIODIC = 100  # The most numbers that get a periodic embedding.


def plan(context: Context) -> list[Candidate]:
    problem, asked = context.problem, context.options.model
    if asked not in ("auto", "dense"):
        return []
    width, numbers = dense_width(problem, _LEVELS), problem.feature_types.count("number")
    plain = _candidate("dense", _PLAIN, 0, 1, width, turn=4)
    if asked == "dense":
        return [plain]
    if len(problem.y) < 200:
        return []
    has_columns = problem.kind.form == "matrix" and "text" not in problem.feature_types
    is_usual = has_columns and problem.task.loss in ("log", "squared")
    found = [_candidate("dense", _FULL, 0, 1, width, turn=4) if is_usual else plain]
    # Ramps and waves let it follow sharp turns in a number, as trees do.
    pieces = int(min(32, max(8, len(problem.y) // 200), 2000 // max(numbers, 1)))
    if pieces >= 4 and numbers:
        length, widened = 3 if len(problem.y) < 2000 else 1, width + numbers * pieces
        found.append(_candidate("dense, binned", _BINNED, pieces, length, widened, turn=5))
    if is_usual and 0 < numbers <= _MOST_PERIODIC:
        found.append(_candidate("dense, periodic", _PERIODIC, 0, 1, width, turn=5))
    return found


def _candidate(
    name: str, settings: Settings, pieces: int, length: int, width: int, turn: int = 0
) -> Candidate:
    variants = partial(_variants, name.partition(" (")[0], settings, pieces, length, width)
    return Candidate(
        name,
        partial(_build, settings, pieces, length),
        tolerance=TOLERANCE,
        most_rows=max(1000, _MOST_CELLS // width),
        watches=True,
        smaller=partial(narrower, settings["width"]),
        racing=Racing(turn, bagged=True, variants=variants),
    )


def _variants(
    stem: str, settings: Settings, pieces: int, length: int, width: int, _: Settings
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


def _build(settings: Settings, pieces: int, length: int, setup: Setup) -> Pipeline:
    (steps, feature_types), rows = setup.text_steps(), len(setup.rows)
    if pieces:
        steps.append(bins := setup.quantile_bins(feature_types, pieces=pieces, append=True))
        feature_types = bins.feature_types_out
    learner = setup.task.pick(DenseClassifier, DenseRegressor)
    network = learner(
        epochs=length * int(np.clip(_STEP_ROWS / rows, 8, 40)),
        batch_size=int(np.clip(rows // 40, 32, 256)),
        max_seconds=0.85 * setup.seconds,
        cv=setup.split(7)[:1],
        random_state=setup.seed,
        **settings,
        **setup.loss_settings,
    )
    return Pipeline([*steps, Design(feature_types, _LEVELS)], network)


FAMILY = Family(("dense",), plan)
