"""Test loss of `wingspan fit` beside FLAML and AutoGluon, at equal time.

    python -m venv flaml && flaml/bin/pip install "flaml[automl]" pyarrow
    python -m venv gluon
    gluon/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]"
    python benchmarks/automl.py flaml/bin/python gluon/bin/python [SET...]

Each peer needs its own environment: with FLAML's XGBoost, AutoGluon's XGBoost model fails.
Wingspan's time is the whole command's: start-up, reading, saving and the report. A peer's limit
covers its `fit` alone, and it gets dates already parsed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from command import run
from sklearn.metrics import log_loss, root_mean_squared_error
from table_sets import TABLES

import wingspan

DATES = {"dteday": "%m/%d/%y", "Date/Time": "%d %m %Y %H:%M"}
PEERS = ("flaml", "autogluon")


def loss(table, truth, predicted):
    if table.task == "classification":
        return log_loss(truth, predicted / predicted.sum(axis=1, keepdims=True))
    return root_mean_squared_error(truth, predicted)


def ours(table, train, test, seconds, folder):
    data, saved = folder / "train.csv", folder / "model.wing"
    train.to_csv(data, index=False)
    options = ["--target", table.target, "--task", table.task, "--budget", str(seconds)]
    options += ["--split", "random"]  # The test rows are drawn at random.
    took, _ = run("-m", "wingspan", "fit", str(data), *options, "-o", str(saved))
    model = wingspan.load(saved)
    predicted = model.predict(test) if model.classes is None else model.predict_proba(test)
    return loss(table, test[table.target], predicted), took


def theirs(python, peer, table, train, test, seconds, folder):
    for name, part in [("train", train), ("test", test.drop(columns=table.target))]:
        dates = {c: pd.to_datetime(part[c], format=form) for c, form in DATES.items() if c in part}
        part.assign(**dates).reset_index(drop=True).to_parquet(folder / f"{name}.parquet")
    job = {"target": table.target, "classify": table.task == "classification", "seconds": seconds}
    (folder / "job.json").write_text(json.dumps(job))
    script = Path(__file__).with_name("automl_peer.py")
    subprocess.run([python, script, peer, folder], check=True, stdout=subprocess.DEVNULL)
    result = np.load(folder / f"{peer}.npz")
    return loss(table, test[table.target], result["predicted"]), float(result["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for peer in PEERS:
        parser.add_argument(peer, help="The interpreter of its environment.")
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--seconds", type=float, default=30)
    given, ratios = parser.parse_args(), []
    print("| Table | Wingspan | FLAML | AutoGluon | Ratio to the better | Seconds |")
    print("|---" * 6 + "|")
    for table in [t for t in TABLES if t.name in given.sets or not given.sets]:
        with tempfile.TemporaryDirectory() as name:
            job = table, *table.split(), given.seconds, Path(name)
            results = [ours(*job), *(theirs(vars(given)[peer], peer, *job) for peer in PEERS)]
        losses, seconds = zip(*results, strict=True)
        ratios.append(losses[0] / min(losses[1:]))
        cells = [table.name, *(f"{value:.5g}" for value in losses), f"{ratios[-1]:.3f}"]
        print("|", " | ".join([*cells, ", ".join(f"{s:.0f}" for s in seconds)]), "|", flush=True)
    print(f"\nBest on {np.sum(np.less(ratios, 1))} of {len(ratios)}; worst ratio {max(ratios):.3f}")


if __name__ == "__main__":
    main()
