"""Predicting one row of Adult, beside a scikit-learn pipeline: python benchmarks/latency.py

Both are given the same one-row DataFrames. The peer's trees are as many and as large as ours.
"""

import statistics
import tempfile
import time
from pathlib import Path

from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from table_sets import TABLES

import wingspan

ROUNDS = 200


def microseconds(predict, rows):
    times = []
    for row in rows:
        start = time.perf_counter()
        predict(row)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main(saved):
    train, test = TABLES[0].split()
    x, y = train.drop(columns="y"), train.y
    texts, frames = (
        list(x.select_dtypes(exclude="number")),
        [test[x.columns][i : i + 1] for i in range(500)],
    )
    boosted = HistGradientBoostingClassifier(
        max_iter=ROUNDS, early_stopping=False, categorical_features=range(len(texts))
    )
    print("| Model | Wingspan, µs | From a dict | scikit-learn, µs | Ratio |\n" + "|---" * 5 + "|")
    for name, settings, encoder, rest, learner in [
        (
            "logistic",
            {"alpha": 1.0},
            OneHotEncoder(),
            StandardScaler(),
            LogisticRegression(max_iter=500),
        ),
        (
            "trees",
            {"n_estimators": ROUNDS, "num_leaves": 31, "early_stopping": False},
            OrdinalEncoder(),
            "passthrough",
            boosted,
        ),
    ]:
        wingspan.fit(x, y, model=name, set=settings).save(saved)
        model = wingspan.load(saved)
        peer = make_pipeline(make_column_transformer((encoder, texts), remainder=rest), learner)
        ours, theirs = (microseconds(m.predict_proba, frames) for m in (model, peer.fit(x, y)))
        plain = microseconds(model.predict_proba, x[:500].to_dict("records"))
        print(f"| {name} | {ours:.0f} | {plain:.0f} | {theirs:,.0f} | {theirs / ours:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "m.wing"))
