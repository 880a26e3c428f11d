"""Time the linear models beside their peers, to a relative objective gap of 1e-6.

    WINGSPAN_DATA=DIR python benchmarks/linear.py [PROBLEM ...] [--peers NAME ...]

Wingspan runs at its defaults. Each peer runs at the loosest power of ten that reaches the gap,
with one BLAS thread and with all of them, and its best time counts. A peer is given up once a fit
that misses the gap has taken twice the time of the fastest peer so far, since a tighter one is
slower still. Times are of whole `fit` calls, input checks included, after any compilation.
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import linear_problems as problems
import numpy as np
from scipy import sparse, special
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from wingspan.linear import LeastSquaresClassifier, LogisticClassifier, MarginClassifier

GAP = 1e-6
PENALTIES = np.logspace(4, -4, 10)  # scikit-learn's default grid.


def scores_of(model, x):
    return x @ np.atleast_2d(model.coef_).T + model.intercept_


def log_loss(coef, intercept, x, y, alpha=1):
    scores = x @ np.atleast_2d(coef).T + intercept
    logs = special.log_softmax(scores * [0, 1] if scores.shape[1] == 1 else scores, axis=1)
    return -logs[np.arange(len(y)), y].sum() + alpha * np.sum(coef**2) / 2


@dataclass
class Contest:
    ours: object
    peers: dict[str, Callable]  # From a tolerance to an estimator. Likely winners come first.
    objective: Callable  # Of a fitted estimator: one value, or one for each fit that it made.
    our_objective: Callable | None = None
    exact: tuple[str, ...] = ()  # Peers that have no tolerance.
    apart: tuple[str, ...] = ()  # Peers that penalise the intercept, and so have another minimum.


def logistic(x, y):
    def solver(name, tol):
        return linear_model.LogisticRegression(solver=name, tol=tol, max_iter=10_000)

    def glum(tol):
        from glum import GeneralizedLinearRegressor

        options = {"family": "binomial", "alpha": 1 / len(y), "l1_ratio": 0, "gradient_tol": tol}
        return GeneralizedLinearRegressor(**options)

    # A Hessian of many parameters is slow; one of very many does not fit in memory.
    size = x.shape[1] * (1 if y.max() == 1 else y.max() + 1)
    names = ["newton-cg", "lbfgs"]
    names.insert(0 if size < 200 else 2, "newton-cholesky")
    peers = {name: partial(solver, name) for name in names[: 3 if size < 10_000 else 2]}
    if y.max() == 1 and size < 10_000:  # glum has no softmax.
        peers = {"glum": glum} | peers
    return Contest(LogisticClassifier(), peers, lambda m: log_loss(m.coef_, m.intercept_, x, y))


def penalty_path(x, y):
    """Every one of the 50 fits must reach the gap."""
    folds = list(StratifiedKFold(5).split(x, y))
    parts = [(x[train], y[train]) for train, _ in folds]

    def solver(name, tol):
        options = {"scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False}
        return linear_model.LogisticRegressionCV(
            Cs=1 / PENALTIES, cv=folds, solver=name, tol=tol, max_iter=10_000, **options
        )

    def glum(tol):
        from glum import GeneralizedLinearRegressorCV

        alphas = PENALTIES / len(parts[0][1])  # Its loss is a mean.
        options = {"family": "binomial", "l1_ratio": 0, "gradient_tol": tol}
        return GeneralizedLinearRegressorCV(alphas=alphas, cv=folds, **options)

    def values(paths):
        return [
            log_loss(params[:-1], params[-1], *part, alpha)
            for part, path in zip(parts, paths, strict=True)
            for alpha, params in zip(PENALTIES, path, strict=True)
        ]

    def objective(model):
        if hasattr(model, "coefs_paths_"):
            return values(model.coefs_paths_.reshape(5, len(PENALTIES), -1))
        pieces = model.coef_path_, model.intercept_path_
        return values(np.concatenate([p.reshape(5, len(PENALTIES), -1) for p in pieces], axis=2))

    def our_objective(model):
        """The estimator keeps no fold's coefficients, so a copy records what it solves."""
        found = []

        class Recording(LogisticClassifier):
            def _solve(self, task, alphas):
                found.append(path := list(super()._solve(task, alphas)))
                return iter(path)

        Recording(**model.get_params() | {"n_jobs": 1}).fit(x, y)
        return values([[solution.params[:, 0] for solution in path] for path in found[:5]])

    peers = {"glum": glum} | {
        n: partial(solver, n) for n in ("newton-cholesky", "newton-cg", "lbfgs")
    }
    return Contest(LogisticClassifier(PENALTIES, cv=folds), peers, objective, our_objective)


def leave_one_out(x, y):
    def objective(model):
        losses = getattr(model, "cv_losses_", None)
        return -model.best_score_ if losses is None else losses.min()

    peers = {"RidgeClassifierCV": lambda tol: linear_model.RidgeClassifierCV(PENALTIES)}
    return Contest(LeastSquaresClassifier(PENALTIES), peers, objective, exact=tuple(peers))


def ridge(x, y):
    targets = np.where(y[:, None] == (1 if y.max() == 1 else np.unique(y)), 1, -1)
    names = ["sparse_cg", "lsqr"] if sparse.issparse(x) else ["cholesky"]
    return Contest(
        LeastSquaresClassifier(),
        {n: lambda tol, n=n: linear_model.RidgeClassifier(solver=n, tol=tol) for n in names},
        lambda model: np.sum((scores_of(model, x) - targets) ** 2) + np.sum(model.coef_**2),
        exact=("cholesky",),
    )


def hinge(x, y, loss="hinge"):
    def objective(model):
        coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
        margins = (2 * y - 1) * (x @ coef[0] + model.intercept_)
        penalty = np.sum(coef**2) + isinstance(model, svm.LinearSVC) * np.sum(model.intercept_**2)
        return np.sum(np.maximum(1 - margins, 0) ** (1 if loss == "hinge" else 2)) + penalty / 2

    peers = {"LinearSVC": lambda tol: svm.LinearSVC(loss=loss, tol=tol, max_iter=10**6)}
    if loss == "hinge":
        peers["SVC"] = lambda tol: svm.SVC(kernel="linear", tol=tol)
    return Contest(MarginClassifier(loss=loss), peers, objective, apart=("LinearSVC",))


def first(rows, problem):
    return lambda: [part[:rows] for part in problem()]


PROBLEMS = {
    "tall": (problems.tall, logistic),
    "adult": (problems.adult, logistic),
    "adult-sparse": (problems.sparse_adult, logistic),
    "adult-unscaled": (partial(problems.adult, scaled=False), logistic),
    "occupation": (partial(problems.adult, target=6), logistic),
    "letter": (problems.letter, logistic),
    "fashion": (problems.fashion, logistic),
    "path": (problems.sparse_adult, penalty_path),
    "leave-one-out": (partial(problems.fashion, 60_000), leave_one_out),
    "iris": (problems.iris, logistic),
    "iris-ridge": (problems.iris, ridge),
    "wide": (problems.wide_sparse, logistic),
    "wide-ridge": (problems.wide_sparse, ridge),
    "hinge": (first(5000, problems.sparse_adult), hinge),
    "squared-hinge": (problems.sparse_adult, partial(hinge, loss="squared_hinge")),
    "wide-hinge": (first(2000, problems.wide_sparse), hinge),
}


def seconds(model, x, y, threads=None):
    with threadpool_limits(threads, user_api="blas"):
        start = time.perf_counter()
        model.fit(x, y)
        return time.perf_counter() - start


def repeats(elapsed):
    """More for a quick fit, whose time is the less steady."""
    return int(np.clip(1 / elapsed, 2 if elapsed < 4 else 1, 30))


def time_peer(contest, name, x, y, gap_of, options, to_beat):
    """Its best time, tolerance and gap, or its last attempt if it never gets there."""
    for tol in 10.0 ** -np.arange(options.loosest, 13):
        model = contest.peers[name](tol)
        elapsed = seconds(model, x, y, threads=1)
        gap = gap_of(contest.objective(model))
        if gap <= GAP or name in contest.exact or elapsed > min(2 * to_beat, options.patience):
            break
    if gap <= GAP and elapsed < 3 * to_beat:
        for threads in [None, 1] * (repeats(elapsed) // 2) or [None]:
            elapsed = min(elapsed, seconds(model, x, y, threads))
    return elapsed, tol, gap


def describe_cost(model, x, y, elapsed):
    """Its time in passes, each of which reads X once in one thread, and its extra memory."""
    vector, times = np.ones(x.shape[1]), []
    with threadpool_limits(1, user_api="blas"):
        for _ in range(5):
            start = time.perf_counter()
            x @ vector
            times.append(time.perf_counter() - start)
    tracemalloc.start()
    model.fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = x.data.nbytes + x.indices.nbytes if sparse.issparse(x) else x.nbytes
    return (
        f"{model.n_iter_} iterations; the time of {elapsed / min(times):.0f} products X @ v; "
        f"extra memory {peak / 1e6:.1f} MB, {peak / size:.2f} of X"
    )


def compare(problem, options):
    load, kind = PROBLEMS[problem]
    x, y = load()
    contest = kind(x, y)
    model, own = contest.ours, contest.our_objective or contest.objective
    # The minimum is Wingspan's at a tight tolerance. A peer that went lower shows a negative gap.
    tight = clone(model).set_params(tol=1e-11) if hasattr(model, "tol") else model
    best = np.array(own(tight.fit(x, y)))

    def gap_of(values, least=best):
        return float(np.max(values / least - 1))

    def our_time():
        elapsed = seconds(model, x, y)
        return min([elapsed] + [seconds(model, x, y) for _ in range(repeats(elapsed) - 1)])

    ours, fastest = our_time(), np.inf
    print(f"{problem}: {x.shape[0]:,} x {x.shape[1]:,}")
    for name in contest.peers:
        if options.peers is None or name in options.peers:
            measure = gap_of
            if name in contest.apart:
                least = contest.objective(contest.peers[name](1e-8).fit(x, y))
                measure = partial(gap_of, least=least)
            elapsed, tol, gap = time_peer(contest, name, x, y, measure, options, fastest)
            fastest = min(fastest, elapsed) if gap <= GAP else fastest
            note = "" if gap <= GAP else "  given up"
            print(f"  {name:18}{elapsed:9.4f} s  gap {gap:8.1e}  tol {tol:.0e}{note}", flush=True)
    ours = min(ours, our_time())  # Before and after, as the machine's speed drifts.
    print(f"  {'wingspan':18}{ours:9.4f} s  gap {gap_of(own(model)):8.1e}  {fastest / ours:.1f}x")
    print(f"  {describe_cost(model, x, y, ours)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", help=f"any of: {', '.join(PROBLEMS)}")
    parser.add_argument("--peers", nargs="*", help="only these, such as glum or lbfgs")
    parser.add_argument("--patience", type=float, default=30, help="give up on a longer fit")
    parser.add_argument("--loosest", type=int, default=1, help="start at a tolerance of 1e-N")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(PROBLEMS):
        parser.error(f"unknown problem: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances tried first.
    for problem in options.problems or PROBLEMS:
        compare(problem, options)


if __name__ == "__main__":
    main()
