"""Test loss of one system on public tables: python benchmarks/automl.py SYSTEM [SET...]

A SET is a table's name, or `developed`, `small`, `mixed` or `unseen`. Each peer needs its own
environment, whose interpreter is given as --python. With FLAML's XGBoost, AutoGluon's XGBoost model
fails.

    python -m venv flaml && flaml/bin/pip install "flaml[automl]" pyarrow
    python -m venv gluon
    gluon/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]"

Every system uses the cores that this process may use. Wingspan's time is the whole command's:
start-up, reading, saving and the report. A peer's limit covers its `fit` alone, and it gets dates
already parsed.
"""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from command import run
from sklearn.metrics import log_loss, root_mean_squared_error
from table_sets import MIXED, SMALL, TABLES, UNSEEN

import wingspan

DATES = {"dteday": "%m/%d/%y", "Date/Time": "%d %m %Y %H:%M"}
GROUPS = {"developed": TABLES, "small": SMALL, "mixed": MIXED, "unseen": UNSEEN}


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
    parser.add_argument("system", choices=["wingspan", "flaml", "autogluon", "autogluon_best"])
    parser.add_argument("sets", nargs="*", default=["unseen"])
    parser.add_argument("--python", help="The interpreter of the peer's environment.")
    parser.add_argument("--seconds", type=float, default=30)
    given = parser.parse_args()
    known = GROUPS | {table.name: [table] for group in GROUPS.values() for table in group}
    fit = ours if given.system == "wingspan" else partial(theirs, given.python, given.system)
    for table in (table for name in given.sets for table in known[name]):
        with tempfile.TemporaryDirectory() as folder:
            found, seconds = fit(table, *table.split(), given.seconds, Path(folder))
        print(f"{table.name}, {given.system}: {found:.5g} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
