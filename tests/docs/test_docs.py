"""Runs each page's `sh` and `python` blocks in order, on small files and with a short budget."""

import io
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wingspan.workflow.options import Options

torch = pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def write_tables(rng):
    for name, rows in [("train", 80), ("test", 30), ("new", 5), ("parts/a", 40), ("parts/b", 40)]:
        price = rng.normal(1000, 300, rows).round(2)
        frame = pd.DataFrame(
            {
                "id": range(rows),
                "price": price,
                "city": rng.choice(["Köln", "Paris"], rows),
                "day": np.datetime64("2021-01-01") + rng.integers(0, 300, rows),
                "sold": np.where(rng.normal(price, 100) < 1000, "yes", "no"),
            }
        )
        Path(name).parent.mkdir(exist_ok=True)
        frame.drop(columns=["id"] * ("/" in name)).to_csv(f"{name}.csv", index=False)


def write_pictures(rng):
    for folder in ("photos", "more", "new", "test"):
        for shade, name in enumerate(["ant", "bee"], 1):
            Path(folder, name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.integers(0, 120 * shade, (16, 16, 3), np.uint8)
                Image.fromarray(pixels).save(f"{folder}/{name}/{i}.png")
    np.savez("scans.npz", x=rng.random((10, 8, 8, 8)), y=[0, 1] * 5)


def write_texts(rng):
    cards, fees = rng.choice(["lost", "new", "my"], 20), rng.choice(["high", "the", "that"], 20)
    texts = [f"{word} card {i}" for i, word in enumerate(cards)]
    texts += [f"{word} fee {i}" for i, word in enumerate(fees)]
    frame = pd.DataFrame({"text": texts, "intent": np.repeat(["card", "fee"], 20)})
    frame.to_csv("messages.csv", index=False)
    photos = sorted(map(str, Path("photos").glob("*/*.png")))
    frame = pd.DataFrame({"photo": photos, "age": rng.normal(size=10), "price": rng.random(10)})
    frame.to_csv("listings.csv", index=False)


def write_recordings(rng, write_video):
    Path("recordings").mkdir()
    activity = np.repeat(["sit", "walk"] * 2, 20)
    for subject, path in enumerate(["live", "recordings/1", "recordings/2", "recordings/3"]):
        values = rng.normal(0, np.where(activity == "sit", 0.1, 1), (3, 80)).T
        frame = pd.DataFrame(values, columns=["acc_x", "acc_y", "acc_z"])
        frame = frame.assign(time_s=np.arange(80) / 50, activity=activity, subject=subject)
        frame.to_csv(f"{path}.csv", index=False)
    marks = [
        (f"{i}.csv", t / 50, t / 50 + 0.4, activity[t]) for i in (1, 2, 3) for t in (0, 20, 40, 60)
    ]
    pd.DataFrame(marks, columns=["file", "start", "end", "activity"]).to_csv(
        "activities.csv", index=False
    )
    clips = [(f"{i}.mov", ["wave", "jump"][i % 2], i // 2) for i in range(6)]
    for path in ["camera.mp4", *(f"clips/{name}" for name, _, _ in clips)]:
        write_video(Path(path), rng.integers(0, 256, (6, 12, 12, 3), np.uint8))
    labels = pd.DataFrame(clips, columns=["file", "action", "subject"])
    labels.to_csv("clips/labels.csv", index=False)


def write_sales(rng):
    days = np.tile(np.datetime64("2024-01-01") + np.arange(74), 2)
    frame = pd.DataFrame({"store": np.repeat(["a", "b"], 74), "date": days})
    frame = frame.assign(promo=rng.integers(0, 2, 148), units=rng.poisson(30, 148))
    frame[days < days[60]].to_csv("sales.csv", index=False)
    frame[days >= days[60]].drop(columns="units").to_csv("plans.csv", index=False)


def write_ratings(rng):
    pairs = rng.permutation([(user, film) for user in range(30) for film in range(40)])[:800]
    frame = pd.DataFrame(pairs, columns=["user_id", "film_id"])
    frame.assign(rating=rng.normal(frame.film_id % 5, 1).round(1)).to_csv(
        "ratings.csv", index=False
    )


def write_sounds(rng, write_sound):
    for path in ["call", *(f"words/{word}/{i}" for word in ("yes", "no") for i in range(5))]:
        tone = np.sin(np.arange(2000) * (0.3 if "yes" in path else 0.9)) / 2
        write_sound(Path(f"{path}.wav"), tone + rng.normal(0, 0.01, 2000))


def names_taken_as_given(rng):
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 2
    images, nn = rng.integers(0, 256, (40, 16, 16, 3), np.uint8), torch.nn
    return {
        **dict.fromkeys(["X", "X_new"], X),
        **dict.fromkeys(["images", "other_images"], images),
        "y": y,
        "other_classes": np.arange(40) % 3,
        "patient": np.arange(40) // 4,
        "my_module": nn.Linear(3, 1),
        "network": nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
        "clip": torch.ones(1, 3, 8),
        "source": X.astype(np.float32)[:, None],
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_a_page(page, cli, write_video, write_sound, monkeypatch):
    rng, usual = np.random.default_rng(0), Options.from_keywords
    write_tables(rng)
    write_sales(rng)
    write_ratings(rng)
    write_pictures(rng)
    write_texts(rng)
    write_recordings(rng, write_video)
    write_sounds(rng, write_sound)
    monkeypatch.setattr(Options, "from_keywords", lambda given: usual({**given, "budget": 1}))
    names = names_taken_as_given(rng)
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
            continue
        for line in filter(None, code.splitlines()):
            piped, _, command = line.partition(" #")[0].partition("wingspan ")
            if piped:
                [name] = re.fullmatch(r"cat (\S+) \| ", piped).groups()
                monkeypatch.setattr(
                    sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes()))
                )
            status, _, messages = cli(command)
            assert status == 0, (line, messages)


def test_the_reference_pages_match_the_code():
    for path, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]():
        assert path.read_text("utf-8") == text, "Run `make reference`."
