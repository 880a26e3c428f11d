import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

import wingspan

pytest.importorskip("wingspan.serve", exc_type=ImportError)


@pytest.fixture(scope="session")
def running():
    """Runs `wingspan serve` on a free port of loopback, and gives the process and its address."""

    @contextmanager
    def running(*arguments):
        command = [sys.executable, "-m", "wingspan", "serve", *map(str, arguments), "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                first = process.stderr.readline()
                address = re.search(r"http://(\S+)", first)
                assert address, first
                yield process, address[1]
            finally:
                process.send_signal(signal.SIGTERM)

    return running


@pytest.fixture(scope="session")
def folder(tmp_path_factory, make_shop):
    """Holds a small model of each sort that is served."""
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    quick = {"jobs": 1, "report": False, "pretrained": False}
    shop = make_shop(200).drop(columns="id")
    wingspan.fit(
        shop, "bought", drop="spend", model="logistic", output=folder / "shop.wing", **quick
    )
    wingspan.fit(shop, "spend", drop="bought", model="trees", output=folder / "spend.wing", **quick)

    red = np.arange(20) % 2
    for i in range(20):
        pixels = rng.integers(0, 100, (16, 16, 3)) + 120 * np.array([red[i], 0, 1 - red[i]])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")
        tone = np.sin(np.arange(4000) * (0.2 + 0.4 * red[i])) * rng.uniform(3000, 9000)
        wavfile.write(folder / f"{i}.wav", 8000, tone.astype(np.int16))
    size = rng.normal(size=20)
    table = pd.DataFrame({"photo": [str(folder / f"{i}.png") for i in range(20)], "size": size})
    wingspan.fit(
        table, 5 * red + size, model="least-squares", output=folder / "mixed.wing", **quick
    )
    sounds = [folder / f"{i}.wav" for i in range(20)]
    wingspan.fit((sounds, red), model="logistic", output=folder / "tone.wing", **quick)

    days = pd.date_range("2022-01-01", periods=90)
    sales = pd.DataFrame(
        {"day": days.astype(str), "units": 20 + 5 * (days.day_of_week > 4) + rng.random(90)}
    )
    sales.to_csv(folder / "sales.csv", index=False)
    wingspan.fit(
        sales, "units", time="day", horizon=3, budget=1, output=folder / "sales.wing", **quick
    )
    return folder
