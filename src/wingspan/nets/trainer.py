"""The training loop paces the steps, validates, and recovers from divergence."""

import itertools
import math
import random
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from wingspan.arrays import Index
from wingspan.errors import WingspanError
from wingspan.nets import distributed
from wingspan.nets.checkpoint import Checkpoint
from wingspan.nets.losses import TrainingData
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.scaling import GridScaler
from wingspan.nets.settings import TrainingPlan
from wingspan.nets.stepping import Stepper
from wingspan.pacing import Pace

_RETRIES = 3  # After divergence, each retry has a tenth of the rate before.
_EXPLODED = 1e4  # A loss this many times the first has diverged.
_SWEEP_STEPS = 100
_POINTS = 12  # The monitored rows are scored this many times.
_MONITORED = 0.08  # So many rows are scored for each that was trained on, which costs 3%.
_MOST_MONITORED = 1000
_MOST_SETTLING = 16  # The batches from which the final batch statistics are measured.
_STEPS_TO_SETTLE = 50  # A stop leaves time for one, which beats the average of fewer steps.


class DivergenceError(WingspanError):
    """The loss or the weights did not stay finite in training."""


@dataclass
class Attempt:
    """This records the progress of training at one rate, as plain data for a checkpoint to hold."""

    rate: float
    retries: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    loss: float = math.inf  # The kept weights had this loss in validation, or else in training.
    validated: tuple[Tensor, Tensor] | None = None  # It has their validation rows and scores.
    best: dict[str, Tensor] | None = None  # These are the best epoch's weights.
    is_stopped: bool = False
    losses: list[float] = field(default_factory=list)  # It lists this epoch's batch losses.
    ceiling: float = math.inf  # A loss above it has diverged.
    latest: dict[str, float] = field(default_factory=lambda: {"learning_rate": 0, "seconds": 0})
    points: list[dict[str, float]] = field(default_factory=list)  # They hold the monitored loss.
    recent: tuple[float, int] = (0, 0)  # This sums and counts the losses since the last point.
    monitored: int = 0  # So many rows are scored at each point.


@dataclass
class TrainingLoop:
    """The loop trains one network in place, within the time limit that is in force."""

    network: ScaledNetwork
    data: TrainingData
    plan: TrainingPlan
    seed: int
    monitor: TrainingData | None  # Its validation rows are scored for the record alone.
    checkpoint: Checkpoint

    def __post_init__(self) -> None:
        self._ranks, self._rng = distributed.present(), np.random.default_rng(self.seed)
        self._step = Stepper(self.network, self._ranks, self.data, self.plan, self.seed)
        self._initial, self._section = self.network.snapshot(), f"seed {self.seed}"
        rows, size = len(self.data.train), self.plan.batch_size
        # Batches of nearly equal size leave no last one with a single row.
        self._batches = min(math.ceil(rows / size), max(1, rows // min(2, size)))
        self._settles = isinstance(self.network.scaler, GridScaler) and bool(self._step.norms)

    def train(self, rate: float) -> Attempt:
        """Train from where the checkpoint left off, and keep the best weights."""
        run, midway = Attempt(rate), None
        if saved := self.checkpoint.sections.get(self._section):
            self.network.load_state_dict(saved["weights"])
            run, midway = Attempt(**saved["run"]), saved["midway"]
            if midway is None:
                return run
        while True:
            with _progress_bar(self.plan.verbose) as show:
                if self._attempt(run, midway, show):
                    break
            if run.retries == _RETRIES:
                raise DivergenceError(
                    f"The loss diverged at every learning rate down to {run.rate:g}. Lower "
                    "learning_rate, scale the inputs, or check the module for a division by zero "
                    "or a logarithm of it."
                )
            message = f"The loss diverged at a learning rate of {run.rate:g}."
            warnings.warn(f"{message} Trying {run.rate / 10:g}.", ConvergenceWarning, stacklevel=2)
            self.network.load_state_dict(self._initial)
            run, midway = Attempt(run.rate / 10, run.retries + 1), None
        if not run.is_stopped:
            self._save(run, None)
        return run

    def sweep(self) -> tuple[float, list[tuple[float, float]]]:
        """Raise the rate at every step until the loss climbs, and then put the weights back.

        Return a tenth of the rate with the least smoothed loss, and the (rate, loss) pairs.
        """
        self._step.reset()
        batches = itertools.chain.from_iterable(self._epoch() for _ in itertools.count())
        pace, mean = Pace(_SWEEP_STEPS, math.inf), 0.0
        curve: list[tuple[float, float]] = []
        while not pace.finished:
            rate = 10 ** (7 * pace.done - 6)  # It rises from 1e-6 to 10.
            if (loss := self._step(next(batches), rate, True, pace)) is None:
                break
            mean = 0.8 * mean + 0.2 * loss
            smoothed = mean / (1 - 0.8 ** (len(curve) + 1))
            if not smoothed < (4 * curve[10][1] if len(curve) > 10 else math.inf):
                break
            curve.append((rate, smoothed))
        self.network.load_state_dict(self._initial)
        if not curve and not pace.is_stopped:
            raise DivergenceError("The loss is not finite even before training. Check the module.")
        # The first values average too few batches to be trusted.
        best = min(curve[len(curve) // 5 :], key=lambda point: point[1], default=(1e-6, 0))
        return best[0] / 10, curve

    def _attempt(
        self, run: Attempt, midway: dict[str, Any] | None, show: Callable[..., None]
    ) -> bool:
        """Train until the plan or the time ends, and return False if the loss diverged."""
        plan, data, start = self.plan, self.data, time.monotonic() - run.latest["seconds"]
        # Predicting a row costs about 0.4 of training on it.
        closing = 0.4 * self._batches * len(data.valid) / len(data.train)
        pace = Pace(plan.epochs * self._batches, math.inf, closing)
        step, shuffler = self._step, self._rng.bit_generator
        step.prime_norms(data.train[:: self._batches])
        step.reset(midway and midway["step"])
        if midway:
            (pace.reached, pace.taken), shuffler.state = midway["pace"], midway["order"]

        def keep(order: object) -> None:
            progress = pace.reached, pace.taken
            self._save(run, {"step": step.state, "pace": progress, "order": order})

        while not pace.finished and len(run.history) - run.best_epoch < plan.patience:
            order = shuffler.state
            for rows in itertools.islice(self._epoch(), len(run.losses), None):
                rate = run.rate * plan.schedule(pace.done)
                if (loss := step(rows, rate, pace.done < plan.augment_until, pace)) is not None:
                    if not loss < run.ceiling:
                        return False
                    run.latest = {"learning_rate": rate, "seconds": time.monotonic() - start}
                    self._note_step(run, pace, loss)
                    pace.closing = closing + 0.4 * self._settling(pace)
                    show(pace.done, f"epoch {len(run.history) + 1}, loss {loss:.4f}")
                if pace.is_stopped or self.checkpoint.is_due(within_epoch=True):
                    keep(order)
                if pace.finished:
                    break
            if pace.finished and (not pace.is_stopped or pace.taken < _STEPS_TO_SETTLE):
                self._settle(pace)
            self._close_epoch(run)
            if not pace.finished and self.checkpoint.is_due(within_epoch=False):
                keep(shuffler.state)
        self._note_point(run, pace)
        if run.best is not None:
            self.network.load_state_dict(run.best)
        run.best, run.is_stopped = None, pace.is_stopped
        self.network.zero_grad()
        # No loss has been computed after the last step, which may have been the fatal one.
        results = [self.network.scores(data.x, data.train[:2]), *self.network.parameters()]
        has_loss = run.loss < math.inf or not run.history
        return self._ranks.agree(has_loss and all(each.isfinite().all() for each in results))

    def _settling(self, pace: Pace) -> int:
        """Count the batches that `_settle` takes, which cost at most a tenth of the training."""
        return min(1 + pace.taken // 4, self._batches, _MOST_SETTLING) if self._settles else 0

    def _settle(self, pace: Pace) -> None:
        """Measure the batch statistics of the final weights, on examples as they will be predicted.

        The running averages trail the weights by about ten steps. After a short run, that can
        shift every score to one side of the threshold, although the scores are in perfect order.
        """
        order = np.random.default_rng(self.seed).permutation(self.data.train)
        batches = np.array_split(order, self._batches)[: self._settling(pace)]
        self._step.measure_norms(list(map(np.sort, batches)))

    def _save(self, run: Attempt, midway: dict[str, object] | None) -> None:
        section = {"run": vars(run), "weights": self.network.state_dict(), "midway": midway}
        self.checkpoint.save(self._section, section)

    def _note_step(self, run: Attempt, pace: Pace, loss: float) -> None:
        if run.ceiling == math.inf:
            run.ceiling = _EXPLODED * max(loss, 1) * self._batches
        run.losses.append(loss)
        run.recent = run.recent[0] + loss, run.recent[1] + 1
        if len(run.points) + 1 <= pace.reached * _POINTS < _POINTS:  # The last follows `_settle`.
            self._note_point(run, pace)

    def _close_epoch(self, run: Attempt) -> None:
        if not run.losses:
            return
        data, epoch = self.data, len(run.history) + 1
        record = {"epoch": epoch, "loss": float(np.mean(run.losses))}
        if len(data.valid):
            rows, scores = self._ranks.scores(self.network, data.x, data.valid)
            loss = self._ranks.agree(data.labels.mean_loss(data.valid_loss, scores, rows))
            record["validation_loss"] = loss
            if loss < run.loss:
                run.loss, run.best_epoch = loss, epoch
                run.validated, run.best = (torch.from_numpy(rows), scores), self.network.snapshot()
        else:
            run.loss, run.best_epoch = record["loss"], epoch
        run.history.append(record | run.latest)
        run.losses = []

    def _note_point(self, run: Attempt, pace: Pace) -> None:
        """Score the same few monitored rows. The first point shows how many can be afforded."""
        data, (total, steps) = self.monitor, run.recent
        if data is None or not steps:
            return
        batch = len(self.data.train) / self._batches
        affordable = np.clip(_MONITORED * steps * batch, min(batch, 64), _MOST_MONITORED)
        run.monitored = run.monitored or min(math.ceil(affordable), len(data.valid))
        rows = np.sort(np.random.default_rng(0).choice(data.valid, run.monitored, replace=False))
        rows, scores = self._ranks.scores(self.network, data.x, rows)
        self.network.train()
        loss = data.labels.mean_loss(data.valid_loss, scores, rows)
        point = {"epoch": pace.taken / self._batches, "loss": total / steps}
        run.points.append(point | {"validation_loss": loss} | run.latest)
        run.recent = 0, 0

    def _epoch(self) -> Iterator[Index]:
        self.network.train()
        return map(np.sort, np.array_split(self._rng.permutation(self.data.train), self._batches))


@contextmanager
def _progress_bar(visible: bool) -> Iterator[Callable[[float, str], None]]:
    if not visible:
        yield lambda done, text: None
        return
    state = random.getstate()  # Importing rich draws a random number.
    from rich import console, progress

    random.setstate(state)
    with progress.Progress(console=console.Console(stderr=True)) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, text: bar.update(task, completed=done, description=text)
