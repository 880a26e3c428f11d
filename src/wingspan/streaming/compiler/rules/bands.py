"""Which keys each query of a stream sees, where that pattern repeats as time goes on."""

from dataclasses import dataclass

import numpy as np

from wingspan.streaming.compiler.builder import Builder, Value
from wingspan.streaming.compiler.network import Array, Track, Use

BLOCKING = -5e3
"""A bias at or below this is a mask: people add -1e4, -1e9 and -inf alike."""

BLOCKED = np.array(-1e30, np.float32)
"""The bias of a masked key. It is finite, so that a row with no key makes no NaN."""


@dataclass(frozen=True, eq=False)
class KeyBand:
    """Queries and keys come in blocks, and each block of queries sees keys at fixed offsets."""

    table: Array
    """The bias, of shape (..., queries in a block, offsets), for the offsets from `first` on."""
    first: int
    keys: int
    """The number of keys in a block."""
    bounded: bool = False
    """Whether the example was too short to show where the band begins, if it does at all."""
    sees_the_end: bool = False
    """Whether the first queries see the last key."""

    def use(self, track: Track) -> Use:
        *_, queries, width = self.table.shape
        return Use(track, self.keys, self.first, self.first + width - 1, block=queries)

    def bias(self, build: Builder, queries: range, keys: range) -> Value | None:
        """The bias between runs of queries and keys, or None if it is zero."""
        *batch, size, width = self.table.shape
        start = queries.start // size
        reach = range(start * self.keys + self.first, start * self.keys + self.first + width)
        if keys == reach and queries.stop <= (start + 1) * size and not self.table.any():
            return None
        # The table gains a blocked column at each end, to which every other offset is clipped.
        edge = np.full((*batch, size, 1), BLOCKED, self.table.dtype)
        table = build.once(
            self, lambda: np.concatenate([edge, self.table, edge], -1).reshape(*batch, -1)
        )
        rows = build.arange(range(queries.start - start * size, queries.stop - start * size))
        rows = build.reshape(rows, (len(queries), 1))
        blocks = build.index("Div", rows, size)
        columns = build.arange(range(keys.start - reach.start + 1, keys.stop - reach.start + 1))
        index = build.index("Sub", columns, build.index("Mul", blocks, self.keys))
        index = build.index("Min", build.index("Max", index, 0), width + 1)
        if size > 1:
            places = build.index("Sub", rows, build.index("Mul", blocks, size))
            index = build.index("Add", index, build.index("Mul", places, width + 2))
        return build.gather(table, -1, index)


def masked(bias: Array, queries: int, keys: int) -> Array:
    """A constant bias in full, with one value for all that is blocked."""
    full = np.broadcast_to(bias, (*bias.shape[:-2], queries, keys))
    open_rows = (full > BLOCKING / 10).any(-1, keepdims=True)
    return np.where((full <= BLOCKING) & open_rows, BLOCKED, full)


def find_band(bias: Array, queries: int = 1, keys: int = 1, tolerance: float = 0) -> KeyBand | None:
    """Find the band that a masked bias forms in blocks of the given sizes, if it repeats."""
    later, earlier = bias[..., queries:, keys:], bias[..., :-queries, :-keys]
    if not (np.abs(later - earlier) <= tolerance if tolerance else later == earlier).all():
        return None
    # The first block shows the offsets from 0 on, and each later block shows some more before 0.
    blocks = bias.shape[-2] // queries
    older = [bias[..., n * queries : (n + 1) * queries, :keys] for n in range(blocks - 1, 0, -1)]
    table = np.concatenate([*older, bias[..., :queries, :]], -1)
    visible = np.flatnonzero((table > BLOCKING).reshape(-1, table.shape[-1]).any(0))
    if not visible.size or table.shape[-1] != (blocks - 1) * keys + bias.shape[-1]:
        return None
    start, end = int(visible[0]), int(visible[-1])
    first, sees_the_end = start - (blocks - 1) * keys, end == table.shape[-1] - 1
    return KeyBand(table[..., start : end + 1], first, keys, start == 0, sees_the_end)
