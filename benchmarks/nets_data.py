"""The image sets, and the plain network and loop that the other `nets_` scripts compare with."""

import gzip
import time
from pathlib import Path

import numpy as np
import torch
from table_sets import data_folder
from torch import nn

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.


def arrays(name, part):
    if name == "fashion-mnist":
        stem = "train" if part == "train" else "t10k"
        images, labels = (
            np.frombuffer(gzip.decompress((FASHION / f"{stem}-{file}.gz").read_bytes()), np.uint8)
            for file in ("images-idx3-ubyte", "labels-idx1-ubyte")
        )
        return images[16:].reshape(-1, 28, 28), labels[8:]
    file = f"{part}_32.npz" if name == "adrenal-mnist-3d" else f"{part}.npz"
    with np.load(data_folder() / name / file) as saved:
        return saved["x"], saved["y"]


def channels_first(x):
    return x[:, None].astype(np.float32) / 255


def plain_cnn(dims, classes):
    """Four convolutions, each with batch normalisation."""
    conv, norm, pool, mean = (
        getattr(nn, f"{kind}{dims}d")
        for kind in ("Conv", "BatchNorm", "MaxPool", "AdaptiveAvgPool")
    )
    widths = [1, 16, 32, 64, 64] if dims == 2 else [1, 8, 16, 32, 64]
    layers = []
    for i in range(4):
        layers += [conv(widths[i], widths[i + 1], 3, padding=1, bias=False)]
        layers += [pool(2)] if i < dims else []
        layers += [norm(widths[i + 1]), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, mean(1), nn.Flatten(), nn.Linear(widths[-1], classes))


def bare_loop(module, x, y, batch_size, epochs=None, seconds=None):
    """Tuned: channels last, fused AdamW, a decaying rate, batches indexed as whole tensors."""
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    module, x, y = module.to(memory_format=layout).train(), torch.tensor(x), torch.tensor(y).long()
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=0.05, fused=True)
    start, seen = time.perf_counter(), 0
    while True:
        for rows in torch.randperm(len(x)).split(batch_size):
            done = seen / (epochs * len(x)) if epochs else (time.perf_counter() - start) / seconds
            if done >= 1:
                return module.eval()
            optimiser.param_groups[0]["lr"] = 6e-3 * min(0.05 + 20 * done, 1 - done)
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimiser.step()
            seen += len(rows)
