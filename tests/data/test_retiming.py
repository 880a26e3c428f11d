"""Recordings on the model's clock are compared with the formula that they were sampled from."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from wingspan.data.examples import Request
from wingspan.errors import DataError, OptionError
from wingspan.evaluation.splits import make_folds

RNG = np.random.default_rng(0)


def wave(t, hertz=2):
    return np.sin(2 * np.pi * hertz * t)


def recording(rate=50, seconds=12, origin=0):
    t = origin + np.arange(round(rate * seconds)) / rate
    state = np.where(t % 4 < 2, "a", "b")
    return pd.DataFrame({"t": t, "acc_x": wave(t), "gyro_x": wave(t, 1), "state": state})


@pytest.fixture
def learn(prepared):
    return lambda data, **more: prepared(data, kind="series", target="state", time="t", **more)


@pytest.fixture
def schema(learn):
    return learn(recording(), window=64).schema


def read(schema, data):
    return next(schema.read(data, Request())).x


def misfit(x, skip=60):
    """Return the least error of the frames as the two waves at 50 Hz, over small shifts."""
    t = np.arange(len(x.frames))[skip:] / 50
    shifts = np.arange(-0.12, 0.12, 0.001)[:, None]
    errors = [x.frames[skip:, i] - wave(t + shifts, hertz) for i, hertz in enumerate((2, 1))]
    return max(np.abs(each).max(axis=1).min() for each in errors)


@pytest.mark.parametrize("rate", [12.5, 25, 32, 60, 100, 400])
def test_another_rate_is_resampled_with_an_answer_for_each_row(rate, schema):
    x = read(schema, frame := recording(rate))
    assert (len(x), x.starts.tolist()) == (len(frame), [0])
    assert misfit(x) < 0.04
    assert np.abs(x.last / 50 - frame.t).max() < 2.1 / min(rate, 50) + 0.02


def test_what_would_alias_is_removed(schema):
    frame = recording(200)
    assert misfit(read(schema, frame.assign(acc_x=frame.acc_x + wave(frame.t, 48)))) < 0.04


def test_lost_samples_are_filled_in_and_only_a_long_pause_is_a_break(schema):
    frame = recording()[(RNG.random(600) > 0.1) | (np.arange(600) < 9)]
    x = read(schema, frame)
    assert (x.starts.tolist(), x.last.tolist()) == ([0], frame.index.tolist())
    np.testing.assert_allclose(
        x.frames[:, 0], np.interp(range(len(x.frames)), frame.index, frame.acc_x), atol=1e-6
    )
    assert read(schema, recording().drop([*range(100, 130), *range(300, 340)])).starts.tolist() == [
        0,
        300,
    ]


@pytest.mark.parametrize("fault", ["jitter", "packets", "seconds", "repeats", "swaps"])
def test_faulty_stamps_leave_the_samples_as_they_are(fault, schema):
    frame, rows = recording(seconds=20), np.arange(1000)
    spoiled = {
        "jitter": frame.assign(t=frame.t + RNG.normal(0, 0.008, 1000)),
        "packets": frame.assign(t=rows // 10 / 5 + rows % 10 * 1e-4),
        "seconds": frame.assign(t=rows // 50),
        "repeats": frame.iloc[np.sort([*rows, *rows[50::40]])],
        "swaps": frame.iloc[np.where(rows % 40 < 2, rows ^ 1, rows)],
    }[fault]
    x = read(schema, spoiled)
    assert x.starts.max() <= x.last[30]  # It takes a few packets to show their rhythm.
    np.testing.assert_allclose(x.frames[-600:, 0], frame.acc_x[-600:], atol=1e-6)


def test_no_frame_depends_on_a_later_row(schema):
    frame = recording(70).assign(t=lambda f: f.t + RNG.normal(0, 0.002, len(f)))
    frame = frame[RNG.random(len(frame)) > 0.05]
    whole = read(schema, frame)
    for rows in (3, 40, 333):
        part = read(schema, frame[:rows])
        np.testing.assert_array_equal(part.frames, whole.frames[: len(part.frames)])
        np.testing.assert_array_equal(part.last, whole.last[:rows])


@pytest.mark.parametrize("form", ["ms", "ns", "dates", "renamed"])
def test_a_clock_in_another_unit(form, schema, write):
    frame = recording().drop([70, 71, *range(300, 400)])
    milliseconds = (1000 * frame.t).round().astype(int)
    other = {
        "ms": frame.assign(t=milliseconds),
        "ns": frame.assign(t=1_700_000_000 * 10**9 + milliseconds * 10**6),
        "dates": frame.assign(t=pd.to_datetime(1.7e12 + milliseconds, unit="ms")),
        "renamed": frame.drop(columns="t").assign(t_ms=milliseconds),
    }[form]
    x, expected = read(schema, write(other)), read(schema, frame)
    np.testing.assert_allclose(x.frames, expected.frames, atol=1e-6)
    assert x.starts.tolist() == [0, 300]


def test_training_data_of_mixed_rates_and_units(learn):
    parts = [recording(), recording()[RNG.random(600) > 0.1], recording(100), recording(25)]
    parts += [recording().assign(t=lambda f: 1000 * f.t)]
    parts += [
        recording().assign(t=lambda f: f.t + RNG.normal(0, 0.008, 600)).drop(range(9, 600, 25))
    ]
    problem = learn(pd.concat(p.assign(take=i) for i, p in enumerate(parts)), sequence="take")
    assert problem.schema.sampling.period == pytest.approx(0.02)
    assert np.diff([*problem.x.starts, len(problem.x.frames)]) == pytest.approx([600] * 6, abs=15)
    assert (problem.x.owners() >= 0).all()  # Frames that were filled in are learned from too.


def test_weekends_are_not_lost_samples(prepared):
    frame = pd.DataFrame({"day": pd.bdate_range("2024-01-01", periods=80), "y": RNG.random(80)})
    x = prepared(frame, kind="series", target="y", time="day", horizon=1).x
    assert (len(x.frames), len(x.starts)) == (80, 1)


def sensors(origin=0):
    """An accelerometer at 50 Hz, and a gyroscope at 20 Hz that has no labels."""
    acc, gyro = recording(50, origin=origin), recording(20, origin=origin + 0.003)
    return acc[["t", "acc_x", "state"]], gyro[["t", "gyro_x"]]


def bare(frame):
    return frame.rename(columns={"acc_x": "x", "gyro_x": "x"})


def in_turns():
    acc, gyro = map(bare, sensors())
    return pd.concat([acc.assign(kind="acc"), gyro.assign(kind="gyro")]).sort_values("t")


@pytest.mark.parametrize(
    "names",
    [("{}/acc.csv", "{}/gyro.csv"), ("s{}_Acc.csv", "s{}_Gyro.csv"), ("arm{}.csv", "leg{}.csv")],
)
def test_a_file_for_each_sensor(names, learn, prepared, schema, tmp_path):
    for take in (1, 2):
        for name, frame in zip(names, sensors(), strict=True):
            (path := tmp_path / name.format(take)).parent.mkdir(exist_ok=True)
            (frame if "arm" in names[0] else bare(frame)).to_csv(path, index=False)
    problem = learn(tmp_path)
    assert problem.schema.names == ["acc_x", "gyro_x"]
    assert problem.schema.sampling.period == pytest.approx(0.02)
    assert len(problem.y) == 2 * (600 + 240)
    for x in (problem.x, read(schema, tmp_path)):  # The second model was fitted to whole rows.
        [_, second] = x.starts
        assert misfit(replace(x, frames=x.frames[second:])) < 0.2
    with pytest.raises(OptionError, match="--time"):
        prepared(tmp_path, target="state")
    path.unlink()
    with pytest.raises(DataError, match=r"has no file of|lacks the column"):
        learn(tmp_path)


@pytest.mark.parametrize("form", ["in turns", "in blocks", "blanks", "one value"])
def test_sensors_that_share_a_table(form, learn, schema):
    frame = {
        "in turns": in_turns(),
        "in blocks": in_turns().sort_values("kind", kind="stable"),
        "blanks": pd.concat(sensors()).sort_values("t"),
        "one value": in_turns().assign(kind=lambda f: f.kind + "_x").rename(columns={"x": "value"}),
    }[form]
    problem = learn(frame)
    assert sorted(problem.schema.names) == ["acc_x", "gyro_x"]
    assert problem.schema.sampling.period == pytest.approx(0.02)
    assert misfit(x := read(schema, frame)) < 0.2
    assert len(x) == len(frame)


def test_machines_that_report_in_turn_are_not_joined(learn):
    other = recording().assign(state=lambda f: f.state[::-1].to_numpy(), sensor="b")
    with pytest.raises(DataError, match="--sequence"):
        learn(pd.concat([recording().assign(sensor="a"), other]).sort_values("t", kind="stable"))


@pytest.mark.parametrize("pattern", ["{0}_fault_{1}.csv", "{0}/{0}{1}.csv"])
def test_classes_that_are_called_like_sensors_are_recordings(pattern, learn, tmp_path):
    for name in (pattern.format(word, i) for word in ("light", "pressure") for i in (1, 2, 3)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        recording().assign(state=name[0]).to_csv(tmp_path / name, index=False)
    assert len(learn(tmp_path).x.starts) == 6


def test_sessions_on_different_days_are_validated_whole_and_in_order(learn):
    days = pd.concat(recording(origin=1.7e9 + 86400 * day).assign(day=day) for day in range(4))
    folds = make_folds(learn(days, group="day").dependence, None, 5, 0)
    assert [(len(train), len(valid)) for train, valid in folds] == [
        (n, 600) for n in (1800, 1200, 600)
    ]
