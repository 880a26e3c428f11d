"""Fits on Parquet files under a memory cap: python benchmarks/scale.py [MODEL MILLIONS...]

It writes 4 GB of simulated rows to the temporary folder, and the fit keeps as much again there.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from command import run
from scipy.special import expit

import wingspan

COLUMNS, FILE_ROWS, CAP = 50, 500_000, 2 * 10**9
WEIGHTS = np.random.default_rng(0).normal(0, 0.3, COLUMNS)

# The kernel refuses this process any heap or private mapping past the cap.
CAPPED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
runpy.run_module("wingspan", run_name="__main__")
"""
PEER = """
import sys, pandas as pd
from sklearn.linear_model import LogisticRegression
X = pd.read_parquet(sys.argv[1]); y = X.pop("y")
LogisticRegression().fit(X, y)
"""


def simulate(seed):
    rng = np.random.default_rng([1, seed])
    x = rng.standard_normal((FILE_ROWS, COLUMNS), np.float32)
    y = (rng.random(FILE_ROWS) < expit(x @ WEIGHTS)).astype(np.int8)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def main(folder, name="logistic", *millions):
    data, saved, new, written = folder / "data", folder / "m.wing", simulate(999), 0
    data.mkdir()
    print("| Rows | Seconds | For each million | Peak MB | Error in a probability |")
    print("|---" * 5 + "|")
    for rows in (int(each) * 10**6 for each in millions or (2, 6, 20)):
        for part in range(written, written := rows // FILE_ROWS):
            simulate(part).to_parquet(data / f"part-{part}.parquet", use_dictionary=False)
        seconds, peak = run(
            "-c", CAPPED, *f"fit {data} --target y --model {name} -o {saved}".split()
        )
        model = wingspan.load(saved)
        assert model.summary["rows"] >= 0.95 * rows
        errors = np.abs(model.predict_proba(new)[:, 1] - expit(new.iloc[:, :-1] @ WEIGHTS))
        error = errors.max() if name == "logistic" else errors.mean()
        print(
            f"| {rows:,} | {seconds:.0f} | {seconds / rows * 1e6:.1f} | {peak:.0f} | {error:.4f} |"
        )
        if written == 4 and name == "logistic":
            seconds, peak = run("-c", PEER, str(data))
            print(f"| {rows:,}, scikit-learn with no cap | {seconds:.0f} | | {peak:.0f} | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(place), *sys.argv[1:])
