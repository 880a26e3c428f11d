"""Whole commands on large files, beside a pandas script: python benchmarks/files.py

Each process runs on one core. Times are the least CPU seconds of a few runs, taken in turn.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wingspan.data.examples import Request
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.data.table.infer import infer_schema
from wingspan.data.table.notation import Notation
from wingspan.data.table.read import read_table

RUNS = int(os.environ.get("RUNS", "3"))

# A child starts with its parent's peak memory, so a small process stands between.
MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""
PEER_FIT = """
import pickle, pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("large.csv", engine="pyarrow"); y = X.pop("y")
pickle.dump(make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y), open("peer", "wb"))
"""
PEER_PREDICT = """
import pickle, sys, pandas as pd
model = pickle.load(open("peer", "rb"))
proba = model.predict_proba(pd.read_csv(sys.argv[1], engine="pyarrow").drop(columns="y"))
out = pd.DataFrame(proba, columns=[f"proba_{label}" for label in model.classes_])
out.insert(0, "prediction", model.classes_[proba.argmax(axis=1)])
out.to_csv("peer.csv", index=False)
"""


def make_table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)).round(4)
    y = X[:, :10] @ rng.normal(size=10) + rng.logistic(size=rows) > 0
    return pd.DataFrame(X).add_prefix("x").assign(y=np.where(y, "yes", "no"))


def save(frame, name):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(",".join(frame.columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(frame), file, options)


def run(arguments):
    """Return the CPU seconds and the peak megabytes of one Python process."""
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *arguments]
    return tuple(map(float, subprocess.check_output(command).split()))


def compare(name, line, *script):
    runs = [(run(["-m", "wingspan", *line.split()]), run(["-c", *script])) for _ in range(RUNS)]
    (ours, our_memory), (theirs, their_memory) = np.min(runs, axis=0)
    print(
        f"{name}: {ours:.2f} s, {our_memory:.0f} MB; "
        f"the script {theirs:.2f} s, {their_memory:.0f} MB ({theirs / ours:.2f}x)"
    )


def cpu_seconds(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(RUNS))


def wide(rows):
    """Time reading and typing 20,000 columns, beside Arrow's reader alone."""
    frame = make_table(rows, 20_000)
    save(frame, "wide.csv")
    save(frame[:1].rename(columns=str.upper), "row.csv")
    schemas = []

    def read_and_type():
        table = read_table("wide.csv", ReadOptions(), Expected(["y"]))
        schemas.append(infer_schema(table, Notation(ReadOptions()), ["y"], {}, {})[0])

    def arrow(block_size):
        options = pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size)
        return cpu_seconds(lambda: pyarrow.csv.read_csv("wide.csv", options))

    ours, usual, best = cpu_seconds(read_and_type), arrow(2**20), arrow(2**29)
    row = cpu_seconds(lambda: list(schemas[0].read("row.csv", Request())))
    print(
        f"{rows:,} rows of 20,000 columns: {ours:.2f} s; Arrow {usual:.2f} s "
        f"({ours / usual:.2f} times as long), or {best:.2f} s in one block ({ours / best:.2f}); "
        f"one row in capitals {row:.2f} s"
    )


def main():
    table = make_table(1_000_000, 10)
    save(table, "large.csv")
    save(table[:1000], "small.csv")
    compare("fit, 1,000,000 rows", "fit large.csv --target y --model logistic -o m.wing", PEER_FIT)
    for name, file in [("1,000,000", "large.csv"), ("1,000", "small.csv")]:
        compare(f"predict, {name} rows", f"predict m.wing {file} -o out.csv", PEER_PREDICT, file)
    wide(200)
    wide(1000)


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
