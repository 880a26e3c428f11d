"""`wingspan fit` with only a budget and a kind: python benchmarks/nets_accuracy.py [SET...]

The time is the whole command's. It sees the training part only. `--plain` also trains a four-layer
CNN with AdamW on the sets that are arrays.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from nets_data import arrays, bare_loop, channels_first, plain_cnn
from sklearn.metrics import roc_auc_score
from table_sets import data_folder

# Kind, budget, metric, and the plain network's training time or the name of the test folder.
SETS = {
    "mnist": ("image", 90, "accuracy", 50),
    "fashion-mnist": ("image", 180, "accuracy", 110),
    "adrenal-mnist-3d": ("volume", 120, "roc_auc", 60),
    "cifar10-subset": ("image", 300, "accuracy", "test"),
    "ants-bees": ("image", 60, "accuracy", "val"),
}


def wingspan(*words):
    command = [sys.executable, "-m", "wingspan", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def parts(name, scratch):
    if isinstance(folder := SETS[name][-1], str):
        return data_folder() / name / "train", data_folder() / name / folder
    for part in ("train", "test"):
        x, y = arrays(name, part)
        np.savez(scratch / part, x=x, y=y)
    return scratch / "train.npz", scratch / "test.npz"


def plain_score(name, metric, seconds):
    (x, y), (test_x, test_y) = arrays(name, "train"), arrays(name, "test")
    torch.manual_seed(0)
    module, batch_size = plain_cnn(x.ndim - 1, int(y.max()) + 1), 128 if len(x) > 10_000 else 32
    module = bare_loop(module, channels_first(x), y, batch_size, seconds=seconds)
    with torch.no_grad():
        blocks = torch.tensor(channels_first(test_x)).split(batch_size)
        proba = torch.cat([module(block) for block in blocks]).softmax(1).numpy()
    if metric == "roc_auc":
        return roc_auc_score(test_y, proba[:, 1])
    return np.mean(proba.argmax(1) == test_y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--plain", action="store_true")
    given = parser.parse_args()
    print(
        "| Data | Budget, s | Took, s | Model | Metric | Validation | Test | 95% interval | Plain |"
    )
    print("|---" * 9 + "|")
    for name in given.sets or SETS:
        kind, budget, metric, plain_seconds = SETS[name]
        with tempfile.TemporaryDirectory() as scratch:
            (train, test), model = parts(name, Path(scratch)), Path(scratch) / "model.wing"
            start = time.perf_counter()
            summary = wingspan("fit", train, "-o", model, "--budget", budget, "--kind", kind)
            took = time.perf_counter() - start
            score = wingspan("evaluate", model, test)["metrics"][metric]
        plain = ""
        if given.plain and not isinstance(plain_seconds, str):
            plain = f"{plain_score(name, metric, plain_seconds):.4f} in {plain_seconds} s"
        print(
            f"| {name} | {budget} | {took:.0f} | {summary['model']} | {metric} "
            f"| {summary['metrics'][metric]['value']:.4f} | {score['value']:.4f} "
            f"| {score['low']:.4f} to {score['high']:.4f} | {plain} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
