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
from torch.autograd.graph import saved_tensors_hooks

from wingspan.arrays import Index
from wingspan.errors import WingspanError
from wingspan.nets.checkpoint import Checkpoint
from wingspan.nets.distributed import SingleProcess
from wingspan.nets.isolation import Randomness
from wingspan.nets.network import GRACE, ScaledNetwork, running_norms
from wingspan.nets.plan import TrainingData, TrainingPlan
from wingspan.nets.stepping import Stepper, explained
from wingspan.pacing import Pace, is_stopped

_RETRIES = 3  # After divergence, each retry has a tenth of the rate before.
_EXPLODED = 1e4  # A loss this many times the first has diverged.
_SWEEP_STEPS = 100
_POINTS = 12  # The monitored rows are scored this many times.
_MONITORED = 0.08  # So many rows are scored for each that was trained on, which costs 3%.
_MOST_MONITORED = 1000


class DivergenceError(WingspanError):
    """The loss or the weights did not stay finite in training."""


class _AbandonedError(Exception):
    """A stop was asked for in the middle of a slow step."""


@dataclass
class Run:
    """This records the progress of an attempt, as plain data for a checkpoint to hold."""

    rate: float
    retries: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    loss: float = math.inf  # The kept weights had this loss in validation, or else in training.
    validated: tuple[Tensor, Tensor] | None = None  # They gave these rows these scores.
    best: dict[str, Tensor] | None = None  # These are the weights themselves.
    is_stopped: bool = False
    losses: list[float] = field(default_factory=list)  # The present epoch has had these.
    ceiling: float = math.inf  # A loss above it has diverged.
    latest: dict[str, float] = field(default_factory=lambda: {"learning_rate": 0, "seconds": 0})
    points: list[dict[str, float]] = field(default_factory=list)  # They hold the monitored loss.
    recent: tuple[float, int] = (0, 0)  # This sums and counts the losses since the last point.
    monitored: int = 0  # So many rows are scored at each point.


class TrainingLoop:
    """This trains one network. `monitor`'s validation rows are scored only for the record."""

    def __init__(
        self,
        network: ScaledNetwork,
        data: TrainingData,
        plan: TrainingPlan,
        seed: int,
        ranks: SingleProcess,
        monitor: TrainingData | None,
    ) -> None:
        self.network, self.data, self.plan = network, data, plan
        self._ranks, self._forward, self._monitor = ranks, ranks.forward(network), monitor
        self._device, self._step_seconds = network.device, 0.0
        self._rng = np.random.default_rng(seed)
        self._randomness = Randomness(seed, self._device)
        self._initial = _snapshot(network)
        rows = len(data.train)
        # Batches of nearly equal size leave no last one with a single row.
        self._batches = min(-(-rows // plan.batch_size), max(1, rows // min(2, plan.batch_size)))

    def train(self, rate: float, deadline: float, checkpoint: Checkpoint, name: str) -> Run:
        """Train in place, from the checkpoint's section `name` on, and keep the best weights."""
        run, midway = Run(rate), None
        if saved := checkpoint.sections.get(name):
            self.network.load_state_dict(saved["weights"])
            run, midway = Run(**saved["run"]), saved["midway"]
            if midway is None:
                return run

        def save(midway: dict[str, Any] | None) -> None:
            weights = self.network.state_dict()
            checkpoint.save(name, {"run": vars(run), "weights": weights, "midway": midway})

        while True:
            with _progress_bar(self.plan.verbose) as show:
                if self._attempt(run, midway, deadline, checkpoint.is_due, save, show):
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
            run, midway = Run(run.rate / 10, run.retries + 1), None
        if not run.is_stopped:
            save(None)
        return run

    def sweep(self, deadline: float) -> tuple[float, np.ndarray]:
        """Raise the rate at every step until the loss climbs. The weights are put back.

        Returns a tenth of the rate with the least smoothed loss, and the (rate, loss) pairs.
        """
        step = self._stepper()
        batches = itertools.chain.from_iterable(self._epoch() for _ in itertools.count())
        pace, mean = Pace(_SWEEP_STEPS, deadline), 0.0
        curve: list[tuple[float, float]] = []
        while not pace.finished:
            rate = 10 ** (7 * pace.done - 6)  # From 1e-6 to 10.
            mean = 0.8 * mean + 0.2 * self._ranks.advance(pace, step(next(batches), rate, True))
            smoothed = mean / (1 - 0.8 ** (len(curve) + 1))
            if not smoothed < (4 * curve[10][1] if len(curve) > 10 else math.inf):
                break
            curve.append((rate, smoothed))
        self.network.load_state_dict(self._initial)
        if not curve:
            raise DivergenceError("The loss is not finite even before training. Check the module.")
        # The first values average too few batches to be trusted.
        rate, _ = min(curve[len(curve) // 5 :], key=lambda point: point[1])
        return rate / 10, np.array(curve)

    def _attempt(
        self,
        run: Run,
        midway: dict[str, Any] | None,
        deadline: float,
        is_due: Callable[[bool], bool],
        save: Callable[[dict[str, Any]], None],
        show: Callable[..., None],
    ) -> bool:
        """Train until the plan or the time ends, and return False if the loss diverged."""
        plan, data, start = self.plan, self.data, time.monotonic() - run.latest["seconds"]
        # Predicting a row costs about 0.4 of training on it.
        closing = 0.4 * self._batches * len(data.valid) / len(data.train)
        pace = Pace(plan.epochs * self._batches, deadline, closing)
        self._prime_norms()
        step, shuffler = self._stepper(), self._rng.bit_generator
        if midway:
            step.restore(midway["step"])
            (pace.reached, pace.taken), shuffler.state = midway["pace"], midway["shuffle"]

        def keep(shuffle: Any) -> None:
            save({"step": step.state(), "pace": (pace.reached, pace.taken), "shuffle": shuffle})

        while not pace.finished and len(run.history) - run.best_epoch < plan.patience:
            shuffle = shuffler.state
            for rows in itertools.islice(self._epoch(), len(run.losses), None):
                rate = run.rate * plan.schedule(pace.done)
                try:
                    with self._interruptible():
                        loss = step(rows, rate, pace.done < plan.augment_until)
                except _AbandonedError:
                    pace.is_stopped = True
                    keep(shuffle)
                    break
                loss = self._ranks.advance(pace, loss)
                if not loss < run.ceiling:
                    return False
                run.latest = {"learning_rate": rate, "seconds": time.monotonic() - start}
                self._note_step(run, pace, loss, deadline)
                show(pace.done, len(run.history) + 1, loss)
                if pace.is_stopped or is_due(True):
                    keep(shuffle)
                if pace.finished:
                    break
            self._close_epoch(run, deadline)
            if not pace.finished and is_due(False):
                keep(shuffler.state)
        self._note_point(run, pace, deadline)
        if run.best is not None:
            self.network.load_state_dict(run.best)
        run.best, run.is_stopped = None, pace.is_stopped
        self.network.zero_grad()
        return self._ranks.agree(run.loss < math.inf and self._is_sound())

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Let a stop end a slow step between two layers. Ranks must finish a step together."""
        start = time.monotonic()

        def check(saved: Tensor) -> Tensor:
            if is_stopped() and time.monotonic() > start + GRACE:
                raise _AbandonedError
            return saved.detach()

        if self._step_seconds > GRACE and self._ranks.count == 1:
            states = list(self._randomness.states)
            buffers = {name: values.clone() for name, values in self.network.named_buffers()}
            try:
                with saved_tensors_hooks(check, check):
                    yield
            except _AbandonedError:  # A resumed fit takes the step again, from the same state.
                self._randomness.states = states
                self.network.load_state_dict(buffers, strict=False)
                raise
        else:
            yield
        self._step_seconds = time.monotonic() - start

    def _note_step(self, run: Run, pace: Pace, loss: float, deadline: float) -> None:
        if run.ceiling == math.inf:
            run.ceiling = _EXPLODED * max(loss, 1) * self._batches
        run.losses.append(loss)
        run.recent = run.recent[0] + loss, run.recent[1] + 1
        if pace.reached * _POINTS >= len(run.points) + 1:
            self._note_point(run, pace, deadline)

    def _close_epoch(self, run: Run, deadline: float) -> None:
        if not run.losses:
            return
        data, epoch = self.data, len(run.history) + 1
        record = {"epoch": epoch, "loss": float(np.mean(run.losses))}
        if len(data.valid):
            rows, scores = self._ranks.scores(self.network, data.x, data.valid, deadline)
            loss = self._ranks.agree(data.labels.mean_loss(data.valid_loss, scores, rows))
            record["validation_loss"] = loss
            if loss < run.loss:
                run.loss, run.best_epoch = loss, epoch
                run.validated, run.best = (torch.from_numpy(rows), scores), _snapshot(self.network)
        else:
            run.loss, run.best_epoch = record["loss"], epoch
        run.history.append(record | run.latest)
        run.losses = []

    def _note_point(self, run: Run, pace: Pace, deadline: float) -> None:
        """Score the same few monitored rows. The first point shows how many can be afforded."""
        data, (total, steps) = self._monitor, run.recent
        if data is None or not steps:
            return
        batch = len(self.data.train) / self._batches
        affordable = np.clip(_MONITORED * steps * batch, min(batch, 64), _MOST_MONITORED)
        run.monitored = run.monitored or min(math.ceil(affordable), len(data.valid))
        rows = np.sort(np.random.default_rng(0).choice(data.valid, run.monitored, replace=False))
        rows, scores = self._ranks.scores(self.network, data.x, rows, deadline)
        self.network.train()
        point = {
            "epoch": pace.taken / self._batches,
            "loss": total / steps,
            "validation_loss": data.labels.mean_loss(data.valid_loss, scores, rows),
        }
        run.points.append(point | run.latest)
        run.recent = 0, 0

    def _prime_norms(self) -> None:
        """Start new batch norms from one batch. A short run would not forget their 0 and 1."""
        norms: list[Any] = [norm for norm in running_norms(self.network.train()) if norm.training]
        if not norms or any(norm.num_batches_tracked for norm in norms):
            return
        momenta, rows = [norm.momentum for norm in norms], self.data.train[:: self._batches]
        for norm in norms:
            norm.momentum = 1.0
        with Randomness(0, self._device), explained(len(rows)), torch.no_grad():
            self.network(self.data.x.take(rows).to(self._device))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def _epoch(self) -> Iterator[Index]:
        self.network.train()
        return map(np.sort, np.array_split(self._rng.permutation(self.data.train), self._batches))

    def _stepper(self) -> Stepper:
        return Stepper(self.network, self._forward, self.data, self.plan, self._randomness)

    def _is_sound(self) -> bool:
        """Check that all is finite, since no loss has been computed after the last step."""
        scores = self.network.scores(self.data.x, self.data.train[:2])
        return all(values.isfinite().all() for values in (scores, *self.network.parameters()))


def _snapshot(network: ScaledNetwork) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in network.state_dict().items()}


@contextmanager
def _progress_bar(visible: bool) -> Iterator[Callable[[float, int, float], None]]:
    if not visible:
        yield lambda done, epoch, loss: None
        return
    state = random.getstate()  # Importing rich draws a random number.
    from rich.console import Console
    from rich.progress import Progress

    random.setstate(state)
    with Progress(console=Console(stderr=True)) as bar:
        row = bar.add_task("", total=1)
        yield lambda done, epoch, loss: bar.update(
            row, completed=done, description=f"epoch {epoch}, loss {loss:.4f}"
        )
