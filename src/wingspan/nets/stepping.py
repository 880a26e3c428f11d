"""This module takes one step of training, and keeps the state that the next step needs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from wingspan.arrays import Index
from wingspan.errors import OptionError
from wingspan.nets.distributed import Forward
from wingspan.nets.isolation import Randomness
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.plan import TrainingData, TrainingPlan


class Stepper:
    """Each call trains on one batch and returns its loss. The optimisers start afresh."""

    def __init__(
        self,
        network: ScaledNetwork,
        forward: Forward,
        data: TrainingData,
        plan: TrainingPlan,
        randomness: Randomness,
    ) -> None:
        self._network, self._forward, self._data = network, forward, data
        self._augment, self._randomness, self._device = plan.augment, randomness, network.device
        self._weights = list(network.parameters())
        self._optimisers = plan.descent.start(network.module, plan.rate)
        cuda = self._device.type == "cuda"
        half = torch.float16 if cuda and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
        self._autocast = torch.autocast(self._device.type, half, enabled=cuda)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=half == torch.float16)

    @torch.enable_grad()
    def __call__(self, rows: Index, rate: float, augmented: bool) -> float:
        data, scaler = self._data, self._scaler
        x = self._network.scaler(data.x.take(rows).to(self._device))
        with self._randomness, explained(len(rows)):
            x = self._augment(x) if augmented and self._augment is not None else x
            with self._autocast:
                scores, part, factor = self._forward(x)
        loss = data.labels.batch_loss(data.loss, scores.float(), rows[part])
        loss = loss if factor == 1 else factor * loss
        for weight in self._weights:
            weight.grad = None
        scaler.scale(loss).backward()
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group["factor"]
            scaler.step(optimiser)
        scaler.update()
        return loss.item()

    def state(self) -> dict[str, Any]:
        return {
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "loss_scale": self._scaler.state_dict(),
            "random": self._randomness.states,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
            # A fused kernel takes a weight's moments to lie in memory as the weight does.
            for weight, moments in optimiser.state.items():
                for name, values in moments.items():
                    if weight.ndim > 1 and getattr(values, "shape", None) == weight.shape:
                        moments[name] = torch.empty_like(weight).copy_(values)
        # The run may have begun on another kind of device.
        if state["loss_scale"]:
            self._scaler.load_state_dict(state["loss_scale"])
        shared = min(len(self._randomness.states), len(state["random"]))
        self._randomness.states[:shared] = state["random"][:shared]


@contextmanager
def explained(batch_size: int) -> Iterator[None]:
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
