"""The learners and the search, on series whose best forecast is known."""

import os
import signal
import time

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.forecasting.learner import LocalMethod
from wingspan.forecasting.linear import LinearForecaster
from wingspan.forecasting.trees import TreeForecaster
from wingspan.model.wording import verdict


def long_form(values):
    count, length = values.shape
    columns = {"id": np.arange(count).repeat(length), "t": np.tile(np.arange(length), count)}
    return pd.DataFrame(columns | {"y": values.ravel()})


def led(count=700):
    """`y` repeats `lead` three periods later."""
    rng = np.random.default_rng(0)
    lead = rng.normal(size=count + 3)
    return pd.DataFrame({"lead": lead[3:], "y": lead[:-3] + 0.1 * rng.normal(size=count)})


def test_theta_and_ets_follow_their_formulas(quick):
    rng = np.random.default_rng(0)
    line = 100 + 2 * np.arange(100) + rng.normal(0, 0.05, 100)
    steps = np.arange(1, 4)
    assert quick(line).forecast(line).prediction.to_numpy() == pytest.approx(
        298 + 2 * steps, abs=0.2
    )
    theta = quick(line, model="theta").forecast(line).prediction.to_numpy()
    assert theta == pytest.approx(line[-1] + steps, abs=0.05)  # Half of the slope.

    level = rng.normal(0, 0.36, 128).cumsum() + rng.normal(0, 1, 128)  # Its best alpha is 0.3.
    smoothed = pd.Series(level).ewm(alpha=0.3, adjust=False).mean().iloc[-1]
    assert quick(level).forecast(level).prediction[0] == pytest.approx(smoothed, abs=0.25)


def test_a_season_multiplies_a_growing_series(quick):
    months = np.arange(108)
    values = (100 + 3 * months) * (1 + 0.3 * np.sin(2 * np.pi * months / 12))
    series = pd.Series(values, pd.period_range("2010-01", periods=108, freq="M"))[:96]
    found = quick(series, horizon=12).forecast(series)
    assert found.prediction.to_numpy() == pytest.approx(values[96:], rel=0.02)


def test_nothing_beats_same_as_now_on_a_random_walk(quick):
    prices = 100 + np.random.default_rng(0).normal(size=600).cumsum()
    model = quick(prices, horizon=5, model="auto")
    assert verdict(model.summary).startswith('Nothing beats "same as now"')
    assert [each["code"] for each in model.summary["findings"]] == ["no-signal"]
    found = model.forecast(prices)
    assert found.prediction.tolist() == pytest.approx([prices[-1]] * 5)
    assert (found.high - found.low).to_numpy() == pytest.approx(3.29 * np.sqrt(found.step), rel=0.2)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_values_of_series_of_every_size(quick, coverage):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(400, 46)).cumsum(axis=1) * np.geomspace(0.01, 100, 400)[:, None]
    history, later = long_form(values[:, :40]), values[:, 40:].ravel()
    model = quick(history, "y", time="t", sequence="id", horizon=6, coverage=coverage)
    found = model.forecast(history)
    assert np.mean((found.low <= later) & (later <= found.high)) == pytest.approx(
        coverage, abs=0.035
    )


@pytest.mark.parametrize("model", ["linear", "trees", "mlp"])
def test_a_leading_column_helps_only_as_far_as_it_leads(quick, model):
    fitted = quick(led(), "y", horizon=4, model=model, metric="mae")
    errors = [each["score"] for each in fitted.summary["steps"]]
    assert max(errors[:3]) < 0.6
    assert errors[3] > 0.7  # Nothing can beat the 0.8 of a constant.


def test_a_temporal_network_forecasts_every_step(quick):
    pytest.importorskip("torch")
    frame = led()
    model = quick(frame, "y", horizon=2, model="tcn", window=8, set={"epochs": 8})
    assert model.summary["metrics"]["mae"]["value"] < 0.4
    expected = frame.lead.to_numpy()[-3:-1]
    assert model.forecast(frame).prediction.to_numpy() == pytest.approx(expected, abs=0.7)


def test_rare_counts_get_their_mean_and_are_never_negative(quick):
    history = long_form(np.random.default_rng(0).poisson(0.3, (30, 120)))
    model = quick(history, "y", time="t", sequence="id", model="linear")
    found = model.forecast(history)
    assert model.summary["metric"] == "rmse"
    assert found.prediction.mean() == pytest.approx(0.3, abs=0.06)
    assert found.low.min() == 0


@pytest.mark.parametrize("model", ["ets", "linear"])
def test_a_quantile_is_forecast_if_it_is_asked_for(quick, model):
    history = long_form(np.random.default_rng(0).normal(20, 2, (20, 100)))
    fitted = quick(history, "y", time="t", sequence="id", model=model, metric="pinball:0.9")
    assert fitted.forecast(history).prediction.mean() == pytest.approx(22.56, abs=0.4)


def test_no_fold_learns_from_what_it_is_scored_on(quick, monkeypatch):
    """The series end at different dates, and each value is its own date."""
    parts = [pd.DataFrame({"id": k, "t": range(200 - 3 * k)}) for k in range(4)]
    frame, seen, fit = pd.concat(parts).assign(y=lambda f: f.t), [], LinearForecaster.fit

    def watched(self, lesson, sitting):
        if sitting.check:
            taught = lesson.cases.truth[lesson.weights > 0]
            seen.append(np.nanmin(sitting.check.cases.truth) - taught.max())
        return fit(self, lesson, sitting)

    monkeypatch.setattr(LinearForecaster, "fit", watched)
    quick(frame, "y", time="t", sequence="id", horizon=5, model="linear")
    assert seen == [1, 1, 1]


def test_an_interrupt_keeps_what_is_finished_and_resume_goes_on(quick, monkeypatch, tmp_path):
    grow, stopped = TreeForecaster.fit, []

    def interrupted(self, lesson, sitting):
        stopped.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.3)
        return grow(self, lesson, sitting)

    options = {"model": "auto", "output": tmp_path / "m.wing", "report": False, "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(TreeForecaster, "fit", interrupted)
        first = quick(led(200), "y", **options).summary
    assert first["interrupted"]
    assert {each["model"] for each in first["leaderboard"]} == {
        "ensemble",
        "naive",
        "ets",
        "theta",
        "linear",
    }
    assert wingspan.load(options["output"]).summary["score"] == first["score"]

    for finished in (LinearForecaster, LocalMethod):
        monkeypatch.setattr(finished, "fit", None)
    second = quick(led(200), "y", **options).summary
    assert (len(second["leaderboard"]), second["failures"], second["interrupted"]) == (7, {}, False)
    assert [path.name for path in tmp_path.iterdir()] == ["m.wing"]
