"""The data sets of the linear benchmarks. Each function gives X and y."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.datasets import load_iris
from sklearn.preprocessing import normalize


def tall():
    rng = np.random.default_rng(0)
    steps = np.arange(100)
    root = np.linalg.cholesky(0.95 ** np.abs(steps[:, None] - steps))
    x = rng.normal(size=(500_000, 100)) @ root.T
    return x, (rng.random(len(x)) < special.expit(x @ rng.normal(size=100) / 5)).astype(int)


def wide_sparse():
    """Like a bag of words: 10,000 rows of unit length, with 60 draws from 100,000 columns."""
    rng = np.random.default_rng(0)
    rows, columns, draws = 10_000, 100_000, 60
    words = (columns ** rng.random(rows * draws)).astype(np.int32) - 1
    where = (np.arange(rows, dtype=np.int32).repeat(draws), words)
    x = normalize(sparse.csr_array((np.log(words + 2.0), where), shape=(rows, columns)))
    return x, (rng.random(rows) < special.expit(x @ rng.normal(size=columns) * 4)).astype(int)


def iris():
    return load_iris(return_X_y=True)


def _data(name):
    if "WINGSPAN_DATA" not in os.environ:
        raise SystemExit(f"Set WINGSPAN_DATA to the folder that holds {name}.")
    return Path(os.environ["WINGSPAN_DATA"]) / name


def adult(scaled=True, convert=np.ascontiguousarray, target=14):
    """Column 14 is the income, and 6 is one of 15 occupations."""
    parts = [pd.read_csv(_data(f"adult/{part}.csv.gz"), header=None) for part in ("train", "test")]
    frame = pd.concat(parts, ignore_index=True)
    frame[14] = frame[14].str.rstrip(".")
    y = pd.factorize(frame.pop(target), sort=True)[0]
    if scaled:
        numbers = frame.select_dtypes("number")
        frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return convert(pd.get_dummies(frame).to_numpy(float)), y


def sparse_adult():
    return adult(convert=sparse.csr_array)


def letter():
    frame = pd.read_csv(_data("letter/letter.csv.gz"))
    y = pd.factorize(frame.pop("letter"), sort=True)[0]
    return np.ascontiguousarray((frame - frame.mean()) / frame.std()), y


def fashion(rows=10_000):
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise SystemExit("Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to a copy.")
    x, y = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
        for name, header in [("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8)]
    )
    return x.reshape(-1, 784)[:rows] / 255, y[:rows].astype(int)
