"""A sensor model on recordings as devices deliver them: python benchmarks/field_sensors.py [MODEL]

Without MODEL, one is fitted to subjects 1 to 4 of har-continuous, with default options and a budget
of 120 s. It is scored on subjects 5 and 6, whose recordings are spoiled in one way at a time.
"""

import logging
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import resample_poly
from table_sets import data_folder

import wingspan

FILES = sorted((data_folder() / "har-continuous").iterdir())
CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
RNG = np.random.default_rng(0)


def at_times(frame, times):
    """The signal at other times, from a copy at twenty times the rate."""
    dense = resample_poly(frame[CHANNELS], 20, 1, padtype="line")
    places = ((times - frame.time_s.iloc[0]) * 1000).round().astype(int).clip(0, len(dense) - 20)
    nearest = frame.iloc[(places + 10) // 20].reset_index(drop=True)
    return nearest.assign(time_s=times, **dict(zip(CHANNELS, dense[places].T, strict=True)))


def at_rate(frame, rate):
    return at_times(frame, np.arange(frame.time_s.iloc[0], frame.time_s.iloc[-1], 1 / rate))


def lossy(frame, share):
    return frame[RNG.random(len(frame)) >= share]


def shaken(frame):
    return frame.assign(time_s=frame.time_s + RNG.normal(0, 0.008, len(frame)))


def humming(frame):
    """At 100 Hz, with a vibration at 47 Hz that would alias to the pace of walking."""
    frame = at_rate(frame, 100)
    return frame.assign(acc_x=frame.acc_x + 0.3 * np.sin(2 * np.pi * 47 * frame.time_s))


def in_turns(frame):
    """Rows of an accelerometer at 100 Hz among those of a gyroscope at 40 Hz."""
    parts = []
    for sensor, rate in [("acc", 100), ("gyro", 40)]:
        own = at_rate(frame, rate).rename(columns={f"{sensor}_{axis}": axis for axis in "xyz"})
        parts.append(own[["time_s", *"xyz", "activity", "subject"]].assign(sensor=sensor))
    return pd.concat(parts).sort_values("time_s", kind="stable")


FAULTS = {
    "clean": lambda f: f,
    "5% lost": lambda f: lossy(f, 0.05),
    "20% lost": lambda f: lossy(f, 0.2),
    "0.3 s lost every 6 s": lambda f: f[np.arange(len(f)) % 300 < 285],
    "8 ms of jitter in the stamps": shaken,
    "the same, sorted by time": lambda f: shaken(f).sort_values("time_s"),
    "8 ms of jitter in the sampling": lambda f: at_times(f, np.sort(shaken(f).time_s)),
    "5% lost and 8 ms of jitter": lambda f: lossy(shaken(f), 0.05),
    "stamped in packets of ten": lambda f: f.assign(time_s=np.arange(len(f)) // 10 / 5),
    "25 Hz": lambda f: f[::2],
    "32 Hz": lambda f: at_rate(f, 32),
    "60 Hz": lambda f: at_rate(f, 60),
    "100 Hz": lambda f: at_rate(f, 100),
    "100 Hz, 5% lost, 8 ms of jitter": lambda f: lossy(shaken(at_rate(f, 100)), 0.05),
    "100 Hz with a hum at 47 Hz": humming,
    "nanoseconds since 1970": lambda f: f.assign(time_s=(1e9 * (1.7e9 + f.time_s)).astype(int)),
    "two sensors in turns": in_turns,
}


def measure(model, frames):
    for name, spoil in FAULTS.items():
        # The model answers every fourth sample, and its score depends on which those are.
        runs = [model.evaluate(pd.concat(spoil(f[k:]) for f in frames)) for k in range(4)]
        found = [100 * run["metrics"]["accuracy"]["value"] for run in runs]
        print(f"{name:34} {np.mean(found):.1f}% ({min(found):.1f} to {max(found):.1f})", flush=True)
    unsmoothed = wingspan.Model(replace(model.content, patience=()))
    for name, each in [("smoothed", model), ("unsmoothed", unsmoothed)]:
        print(name, each.evaluate(pd.concat(frames))["events"])
    with tempfile.TemporaryDirectory() as folder:
        for name in ("clean", "5% lost and 8 ms of jitter", "100 Hz"):
            pd.concat(map(FAULTS[name], frames)).to_csv(path := Path(folder, "a.csv"), index=False)
            start, rows = time.perf_counter(), sum(1 for _ in model.stream().follow(path))
            print(f"stream, {name}: {rows / (time.perf_counter() - start):,.0f} rows a second")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    every = list(map(pd.read_csv, FILES))
    if sys.argv[1:]:
        fitted = wingspan.load(sys.argv[1])
    else:
        roles = {"kind": "series", "group": "subject", "time": "time_s"}
        fitted = wingspan.fit(pd.concat(every[:4]), "activity", budget=120, **roles)
    print(fitted)
    measure(fitted, every[4:])
