"""Predicting through each interface, on a small and a large input, beside the usual libraries.

    python benchmarks/interfaces.py FOLDER [table|text|image|sound|sensors]...

FOLDER keeps the models and inputs between runs. The peers are in interface_peers.py, and the one
for text needs sentence-transformers. A command's time includes its start. The others are the least
of three calls on a loaded model. The export is given inputs that are already decoded.
"""

import json
import logging
import pickle
import sys
import time
from pathlib import Path

import interface_peers
import numpy as np
import pandas as pd
from command import run
from PIL import Image
from requests import Session
from scipy.io import wavfile
from serving import server
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from table_sets import TABLES, data_folder

import wingspan
from wingspan.runtime import open_session


def table(folder):
    """Both sides have 500 trees of 31 leaves."""
    train, test = next(each for each in TABLES if each.name == "bank-marketing").split()
    x, y = train.drop(columns="y"), train.y
    texts = list(x.select_dtypes(exclude="number"))
    peer = make_pipeline(
        make_column_transformer((OrdinalEncoder(), texts), remainder="passthrough"),
        HistGradientBoostingClassifier(max_iter=500, early_stopping=False),
    )
    (folder / "peer.pickle").write_bytes(pickle.dumps(peer.fit(x, y)))
    settings = {"n_estimators": 500, "num_leaves": 31, "early_stopping": False}
    model = wingspan.fit(x, y, model="trees", set=settings, split="random")
    return model, test[x.columns].sample(200_000, replace=True, random_state=0), 10


def text(folder):
    train, test = (pd.read_csv(data_folder() / f"banking77/{p}.csv.gz") for p in ("train", "test"))
    few = train.groupby("category").sample(10, random_state=0)
    return wingspan.fit(few, "category", budget=20), test[["text"]].sample(1000, random_state=0), 1


def image(folder):
    files = sorted((data_folder() / "ants-bees/val").glob("*/*.jpg"))[:64]
    model = wingspan.fit(data_folder() / "ants-bees/train", budget=60)
    return model, pd.DataFrame({"file": files}), 1


def sound(folder):
    files = sorted((data_folder() / "spoken-digits").rglob("*.wav"))
    train = pd.DataFrame({"file": map(str, files), "digit": [file.parent.name for file in files]})
    return wingspan.fit(train[::8], "digit", model="logistic"), train[["file"]][1::8][:32], 1


def sensors(folder):
    options = {"target": "activity", "group": "subject", "time": "time_s", "budget": 15}
    model = wingspan.fit(data_folder() / "har-continuous", model="tcn", **options)
    one = pd.read_csv(next((data_folder() / "har-continuous").glob("*.csv.gz")))
    hour = one.drop(columns=["activity", "subject"]).iloc[np.arange(180_000) % len(one)]
    return model, hour.assign(time_s=np.arange(180_000) / 50), 500


def prepare(kind, folder):
    folder.mkdir(parents=True)
    model, large, few = globals()[kind](folder)
    large[:few].to_csv(folder / "small.csv", index=False)
    large.to_csv(folder / "large.csv", index=False)
    (folder / "backbone").write_text(next(iter(model.inspect()["pretrained"]), ""))
    model.save(folder / "model.wing")
    model.export(folder / "model.onnx")


def feeds(kind, session, frame):
    """Return the inputs for each call of the exported graph."""
    if kind == "image":
        return [{"image": np.array(Image.open(f).convert("RGB"))[None]} for f in frame.file]
    if kind == "sound":
        return [{"audio": wavfile.read(f)[1][None].astype("f4") / 2**15} for f in frame.file]
    types = {"tensor(string)": object, "tensor(double)": "f8", "tensor(float)": "f4"}
    size = 32 if kind == "text" else len(frame)
    return [
        {each.name: part[each.name].to_numpy(types[each.type]) for each in session.get_inputs()}
        for part in (frame[start : start + size] for start in range(0, len(frame), size))
    ]


def bodies(frame):
    """Return the arguments of each request, within the server's limits."""
    if "file" in frame:
        return [{"files": [("file", Path(file).read_bytes()) for file in frame.file]}]
    parts = (frame[start : start + 10_000] for start in range(0, len(frame), 10_000))
    return [{"data": json.dumps(part.to_dict("records"))} for part in parts]


def least(work):
    times = []
    while len(times) < 3 and sum(times) < 4:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def measure(kind, folder):
    saved, script = str(folder / "model.wing"), interface_peers.__file__
    model, peer = wingspan.load(saved), getattr(interface_peers, kind)(folder)
    session = open_session((folder / "model.onnx").read_bytes())
    with server(saved) as (_, port), Session() as client:
        client.trust_env = False
        url = f"http://127.0.0.1:{port}/predict?allow_drift=true"
        for path in (str(folder / "small.csv"), str(folder / "large.csv")):
            frame = pd.read_csv(path)
            given, posts = feeds(kind, session, frame), bodies(frame)
            output = ["-o", str(folder / "out.csv"), "--allow-drift"]
            times = [
                run("-m", "wingspan", "predict", saved, path, *output)[0],
                run(script, kind, str(folder), path)[0],
                least(lambda path=path: model.predict_proba(path, allow_drift=True)),
                least(lambda path=path: peer(path)),
                least(lambda given=given: [session.run(None, each) for each in given]),
                least(
                    lambda posts=posts: [client.post(url, **p).raise_for_status() for p in posts]
                ),
            ]
            cells = [
                f"{times[0]:.2g} ({times[1] / times[0]:.1f}\u00d7)",
                *(f"{times[i]:.2g} ({times[3] / times[i]:.1f}\u00d7)" for i in (2, 4, 5)),
            ]
            print(f"| {kind}, {len(frame):,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print("| Input | Command | Python | Export | Server |\n" + "|---" * 5 + "|")
    for name in sys.argv[2:] or ["table", "text", "image", "sound", "sensors"]:
        if not (place := Path(sys.argv[1], name).resolve()).exists():
            prepare(name, place)
        measure(name, place)
