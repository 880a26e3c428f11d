"""This module takes one step of training, and keeps the state that the next step needs."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wingspan.arrays import Index
from wingspan.errors import OptionError
from wingspan.nets.distributed import SingleProcess
from wingspan.nets.isolation import Randomness
from wingspan.nets.losses import TrainingData
from wingspan.nets.network import GRACE, ScaledNetwork, running_norms
from wingspan.nets.settings import TrainingPlan
from wingspan.pacing import Pace, is_stopped, seconds_left


@dataclass
class Stepper:
    """After `reset`, each call trains the network on one batch."""

    network: ScaledNetwork
    ranks: SingleProcess
    data: TrainingData
    plan: TrainingPlan
    seed: int

    def __post_init__(self) -> None:
        self._forward, self._device = self.ranks.forward(self.network), self.network.device
        self._randomness, self._is_slow = Randomness(self.seed, self._device), True
        self._weights, cuda = list(self.network.parameters()), self._device.type == "cuda"
        half = torch.float16 if cuda and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
        self._autocast = torch.autocast(self._device.type, half, enabled=cuda)
        self._scales_loss, self._has_stepped = half == torch.float16, False

    @property
    def state(self) -> dict[str, object]:
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        scale, random = self._scaler.state_dict(), self._randomness.states
        return {"optimisers": optimisers, "loss_scale": scale, "random": random}

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start the optimisers afresh, or from an earlier `state`."""
        self._optimisers = self.plan.descent.start(self.network.module, self.plan.rate)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._scales_loss)
        if not state:
            return
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
            # A fused kernel takes a weight's moments to lie in memory as the weight does.
            for weight, moments in optimiser.state.items():
                for name, values in moments.items():
                    if weight.ndim > 1 and getattr(values, "shape", None) == weight.shape:
                        moments[name] = torch.empty_like(weight).copy_(values)
        if state["loss_scale"]:  # The run may have begun on another kind of device.
            self._scaler.load_state_dict(state["loss_scale"])
        shared = min(len(self._randomness.states), len(state["random"]))
        self._randomness.states[:shared] = state["random"][:shared]

    def prime_norms(self, rows: Index) -> None:
        """Start new batch norms from one batch. A short run would not forget their 0 and 1."""
        if not any(norm.num_batches_tracked for norm in self.norms):
            self.measure_norms([rows])

    @property
    def norms(self) -> list[Any]:
        """The batch norms whose statistics training changes."""
        return [norm for norm in running_norms(self.network.train()) if norm.training]

    def measure_norms(self, batches: Sequence[Index]) -> None:
        """Set the batch norms' statistics to their means over these batches, without augmenting."""
        norms = self.norms
        momenta = [norm.momentum for norm in norms]
        for count, rows in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.momentum = 1 / count
            with Randomness(0, self._device), _explained(len(rows)), torch.no_grad():
                self.network(self.data.x.take(rows).to(self._device))
            if self.ranks.count == 1 and is_stopped():
                break
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def __call__(self, rows: Index, rate: float, augments: bool, pace: Pace) -> float | None:
        """Take a step and return its loss, or None if the time ran out in the middle of it."""
        start, is_stoppable = time.monotonic(), self._is_slow and self.ranks.count == 1
        loss = (self._stoppable_step if is_stoppable else self._step)(rows, rate, augments)
        self._is_slow, self._has_stepped = time.monotonic() - start > GRACE, True
        if loss is not None:
            return self.ranks.advance(pace, loss)
        pace.is_stopped = is_stopped()
        pace.reached = pace.reached if pace.is_stopped else 1
        return None

    def _stoppable_step(self, rows: Index, rate: float, augments: bool) -> float | None:
        """Check the time at every layer. Ranks cannot, as they must finish each step together."""
        cutoff, states = math.inf, list(self._randomness.states)
        buffers = {name: values.clone() for name, values in self.network.named_buffers()}

        def check(saved: Tensor) -> Tensor:
            nonlocal cutoff
            if is_stopped() or (self._has_stepped and not seconds_left()):
                cutoff = min(cutoff, time.monotonic() + GRACE)
            if time.monotonic() > cutoff:
                raise InterruptedError
            return saved.detach()

        try:  # Autograd calls the hooks at every layer, both forwards and backwards.
            with torch.autograd.graph.saved_tensors_hooks(check, check):
                return self._step(rows, rate, augments)
        except (InterruptedError, RuntimeError) as error:
            self._randomness.states = states  # The step can be taken again from the same state.
            self.network.load_state_dict(buffers, strict=False)
            if "saved tensor hooks" in str(error):  # `torch.func` forbids such hooks.
                return self._step(rows, rate, augments)
            if isinstance(error, RuntimeError):
                raise
            return None

    @torch.enable_grad()
    def _step(self, rows: Index, rate: float, augments: bool) -> float:
        data, augment = self.data, self.plan.augment
        x = self.network.scaler(data.x.take(rows).to(self._device))
        with self._randomness, _explained(len(rows)):
            x = augment(x) if augments and augment is not None else x
            with self._autocast:
                scores, part, factor = self._forward(x)
        loss = data.labels.batch_loss(data.loss, scores.float(), rows[part])
        loss = loss if factor == 1 else factor * loss
        for weight in self._weights:
            weight.grad = None
        self._scaler.scale(loss).backward()
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group["factor"]
            self._scaler.step(optimiser)
        self._scaler.update()
        return loss.item()


@contextmanager
def _explained(batch_size: int) -> Iterator[None]:
    """Turn batch normalisation's complaint about a single example into a clear error."""
    try:
        yield
    except ValueError as error:
        if batch_size == 1 and "more than 1 value per channel" in str(error):
            raise OptionError(
                "Batch normalisation cannot train on one example at a time. Use a batch_size of "
                "2 or more, and at least two examples."
            ) from error
        raise
