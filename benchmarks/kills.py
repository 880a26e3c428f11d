"""Kills `fit` at random moments, checks what it leaves, and resumes it: python benchmarks/kills.py

An earlier model and report lie where the new ones go. A third of the kills come while those are
being replaced.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from table_sets import data_folder

import wingspan

RUNS = [
    ("titanic/titanic.csv --target Survived --budget 10", 14),
    ("basic-motions/train.npz --model tcn --budget 20", 3),
    ("mnist/test.npz --model cnn --budget 20", 3),
]


def start(line, folder, *more):
    data, *options = line.split()
    command = [sys.executable, "-m", "wingspan", "fit", data_folder().resolve() / data, *options]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*command, "-o", "m.wing", *more], cwd=folder, **quiet)


def is_whole(folder):
    try:
        wingspan.load(folder / "m.wing")
    except wingspan.WingspanError:
        return False
    return (folder / "m.html").read_text(encoding="utf-8").endswith("</html>")


def kill(process, folder, seconds):
    """After that long or, with None, as soon as it writes an output."""
    end = time.monotonic() + (seconds or np.inf)
    while process.poll() is None and time.monotonic() < end:
        if seconds is None and any(folder.glob(".wingspan-*.part")):
            break
        time.sleep(0.001)
    process.kill()
    return process.wait() < 0


def main():
    rng, whole, resumed, kills = np.random.default_rng(0), 0, 0, 0
    for line, count in RUNS:
        with tempfile.TemporaryDirectory() as name:
            folder, began, goal = Path(name), time.monotonic(), kills + count
            start(line, folder).wait()
            took = time.monotonic() - began
            while kills < goal:
                moment = None if rng.random() < 1 / 3 else rng.uniform(0.1, 1) * took
                if not kill(start(line, folder), folder, moment):
                    continue  # It had ended.
                kills, whole = kills + 1, whole + is_whole(folder)
                has_ended = start(line, folder, "--resume").wait() == 0 and is_whole(folder)
                resumed += has_ended and len(list(folder.iterdir())) == 2
    print(f"Of {kills} kills, {whole} left whole files, and {resumed} resumed and tidied up")


if __name__ == "__main__":
    main()
