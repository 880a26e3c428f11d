"""Test loss of `fit --model trees` beside LightGBM's defaults: python benchmarks/tables.py [SET...]

The peer gets the features that Wingspan's schema makes, with the categories declared.
"""

import sys

import lightgbm
import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error
from table_sets import TABLES

import wingspan
from wingspan.data.examples import Request


def features(model, frame):
    return np.vstack([chunk.x for chunk in model.content.schema.read(frame, Request())])


def main(names):
    wins = 0
    chosen = [table for table in TABLES if not names or table.name in names]
    print("| Table | Metric | Wingspan | LightGBM | Ratio | Fit, s |\n|---|---|---|---|---|---|")
    for table in chosen:
        train, test = table.split()
        model = wingspan.fit(
            train, target=table.target, task=table.task, model="trees", split="random"
        )
        feature_types = model.content.schema.feature_types
        classify = table.task == "classification"
        peer = (lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor)(verbose=-1)
        categories = [i for i, kind in enumerate(feature_types) if kind == "category"]
        peer.fit(features(model, train), train[table.target], categorical_feature=categories)

        y, x = test[table.target], features(model, test)
        if classify:
            ours, theirs = (
                log_loss(y, p) for p in (model.predict_proba(test), peer.predict_proba(x))
            )
        else:
            ours, theirs = (
                root_mean_squared_error(y, p) for p in (model.predict(test), peer.predict(x))
            )
        wins += ours <= theirs
        print(
            f"| {table.name} | {model.summary['metric']} | {ours:.5g} | {theirs:.5g} "
            f"| {ours / theirs:.3f} | {model.summary['seconds']:.0f} |",
            flush=True,
        )
    print(f"\nNo worse on {wins} of {len(chosen)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
