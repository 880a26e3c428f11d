"""Optimisers, with a learning rate and a weight decay for each layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from wingspan.errors import OptionError

Factory = Callable[..., optim.Optimizer]


class AdamW(optim.AdamW):
    """torch's fused AdamW, less its bookkeeping, which is a quarter of a small network's step."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, lr, betas=(0.9, 0.98), fused=True)
        self._ready: list[tuple[list[Tensor], ...]] = []

    def quick_step(self) -> None:
        """The same as `step`, to which it leaves whatever is unusual."""
        grads = [[weight.grad for weight in group["params"]] for group in self.param_groups]
        is_whole = all(grad is not None for each in grads for grad in each)
        if not (is_whole and self._ready):
            self.step()
            self._ready = [self._moments(group) for group in self.param_groups if is_whole]
            return
        with torch.no_grad():
            for group, each, (mean, square, count) in zip(
                self.param_groups, grads, self._ready, strict=True
            ):
                (beta1, beta2), settings = (
                    group["betas"],
                    ("lr", "weight_decay", "eps", "amsgrad", "maximize"),
                )
                torch._foreach_add_(count, 1)
                torch._fused_adamw_(
                    group["params"],
                    each,
                    mean,
                    square,
                    [],
                    count,
                    beta1=beta1,
                    beta2=beta2,
                    **{name: group[name] for name in settings},
                )

    def _moments(self, group: Mapping[str, Any]) -> tuple[list[Tensor], ...]:
        names = ("exp_avg", "exp_avg_sq", "step")
        return tuple([self.state[weight][name] for weight in group["params"]] for name in names)


# Each with a rate that suits it. Muon leaves to AdamW whatever is not a hidden layer's matrix.
OPTIMISERS: dict[str, tuple[Factory, float]] = {
    "sgd": (partial(optim.SGD, fused=True), 0.1),
    "momentum": (partial(optim.SGD, momentum=0.9, nesterov=True, fused=True), 0.03),
    "rmsprop": (partial(optim.RMSprop, foreach=True), 1e-3),
    "adagrad": (partial(optim.Adagrad, foreach=True), 0.02),
    "adadelta": (partial(optim.Adadelta, foreach=True), 1.0),
    "adam": (partial(optim.Adam, fused=True), 3e-3),
    "adamw": (AdamW, 3e-3),
    "adamax": (partial(optim.Adamax, foreach=True), 5e-3),
    "nadam": (partial(optim.NAdam, foreach=True), 3e-3),
    "muon": (AdamW, 1e-2),
}
# These shrink the weights directly. The others add a penalty to the loss, and get none by default.
DECAYS = {"adamw": 0.05, "muon": 0.1}

_MUON_RANK = 192  # Orthogonalising a larger matrix would cost more than a batch does.
_MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Muon(optim.Optimizer):
    """Momentum whose step is made nearly orthogonal, which trains in fewer steps than Adam.

    torch's own takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not (state := self.state[weight]):
                    state["mean"] = torch.zeros_like(weight)
                state["mean"].lerp_(weight.grad, 1 - group["momentum"])
                ahead = weight.grad.lerp(state["mean"], group["momentum"])
                matrix = orthogonalise(ahead.flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                # This gives entries the size of AdamW's, so that one rate serves both.
                size = 0.2 * max(matrix.shape) ** 0.5
                weight.add_(matrix.reshape(weight.shape), alpha=-group["lr"] * size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1, by a quintic Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


@dataclass(frozen=True)
class Descent:
    """How to step. The mappings go from a layer's name to its value; the longest name wins.

    A decay under "", the whole network, spares biases, norms and embeddings.
    """

    optimizer: str | Factory
    decay: Mapping[str, float]
    rate_factors: Mapping[str, float] = field(default_factory=dict)

    def start(self, module: nn.Module, rate: float) -> list[optim.Optimizer]:
        """Each group of parameters carries its `factor`, by which to multiply the rate."""
        weights = dict(module.named_parameters())
        for layer in {*self.decay, *self.rate_factors}:
            if not any(_within(name, layer) for name in weights):
                layers = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in weights))
                raise OptionError(f"The network has no layer {layer!r}. It has: {layers}.")
        matrices = [
            f"{name}.weight".lstrip(".")
            for name, layer in module.named_modules()
            if isinstance(layer, _MATRIX_LAYERS)
        ]
        hidden = matrices[:-1] if self.optimizer == "muon" else []

        members = defaultdict(list)
        for name, weight in weights.items():
            is_matrix = name in matrices or (weight.ndim > 1 and "weight_" in name)
            decay = self.decay if is_matrix else {**self.decay, "": 0.0}
            factor = _lookup(self.rate_factors, name, 1.0)
            if weight.requires_grad and factor:
                by_muon = name in hidden and min(weight.flatten(1).shape) <= _MUON_RANK
                members[by_muon, factor, _lookup(decay, name, 0.0)].append(weight)
        if not members:
            raise OptionError("The network has no parameters to train.")
        factory = (
            OPTIMISERS[self.optimizer][0] if isinstance(self.optimizer, str) else self.optimizer
        )
        groups: dict[Factory, list[dict[str, Any]]] = defaultdict(list)
        for (by_muon, factor, strength), params in members.items():
            group = {"params": params, "factor": factor, "weight_decay": strength}
            groups[Muon if by_muon else factory].append(group)
        return [make(each, lr=rate) for make, each in groups.items()]


def _within(name: str, layer: str) -> bool:
    return not layer or name == layer or name.startswith(layer + ".")


def _lookup(values: Mapping[str, float], name: str, default: float) -> float:
    layers = [layer for layer in values if _within(name, layer)]
    return values[max(layers, key=len)] if layers else default
