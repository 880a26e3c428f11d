"""Growing LightGBM's trees round by round, until validation stops improving or time runs out."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from wingspan.errors import WingspanError
from wingspan.pacing import has_passed, stopped_by
from wingspan.process_state import loading_openmp

if TYPE_CHECKING:
    from lightgbm import Booster

T = TypeVar("T")
WeightedRows = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # Inputs, targets and weights.
Folds = Sequence[tuple[WeightedRows, Sequence[WeightedRows]]]  # Validation rows come in parts.
Params = Mapping[str, Any]

_LEAST_GAIN = 1e-4  # A round that lowers the loss by less than this share of it is no gain.


def require_lightgbm() -> None:
    """Import LightGBM. That waits for its first use, since on macOS it can crash beside torch."""
    try:
        with loading_openmp():
            import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        raise WingspanError(
            f"Boosted trees need LightGBM, which did not load ({error}). It needs the system's "
            "OpenMP library: run `apt-get install libgomp1`, `dnf install libgomp` or, on macOS, "
            "`brew install libomp`."
        ) from error


def in_new_thread(work: Callable[[], T]) -> T:
    """Run calls to LightGBM in a thread of their own, which stops if the caller is interrupted.

    GNU OpenMP keeps a pool for each thread that has used it. A forked child inherits the calling
    thread's pool without its threads, and would wait for them for ever.
    """
    require_lightgbm()
    result, abandoned = Future[T](), Event()

    def run() -> None:
        try:
            with stopped_by(abandoned):
                result.set_result(work())
        except BaseException as error:  # noqa: BLE001  It is raised in the caller's thread.
            result.set_exception(error)

    Thread(target=copy_context().run, args=[run], daemon=True).start()
    try:
        return result.result()
    finally:
        abandoned.set()


def round_seconds(cells: int, trees: int, cores: int) -> float:
    """Estimate the time for one round of that many trees, on a table of that many cells."""
    return trees * (5e-4 + 8e-9 * cells / cores)


def are_rounds_too_slow(seconds_each: float, classes: int, seconds: float) -> bool:
    """Say whether the number of classes makes a round overrun `seconds`, or delay a stop."""
    return classes > 10 and seconds_each > (2 if classes > 200 else max(2, seconds))


@dataclass
class _ValidationCurve:
    """Record a validation loss by round, up to where it stopped improving."""

    patience: int
    losses: list[float] = field(default_factory=list)
    gained: int = 0  # The last round that brought a gain.

    @property
    def has_ended(self) -> bool:
        return len(self.losses) - self.gained > self.patience

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses)) + 1

    def add(self, loss: float) -> None:
        if not self.has_ended:
            self.losses.append(loss)
            if loss < self.losses[self.gained] - _LEAST_GAIN * abs(self.losses[0]):
                self.gained = len(self.losses) - 1


class Boosted(NamedTuple):
    """Hold the trees for one target, and how early stopping judged them."""

    booster: "Booster"  # It may hold more rounds than are used.
    rounds: int  # The number with the least loss over all validation rows.
    rounds_by_part: list[int]  # The number that each part of those rows would have chosen alone.
    history: list[dict[str, float]]


def grow(params: Params, rows: WeightedRows, rounds: int, deadline: float) -> Boosted:
    return boost(new_booster(params, rows), rounds, deadline)


def share_of(deadline: float, share: float) -> float:
    """Return the moment by which that share of the time until `deadline` has gone."""
    return share * deadline + (1 - share) * time.monotonic()


def boost(booster: "Booster", rounds: int, deadline: float) -> Boosted:
    for _ in range(rounds):
        if booster.update() or has_passed(deadline):
            break
    return Boosted(_detached(booster, rounds), booster.current_iteration(), [], [])


def stop_early(params: Params, folds: Folds, rounds: int, deadline: float) -> Boosted:
    """Grow all folds in step, and keep the first. Their validation rows have equal parts."""
    boosters = [new_booster(params, *folds[0])]
    boosters += [new_booster(params, *fold) for fold in folds[1:] if not has_passed(deadline)]
    patience = int(np.clip(2 / params["learning_rate"], 10, 200))
    whole, *curves = (_ValidationCurve(patience) for _ in range(1 + len(folds[0][1])))
    history: list[dict[str, float]] = []
    for done in range(1, rounds + 1):
        for booster in boosters:
            if booster is boosters[0] or not has_passed(deadline):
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
    kept = _detached(boosters[0], max(whole.best, *by_part))
    return Boosted(kept, min(whole.best, kept.current_iteration()), by_part, history)


def new_booster(
    params: Params, train: WeightedRows, parts: Sequence[WeightedRows] = ()
) -> "Booster":
    import lightgbm

    params = dict(params)
    options = {"categorical_feature": params.pop("categorical_column"), "params": params}
    dataset = lightgbm.Dataset(train[0], train[1], weight=train[2], **options)
    try:
        booster = lightgbm.Booster(params, dataset)
    except lightgbm.basic.LightGBMError as error:
        raise ValueError(str(error).strip()) from error
    for i, (X, y, weights) in enumerate(parts):
        booster.add_valid(lightgbm.Dataset(X, y, dataset, weights, **options), str(i))
    return booster


def _detached(booster: "Booster", rounds: int) -> "Booster":
    """Copy a booster's first rounds, without the training data that it refers to."""
    return type(booster)(model_str=booster.model_to_string(rounds))
