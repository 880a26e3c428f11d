"""`explain` on Adult, beside shap's model-agnostic explainer: python benchmarks/explain.py [MODEL]

Both explain the same test rows against the same 100 training rows, on one thread. shap has its
default settings, and is given the saved graph and rows that are already encoded, so that it pays
for no parsing. The exact values come from every subset of the columns. Without a saved model of
Adult, one is fitted with the default options.
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import shap
from table_sets import TABLES

import wingspan
from wingspan.data.examples import Request

ROWS, BACKGROUND = 40, 100


def exact_values(answer, row, background):
    effects = np.zeros(len(row))
    for other in background:
        # A column in which the two rows agree has no effect, and changes no other column's.
        differing = np.flatnonzero((other != row) & ~(np.isnan(other) & np.isnan(row)))
        count, subsets = len(differing), np.arange(2 ** len(differing))
        members = subsets[:, None] >> np.arange(count) & 1 == 1
        mixtures = np.tile(other, (len(subsets), 1))
        mixtures[:, differing] = np.where(members, row[differing], other[differing])
        worth = answer(mixtures)
        weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
        for bit, column in enumerate(differing):
            lacking = subsets[~members[:, bit]]
            gains = worth[lacking + 2**bit] - worth[lacking]
            effects[column] += weights[members[lacking].sum(axis=1)] @ gains
    return effects / len(background)


def timed(explain, rows):
    explain(rows[:1])  # shap compiles its loops on the first call.
    start = time.process_time()
    effects = explain(rows)
    return np.asarray(effects), (time.process_time() - start) / len(rows)


def main(saved):
    train, test = TABLES[0].split()
    if not saved.exists():
        wingspan.fit(train, "y").save(saved)
    model = wingspan.load(saved, threads=1)
    schema = model.content.schema
    background, rows = train.sample(BACKGROUND, random_state=0), test.sample(ROWS, random_state=0)
    others, encoded = (next(schema.read(each, Request())).x for each in (background, rows))
    names = [f"effect_{column.name}" for column in schema.input_columns]

    def answer(x):
        return model.run({"x": x})[:, 1]

    peer = shap.Explainer(answer, others, seed=0)
    results = {
        "Wingspan": timed(lambda some: model.explain(some, background=background)[names], rows),
        f"shap's {type(peer).__name__}": timed(lambda x: peer(x, silent=True).values, encoded),
    }
    exact = np.array([exact_values(answer, row, others) for row in encoded])
    print(f"The model is {model.summary['model']}: {', '.join(model.summary['members'])}.\n")
    print("| Explainer | CPU seconds a row | RMS error | Mean error | Largest error |")
    print("|---" * 5 + "|")
    for name, (effects, seconds) in results.items():
        errors = np.abs(effects - exact)
        figures = np.sqrt(np.mean(errors**2)), errors.mean(), errors.max()
        print(f"| {name} | {seconds:.3f} | " + " | ".join(f"{each:.5f}" for each in figures) + " |")
    ours, theirs = (seconds for _, seconds in results.values())
    print(f"\nWingspan is {theirs / ours:.1f} times as fast.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "adult.wing"))
