"""Frequencies, gaps and layouts. The dates of the forecasts are checked against pandas."""

import io

import numpy as np
import pandas as pd
import pytest

from wingspan.errors import DataError, OptionError


def walk(count, seed=0):
    return 50 + np.random.default_rng(seed).normal(size=count).cumsum()


@pytest.mark.parametrize(
    ("start", "frequency", "period"),
    [
        ("2020-01-31", "ME", "month"),
        ("2020-01-31", "BME", "month"),
        ("2020-01-01", "BMS", "month"),
        ("2020-01-01", "SMS", "half month"),
        ("2020-01-15", "SME", "half month"),
        ("2001-01-01", "QS", "quarter"),
        ("1950-01-01", "YS", "year"),
        ("2020-01-05", "W", "week"),
        ("2024-01-03", "B", "business day"),
        ("2024-01-01 09:00", "bh", "hour"),
        ("2024-01-01", "10min", "10-minute period"),
    ],
)
def test_forecasts_are_dated_as_pandas_would(quick, start, frequency, period):
    times = pd.date_range(start, periods=206, freq=frequency)
    series = pd.Series(walk(200), times[:200]).drop(times[[50, 51, 120]])
    model = quick(series, horizon=6, model="naive")
    found = model.forecast(series)
    assert model.summary["period"] == period
    assert found.time.tolist() == times[200:].tolist()
    assert found.prediction.tolist() == pytest.approx([series.iloc[-1]] * 6)


def test_hours_run_on_across_a_change_of_the_clock(quick):
    times = pd.date_range("2023-10-20", "2024-03-31 04:00", freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"at": times, "load": walk(len(times))})[:-4]
    model = quick(frame, "load", time="at", horizon=4, model="naive")
    assert model.forecast(frame)["at"].tolist() == times[-4:].tolist()
    model.write_forecast(frame, out := io.StringIO())
    assert out.getvalue().splitlines()[2].startswith("2024-03-31 01:00:00+01:00,2,")
    assert out.getvalue().splitlines()[3].startswith("2024-03-31 03:00:00+02:00,3,")

    local = frame.assign(at=frame["at"].dt.tz_localize(None))  # One hour of October comes twice.
    model = quick(local, "load", time="at", horizon=4, model="naive")
    assert model.summary["period"] == "hour"
    assert model.summary["rows"] == len(local) - 4
    seasonal = quick(frame, "load", time="at", horizon=4, model="ets")
    for part in (slice(400), slice(-400, None)):
        steady = seasonal.predict(frame[part])
        np.testing.assert_allclose(seasonal.predict(local[part]), steady, rtol=1e-6)
        live = seasonal.stream()
        streamed = [live.step(row)["prediction"] for row in local[part][:250].to_dict("records")]
        np.testing.assert_allclose(streamed, steady[:250], rtol=1e-4)


def test_missing_periods_keep_the_season_in_step(quick):
    pattern = np.tile([10.0, 50, 20, 80, 30, 60, 40], 20)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=140), "y": pattern})
    holed = frame[:133].drop([40, 41, 42, 100, 128, 131]).sample(frac=1, random_state=0)
    model = quick(holed, "y", horizon=7)
    assert model.summary["seasons"] == [7]
    assert model.forecast(holed).prediction.to_numpy() == pytest.approx(pattern[:7], rel=0.05)


def test_short_new_and_ended_series_are_forecast_from_their_own_ends(quick, caplog):
    parts = [pd.DataFrame({"id": k, "t": range(80 - k), "y": walk(80 - k, k)}) for k in range(3)]
    model = quick(pd.concat(parts), "y", time="t", sequence="id", horizon=2)
    new = pd.DataFrame({"id": [7, 8, 8, 9], "t": [5, 90, 91, 3], "y": [20, 0, 0, np.nan]})
    found = model.forecast(pd.concat([*parts, new]))
    assert found.id.tolist() == [0, 0, 1, 1, 2, 2, 7, 7, 8, 8]
    assert found.t.tolist() == [80, 81, 79, 80, 78, 79, 6, 7, 92, 93]
    assert found.prediction[6:].tolist() == pytest.approx([20, 20, 0, 0], abs=1e-6)
    assert found.low[6] < 20 < found.high[6]
    assert "no forecast for '9'" in caplog.text


def test_several_columns_are_several_series(quick):
    days = pd.date_range("2024-01-01", periods=90, name="day")
    wide = pd.DataFrame({"north": walk(90), "south": 3 * walk(90, 1)}, days)
    long = wide.melt(ignore_index=False, var_name="target").reset_index()
    model = quick(wide)
    found, expected = model.forecast(wide), quick(long, "value", sequence="target").forecast(long)
    assert found[["target", "day", "step"]].equals(expected[["target", "day", "step"]])
    np.testing.assert_allclose(found.prediction, expected.prediction)
    np.testing.assert_allclose(model.predict(wide)[-1], found.prediction[found.step == 3])


def test_a_stream_agrees_with_predict(quick, tmp_path):
    frame = pd.DataFrame({"t": np.arange(120).repeat(2), "id": ["a", "b"] * 120, "y": walk(240)})
    frame = frame.assign(other=walk(240, 1)).drop([200, 202, 204])
    model = quick(frame, "y", time="t", sequence="id", model="linear")
    frame.to_csv(tmp_path / "live.csv", index=False)
    answers = list(model.stream().follow(tmp_path / "live.csv"))
    assert [each["prediction"] for each in answers] == pytest.approx(model.predict(frame))
    assert [each["high"] for each in answers] == pytest.approx(model.predict_interval(frame)[1])
    assert [each["time"] for each in answers] == frame.t.tolist()


def test_rows_that_share_a_period_are_refused(quick):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30).repeat(2), "y": walk(60)})
    with pytest.raises(DataError, match=r"two different rows for 2024-01-01.*sequence"):
        quick(frame, "y", time="day")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"horizon": 40}, "needs 43"),
        ({"split": "random"}, "its own future"),
        ({"threshold": 0.5}, "does not apply"),
        ({"known": "y"}, "another role"),
        ({"known": "x", "horizon": None}, "needs .*horizon"),
        ({"metric": "mase", "horizon": None, "model": "auto"}, "need .*horizon"),
        ({"model": "cnn"}, "theta"),
        ({"model": "trees", "set": {"depth": 3}}, "num_leaves"),
    ],
)
def test_options_that_cannot_be_met_are_refused(quick, options, words):
    with pytest.raises((DataError, OptionError), match=words):
        quick(pd.DataFrame({"y": walk(40), "x": walk(40, 1)}), "y", **options)


@pytest.mark.parametrize(("starts", "series"), [((0, 40), 1), ((0, 0), 2)])
def test_files_are_series_unless_they_follow_each_other(quick, tmp_path, starts, series):
    for k, start in enumerate(starts):
        part = pd.DataFrame({"t": range(start, start + 40), "y": walk(40, k)})
        part.to_csv(tmp_path / f"{'ab'[k]}.csv", index=False)
    found = quick(tmp_path, "y", time="t").forecast(tmp_path)
    assert found.t.tolist() == [starts[1] + 40 + step for step in range(3)] * series


@pytest.mark.parametrize(
    ("frequency", "columns"),
    [
        ("W-MON", {"date": "%Y%m%d"}),
        ("W-MON", {"Period": "%G-W%V"}),
        ("W-MON", {"Period": "%G%V"}),
        ("W-MON", {"year": "%G", "week": "%V"}),
        ("MS", {"Month": "%b-%y"}),
        ("MS", {"Period": "%Y.%m"}),
        ("MS", {"when": "%d/%m/%Y"}),
        ("MS", {"when": "%m/%d/%Y"}),
        ("MS", {"Year": "%Y", "Month": "%B"}),
        ("QS", {"when": "Q%q %Y"}),
        ("QS", {"year": "%Y", "quarter": "%q"}),
        ("h", {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}),
        ("YS", {"YEAR": "%Y"}),
    ],
)
def test_the_time_is_found_in_a_file_that_has_the_newest_first(quick, frequency, columns, tmp_path):
    times = pd.date_range("2015-06-01", periods=42, freq=frequency)
    spelt = {
        name: [time.strftime(form.replace("%q", str(time.quarter))) for time in times[:40]]
        for name, form in columns.items()
    }
    pd.DataFrame(spelt | {"y": walk(40)})[::-1].to_csv(path := tmp_path / "h.csv", index=False)
    found = quick(path, "y", horizon=2, model="naive").forecast(path)
    expected = times.year if frequency == "YS" else times
    assert found[next(iter(columns))].tolist() == expected[40:].tolist()
    assert found.prediction.tolist() == pytest.approx([walk(40)[-1]] * 2)


def test_a_month_that_only_goes_round_is_no_time_and_periods_as_columns_are_refused(quick):
    frame = pd.DataFrame({"month": np.arange(40) % 12 + 1, "y": walk(40)})
    assert "month" not in quick(frame, "y", horizon=2, model="naive").forecast(frame)
    months = pd.date_range("2019-01-01", periods=12, freq="MS").strftime("%b-%y")
    with pytest.raises(DataError, match="a column for each period"):
        quick(pd.DataFrame(np.ones((3, 12)), columns=months), "Dec-19", horizon=2)


def test_plans_count_for_their_own_days_and_are_checked(quick, caplog):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=104), "cut": rng.random(104)})
    history, plans = frame.assign(y=10 + 50 * frame.cut)[:100], frame[100:]
    model = quick(history, "y", horizon=4, known="cut", model="linear")
    at_noon = model.forecast(history, plans.assign(day=plans.day + pd.Timedelta(hours=13)))
    pd.testing.assert_frame_equal(at_noon, model.forecast(history, plans))
    with pytest.raises(DataError, match="no row for 2024-04-10"):
        model.forecast(history, plans.assign(day=plans.day + pd.DateOffset(years=1)))
    assert "far outside" not in caplog.text
    model.forecast(history, plans.assign(cut=100 * plans.cut))
    assert "'cut' is planned at" in caplog.text
