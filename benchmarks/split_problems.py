"""Simulated problems whose rows are independent, grouped, drifting or autocorrelated."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

KINDS = ("independent", "grouped", "drifting", "autocorrelated")
NEW_ROWS = 20_000


def simulate(kind: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training rows, and the new rows on which the true score is measured.

    New rows come from new groups, and from the period after training that is a fifth as long.
    Half of the targets are classes. Half of the tables in which
    time matters have a date and are shuffled, and the others have only their row order.
    """
    rng = np.random.default_rng([KINDS.index(kind), seed])
    rows, width = int(rng.integers(300, 1001)), int(rng.integers(3, 9))
    total = rows + NEW_ROWS
    x, noise = rng.normal(size=(total, width)), rng.normal(size=total)
    slopes = rng.normal(size=width)
    slopes = np.tile(slopes * rng.uniform(1, 2) / np.linalg.norm(slopes), (total, 1))
    time = np.append(np.arange(rows) / rows, 1 + np.arange(NEW_ROWS) / NEW_ROWS / 5)
    extra = {}
    if kind == "grouped":
        group = np.arange(total) // rng.integers(4, 16)
        group[rows:] += 1
        share = rng.uniform(0.3, 0.8)
        x = _mix(rng.normal(size=(group[-1] + 1, width))[group], x, 0.8)
        noise = _mix(rng.normal(size=group[-1] + 1)[group], noise, share)
        extra["patient_id"] = rng.permutation(group[-1] + 1)[group]
    elif kind == "drifting":
        # The slopes and the level move steadily in half of the problems, and at random in the rest.
        steps = rng.normal(size=(120, width + 1)) / 10
        steps = steps if seed % 8 < 4 else np.tile(steps[0] / 10, (120, 1))
        path = rng.uniform(0.7, 1.5) * np.cumsum(steps, axis=0)[(time * 100).astype(int)]
        slopes, noise = slopes + path[:, 1:], noise + path[:, 0]
    elif kind == "autocorrelated":
        memory = rng.uniform(0.8, 0.98)
        x, noise = _autoregressive(x, memory), _autoregressive(noise, memory)
    else:  # An identifier that means nothing is a decoy, as is the date.
        extra["customer_id"] = rng.integers(0, rows // 4, total)

    y = (x * slopes).sum(axis=1) + rng.choice([0, 1]) * np.sin(2 * x[:, 0]) * x[:, 1] + noise
    frame = pd.DataFrame(x).add_prefix("x").assign(**extra, y=y if seed % 2 else y > 0)
    has_date = seed % 4 < 2
    if has_date:
        frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((time * 365).astype(int), "D")
    train = frame[:rows].sample(frac=1, random_state=seed) if has_date else frame[:rows]
    return train.reset_index(drop=True), frame[rows:]


def _mix(shared: np.ndarray, own: np.ndarray, share: float) -> np.ndarray:
    return share**0.5 * shared + (1 - share) ** 0.5 * own


def _autoregressive(shocks: np.ndarray, memory: float) -> np.ndarray:
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=0)
