"""This module makes the optimisers, with a scheduled rate and a weight decay for each layer."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from wingspan.errors import OptionError
from wingspan.nets.architectures.perceptron import Embeddings

Factory = Callable[..., optim.Optimizer]

_ADAMW = partial(optim.AdamW, betas=(0.9, 0.98), fused=True)
# Each has a rate that suits it. Muon leaves to AdamW whatever is not a hidden layer's matrix.
OPTIMISERS: dict[str, tuple[Factory, float]] = {
    "sgd": (partial(optim.SGD, fused=True), 0.1),
    "momentum": (partial(optim.SGD, momentum=0.9, nesterov=True, fused=True), 0.03),
    "rmsprop": (partial(optim.RMSprop, foreach=True), 1e-3),
    "adagrad": (partial(optim.Adagrad, foreach=True), 0.02),
    "adadelta": (partial(optim.Adadelta, foreach=True), 1.0),
    "adam": (partial(optim.Adam, fused=True), 3e-3),
    "adamw": (_ADAMW, 3e-3),
    "adamax": (partial(optim.Adamax, foreach=True), 5e-3),
    "nadam": (partial(optim.NAdam, foreach=True), 3e-3),
    "muon": (_ADAMW, 1e-2),
}

_WARM_UP = 0.05
# Each takes the share of training that is done, and gives a share of the peak rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda done: min(0.05 + done / _WARM_UP, 1, (1 - done) / (1 - _WARM_UP)),
    "cosine": lambda done: min(0.05 + done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2),
    "exponential": lambda done: 0.01**done,
    "inverse": lambda done: 1 / (1 + 19 * done),
    "step": lambda done: 1 if done < 0.5 else 0.1 if done < 0.75 else 0.01,
    "constant": lambda done: 1,
}

_MUON_RANK = 192  # Orthogonalising a larger matrix would cost more than a batch does.
_MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SPARED_LAYERS = (nn.Embedding, nn.EmbeddingBag, Embeddings, nn.LayerNorm, nn.RMSNorm)
_SPARED_NAMES = re.compile("bias|embed|token|pos|gamma")  # Models name such parameters so.


class Muon(optim.Optimizer):
    """Muon makes the momentum step nearly orthogonal, and so trains in fewer steps than Adam.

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
    """This says how to step. The mappings take a layer's name, and the longest match wins.

    A decay under "", the whole network, spares biases, norms and embeddings.
    """

    optimizer: str | Factory
    decay: Mapping[str, float]
    rate_factors: Mapping[str, float]

    def start(self, module: nn.Module, rate: float) -> list[optim.Optimizer]:
        """Make the optimisers. Each group of parameters carries a `factor` on the rate."""
        weights = dict(module.named_parameters())
        for layer in {*self.decay, *self.rate_factors}:
            if not any(_within(name, layer) for name in weights):
                names = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in weights))
                raise OptionError(f"The network has no layer {layer!r}. It has: {names}.")
        layers = dict(module.named_modules())
        matrices = [name for name, layer in layers.items() if isinstance(layer, _MATRIX_LAYERS)]
        hidden = [f"{name}.weight" for name in matrices[:-1] if self.optimizer == "muon"]
        members = defaultdict(list)
        for name, weight in weights.items():
            decay = self.decay if _is_decayed(module, name, weight) else {**self.decay, "": 0.0}
            factor = _lookup(self.rate_factors, name, 1.0)
            if weight.requires_grad and factor:
                by_muon = name in hidden and min(weight.flatten(1).shape) <= _MUON_RANK
                members[by_muon, factor, _lookup(decay, name, 0.0)].append(weight)
        if not members:
            raise OptionError("The network has no parameters to train.")
        chosen = self.optimizer
        factory = OPTIMISERS[chosen][0] if isinstance(chosen, str) else chosen
        groups: dict[Factory, list[dict[str, Any]]] = defaultdict(list)
        for (by_muon, factor, strength), params in members.items():
            group = {"params": params, "factor": factor, "weight_decay": strength}
            groups[Muon if by_muon else factory].append(group)
        return [make(each, lr=rate) for make, each in groups.items()]


def _is_decayed(module: nn.Module, name: str, weight: Tensor) -> bool:
    """Tell whether a parameter is a matrix or a kernel, rather than a bias, norm or embedding."""
    layer, _, own_name = name.rpartition(".")
    is_spared = isinstance(module.get_submodule(layer), _SPARED_LAYERS)
    is_matrix = weight.ndim > 1 if "weight" in own_name else weight.squeeze().ndim > 1
    return is_matrix and not is_spared and not _SPARED_NAMES.search(own_name)


def _within(name: str, layer: str) -> bool:
    return not layer or name == layer or name.startswith(layer + ".")


def _lookup(values: Mapping[str, float], name: str, default: float) -> float:
    layers = [layer for layer in values if _within(name, layer)]
    return values[max(layers, key=len)] if layers else default
