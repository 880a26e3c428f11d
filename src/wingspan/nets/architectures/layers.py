"""The architectures share these parts, each of which serves 1, 2 and 3 spatial dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from wingspan.errors import OptionError

Shape = Sequence[int]  # It lists one example's channels, and then the length of each side.

CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_NORMS: dict[int, Any] = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_MAX_POOLS: dict[int, Any] = {1: nn.MaxPool1d, 2: nn.MaxPool2d, 3: nn.MaxPool3d}
_MEAN_POOLS: dict[int, Any] = {1: nn.AvgPool1d, 2: nn.AvgPool2d, 3: nn.AvgPool3d}
_SHORTEST = 4  # A side below this is reduced no further.


class Arctan(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.atan()


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "identity": nn.Identity,
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "arctan": Arctan,
    "relu": lambda: nn.ReLU(inplace=True),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class Net(nn.Module):
    """The body gives a vector of features, and a linear head scores it."""

    def __init__(self, body: nn.Module, features: int, outputs: int) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(features, outputs)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(x))
        return scores


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.branch(x) + self.shortcut(x)
        return total


class Branches(nn.ModuleList):
    """These layers run side by side, and their channels are joined."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


class Stack:
    """A stack lines up layers. It tracks the shape, and spares sides that are too short to reduce.

    >>> Stack((3, 32, 2)).conv(8, stride=2).pool().shape
    (8, 8, 2)
    """

    def __init__(self, shape: Shape, activation: str = "relu") -> None:
        if activation not in ACTIVATIONS:
            raise OptionError(f"activation is one of {', '.join(ACTIVATIONS)}, not {activation!r}.")
        self.channels, *self.sides = shape
        self.activation, self.layers = activation, nn.Sequential()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.sides)

    def fork(self) -> "Stack":
        """Return an empty stack that starts where this one ends."""
        return Stack(self.shape, self.activation)

    def add(self, layer: nn.Module, shape: Shape | None = None) -> Self:
        self.layers.append(layer)
        self.channels, *self.sides = shape or self.shape
        return self

    def conv(
        self,
        channels: int,
        kernel: int = 3,
        stride: int = 1,
        padding: int | None = None,
        bias: bool = False,
    ) -> Self:
        padding = (kernel - 1) // 2 if padding is None else padding
        axes = [(kernel, stride, padding)] * len(self.sides)
        for axis, side in enumerate(self.sides):
            if side < max(_SHORTEST, kernel - 2 * padding):  # An odd kernel keeps a short side.
                axes[axis] = (3, 1, 1) if side > 1 and kernel > 1 else (1, 1, 0)
        geometry = zip(*axes, strict=True)
        layer = CONVOLUTIONS[len(axes)](self.channels, channels, *geometry, bias=bias)
        return self.add(layer, (channels, *self._after(axes)))

    def norm(self) -> Self:
        return self.add(_NORMS[len(self.sides) or 1](self.channels))

    def act(self) -> Self:
        return self.add(ACTIVATIONS[self.activation]())

    def unit(self, channels: int, kernel: int = 3, stride: int = 1) -> Self:
        return self.conv(channels, kernel, stride).norm().act()

    def pool(self, kernel: int = 2, stride: int = 2, padding: int = 0, mean: bool = False) -> Self:
        axes = [(kernel, stride, padding) if n >= _SHORTEST else (1, 1, 0) for n in self.sides]
        return self._pool(_MEAN_POOLS if mean else _MAX_POOLS, axes)

    def average(self, to: int = 1) -> Self:
        """Average until no side is longer than `to`."""
        steps = [(side, max(1, side // to)) for side in self.sides]
        axes = [(side - (min(to, side) - 1) * stride, stride, 0) for side, stride in steps]
        return self._pool(_MEAN_POOLS, axes)

    def flatten(self) -> Self:
        return self.add(nn.Flatten(), (math.prod(self.shape),))

    def dense(self, width: int) -> Self:
        return self.add(nn.Linear(self.channels, width), (width,))

    def dropout(self, rate: float) -> Self:
        return self.add(nn.Dropout(rate))

    def net(self, outputs: int) -> Net:
        return Net(self.layers, self.channels, outputs)

    def _pool(self, kinds: dict[int, Any], axes: list[tuple[int, int, int]]) -> Self:
        if all(kernel == 1 for kernel, _, _ in axes):
            return self
        layer = kinds[len(axes)](*zip(*axes, strict=True))
        return self.add(layer, (self.channels, *self._after(axes)))

    def _after(self, axes: list[tuple[int, int, int]]) -> list[int]:
        pairs = zip(self.sides, axes, strict=True)
        return [(side + 2 * pad - kernel) // stride + 1 for side, (kernel, stride, pad) in pairs]
