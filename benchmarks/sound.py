"""Accuracy, size and speed on sound: python benchmarks/sound.py [NAME[:HELD_OUT,...]]...

NAME is digits, digits-cnn or esc10. Each speaker or fold is held out in turn, and the command is
given only the target, the budget and, for digits-cnn, the model. Speeds are on one core.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from command import run, wingspan
from scipy.io import wavfile
from table_sets import data_folder

from wingspan import load

SETS = {
    "digits": ("spoken-digits", "digit", "speaker", ""),
    "digits-cnn": ("spoken-digits", "digit", "speaker", "--model cnn"),
    "esc10": ("esc10", "sound", "fold", ""),
}
BUDGET = 120


def answer(line):
    return json.loads(subprocess.check_output([sys.executable, *wingspan(f"{line} --json")]))


def hold_out(name, only, work):
    folder, target, column, options = SETS[name]
    table = pd.read_csv(data_folder() / folder / "labels.csv", dtype=str)
    table["file"] = [(data_folder() / folder / file).resolve() for file in table["file"]]
    scores = []
    for part in only or table[column].unique():
        table[table[column] != part].to_csv(work / "train.csv", index=False)
        table[table[column] == part].to_csv(work / "test.csv", index=False)
        start = time.perf_counter()
        summary = answer(
            f"fit {work}/train.csv --target {target} --budget {BUDGET} {options} -o {work}/m.wing"
        )
        seconds, size = time.perf_counter() - start, (work / "m.wing").stat().st_size
        metrics = answer(f"evaluate {work}/m.wing {work}/test.csv")["metrics"]
        scores.append(metrics["accuracy"]["value"])
        members = ", ".join(f"{model} {w:.2f}" for model, w in summary["members"].items())
        print(
            f"{name}, {column} {part}: {scores[-1]:.1%} in {seconds:.0f} s, {size / 1e3:,.0f} kB, "
            f"{summary['model']} ({members}), split {summary['split']['rule']}",
            flush=True,
        )
    print(f"{name}: {np.mean(scores):.1%}", flush=True)


def speed(path, work):
    """Stream noise in chunks of 100 ms, and then through the command, with its start-up."""
    model = load(path, threads=1)
    rate, live = model.content.schema.source_rate, model.stream()
    seconds = 600 if model.summary["model"] == "cnn" else 60
    noise = np.random.default_rng(0).normal(0, 1000, seconds * rate).astype(np.int16)
    start = time.perf_counter()
    for chunk in noise.reshape(-1, rate // 10):
        live.feed(chunk)
    fed = seconds / (time.perf_counter() - start)
    wavfile.write(work / "noise.wav", rate, noise)
    whole = seconds / run(*wingspan(f"stream {path} {work}/noise.wav"))[0]
    print(f"  times real time: {fed:,.0f} in Python; {whole:,.0f} for the command on {seconds} s")


if __name__ == "__main__":
    for argument in sys.argv[1:] or SETS:
        name, _, only = argument.partition(":")
        with tempfile.TemporaryDirectory() as work:
            hold_out(name, only.split(",") if only else (), Path(work))
            speed(Path(work, "m.wing"), Path(work))
