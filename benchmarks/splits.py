"""Whether the score of a run with no options is the one that new data gives.

    python benchmarks/splits.py real
    python benchmarks/splits.py simulated [--problems 200] [--model auto|linear|NAME]

The real tables have later rows or other people as their test parts. The simulated problems are
those of split_problems.py.
"""

import argparse
import logging
from collections import Counter

import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from split_problems import KINDS, simulate
from table_sets import data_folder

import wingspan


def real_tables():
    """Yield each table's name, training rows, test rows and target, and the metric to show."""

    def read(name):
        return pd.read_csv(data_folder() / f"{name}.csv.gz")

    def shuffled(frame):
        return frame.sample(frac=1, random_state=0).reset_index(drop=True)

    yield "elec2", shuffled(read("elec2/train")), read("elec2/test"), "class", "accuracy"
    bikes = read("bike-sharing/hour").drop(columns=["casual", "registered"])
    cut = len(bikes) * 4 // 5
    yield "bike-sharing", shuffled(bikes[:cut]), bikes[cut:], "cnt", "rmse"
    yield "psid-wages", read("psid-wages/train"), read("psid-wages/test"), "wage", "r2"
    calls = read("bank-marketing/bank-full")
    cut = len(calls) * 4 // 5
    yield "bank-marketing", calls[:cut], calls[cut:], "y", "log_loss"


def real():
    for name, train, test, target, shown in real_tables():
        model = wingspan.fit(train, target)
        summary, scores = model.summary, model.evaluate(test)
        split = summary["split"]
        print(f"{name}: split by {split['by']} {split['columns']}, in {summary['seconds']:.0f} s")
        print(f"  a random split claims {summary['metric']} {summary.get('random_score', 0):.4g}")
        for metric in dict.fromkeys([summary["metric"], shown]):
            own, true = summary["metrics"][metric], scores["metrics"][metric]["value"]
            holds = own["low"] <= true <= own["high"] or abs(true / own["value"] - 1) <= 0.15
            print(
                f"  {metric} {own['value']:.4g} ({own['low']:.4g} to {own['high']:.4g}); "
                f"true {true:.4g}: {'holds' if holds else 'does not hold'}",
                flush=True,
            )


def simulated(problems, learner):
    counts = {kind: Counter() for kind in KINDS}
    for number in range(problems):
        kind, seed = KINDS[number % len(KINDS)], number // len(KINDS)
        train, new = simulate(kind, seed)
        linear = "logistic" if train.y.dtype == bool else "least-squares"
        model = wingspan.fit(train, "y", model=linear if learner == "linear" else learner)
        if model.classes is None:
            true = root_mean_squared_error(new.y, model.predict(new))
        else:
            true = log_loss(new.y, model.predict_proba(new))
        summary = model.summary
        (low, high), by = summary["interval"], summary["split"]["by"]
        counts[kind].update(all=1, held=int(low <= true <= high), left=int(by != "random"))
        print(f"{kind} {seed}: {by}, {low:.3f} to {high:.3f}, true {true:.3f}", flush=True)
    for kind, own in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{kind}: {own['held']} of {own['all']} hold; {own['left']} left the random split")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["real", "simulated"])
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--model", default="auto")
    arguments = parser.parse_args()
    logging.disable()
    real() if arguments.part == "real" else simulated(arguments.problems, arguments.model)
