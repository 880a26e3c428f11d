"""A module together with the scaling in front of it."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from wingspan.arrays import Index
from wingspan.errors import OptionError
from wingspan.nets.inputs import RowReader

_BLOCK_CELLS = 100_000  # Of input. The activations then stay near the cache.


class ScaledNetwork(nn.Module):
    """`scaler` is fixed and `module` is trained. Augmentation goes between them.

    `resize` comes after that, because changing an image is cheaper before it is enlarged.
    """

    def __init__(
        self, scaler: nn.Module, module: nn.Module, resize: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.scaler = scaler
        self.resize = nn.Identity() if resize is None else resize
        self.module = module
        self.block: int | None = None  # Examples to predict at once, if not by their size.

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.scaler(x))

    def finish(self, scaled: Tensor) -> Tensor:
        scores = self.module(self.resize(scaled))
        if not isinstance(scores, Tensor):
            raise OptionError(f"The module must return a tensor, not a {type(scores).__name__}.")
        return scores[:, None] if scores.ndim == 1 else scores

    def score_blocks(self, x: RowReader, rows: Index) -> Iterator[Tensor]:
        self.eval()
        device = self.device
        most = self.block or max(4, min(_BLOCK_CELLS // math.prod(x.shape), 1024))
        for block in x.blocks(rows, most):
            with torch.no_grad():
                scores = self(block.to(device)).cpu()
            yield scores

    def scores(self, x: RowReader, rows: Index) -> Tensor:
        return torch.cat(list(self.score_blocks(x, rows)))
