"""The multilayer perceptron has the embeddings that make it good on tables."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wingspan.nets.architectures.layers import Net, Shape, Stack

_EMBEDDING = 6


class Columns(NamedTuple):
    """An encoded row has these parts, in order."""

    plain: int  # These are scaled numbers, and flags for missing values.
    binned: int  # These numbers also come as `bins` ramps each, from 0 to 1.
    bins: int
    categories: int  # Each is an index below `slots`.
    slots: int


class Embeddings(nn.Module):
    """This learns a scale for each number, and a vector for each category and binned number.

    A number's vector is a piecewise-linear function of it. It starts near zero, so training
    starts from a plain network and adds detail where the data asks for it.
    """

    def __init__(self, columns: Columns) -> None:
        super().__init__()
        self.columns = columns
        self.scales = nn.Parameter(torch.ones(columns.plain))
        self.slopes = nn.Parameter(0.05 * torch.randn(columns.binned, columns.bins, _EMBEDDING))
        self.levels = nn.Parameter(0.3 * torch.randn(columns.slots, _EMBEDDING))
        self.sizes = [columns.plain, columns.binned * columns.bins, columns.categories]
        self.width = columns.plain + (columns.binned + columns.categories) * _EMBEDDING

    def forward(self, x: Tensor) -> Tensor:
        plain, ramps, codes = x.to(self.scales.dtype).split(self.sizes, dim=1)
        parts = [plain * self.scales]
        if self.columns.binned:
            ramps = ramps.unflatten(1, (self.columns.binned, -1)).transpose(0, 1)
            parts.append(torch.bmm(ramps, self.slopes).transpose(0, 1).flatten(1))
        if self.columns.categories:
            parts.append(self.levels.index_select(0, codes.long().flatten()).view(len(x), -1))
        return torch.cat(parts, dim=1)


def mlp(
    shape: Shape,
    outputs: int,
    *,
    width: int | Sequence[int] = 256,
    depth: int = 3,
    activation: str = "relu",
    dropout: float = 0.1,
    columns: Sequence[int] | None = None,
) -> Net:
    """Build `depth` hidden layers of `width` units, or one layer for each of several widths."""
    stack = Stack(shape, activation)
    if columns is None:
        stack.flatten()
    else:
        embeddings = Embeddings(Columns(*columns))
        stack.add(embeddings, (embeddings.width,))
    for units in width if isinstance(width, Sequence) else [width] * depth:
        stack.dense(units).act().dropout(dropout)
    return stack.net(outputs)
