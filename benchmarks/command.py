"""Start-up time and growth with rows, as whole processes: python benchmarks/command.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from table_sets import TABLES

MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""

# The same prediction from a pickled scikit-learn pipeline.
PEER_FIT = """
import pickle, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
X = pd.read_csv("adult.csv"); y = X.pop("y")
encode = make_column_transformer(
    (OrdinalEncoder(), list(X.select_dtypes(exclude="number"))), remainder="passthrough")
pickle.dump(make_pipeline(encode, HistGradientBoostingClassifier()).fit(X, y), open("peer", "wb"))
"""
PEER_PREDICT = """
import pickle, sys, pandas as pd
model = pickle.load(open("peer", "rb"))
pd.DataFrame(model.predict_proba(pd.read_csv("new.csv"))).to_csv(sys.stdout)
"""


def run(*arguments):
    """Return the seconds and peak megabytes of one Python process."""
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    # A child starts with its parent's peak memory, so a small process stands between.
    peak = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
    return time.perf_counter() - start, int(peak) / 1024


def wingspan(line):
    return "-m", "wingspan", *line.split()


def median_seconds(*arguments):
    return statistics.median(run(*arguments)[0] for _ in range(5))


def make_data():
    train, test = TABLES[0].split()
    train.to_csv("adult.csv", index=False)
    test.head(1000).to_csv("new.csv", index=False)
    for rows in (100_000, 1_000_000):
        grown = train.sample(rows, replace=True, random_state=0)
        grown["x2"] += np.random.default_rng(0).integers(0, 10_000, rows)  # No copies.
        grown.to_csv(f"{rows}.csv", index=False)


def main():
    make_data()
    run("-c", PEER_FIT)
    run(*wingspan("fit adult.csv --target y -o adult.wing"))
    print(f"--help: {median_seconds(*wingspan('--help')):.2f} s")
    ours = median_seconds(*wingspan("predict adult.wing new.csv"))
    theirs = median_seconds("-c", PEER_PREDICT)
    print(f"predict, 1,000 rows: {ours:.2f} s; scikit-learn {theirs:.2f} s ({theirs / ours:.1f}x)")
    for name, line in [
        ("fit --model logistic", "fit {}.csv --target y --model logistic --budget 600 -o m.wing"),
        ("predict", "predict m.wing {}.csv -o out.csv"),
    ]:
        small, large = (run(*wingspan(line.format(rows))) for rows in (100_000, 1_000_000))
        print(
            f"{name}, 100,000 to 1,000,000 rows: "
            f"{small[0]:.1f} to {large[0]:.1f} s ({large[0] / small[0]:.1f}x), "
            f"{small[1]:.0f} to {large[1]:.0f} MB ({large[1] / small[1]:.1f}x)"
        )


if __name__ == "__main__":
    os.environ["WINGSPAN_DATA"] = str(Path(os.environ["WINGSPAN_DATA"]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
