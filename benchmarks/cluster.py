"""One search on one Dask worker and on two, each with one thread: python benchmarks/cluster.py

The budget does not bind, so both do the same fits and end with the same model.
"""

import time

from distributed import LocalCluster
from table_sets import TABLES

import wingspan


def main():
    table = next(table for table in TABLES if table.name == "phoneme")
    (train, _), seconds, graphs = table.split(), [], []
    for workers in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
            options = {"scheduler": cluster.scheduler_address, "budget": 10_000}
            wingspan.fit(train[::40], table.target, **options)  # The workers import their code.
            start = time.monotonic()
            graphs.append(wingspan.fit(train, table.target, **options).content.graph)
            seconds.append(time.monotonic() - start)
    one, two = seconds
    print(f"One worker: {one:.1f} s. Two: {two:.1f} s, {one / two:.2f} times as fast.")
    print("The models are", "the same." if graphs[0] == graphs[1] else "NOT the same.")


if __name__ == "__main__":
    main()
