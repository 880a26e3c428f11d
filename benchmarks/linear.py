"""Time `LogisticClassifier` beside its peers, to a relative objective gap of 1e-6.

    WINGSPAN_DATA=DIR python benchmarks/linear.py [PROBLEM ...] [--peers NAME ...]

Wingspan runs at its defaults. Each peer runs at the loosest power of ten that reaches the gap,
with one BLAS thread and with all of them, and its best time counts. Times are of whole `fit`
calls, input checks included, after any compilation.
"""

import argparse
import os
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from wingspan.linear import LogisticClassifier

GAP = 1e-6
PEERS = ["newton-cholesky", "lbfgs", "newton-cg", "glum"]


def tall():
    rng = np.random.default_rng(0)
    steps = np.arange(100)
    root = np.linalg.cholesky(0.95 ** np.abs(steps[:, None] - steps))
    x = rng.normal(size=(500_000, 100)) @ root.T
    return x, (rng.random(len(x)) < special.expit(x @ rng.normal(size=100) / 5)).astype(int)


def data(name):
    if "WINGSPAN_DATA" not in os.environ:
        raise SystemExit(f"Set WINGSPAN_DATA to the folder that holds {name}.")
    return Path(os.environ["WINGSPAN_DATA"]) / name


def adult(scaled=True, convert=np.ascontiguousarray):
    parts = [pd.read_csv(data(f"adult/{part}.csv.gz"), header=None) for part in ("train", "test")]
    frame = pd.concat(parts, ignore_index=True)
    y = frame.pop(14).str.contains(">").to_numpy(int)
    if scaled:
        numbers = frame.select_dtypes("number")
        frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return convert(pd.get_dummies(frame).to_numpy(float)), y


def letter():
    frame = pd.read_csv(data("letter/letter.csv.gz"))
    y = pd.factorize(frame.pop("letter"), sort=True)[0]
    return np.ascontiguousarray((frame - frame.mean()) / frame.std()), y


PROBLEMS = {
    "tall": tall,
    "adult": adult,
    "adult-sparse": partial(adult, convert=sparse.csr_array),
    "adult-unscaled": partial(adult, scaled=False),
    "letter": letter,
}


def objective(model, x, y):
    coef = np.atleast_2d(model.coef_)
    scores = x @ coef.T + model.intercept_
    logs = special.log_softmax(scores * [0, 1] if len(coef) == 1 else scores, axis=1)
    return -logs[np.arange(len(y)), y].sum() + np.sum(coef**2) / 2


def peer(name, tol, n_rows):
    if name != "glum":
        return LogisticRegression(solver=name, tol=tol, max_iter=10_000)
    from glum import GeneralizedLinearRegressor

    options = {"family": "binomial", "alpha": 1 / n_rows, "l1_ratio": 0, "gradient_tol": tol}
    return GeneralizedLinearRegressor(**options)


def seconds(model, x, y):
    start = time.perf_counter()
    model.fit(x, y)
    return time.perf_counter() - start


def time_peer(name, x, y, best, repeats, patience):
    """Its best time, tolerance and gap, or its last attempt if it never gets there."""
    for tol in 10.0 ** -np.arange(1, 13):
        model = peer(name, tol, len(y))
        with threadpool_limits(1, user_api="blas"):
            elapsed = seconds(model, x, y)
        gap = objective(model, x, y) / best - 1
        if gap <= GAP or elapsed > patience:
            break
    if gap <= GAP:
        for threads in [None, 1] * repeats:
            with threadpool_limits(threads, user_api="blas"):
                elapsed = min(elapsed, seconds(model, x, y))
    return elapsed, tol, gap


def compare(problem, options):
    x, y = PROBLEMS[problem]()
    # The minimum is the lower of two solvers' answers at tight tolerances.
    # Few iterations are allowed because on unscaled data Newton falls back to a very slow L-BFGS.
    newton = LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=50)
    references = [LogisticClassifier(tol=1e-12), newton]
    best = min(objective(model.fit(x, y), x, y) for model in references)
    model = LogisticClassifier()
    ours = min(seconds(model, x, y) for _ in range(1 + 2 * options.repeats))
    print(f"{problem}: {x.shape[0]:,} x {x.shape[1]}")
    print(f"  {'wingspan':16}{ours:8.3f} s  gap {objective(model, x, y) / best - 1:8.1e}")
    for name in options.peers:
        if name == "glum" and y.max() > 1:
            continue  # It has no softmax.
        elapsed, tol, gap = time_peer(name, x, y, best, options.repeats, options.patience)
        verdict = f"{elapsed / ours:.1f}x" if gap <= GAP else "gap not reached"
        print(f"  {name:16}{elapsed:8.3f} s  gap {gap:8.1e}  tol {tol:.0e}  {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", help=f"any of: {', '.join(PROBLEMS)}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--patience", type=float, default=30, help="give up on a longer fit")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(PROBLEMS):
        parser.error(f"unknown problem: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances tried first.
    for problem in options.problems or PROBLEMS:
        compare(problem, options)


if __name__ == "__main__":
    main()
