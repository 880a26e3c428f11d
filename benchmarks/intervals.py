"""Whether the interval that `fit` prints holds the saved model's true score.

    python benchmarks/intervals.py

Each problem is drawn at random, with 60 to 400 rows. The true score is that on 50,000 new rows.
Then the same problems are fitted with their labels shuffled.
"""

import logging
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import wingspan

PROBLEMS, SHUFFLED = 100, 50


def simulate(seed):
    """Training rows and new rows: linear or curved, with two classes, three, or a quantity."""
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(60, 401), rng.integers(3, 16)
    x = rng.normal(size=(rows + 50_000, width))
    curves = np.column_stack([x[:, 0] * x[:, 1], np.sin(2 * x[:, 2]), x[:, 1] > 0.5])
    outputs = [2, 3, 1][seed % 3]
    scores = x @ (rng.normal(size=(width, outputs)) * (rng.random((width, 1)) < 0.6))
    scores = scores + x[:, :outputs] + rng.choice([0, 1.5]) * curves @ rng.normal(size=(3, outputs))
    scores *= rng.uniform(0.5, 2) / scores.std()
    if outputs == 1:
        y = scores[:, 0] + rng.normal(size=len(x))
    else:
        y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    return (x[:rows], y[:rows]), (x[rows:], y[rows:])


def fit(x, y):
    logging.disable()
    return wingspan.fit(x, y, jobs=1)


def covers(seed):
    train, (x, y) = simulate(seed)
    model = fit(*train)
    if model.classes is None:
        true = root_mean_squared_error(y, model.predict(x))
    else:
        true = log_loss(y, model.predict_proba(x))
    summary = model.summary
    (low, high), naive = summary["interval"], summary["leaderboard"][0]
    alarms = {finding["code"] for finding in summary["findings"]} - {"no-signal", "imbalance"}
    return (
        low <= true <= high,
        true > high,
        summary["score"] / true,
        naive["score"] / true,
        bool(alarms),
    )


def shuffled(seed):
    (x, y), _ = simulate(seed)
    summary = fit(x, np.random.default_rng(seed).permutation(y)).summary
    low, high = summary["interval"]
    return low <= summary["baseline"] <= high, "no-signal" in [
        f["code"] for f in summary["findings"]
    ]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        held, worse, ratio, naive, alarms = np.array(list(pool.map(covers, range(PROBLEMS)))).T
        print(f"Covered: {held.sum():.0f} of {PROBLEMS}; the truth was worse in {worse.sum():.0f}")
        print(f"Mean score over true score: {ratio.mean():.3f}; uncorrected {naive.mean():.3f}")
        print(f"False alarms: {alarms.sum():.0f}")
        includes, raised = np.sum(list(pool.map(shuffled, range(SHUFFLED))), axis=0)
        print(f"Of {SHUFFLED} shuffled: {includes} include the baseline, {raised} raise no-signal")
