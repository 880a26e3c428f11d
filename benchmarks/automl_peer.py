"""One peer's predictions for one table. automl.py runs this in the peer's own environment."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

CORES = len(os.sched_getaffinity(0))


def autogluon(train, test, target, classify, seconds, folder, **preset):
    from autogluon.tabular import TabularPredictor

    kind = "binary" if train[target].nunique() == 2 else "multiclass"
    predictor = TabularPredictor(
        target,
        problem_type=kind if classify else "regression",
        eval_metric="log_loss" if classify else "rmse",
        path=str(folder / "autogluon"),
        verbosity=0,
    ).fit(train, time_limit=seconds, num_cpus=CORES, **preset)
    if classify:
        return lambda: predictor.predict_proba(test)[np.unique(train[target])]
    return lambda: predictor.predict(test)


def flaml(train, test, target, classify, seconds, folder):
    from flaml import AutoML

    search = AutoML()
    search.fit(
        train.drop(columns=target),
        train[target],
        task="classification" if classify else "regression",
        metric="log_loss" if classify else "rmse",
        time_budget=seconds,
        n_jobs=CORES,
        seed=0,
        verbose=0,
    )
    return lambda: search.predict_proba(test) if classify else search.predict(test)


if __name__ == "__main__":
    peer, folder = sys.argv[1], Path(sys.argv[2])
    job = json.loads((folder / "job.json").read_text())
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    for frame in (train, test):
        texts = frame.select_dtypes(["string", "object"]).columns
        frame[texts] = frame[texts].astype(object).where(frame[texts].notna(), np.nan)
    start = time.monotonic()
    best = partial(autogluon, presets="best_quality")
    fit = {"autogluon": autogluon, "autogluon_best": best, "flaml": flaml}[peer]
    predict = fit(train, test, **job, folder=folder)
    seconds = time.monotonic() - start
    np.savez(folder / f"{peer}.npz", predicted=np.asarray(predict(), float), seconds=seconds)
