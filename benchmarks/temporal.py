"""Accuracy and speed on recordings and video: python benchmarks/temporal.py [NAME...]

Each model is fitted by the command with only its budget and the columns' roles. The peers on the
series are aeon's MiniRocket and MultiRocket-Hydra classifiers. aeon needs an older NumPy, so it
gets an environment of its own, whose interpreter AEON_PYTHON names. Without that, the peers are
left out, and so are the UCR sets, which come with aeon. MultiRocket-Hydra needs torch there too.
A NAME such as ucr:rocket passes --model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd
from command import run, wingspan
from table_sets import data_folder

DATA = data_folder()
UCR = ["ACSF1", "ArrowHead", "GunPoint", "ItalyPowerDemand", "OSULeaf"]
MINUTES = (1, 10)
# A first, tiny fit compiles the peer's loops, which is not timed.
PEER = """
import os, sys, time, numpy as np
from aeon.classification import convolution_based
train, y_train, test, y_test = np.load(sys.argv[1]).values()
peer = getattr(convolution_based, sys.argv[2] + "Classifier")
peer = peer(n_jobs=len(os.sched_getaffinity(0)), random_state=0)
peer.fit(train[:6], np.arange(6) % 2).predict(train[:2])
start = time.perf_counter()
score = peer.fit(train, y_train).score(test, y_test)
print(f"  {sys.argv[2]}: accuracy {score:.4f} in {time.perf_counter() - start:.1f} s")
"""
SAVE_UCR = """
import sys, numpy as np
from aeon.datasets import load_classification
for name in sys.argv[2:]:
    for part in ("train", "test"):
        x, y = load_classification(name, split=part)
        np.savez(f"{sys.argv[1]}/{name}-{part}.npz", x=x.swapaxes(1, 2), y=y.astype(str))
"""


def fit(work, train, test, options):
    """Fit and test, print the scores, and return the number of test examples and their score."""
    start = time.perf_counter()
    line = wingspan(f"fit {train} {options} --model {MODEL} -o {work}/m.wing --json")
    summary = json.loads(subprocess.check_output([sys.executable, *line]))
    seconds = time.perf_counter() - start
    line = wingspan(f"evaluate {work}/m.wing {test} --json")
    scores = json.loads(subprocess.check_output([sys.executable, *line]))
    name = "rmse" if "rmse" in scores["metrics"] else "accuracy"
    metric = scores["metrics"][name]
    score = "{value:.4f} ({low:.4f} to {high:.4f}; baseline {baseline:.4f})".format(**metric)
    board = ", ".join(f"{row['model']} {row['score']:.3f}" for row in summary["leaderboard"])
    print(f"  {name} {score} in {seconds:.0f} s. Validation {summary['metric']}: {board}")
    print(f"    members {list(summary['members']) or [summary['model']]}", flush=True)
    return scores["rows"], metric["value"]


def run_peer(train, y_train, test, y_test, name="MiniRocket"):
    """Recordings are (time, channel). Shorter ones are padded with their last sample."""
    length = max(map(len, [*train, *test]))

    def stack(parts):
        padded = [np.pad(part, [(0, length - len(part)), (0, 0)], "edge").T for part in parts]
        return np.array(padded, np.float32)

    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, stack(train), np.array(y_train), stack(test), np.array(y_test))
        subprocess.run([os.environ["AEON_PYTHON"], "-c", PEER, file.name, name], check=True)


def arrays(name, roles):
    def measure(work, peer):
        files = [DATA / name / f"{part}.npz" for part in ("train", "test")]
        fit(work, *files, f"--kind series --budget 60 {roles}")
        if peer:
            run_peer(*(np.load(file)[key] for file in files for key in "xy"))

    return measure


def ucr(work, peer):
    if not peer:
        return
    subprocess.run([os.environ["AEON_PYTHON"], "-c", SAVE_UCR, work, *UCR], check=True)
    scores = []
    for name in UCR:
        print(f" {name}", flush=True)
        files = [work / f"{name}-{part}.npz" for part in ("train", "test")]
        scores.append(fit(work, *files, "--kind series --budget 30")[1])
        if MODEL == "auto":
            run_peer(*(np.load(file)[key] for file in files for key in "xy"), "MultiRocketHydra")
    print(f"  mean accuracy {np.mean(scores):.4f}")


def vowels(work, peer):
    files = [DATA / "japanese-vowels" / f"{part}.csv.gz" for part in ("train", "test")]
    fit(work, *files, "--target speaker --sequence utterance --time step --budget 60")
    if peer:
        parts = [[rows for _, rows in pd.read_csv(file).groupby("utterance")] for file in files]
        sides = [([r.filter(like="lpc") for r in p], [r.speaker.iloc[0] for r in p]) for p in parts]
        run_peer(*sides[0], *sides[1])


def continuous(work, peer):
    files = sorted((DATA / "har-continuous").iterdir())
    for part, chosen in [("train", files[:4]), ("test", files[4:])]:
        (work / part).mkdir()
        for file in chosen:
            (work / part / file.name).symlink_to(file)
    roles = "--target activity --group subject --time time_s --kind series"
    fit(work, work / "train", work / "test", f"{roles} --budget 120")
    samples = pd.concat(map(pd.read_csv, files))
    samples.to_csv(work / "all.csv", index=False)
    seconds, _ = run(*wingspan(f"stream {work}/m.wing {work}/all.csv"))
    print(f"  stream: {len(samples) / seconds:,.0f} samples a second, start-up included")
    if peer:  # On the same causal windows, at every 16th sample.
        sides = []
        for chosen in (files[:4], files[4:]):
            frames = list(map(pd.read_csv, chosen))
            ends = [(f, i) for f in frames for i in f.activity.dropna().index[::16] if i >= 127]
            windows = [f.iloc[i - 127 : i + 1, 1:7].to_numpy() for f, i in ends]
            sides += [windows, [f.activity[i] for f, i in ends]]
        run_peer(*sides)


def wind(work, peer):
    frame = pd.read_csv(DATA / "wind-turbine/T1.csv.gz", encoding="gbk")
    cut = len(frame) * 3 // 4
    frame[:cut].to_csv(work / "train.csv", index=False)
    frame[cut:].to_csv(work / "test.csv", index=False)
    options = "--target ActivePower --time Date/Time --kind series --horizon 6 --budget 60"
    fit(work, work / "train.csv", work / "test.csv", options)


def cross_validate(work, name, target, group, count):
    """Deal the groups into folds in the order of their names. Clips with none make one group."""
    labels = pd.read_csv(DATA / name / "labels.csv")[["file", target, group]]
    labels["file"] = [DATA / name / file for file in labels.file]
    folds = np.unique(labels[group].fillna(""), return_inverse=True)[1] % count
    options, results = f"--target {target} --group {group} --budget 30", []
    for fold in range(count):
        labels[folds != fold].to_csv(work / "train.csv", index=False)
        labels[folds == fold].to_csv(work / "test.csv", index=False)
        results.append(fit(work, work / "train.csv", work / "test.csv", options))
    clips, scores = np.transpose(results)
    print(f"  accuracy over all {clips.sum():.0f} clips {np.average(scores, weights=clips):.4f}")
    return labels.file[0]


def weizmann(work, peer):
    clip = cross_validate(work, "weizmann-silhouettes", "action", "subject", 9)
    for minutes in MINUTES:
        count = loop(clip, work / "long.mp4", minutes * 60)
        seconds, memory = run(*wingspan(f"stream {work}/m.wing {work}/long.mp4"))
        print(f"  stream, {minutes} min: {count / seconds:,.0f} frames a second, {memory:.0f} MB")


def fights(work, peer):
    cross_validate(work, "surveillance-fights", "label", "source", 5)


def loop(clip, path, seconds):
    """Repeat a clip without encoding it again, and return the number of frames."""
    with av.open(clip) as source, av.open(path, "w") as copy:
        original = source.streams.video[0]
        stream = copy.add_stream_from_template(original)
        packets = [(p, p.pts, p.dts) for p in source.demux(original) if p.dts is not None]
        repeats = int(seconds / (original.duration * original.time_base)) + 1
        for shift in range(0, repeats * original.duration, original.duration):
            for packet, pts, dts in packets:
                new = av.Packet(bytes(packet))
                new.pts, new.dts, new.is_keyframe = pts + shift, dts + shift, packet.is_keyframe
                new.time_base, new.stream = original.time_base, stream
                copy.mux(new)
    return repeats * len(packets)


SETS = {
    "har-windows": arrays("har-windows", "--group subject"),
    "basic-motions": arrays("basic-motions", ""),
    "japanese-vowels": vowels,
    "ucr": ucr,
    "har-continuous": continuous,
    "wind-turbine": wind,
    "weizmann-silhouettes": weizmann,
    "surveillance-fights": fights,
}

if __name__ == "__main__":
    for given in sys.argv[1:] or SETS:
        print(given, flush=True)
        name, MODEL = (*given.split(":", 1), "auto")[:2]
        with tempfile.TemporaryDirectory() as folder:
            SETS[name](Path(folder), peer="AEON_PYTHON" in os.environ)
