"""Shapley values, which are sampled unless the parts are few.

A *walk* starts at a background example and takes on the parts of the explained example one at a
time, in some order. Each part is credited with the change that it makes, so the credits of a walk
add up to the whole difference between the two predictions. Their mean over all orders is the
Shapley value. Every order is also walked backwards, which makes the estimate exact wherever the
parts interact only in pairs (Mitchell, Cooper, Frank and Holmes, "Sampling permutations for Shapley
value estimation", 2022).

Two things make a walk count for more. Each background has orders of its own, so that their errors
cancel. And a background's second order is its first begun from the middle, which cancels much of
the error that interactions of three parts leave.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Index

Masks = NDArray[np.bool_]

# From masks of shape (mixtures, parts) and each mixture's background to the model's answers. A
# mixture has the example's own parts where its mask is true, and the background's elsewhere.
Play = Callable[[Masks, Index], Floats]

# The share of backgrounds that get a second order if each has only one. They are those whose
# answers lie furthest from the example's, since their credits vary most.
_WALKED_TWICE = 0.6
_FEW = 5  # With no more parts than this, trying every mixture costs little more than sampling.


class Game(NamedTuple):
    play: Play
    differs: Masks  # For each background and part, whether the example differs from it there.
    starts: Floats  # The answer for each background.
    value: float  # The answer for the example.
    batch: int  # The most mixtures that are made at once.


def shapley(game: Game, orders: int) -> tuple[float, Floats]:
    """Return the mean answer for the backgrounds, and each part's effect.

    The backgrounds share about `orders` orders, and each gets at least one.

    >>> product = lambda masks, _: np.where(masks, [2.0, 3.0], 1).prod(axis=1)
    >>> shapley(Game(product, np.ones((1, 2), bool), np.ones(1), 6.0, 100), orders=1)
    (1.0, array([2., 3.]))
    """
    count, parts = game.differs.shape
    starts = np.where(game.differs.any(axis=1), game.starts, game.value)
    if parts <= _FEW:
        return float(starts.mean()), _exact(game._replace(starts=starts))
    each = max(1, orders // count)
    walks = np.full(count, each)
    furthest = np.argsort(-np.abs(starts - game.value), kind="stable")
    walks[furthest[: round(_WALKED_TWICE * count)]] += each % 2
    origins, number = np.nonzero(np.arange(each + 1) < walks[:, None])
    ordered = _orders(count * (each // 2 + 1), parts)[origins + count * (number // 2)]
    credits = _walk(game._replace(starts=starts), origins, ordered, number % 2 == 1)
    return float(starts.mean()), (credits / walks[origins, None]).sum(axis=0) / count


def _exact(game: Game) -> Floats:
    """Return the effects from every mixture. A mixture's number has a bit for each part."""
    count, parts = game.differs.shape
    bits, numbers = 1 << np.arange(parts), np.arange(2**parts)
    differing = (game.differs @ bits)[:, None]
    worth = np.where(numbers == 0, game.starts[:, None], game.value)
    inner = np.argwhere((numbers & differing == numbers) & (numbers > 0) & (numbers < differing))
    for start in range(0, len(inner), game.batch):
        origins, number = inner[start : start + game.batch].T
        worth[origins, number] = game.play(number[:, None] & bits > 0, origins)
    means = worth[np.arange(count)[:, None], numbers & differing].mean(axis=0)

    # A mixture's weight is the share of all orders in which a given part comes just after it.
    weights = np.array([1 / (parts * math.comb(parts - 1, size)) for size in range(parts)])
    lacking = np.array([numbers[numbers & bit == 0] for bit in bits])
    gains = means[lacking | bits[:, None]] - means[lacking]
    return np.asarray((weights[np.bitwise_count(lacking)] * gains).sum(axis=1))


@lru_cache(maxsize=8)
def _orders(count: int, parts: int) -> Index:
    """Return orders that are the same every time, so that no example depends on its batch."""
    return np.random.default_rng(0).random((count, parts)).argsort(axis=1)


def _walk(game: Game, origins: Index, orders: Index, from_middle: Masks) -> Floats:
    """Return the credits of each order, as the mean of its two directions.

    Taking on a part that does not differ changes nothing, so that step is left out.
    """
    differs = game.differs[origins]
    lengths = differs.sum(axis=1)
    taken = np.take_along_axis(differs, orders, axis=1).cumsum(axis=1) - 1
    forwards = np.take_along_axis(taken, orders.argsort(axis=1), axis=1)
    turns = np.where(from_middle, lengths // 2, 0)
    forwards = (forwards + turns[:, None]) % np.maximum(lengths, 1)[:, None]
    steps = np.where(differs, [forwards, lengths[:, None] - 1 - forwards], 0)

    # The answers along each walk. Both of its ends are known already.
    paths = np.full((2, len(origins), differs.shape[1] + 1), game.value)
    paths[:, :, 0] = game.starts[origins]
    sizes = np.arange(paths.shape[2])
    is_inner = (sizes > 0) & (sizes < lengths[:, None])
    inner = np.argwhere(np.broadcast_to(is_inner, paths.shape))
    for start in range(0, len(inner), game.batch):
        direction, walk, size = inner[start : start + game.batch].T
        masks = steps[direction, walk] < size[:, None]
        paths[direction, walk, size] = game.play(masks, origins[walk])
    credits = np.take_along_axis(np.diff(paths), steps, axis=2).mean(axis=0)
    return np.where(differs, credits, 0)
