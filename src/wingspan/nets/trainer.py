"""The training loop."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from wingspan.errors import OptionError, WingspanError
from wingspan.nets.inputs import Index, Rows
from wingspan.nets.isolation import Randomness, kept_memory
from wingspan.nets.losses import Answers, Loss
from wingspan.nets.network import Network
from wingspan.nets.optimisers import AdamW, Descent
from wingspan.nets.schedules import Pace, Schedule

_RETRIES = 3  # After divergence, each at a tenth of the rate before.
_EXPLODED = 1e4  # Times the first loss.
_SWEEP_STEPS = 100


class DivergenceError(WingspanError):
    """Training whose loss or weights did not stay finite."""


@dataclass(frozen=True)
class Task:
    x: Rows
    answers: Answers
    train: Index
    valid: Index  # Empty without early stopping.
    loss: Loss
    valid_loss: Loss  # The same, but for label smoothing.
    shapes: list[tuple[int, ...]]  # That one example's scores may have. Ours get the first.


@dataclass(frozen=True)
class Plan:
    descent: Descent
    rate: float
    schedule: Schedule
    batch_size: int
    epochs: float  # Infinite where only the time limits it.
    patience: float
    augment: Callable[[Tensor], Tensor] | None
    augment_until: float  # A share of training.
    verbose: bool


@dataclass
class Run:
    rate: float
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    loss: float = math.inf  # Of the weights that were kept: in validation, or else in training.
    valid_scores: Tensor | None = None


class Trainer:
    def __init__(self, network: Network, task: Task, plan: Plan, seed: int) -> None:
        self.network, self.task, self.plan = network, task, plan
        self._device = network.device
        self._rng = np.random.default_rng(seed)
        self._randomness = Randomness(seed, self._device)
        self._initial = _snapshot(network)
        rows = len(task.train)
        # Batches of nearly equal size leave no last one with a single row.
        self._batches = min(-(-rows // plan.batch_size), max(1, rows // min(2, plan.batch_size)))
        cuda = self._device.type == "cuda"
        half = torch.float16 if cuda and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
        self._autocast = torch.autocast(self._device.type, half, enabled=cuda)
        self._needs_loss_scale = half == torch.float16

    def train(self, rate: float, deadline: float) -> Run:
        """Train in place, and leave the network with its best weights."""
        for attempt in itertools.count():
            with kept_memory(), _progress_bar(self.plan.verbose) as show:
                run = self._attempt(rate, deadline, show)
            if run is not None:
                return run
            if attempt == _RETRIES:
                break
            message = f"The loss diverged at a learning rate of {rate:g}. Trying {rate / 10:g}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            self.network.load_state_dict(self._initial)
            rate /= 10
        raise DivergenceError(
            f"The loss diverged at every learning rate down to {rate:g}. Lower learning_rate, "
            "scale the inputs, or check the module for a division by zero or a logarithm of it."
        )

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
            mean = 0.8 * mean + 0.2 * step(next(batches), rate, True)
            smoothed = mean / (1 - 0.8 ** (len(curve) + 1))
            if not smoothed < (4 * curve[10][1] if len(curve) > 10 else math.inf):
                break
            curve.append((rate, smoothed))
            pace.advance()
        self.network.load_state_dict(self._initial)
        if not curve:
            raise DivergenceError("The loss is not finite even before training. Check the module.")
        # The first values average too few batches to be trusted.
        rate, _ = min(curve[len(curve) // 5 :], key=lambda point: point[1])
        return rate / 10, np.array(curve)

    def _attempt(self, rate: float, deadline: float, show: Callable[..., None]) -> Run | None:
        """None if it diverged."""
        plan, task, start = self.plan, self.task, time.monotonic()
        # Predicting a row costs about 0.4 of training on it.
        closing = 0.4 * self._batches * len(task.valid) / len(task.train)
        pace = Pace(plan.epochs * self._batches, deadline, closing)
        self._prime_norms()
        step, run, best, ceiling = self._stepper(), Run(rate), None, math.inf
        while not pace.finished and len(run.history) - run.best_epoch < plan.patience:
            losses = []
            for rows in self._epoch():
                current = rate * plan.schedule(pace.done)
                losses.append(step(rows, current, pace.done < plan.augment_until))
                if not losses[-1] < ceiling:
                    return None
                if ceiling == math.inf:
                    ceiling = _EXPLODED * max(losses[0], 1) * self._batches
                pace.advance()
                show(pace.done, len(run.history) + 1, losses[-1])
                if pace.finished:
                    break
            record = {"epoch": len(run.history) + 1, "loss": float(np.mean(losses))}
            run.history.append(record)
            if len(task.valid):
                scores = self.network.scores(task.x, task.valid)
                loss = task.answers.mean_loss(task.valid_loss, scores, task.valid)
                record["validation_loss"] = loss
                if loss < run.loss:
                    run.loss, run.best_epoch, run.valid_scores = loss, len(run.history), scores
                    best = _snapshot(self.network)
            else:
                run.loss, run.best_epoch = record["loss"], len(run.history)
            record |= {"learning_rate": current, "seconds": time.monotonic() - start}
        if best is not None:
            self.network.load_state_dict(best)
        self.network.zero_grad()
        return run if run.loss < math.inf and self._is_sound() else None

    def _prime_norms(self) -> None:
        """Start new batch norms from one batch. A short run would not forget their 0 and 1."""
        norms: list[Any] = [m for m in self.network.modules() if isinstance(m, _BatchNorm)]
        if not norms or any(norm.num_batches_tracked for norm in norms):
            return
        momenta, rows = [norm.momentum for norm in norms], self.task.train[:: self._batches]
        for norm in norms:
            norm.momentum = 1.0
        with Randomness(0, self._device), _explained(len(rows)), torch.no_grad():
            self.network.train()(self.task.x.take(rows).to(self._device))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def _epoch(self) -> Iterator[Index]:
        self.network.train()
        return map(np.sort, np.array_split(self._rng.permutation(self.task.train), self._batches))

    def _stepper(self) -> Callable[[Index, float, bool], float]:
        """A function that takes one step at a given rate, with fresh optimisers."""
        network, task, augment = self.network, self.task, self.plan.augment
        optimisers = self.plan.descent.start(network.module, self.plan.rate)
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        weights = list(network.parameters())
        scaler = torch.amp.GradScaler(self._device.type, enabled=self._needs_loss_scale)

        @torch.enable_grad()
        def step(rows: Index, rate: float, varied: bool) -> float:
            x = network.scaler(task.x.take(rows).to(self._device))
            with self._randomness, _explained(len(rows)):
                x = augment(x) if varied and augment is not None else x
                with self._autocast:
                    scores = network.finish(x)
            loss = task.answers.batch_loss(task.loss, scores.float(), rows)
            for weight in weights:
                weight.grad = None
            scaler.scale(loss).backward()
            for group in groups:
                group["lr"] = rate * group["factor"]
            for optimiser in optimisers:
                if isinstance(optimiser, AdamW) and not self._needs_loss_scale:
                    optimiser.quick_step()
                else:
                    scaler.step(optimiser)
            scaler.update()
            return loss.item()

        return step

    def _is_sound(self) -> bool:
        """No loss has been computed since the last step, which may have been the fatal one."""
        scores = self.network.scores(self.task.x, self.task.train[:2])
        return all(values.isfinite().all() for values in (scores, *self.network.parameters()))


def _snapshot(network: Network) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in network.state_dict().items()}


@contextmanager
def _explained(batch_size: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if batch_size == 1 and "more than 1 value per channel" in str(error):
            raise OptionError(
                "Batch normalisation cannot train on one example at a time. Use a batch_size of "
                "2 or more, and at least two examples."
            ) from error
        raise


@contextmanager
def _progress_bar(visible: bool) -> Iterator[Callable[[float, int, float], None]]:
    if not visible:
        yield lambda done, epoch, loss: None
        return
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, epoch, loss: bar.update(
            task, completed=done, description=f"epoch {epoch}, loss {loss:.4f}"
        )
