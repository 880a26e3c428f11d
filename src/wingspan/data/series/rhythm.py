"""Measuring the rhythm of a clock, in spite of lost samples, jitter and breaks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats

_STEADY_SHARE, _STEADY_WITHIN = 0.6, 0.2  # So many steps of a steady clock are so near the median.
_MOST_SHORT = 0.05  # Lost samples only lengthen steps, so many short ones show jitter.
_LONGEST_PACKET = 64  # Longer bursts of samples are recordings of their own, with breaks between.


class Rhythm(NamedTuple):
    step: float  # The usual time from one sample to the next. It is 0 if the clock stands still.
    is_steady: bool  # Whether the stamps are exact enough to show each lost sample.
    spread: float  # The standard deviation of the stamps around even spacing, in steps.
    longest: float  # The longest step that recurs, such as that from one packet to the next.


def measure(steps: Floats) -> Rhythm:
    """Return the rhythm of the times between consecutive samples."""
    ordered = np.sort(steps)
    forward = ordered[ordered > 0]
    if not len(forward):
        return Rhythm(0, False, 0, 0)
    median = ordered[(len(ordered) - 1) // 2]
    usual = ordered[np.abs(ordered - median) < _STEADY_WITHIN * median]
    short = np.searchsorted(ordered, 0.7 * median)
    is_even = len(usual) >= _STEADY_SHARE * len(steps) and short <= _MOST_SHORT * len(steps)
    # Stamps that were put on as packets arrived are close together, with long steps that recur.
    is_bunched = ordered[: -1 - len(steps) // _LONGEST_PACKET].sum() > 3 * median * len(steps)
    if is_even and not is_bunched:
        step = float(ordered[np.abs(ordered - median) < 0.45 * median].mean())
        return Rhythm(step, True, 0, step)
    # A line through the stamps gives the rate, however they are rounded, shaken or bunched.
    longest = float(forward[-min(len(forward), 2 + len(forward) // 64)])
    times = np.append(0, np.cumsum(steps[np.abs(steps) <= 2 * longest]))
    places = np.arange(len(times)) - (len(times) - 1) / 2
    step = float(places @ times / (places @ places))
    if step <= 0:
        return Rhythm(0, False, 0, 0)
    return Rhythm(step, False, float(np.std(times / step - places)), longest)


def leading_channel(times: Floats, known: NDArray[np.bool_], so_far: int | None) -> int | None:
    """Return a channel of the fastest sensor if sensors take turns, and None if rows are whole.

    Of sensors that share their times, the last one leads, since the others are then up to date.
    """
    counts = known.sum(axis=0)
    if 2 * np.count_nonzero(known[:, counts > 0].all(axis=1)) > len(known) or not counts.any():
        return None
    merits = (1 + 0.5 * (np.diff(times, append=np.inf) > 0)) @ known
    stays = so_far is not None and 1.2 * merits[so_far] >= merits.max()
    return so_far if stays else int(merits.argmax())
