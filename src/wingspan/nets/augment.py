"""Augmentation makes random changes to a whole batch of signals, images or volumes."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from wingspan.errors import OptionError


@dataclass(frozen=True)
class Augment:
    """Change each example of a (batch, channels, *sides) tensor by its own random amounts.

    Parameters
    ----------
    shift : the largest move, as a share of each side. It is a whole number of pixels.
    rotation : the largest turn, in degrees, in each plane.
    scale : the largest zoom, in or out, as a share.
    crop : the largest share of each side that is cut away. The rest is stretched to fill it.
    flip : the sides that may be mirrored; -1 is left to right. Mirrored digits, letters and
        organs can belong to another class, so none is by default.
    noise : the standard deviation of added Gaussian noise.

    Beyond the edge, the edge is repeated.
    """

    shift: float = 0.0
    rotation: float = 0.0
    scale: float = 0.0
    crop: float = 0.0
    flip: Sequence[int] = ()
    noise: float = 0.0

    def __post_init__(self) -> None:
        limits = {"shift": 1, "rotation": 360, "scale": 1, "crop": 1, "noise": math.inf}
        for name, limit in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < limit:
                raise OptionError(f"{name} is at least 0 and below {limit}, not {value!r}.")
        flip: object = self.flip
        if not isinstance(flip, list | tuple) or not all(isinstance(side, int) for side in flip):
            raise OptionError(f"flip lists sides, such as [-1] for left to right, not {flip!r}.")

    def __call__(self, x: Tensor) -> Tensor:
        dims, warps = x.ndim - 2, self.rotation or self.scale or self.crop
        if (self.shift and dims not in (1, 2, 3)) or (warps and dims not in (2, 3)):
            raise OptionError(
                "Shifts need 1 to 3 sides, and rotation, scale and crop need 2 or 3, but a batch "
                f"has shape {tuple(x.shape)}."
            )
        for side in self.flip:
            if not -dims <= side < dims:
                raise OptionError(f"flip names side {side}, but the examples have {dims}.")
            chosen = torch.rand(len(x), *[1] * (dims + 1), device=x.device) < 0.5
            x = torch.where(chosen, x.flip(2 + side % dims), x)
        x = self._warp(x) if warps else x
        x = self._shift(x) if self.shift else x
        return x + self.noise * torch.randn_like(x) if self.noise else x

    def _shift(self, x: Tensor) -> Tensor:
        sides = x.shape[2:]
        reach = [round(self.shift * side) for side in sides]
        views = functional.pad(x, [n for n in reversed(reach) for _ in "ab"], mode="replicate")
        for axis, side in enumerate(sides, 2):
            views = views.unfold(axis, side, 1)  # It ends as (batch, channels, *offsets, *sides).
        offsets = [torch.randint(2 * n + 1, (len(x),), device=x.device) for n in reach]
        return views.movedim(1, 1 + len(sides))[(torch.arange(len(x), device=x.device), *offsets)]

    def _warp(self, x: Tensor) -> Tensor:
        count, dims = len(x), x.ndim - 2

        def spread(*shape: int) -> Tensor:
            return 2 * torch.rand(count, *shape, device=x.device) - 1

        identity = torch.eye(dims, device=x.device).expand(count, -1, -1)
        matrix = identity
        for i, j in itertools.combinations(range(dims), 2):
            angle, turn = spread() * math.radians(self.rotation), identity.clone()
            turn[:, i, i] = turn[:, j, j] = angle.cos()
            turn[:, i, j], turn[:, j, i] = -angle.sin(), angle.sin()
            matrix = turn @ matrix
        # The grid runs from -1 to 1 along every side, last side first. Turn in pixels instead.
        lengths = torch.tensor(x.shape[:1:-1], device=x.device)
        matrix = matrix * lengths / lengths[:, None]
        cut = self.crop * spread(1, 1).abs()
        zoom = (1 - cut) / (1 + self.scale * spread(1, 1))
        theta = torch.cat([matrix * zoom, cut * spread(dims, 1)], dim=2).to(x.dtype)
        grid = functional.affine_grid(theta, list(x.shape), align_corners=False)
        return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
