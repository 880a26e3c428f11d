"""Whether `predict` refuses broken inputs and no honest ones, and what the check costs.

    python benchmarks/drift.py [NAME...]

Each model is a quick one, since the profile hardly depends on it. A column is important if
shuffling it raises the loss on the test part by a tenth as much as the strongest column does.
"""

import logging
import sys
import timeit
from dataclasses import replace
from functools import partial
from time import process_time

import numpy as np
import pandas as pd
from splits import real_tables
from table_sets import TABLES, data_folder

import wingspan
from wingspan.errors import DriftError

FACTORS = (30, 1000, 1 / 30)
TREES = {"model": "trees", "budget": 4}


def read(name):
    return pd.read_csv(data_folder() / name)


def tables():
    """Yield each name with its training part, its honest test part, and the options of `fit`."""
    for table in TABLES:
        yield table.name, *table.split(), {"target": table.target, "task": table.task, **TREES}
    for name, train, test, target, _ in real_tables():
        yield f"{name}, later or other", train, test, {"target": target, **TREES}
    parts = (read(f"doctor-visits/{part}.csv.gz") for part in ("train", "test"))
    yield "doctor-visits", *parts, {"target": "visits", "task": "regression", **TREES}
    ordered = [table for table in TABLES if table.name in ("wind-turbine", "covertype")]
    frames = {t.name: (pd.concat(t.split()).sort_index(), t.target) for t in ordered} | {
        "insurance": (read("insurance/insurance.csv"), "charges"),
        "employee-salaries": (
            read("employee-salaries/employee_salaries.csv.gz"),
            "current_annual_salary",
        ),
        "movielens": (read("movielens/ratings.csv.gz"), "rating"),
        "etth1": (pd.read_csv(next((data_folder() / "etth1").glob("*.csv*"))), "OT"),
    }
    for name, (frame, target) in frames.items():
        cut = len(frame) * 4 // 5
        yield f"{name}, last fifth", frame[:cut], frame[cut:], {"target": target, **TREES}


def others():
    """Yield the same for text, recordings and images, whose test parts are only predicted."""
    folder, quick = data_folder(), {"model": "statistics"}
    for name in ("har-windows", "basic-motions"):
        yield name, folder / name / "train.npz", folder / name / "test.npz", quick
    vowels = (folder / "japanese-vowels" / f"{part}.csv.gz" for part in ("train", "test"))
    yield "japanese-vowels", *vowels, {"target": "speaker", "sequence": "utterance", **quick}
    people = list(map(pd.read_csv, sorted((folder / "har-continuous").glob("*.csv.gz"))))
    options = {"target": "activity", "sequence": "subject", "time": "time_s", **quick}
    yield "har-continuous", pd.concat(people[:3]), people[5][:4000], options
    texts = (read(f"banking77/{part}.csv.gz") for part in ("train", "test"))
    yield "banking77", next(texts)[:1500], next(texts), {"target": "category", "model": "logistic"}


def is_refused(model, data):
    try:
        model.predict(data)
    except DriftError as error:
        return str(error)
    return ""


def important_numbers(model, test):
    metric, rng = model.summary["metric"], np.random.default_rng(0)
    test, uses = test.sample(min(len(test), 1500), random_state=0), model.inspect()["inputs"]
    [target] = model.inspect()["target"]

    def loss(frame):
        if model.classes is None:
            return np.mean((model.predict(frame, allow_drift=True) - test[target]) ** 2) ** 0.5
        is_true = test[target].to_numpy()[:, None] == model.classes
        return -np.log(model.predict_proba(frame, allow_drift=True)[is_true] + 1e-15).mean()

    assert metric in ("rmse", "log_loss")
    base, inputs = loss(test), [n for n, use in uses.items() if use.split()[0] != "left"]
    rises = {n: loss(test.assign(**{n: rng.permutation(test[n])})) - base for n in inputs}
    strong = [name for name in inputs if rises[name] >= max(rises.values()) / 10]
    return [name for name in strong if uses[name] == "number" and test[name].dtype.kind in "if"]


def cost():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000_000, 20))
    model = wingspan.fit(x[:3000], x[:3000, 0] + x[:3000, 1] > x[3000:6000, 0], model="logistic")
    plain = wingspan.Model(replace(model.content, profile=None))
    for rows, number in [(1, 200), (100, 10), (len(x), 1)]:
        ours, without = (
            min(timeit.repeat(partial(m.predict, x[:rows]), timer=process_time, number=number))
            / number
            for m in (model, plain)
        )
        print(f"{rows:,} rows: {1e3 * ours:.3f} ms, and {1e3 * without:.3f} ms without a profile")


def main(names):
    honest, caught = [], {factor: [] for factor in FACTORS}
    for name, train, test, options in [] if names == ["cost"] else [*tables(), *others()]:
        if names and name.split(",")[0] not in names:
            continue
        model = wingspan.fit(train, **options)
        honest.append(is_refused(model, test))
        drifted = [each["columns"][0] for each in model.check(test)["findings"]]
        print(f"{name}: {honest[-1] or 'not refused'}; `check` finds {drifted}", flush=True)
        for column in important_numbers(model, test) if options["model"] == "trees" else ():
            for factor in FACTORS:
                message = is_refused(model, test.assign(**{column: test[column] * factor}))
                caught[factor].append(repr(column) in message)
                if not caught[factor][-1]:
                    print(f"  {column} times {factor:.3g} was not refused")
    print(f"Honest test parts refused: {sum(map(bool, honest))} of {len(honest)}")
    for factor, found in caught.items():
        print(f"Important columns times {factor:.3g}: {sum(found)} of {len(found)} refused")
    if not names or "cost" in names:
        cost()


if __name__ == "__main__":
    logging.disable()
    main(sys.argv[1:])
