"""Each row's prediction interval holds its true value as often as it claims."""

import numpy as np
import pytest

import wingspan
from wingspan.runtime import open_session


def sample(rows, noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (rows, 2))
    return x, 10 * x[:, 0] + noise(x) * (rng.exponential(size=rows) - 1)


@pytest.mark.parametrize("coverage", [None, 0.6])
@pytest.mark.parametrize("column", [0, 1], ids=["with the prediction", "with another column"])
def test_the_width_follows_the_noise(column, coverage, tmp_path):
    def noise(x):
        return 0.1 + 2 * x[:, column]

    wingspan.fit(*sample(4000, noise, 0), model="least-squares", coverage=coverage).save(
        tmp_path / "m"
    )
    model, (x, y) = wingspan.load(tmp_path / "m"), sample(10_000, noise, 1)
    low, high = model.predict_interval(x)
    held = (low <= y) & (y <= high)
    fifths = [held[rows].mean() for rows in np.array_split(x[:, column].argsort(), 5)]
    assert fifths == pytest.approx([coverage or 0.9] * 5, abs=0.06)

    model.export(tmp_path / "m.onnx")
    session = open_session((tmp_path / "m.onnx").read_bytes())
    exported = session.run(["low", "high"], {"column1": x[:, 0], "column2": x[:, 1]})
    np.testing.assert_allclose(exported, [low, high], atol=1e-6)


def test_small_samples_are_covered_on_average():
    held = []
    for seed in range(25):
        (x, y), (new, true) = (
            sample(rows, lambda x: 1, 2 * seed + k) for k, rows in enumerate([40, 200])
        )
        low, high = wingspan.fit(x, y, model="least-squares").predict_interval(new)
        held.append(np.mean((low <= true) & (true <= high)))
    assert 0.86 < np.mean(held) < 0.96


def test_recordings_have_their_own_intervals_too():
    x, y = sample(1200, lambda x: 0.1 + 2 * x[:, 0], 0)
    model = wingspan.fit(x[:, None].repeat(3, axis=1), y, model="statistics")
    low, high = model.predict_interval(np.array([[[0.05, 0.5]] * 3, [[0.95, 0.5]] * 3]))
    assert high[1] - low[1] > 4 * (high[0] - low[0])
