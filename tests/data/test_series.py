import numpy as np
import pandas as pd
import pytest

from wingspan.data.examples import Request
from wingspan.errors import DataError, OptionError
from wingspan.evaluation.splits import make_folds
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare


def problem(data, **options):
    return prepare(data, Options.from_keywords({"kind": "series", **options}))


def recording(subject, rows=200):
    rng = np.random.default_rng(subject)
    state = np.resize(np.repeat(["sit", "", "run", "run"], 20), rows)
    values = rng.normal(size=rows).round(3)
    return pd.DataFrame(
        {"t": np.arange(rows) / 50, "a": values, "state": state, "subject": subject}
    )


def test_a_folder_and_one_file_give_the_same_recordings(tmp_path):
    frames = [recording(subject) for subject in range(3)]
    for i, frame in enumerate(frames):
        frame.to_csv(tmp_path / f"{i}.csv", index=False, sep=";,\t"[i])
    joined = pd.concat(frames)
    for data in (tmp_path, joined, joined.sort_values("t", kind="stable")):
        got = problem(data, target="state", group="subject", time="t")
        assert got.schema.names == ["a"]
        np.testing.assert_allclose(got.x.frames[:, 0], joined.a, rtol=1e-6)
        assert sorted(got.x.last) == np.flatnonzero(joined.state != "").tolist()
        assert got.x.starts.tolist() == [0, 200, 400]
        assert got.dependence.times is None  # The clock restarts, so it binds nothing.


def test_whole_recordings_are_held_out_and_clocks_are_no_channels_even_unasked(tmp_path):
    for subject in range(3):
        recording(subject).to_csv(tmp_path / f"{subject}.csv", index=False)
    got = problem(tmp_path, target="state")
    assert got.schema.names == ["a"]
    for train, valid in make_folds(got.dependence, got.y, 5, 0):
        assert not set(got.x.last[train] // 200) & set(got.x.last[valid] // 200)


def test_a_restarted_clock_is_a_new_recording_but_shuffled_rows_are_not():
    twice = pd.concat([recording(0), recording(1)]).drop(columns="subject")
    assert problem(twice, target="state", time="t").x.starts.tolist() == [0, 200]
    shuffled = problem(recording(0).sample(frac=1, random_state=0), target="state", time="t")
    np.testing.assert_allclose(shuffled.x.frames[:, 0], recording(0).a, rtol=1e-6)


def test_takes_with_jittered_clocks_are_not_shuffled_together():
    takes = pd.concat(map(recording, range(3))).drop(columns="subject")
    takes["t"] += np.random.default_rng(0).uniform(0, 0.002, 600)
    got = problem(takes, target="state", time="t")
    assert got.x.starts.tolist() == [0, 200, 400]
    assert got.schema.sampling.period == pytest.approx(0.02, rel=0.01)


def test_files_stay_apart_for_a_model_of_one_table(tmp_path):
    for subject in range(2):
        recording(subject).to_csv(tmp_path / f"{subject}.csv", index=False)
    schema = problem(recording(0), target="state").schema
    assert next(schema.read(tmp_path, Request())).x.starts.tolist() == [0, 200]


def test_positions_in_a_folder_are_the_files_own(tmp_path):
    for subject in range(3):
        recording(subject)[["t", "a", "state"]].to_csv(
            tmp_path / f"{subject}.csv", index=False, header=False
        )
    got = problem(tmp_path, target="last", time=1)
    assert got.task.labels == ["run", "sit"]
    np.testing.assert_array_equal(next(got.schema.read(tmp_path, Request())).x.frames, got.x.frames)


def test_a_rounded_clock_does_not_hide_another_rate():
    schema = problem(
        recording(0).assign(t=(np.arange(200) / 64).round(2)), target="state", time="t"
    ).schema
    assert schema.sampling.period == pytest.approx(1 / 64, rel=0.01)
    x = next(schema.read(recording(1).assign(t=np.arange(200) / 100), Request())).x
    assert len(x.frames) == pytest.approx(128, abs=3)


def test_a_bare_matrix_is_ambiguous():
    with pytest.raises(OptionError, match="channel axis"):
        problem((np.random.default_rng(0).normal(size=(60, 40)), np.arange(60) % 2))


def test_windows_stop_at_a_gap_and_blanks_hold_the_last_value():
    frame = recording(0).assign(a=np.arange(200.0) ** 2).drop(range(50, 60))
    frame.loc[62, "a"] = np.nan
    x = problem(frame, target="state", time="t", window=8, type={"a": "number"}).x
    assert x.starts.tolist() == [0, 50]
    assert x.windows(np.array([52]), 5).ravel().tolist() == [3600, 3600, 3600, 3721, 3721]


@pytest.mark.parametrize("horizon", [None, 7])
def test_no_window_or_forecast_crosses_a_split(horizon):
    target = "a" if horizon else "state"
    got = problem(
        recording(0, 2000).assign(b=np.cos(np.arange(2000))),
        target=target,
        time="t",
        window=30,
        horizon=horizon,
    )
    for train, valid in make_folds(got.dependence, None, 5, 0):
        assert got.x.last[train].max() + (horizon or 0) < got.x.last[valid].min() - 29
        for inner_train, inner_valid in make_folds(got.dependence.take(train), None, 5, 0):
            assert got.x.last[train[inner_train]].max() < got.x.last[train[inner_valid]].min() - 29


def test_a_forecast_is_of_the_value_ahead_and_never_across_a_gap():
    frame = recording(0).drop(range(50, 60))
    got = problem(frame, target="a", time="t", horizon=3, window=8)
    now = frame.index[got.x.last]
    assert now.tolist() == [*range(47), *range(60, 197)]
    np.testing.assert_array_equal(got.y[:, 0], frame.a[now + 3])
    np.testing.assert_allclose(got.baseline(None, np.arange(5))[:, 0], frame.a[:5], rtol=1e-6)


def test_sequences_of_unequal_length_as_a_table_a_list_or_a_padded_array():
    rng = np.random.default_rng(0)
    parts, labels = [rng.normal(size=(n, 2)) for n in (5, 9, 7, 6, 8, 9)], list("ababab")
    table = pd.concat(
        pd.DataFrame(part).assign(take=i, step=range(len(part)), y=labels[i])
        for i, part in enumerate(parts)
    )
    padded = np.array([np.pad(p, [(0, 9 - len(p)), (0, 0)], constant_values=np.nan) for p in parts])
    for got in (
        problem(table, target="y", sequence="take"),
        problem((parts, labels)),
        problem((padded, labels)),
    ):
        np.testing.assert_allclose(got.x.frames, np.vstack(parts), rtol=1e-6)
        assert (got.x.last - got.x.first + 1).tolist() == [5, 9, 7, 6, 8, 9]
        assert got.y.tolist() == [0, 1] * 3


def test_a_far_rate_or_no_clock_is_refused():
    schema = problem(recording(0), target="state", time="t").schema
    with pytest.raises(DataError, match=r"too far.*every 0\.2, not every 0\.02"):
        next(schema.read(recording(1)[::10], Request()))
    with pytest.raises(DataError, match="lacks the time column 't'"):
        next(schema.read(recording(1).drop(columns="t"), Request()))


def test_a_fault_in_a_folder_names_its_file(tmp_path):
    recording(0).to_csv(tmp_path / "a.csv", index=False)
    recording(1).assign(a=lambda f: ["oops", *f.a[1:]]).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(DataError, match=r"b\.csv, row 2, column 'a': 'oops'"):
        problem(tmp_path, target="state")
    recording(1).drop(columns="a").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(DataError, match=r"b\.csv lacks the column 'a'"):
        problem(tmp_path, target="state")


def test_options_for_other_kinds_are_refused():
    with pytest.raises(OptionError, match="--window does not apply"):
        problem(recording(0), target="state", kind="table", window=8)
