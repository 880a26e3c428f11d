"""Fits for other losses than the usual, prediction intervals and multi-label targets, beside peers.

Usage: python benchmarks/losses.py [losses|intervals|tags]...
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn import metrics
from sklearn.model_selection import train_test_split

import wingspan

DATA = Path(os.environ["WINGSPAN_DATA"])
OPTIONS = {"budget": float(os.environ.get("BUDGET", 30)), "split": "random"}
TABLES = {
    "insurance": ("insurance.csv", "charges", []),
    "doctor-visits": ("train.csv.gz", "visits", []),
    "california-housing": ("housing.csv.gz", "median_house_value", []),
    "ames": ("ames.csv.gz", "SalePrice", ["Id"]),
    "bike-sharing": ("hour.csv.gz", "cnt", ["instant", "dteday", "casual", "registered"]),
    "music-emotions": ("music.csv.gz", slice(6), []),
}


def parts(name):
    path, target, unused = TABLES[name]
    frame = pd.read_csv(DATA / name / path).drop(columns=unused)
    texts = frame.select_dtypes(exclude="number").columns
    frame[texts] = frame[texts].astype("category")
    target = frame.columns[target] if isinstance(target, slice) else target
    X, y = frame.drop(columns=target), frame[target]
    return train_test_split(X, y, test_size=0.25, random_state=0)


def lightgbm(X, y, **loss):
    """Return the default model, and one whose rounds are chosen by early stopping."""
    fit, stop, y_fit, y_stop = train_test_split(X, y, test_size=0.2, random_state=0)
    stopped = LGBMRegressor(n_estimators=3000, learning_rate=0.05, verbose=-1, **loss)
    stopped.fit(
        fit, y_fit, eval_X=stop, eval_y=y_stop, callbacks=[early_stopping(50, verbose=False)]
    )
    return LGBMRegressor(verbose=-1, **loss).fit(X, y), stopped


def losses():
    for name, quantile in [("insurance", 0.5), ("doctor-visits", 0.5), ("california-housing", 0.9)]:
        X, X_test, y, y_test = parts(name)
        metric = "mae" if quantile == 0.5 else f"pinball:{quantile}"
        loss = (
            {"objective": "l1"} if metric == "mae" else {"objective": "quantile", "alpha": quantile}
        )
        models = [wingspan.fit(X, y, metric=metric, **OPTIONS), *lightgbm(X, y, **loss)]
        ours, *peers = (
            metrics.mean_pinball_loss(y_test, each.predict(X_test), alpha=quantile)
            * (2 if metric == "mae" else 1)
            for each in models
        )
        peer = min(peers)
        print(f"{name}, {metric}: {ours:.5g}; LightGBM {peer:.5g}; ratio {ours / peer:.3f}")


def interval_score(y, low, high):
    return np.mean(high - low + 20 * np.maximum(0, np.maximum(low - y, y - high)))


def intervals():
    from mapie.regression import ConformalizedQuantileRegressor

    for name in ("insurance", "ames", "california-housing", "bike-sharing"):
        X, X_test, y, y_test = parts(name)
        answer, y_test = wingspan.fit(X, y, **OPTIONS).infer(X_test), y_test.to_numpy()
        held = (answer.low <= y_test) & (y_test <= answer.high)
        fifths = [f"{held[rows].mean():.0%}" for rows in np.array_split(answer.value.argsort(), 5)]

        fit, spare, y_fit, y_spare = train_test_split(X, y, test_size=0.25, random_state=0)
        quantiles = [
            LGBMRegressor(objective="quantile", alpha=q, verbose=-1).fit(fit, y_fit)
            for q in (0.05, 0.95, 0.5)
        ]
        peer = ConformalizedQuantileRegressor(quantiles, confidence_level=0.9, prefit=True)
        ends = peer.conformalize(spare, y_spare).predict_interval(X_test)[1][:, :, 0].T
        ours, theirs = (
            interval_score(y_test, answer.low, answer.high),
            interval_score(y_test, *ends),
        )
        noise = 1.96 * (0.09 / (len(y_test) / 5)) ** 0.5
        print(
            f"{name}: covers {' '.join(fifths)} (±{noise:.0%}); "
            f"score {ours:.5g}; MAPIE {theirs:.5g}; ratio {ours / theirs:.3f}"
        )


def tags():
    X, X_test, y, y_test = parts("music-emotions")
    ours = wingspan.fit(X, y, **OPTIONS).predict_proba(X_test)
    peer = [LGBMClassifier(verbose=-1).fit(X, y[tag]).predict_proba(X_test)[:, 1] for tag in y]
    ours, theirs = (metrics.average_precision_score(y_test, p) for p in (ours, np.transpose(peer)))
    print(f"music-emotions: mean average precision {ours:.3f}; LightGBM {theirs:.3f}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ["losses", "intervals", "tags"]:
        {"losses": losses, "intervals": intervals, "tags": tags}[part]()
