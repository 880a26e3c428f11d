"""Seconds an epoch, beside skorch and a bare loop: python benchmarks/nets_speed.py [adult|mnist]

Both sides get the same module, batch size and fused AdamW, and hold out no rows. They take turns,
and each one's best time for a whole one-epoch `fit` counts.
"""

import copy
import sys
import time

import numpy as np
import pandas as pd
import torch
from nets_data import arrays, bare_loop, channels_first, plain_cnn
from skorch import NeuralNetClassifier
from table_sets import TABLES
from torch import nn

from wingspan.nets import NetClassifier

BATCH = 128


def ours(module, x, y):
    NetClassifier(module, optimizer="adamw", batch_size=BATCH, epochs=1, device="cpu").fit(x, y)


def skorch(module, x, y):
    NeuralNetClassifier(
        copy.deepcopy(module),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.AdamW,
        optimizer__fused=True,
        lr=3e-3,
        batch_size=BATCH,
        max_epochs=1,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    ).fit(x, y)


def bare(module, x, y):
    bare_loop(copy.deepcopy(module), x, y, BATCH, epochs=1)


def adult():
    frame, _ = TABLES[0].split()
    x = pd.get_dummies(frame.drop(columns="y")).to_numpy(np.float32)
    x, y = (x - x.mean(0)) / x.std(0), (frame["y"] == ">50K").to_numpy(np.int64)
    layers = [nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(128, 2)), x, y, skorch, 7


def mnist():
    x, y = arrays("mnist", "train")
    return plain_cnn(2, 10), channels_first(x), y, bare, 1


def main(names):
    print("| Data | Wingspan, s | Peer | Peer, s | Ratio |\n|---|---|---|---|---|")
    for name in names or ["adult", "mnist"]:
        module, x, y, peer, rounds = {"adult": adult, "mnist": mnist}[name]()
        best = {peer: np.inf, ours: np.inf}
        for rows in [slice(10 * BATCH), *[slice(None)] * rounds]:  # The first only warms up.
            for train in best:
                start = time.perf_counter()
                train(module, x[rows], y[rows])
                if rows.stop is None:
                    best[train] = min(best[train], time.perf_counter() - start)
        print(
            f"| {name} | {best[ours]:.3f} | {peer.__name__} | {best[peer]:.3f} "
            f"| {best[ours] / best[peer]:.2f} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
