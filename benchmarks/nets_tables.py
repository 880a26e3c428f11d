"""Test loss of `mlp` beside scikit-learn's, on one core: python benchmarks/nets_tables.py [SET...]

Both start from the features that Wingspan's schema makes. The peer gets them filled, standardised
and one-hot, with a standardised target. It runs with and without early stopping, and its better
test loss counts.
"""

import sys
import time
import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from table_sets import TABLES
from threadpoolctl import threadpool_limits

from wingspan.data.examples import Request
from wingspan.features.design import Design
from wingspan.nets import NetClassifier, NetRegressor
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare


def dense(x):
    return x if isinstance(x, np.ndarray) else x.toarray()


def peer(feature_types, classify, stops):
    mlp = (MLPClassifier if classify else MLPRegressor)(early_stopping=stops, random_state=0)
    scaled = mlp if classify else TransformedTargetRegressor(mlp, transformer=StandardScaler())
    return make_pipeline(Design(feature_types), FunctionTransformer(dense), scaled)


def compare(table):
    """The loss and CPU seconds of ours, and of the peer without and with early stopping."""
    frames = table.split()
    schema = prepare(frames[0], Options(target=[table.target], task=table.task)).schema
    x, new_x = (np.vstack([part.x for part in schema.read(frame, Request())]) for frame in frames)
    y, new_y = (frame[table.target].to_numpy() for frame in frames)
    if classify := table.task == "classification":
        classes = np.unique(y)
        y, new_y = np.searchsorted(classes, y), np.searchsorted(classes, new_y)
    categorical = [i for i, kind in enumerate(schema.feature_types) if kind == "category"]
    ours = (NetClassifier if classify else NetRegressor)("mlp", categorical=categorical, n_jobs=1)
    for model in (ours, *(peer(schema.feature_types, classify, stops) for stops in (False, True))):
        start = time.process_time()
        model.fit(x, y)
        seconds = time.process_time() - start
        if classify:
            yield log_loss(new_y, model.predict_proba(new_x)), seconds
        else:
            yield root_mean_squared_error(new_y, model.predict(new_x)), seconds


def main(names):
    wins, chosen = 0, [table for table in TABLES if not names or table.name in names]
    print("| Table | Metric | `mlp` | scikit-learn | Ratio | `mlp`, s | scikit-learn, s |")
    print("|---" * 7 + "|")
    for table in chosen:
        (ours, our_seconds), *peers = compare(table)
        theirs, their_seconds = min(peers)
        wins += ours < theirs
        print(
            f"| {table.name} | {'rmse' if table.task == 'regression' else 'log_loss'} | {ours:.5g} "
            f"| {theirs:.5g} | {ours / theirs:.3f} | {our_seconds:.1f} | {their_seconds:.1f} |",
            flush=True,
        )
    print(f"\nBetter on {wins} of {len(chosen)}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        main(sys.argv[1:])
