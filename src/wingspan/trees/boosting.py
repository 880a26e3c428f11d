"""Growing LightGBM's trees round by round, until validation stops improving or time runs out."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from wingspan.errors import WingspanError
from wingspan.evaluation.softening import Softened, soften
from wingspan.pacing import has_passed, stopped_by
from wingspan.process_state import loading_openmp

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

T = TypeVar("T")
WeightedRows = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # Inputs, targets and weights.
Folds = Sequence[tuple[WeightedRows, Sequence[WeightedRows]]]  # Validation rows come in parts.
Params = Mapping[str, Any]

_LEAST_GAIN = 1e-4  # A round that lowers the loss by less than this share of it is no gain.
_SPACING = 1.04  # The loss is measured each time that the rounds have grown by this factor.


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


class Stop(NamedTuple):
    """Say how many rounds are used, and by what factor their sum is softened."""

    rounds: int
    softening: float = 1


@dataclass
class _ValidationCurve:
    """Follow a validation loss, up to where it stopped improving."""

    patience: int
    best: Stop
    has_ended: bool = False
    _least: float = math.inf
    _margin: float = 0
    _gained: tuple[int, float] = (0, math.inf)  # The last round that brought a gain, and its loss.

    def add(self, rounds: int, loss: float, softening: float) -> None:
        if self.has_ended:
            return
        self._margin = self._margin or _LEAST_GAIN * abs(loss)
        if loss < self._least:
            self._least, self.best = loss, Stop(rounds, softening)
        if loss < self._gained[1] - self._margin:
            self._gained = rounds, loss
        self.has_ended = rounds - self._gained[0] >= self.patience


class Boosted(NamedTuple):
    """Hold the trees for one target, and how early stopping judged them."""

    booster: "Booster"  # It may hold more rounds than are used.
    stop: Stop  # The one with the least loss over all validation rows.
    stops_by_part: Sequence[Stop] = ()  # What each part of those rows would have chosen alone.
    history: Sequence[dict[str, float]] = ()


def grow(params: Params, rows: WeightedRows, rounds: int, deadline: float) -> Boosted:
    return boost(new_booster(params, rows), rounds, deadline)


def share_of(deadline: float, share: float) -> float:
    """Return the moment by which that share of the time until `deadline` has gone."""
    return share * deadline + (1 - share) * time.monotonic()


def boost(booster: "Booster", rounds: int, deadline: float) -> Boosted:
    for _ in range(rounds):
        if booster.update() or has_passed(deadline):
            break
    return Boosted(_detached(booster, rounds), Stop(booster.current_iteration()))


def stop_early(params: Params, folds: Folds, rounds: int, deadline: float) -> Boosted:
    """Grow all folds in step, and keep the first. Their validation rows have equal parts."""
    boosters = [new_booster(params, *folds[0])]
    boosters += [new_booster(params, *fold) for fold in folds[1:] if not has_passed(deadline)]
    patience = int(np.clip(2 / params["learning_rate"], 10, 200))
    whole, *curves = (_ValidationCurve(patience, Stop(1)) for _ in range(1 + len(folds[0][1])))
    history: list[dict[str, float]] = []
    done, has_classes = 0, params["objective"] in ("binary", "multiclass")
    while done < rounds and not all(curve.has_ended for curve in [whole, *curves]):
        due = min(math.ceil(_SPACING * done) + (not done), done + patience // 3, rounds)
        while done < due:
            for booster in boosters:
                if booster is boosters[0] or not has_passed(deadline):
                    booster.update()
            done += 1
            if has_passed(deadline):
                due = rounds = done
        parts = np.mean([_validate(each, has_classes) for each in boosters], axis=0)
        for curve, judged in zip([whole, *curves], [parts.mean(axis=0), *parts], strict=True):
            curve.add(done, *judged.tolist())
        if not history or done > 1.15 * history[-1]["round"]:
            own = float(np.mean([booster.eval_train()[0][2] for booster in boosters]))
            history.append({"round": done, "loss": own, "validation_loss": parts[:, 0].mean()})
    by_part = [curve.best for curve in curves]
    kept = _detached(boosters[0], max(whole.best, *by_part).rounds)
    stop = whole.best._replace(rounds=min(whole.best.rounds, kept.current_iteration()))
    return Boosted(kept, stop, by_part, history)


def _validate(booster: "Booster", has_classes: bool) -> list[Softened]:
    """Return the loss on each part of the validation rows."""
    if not has_classes:
        return [Softened(part[2]) for part in booster.eval_valid()]
    found = []

    def measure(proba: np.ndarray, rows: "Dataset") -> list[Any]:
        proba = proba if proba.ndim == 2 else np.column_stack([1 - proba, proba])
        classes, weights = np.asarray(rows.get_label(), np.intp), rows.get_weight()
        scores = np.log(proba.clip(1e-16))
        found.append(soften(scores, classes, None if weights is None else np.asarray(weights)))
        return []

    booster.eval_valid(measure)
    return found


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
