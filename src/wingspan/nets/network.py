"""This module joins a trainable module to the scaling in front of it, and runs it in blocks."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from wingspan.arrays import Index
from wingspan.errors import OptionError
from wingspan.nets.inputs import RowReader
from wingspan.nets.scaling import Resize
from wingspan.pacing import seconds_left

Scored = tuple[Index, Tensor]  # These are some rows and their scores.

GRACE = 0.3  # Work that has begun may go on for this many seconds, whatever the deadline.

_BLOCK_CELLS = 100_000  # With this much input at once, the activations stay near the cache.


class ScaledNetwork(nn.Module):
    """`scaler` is fixed and `module` is trained. Augmentation goes between them.

    `resize` comes after that, because changing an image is cheaper before it is enlarged.
    """

    def __init__(self, scaler: nn.Module, module: nn.Module, resize: Resize | None = None) -> None:
        super().__init__()
        self.scaler, self.resize, self.module = scaler, resize or Resize((), ()), module
        self.block: int | None = None  # If set, this many examples are predicted at once.
        self.frozen_norms: list[nn.Module] = []  # Training leaves their running statistics alone.

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.frozen_norms:
            norm.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.scaler(x))

    def finish(self, scaled: Tensor) -> Tensor:
        """Score a batch that has been through `scaler`."""
        scores = self.module(self.resize(scaled))
        if not isinstance(scores, Tensor):
            raise OptionError(f"The module must return a tensor, not a {type(scores).__name__}.")
        return scores[:, None] if scores.ndim == 1 else scores

    def snapshot(self) -> dict[str, Tensor]:
        return {name: values.clone() for name, values in self.state_dict().items()}

    def block_size(self, x: RowReader) -> int:
        return self.block or max(4, min(_BLOCK_CELLS // math.prod(x.shape), 1024))

    def score_blocks(self, blocks: Iterable[Tensor]) -> Iterator[Tensor]:
        device = self.eval().device
        for block in blocks:
            with torch.no_grad():
                scores = self(block.to(device)).cpu()
            yield scores

    def scores(self, x: RowReader, rows: Index) -> Tensor:
        return torch.cat(list(self.score_blocks(x.blocks(rows, self.block_size(x)))))

    def scores_in_time(self, x: RowReader, rows: Index) -> list[Scored]:
        """Score blocks of `rows` until the time limit. Each block is spread evenly over them."""
        count, earliest = math.ceil(len(rows) / self.block_size(x)), time.monotonic() + GRACE
        blocks, scored = [rows[first::count] for first in range(count)], []
        for block, scores in zip(blocks, self.score_blocks(map(x.take, blocks)), strict=True):
            scored.append((block, scores))
            if not seconds_left() and time.monotonic() > earliest:
                break
        return scored


def joined(blocks: list[Scored]) -> Scored:
    """Join scored blocks into one, with the rows in ascending order."""
    rows = np.concatenate([rows for rows, _ in blocks])
    order = rows.argsort()
    return rows[order], torch.cat([scores for _, scores in blocks])[order]


def running_norms(module: nn.Module) -> list[nn.Module]:
    """Find the normalisation layers that keep running statistics."""
    return [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]
