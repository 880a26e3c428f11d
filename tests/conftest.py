import logging
import os
import runpy
import shlex
import shutil
import signal
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pandas as pd
import pytest

from wingspan.cli import main
from wingspan.keywords import naming_flags


@pytest.fixture(scope="session", autouse=True)
def _messages_as_written():
    """Tests match messages as the source has them. test_keywords.py covers their Python form."""
    with naming_flags():
        yield


# Some tests import torch before Wingspan can ask this of it, and they run side by side.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # A recipe in the manual imports it.


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets. Tests that use it are skipped without WINGSPAN_DATA."""
    folder = os.environ.get("WINGSPAN_DATA")
    if not folder:
        pytest.skip("WINGSPAN_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def make_shop():
    """Makes a small table with every type of column. `bought` and `spend` depend on the others."""

    def make(rows=120, seed=0):
        rng = np.random.default_rng(seed)
        price = rng.normal(2000, 1500, rows).round(2)
        city = rng.choice(["Zürich", "Paris, FR", "Köln"], rows)
        score = (price - 2000) / 800 + 2 * (city == "Köln") - 1 + rng.logistic(size=rows) / 2
        days = pd.to_timedelta(rng.integers(0, 700, rows), "D")
        return pd.DataFrame(
            {
                "id": np.arange(1, rows + 1),
                "day": (pd.Timestamp("2020-01-01") + days).strftime("%Y-%m-%d"),
                "price": price,
                "stock": rng.integers(5, 90_000, rows),
                "city": city,
                "branch": rng.choice(["007", "7", "010"], rows),
                "spend": (10 * score + 50).round(1),
                "bought": np.where(score > 0, "yes", "no"),
            }
        )

    return make


@pytest.fixture
def shop(make_shop):
    return make_shop().drop(columns="spend")


@pytest.fixture
def write(tmp_path):
    """Writes text or a DataFrame to a file, and returns its path."""

    def write(content, name="table.csv", encoding="utf-8"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def write_video():
    """Writes frames of shape (time, height, width, 3) without loss."""

    def write(path, frames, rate=10, rotation=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(path, "w") as container:
            stream = container.add_stream("png", rate, pix_fmt="rgb24")
            stream.height, stream.width = frames.shape[1:3]
            if rotation:
                stream.set_display_rotation(rotation)
            for frame in frames:
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame)))
                )
            container.mux(stream.encode())
        return path

    return write


@pytest.fixture(scope="session")
def write_sound():
    """Writes samples from -1 to 1, of shape (samples,) or (channels, samples), with any codec."""

    def write(path, samples, rate=8000, codec=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        planes = np.atleast_2d(samples).astype(np.float32)
        layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(planes)]
        frame = av.AudioFrame.from_ndarray(planes.T.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate = rate
        with av.open(path, "w") as container:
            codec = codec or container.default_audio_codec
            stream = container.add_stream(codec, rate, {"strict": "-2"}, layout=layout)
            container.mux([*stream.encode(frame), *stream.encode()])
        return path

    return write


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in a scratch folder; gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("wingspan"), "handlers", [])
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    # The command takes these signals over for good.
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers}

    def run(line):
        monkeypatch.setattr(sys, "argv", ["wingspan", *shlex.split(line)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def c():
    """Builds and runs exported C: under the sanitisers, or on an emulated Cortex-M4."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    runner = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "c_runner.py"))
    return SimpleNamespace(**runner)


@pytest.fixture
def cortex(c):
    if not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])):
        pytest.skip("the Cortex-M cross compiler or QEMU is not installed")
    return c
