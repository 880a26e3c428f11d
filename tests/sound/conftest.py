import numpy as np
import pytest

import wingspan

WORDS = ["down", "hiss", "up"]


@pytest.fixture(scope="session")
def say():
    """Makes a word of 0.25 to 0.45 s: a falling whistle, a hiss, or a rising whistle."""

    def say(word, seed=0, rate=8000):
        rng = np.random.default_rng([seed, WORDS.index(word)])
        seconds, low, gain = rng.uniform([0.25, 400, 0.1], [0.45, 600, 0.5])
        along = np.linspace(0, 1, round(seconds * rate))
        pitch = low * 3 ** (along if word == "up" else 1 - along)
        noise = rng.normal(size=len(along))
        wave = noise / 4 if word == "hiss" else np.sin(2 * np.pi * np.cumsum(pitch) / rate)
        return (gain * wave * np.sin(np.pi * along) ** 0.5 + 1e-3 * noise).astype(np.float32)

    return say


@pytest.fixture(scope="session")
def words(say, write_sound, tmp_path_factory):
    """Class folders under train/ and test/."""
    root = tmp_path_factory.mktemp("words")
    for word in WORDS:
        for seed in range(14):
            part = "train" if seed < 10 else "test"
            write_sound(root / part / word / f"{seed}.wav", say(word, seed))
    return root


@pytest.fixture(scope="session")
def statistics(words):
    return wingspan.fit(words / "train", model="statistics", jobs=1)


@pytest.fixture(scope="session")
def cnn(words):
    pytest.importorskip("torch")
    return wingspan.fit(words / "train", model="cnn", set={"epochs": 4, "width": 32}, jobs=1)


@pytest.fixture(params=["statistics", "cnn"])
def model(request):
    return request.getfixturevalue(request.param)
