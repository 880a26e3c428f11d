"""A model of store sales, used in every way. Its answers are checked against the simulation."""

import io
import json
import zipfile

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DataError, OptionError

ENDS = ["prediction", "low", "high"]


def plans(later):
    return later[["store", "date", "promo"]]


def test_each_step_is_dated_and_near_the_true_mean(sales, sales_model):
    history, later = sales
    found = sales_model.forecast(history, plans(later))
    assert list(found.columns) == ["store", "date", "step", *ENDS]
    assert found.store.tolist() == later.store.tolist()
    assert found.date.tolist() == later.date.tolist()
    assert found.step.tolist() == list(range(1, 8)) * 4
    assert np.abs(found.prediction.to_numpy() / later["mean"].to_numpy() - 1).mean() < 0.04
    widths = (found.high - found.low).to_numpy().reshape(4, 7)
    assert (np.diff(widths) > 0).all()
    assert 0.85 < sales_model.summary["interval_coverage"]["value"] < 0.95


def test_columns_get_their_uses(sales_model):
    uses = sales_model.inspect()["inputs"]
    assert uses["(forecast)"] == "7 days ahead, from the last 252, with a season of 7"
    assert uses["promo"] == "number, known ahead"
    assert uses["visitors"] == "number, known up to now"
    assert uses["region"] == "category (2 levels), constant in each series"


def test_a_planned_promotion_lifts_its_own_day(sales, sales_model):
    history, quiet = sales[0], plans(sales[1]).assign(promo=0)
    busy = quiet.assign(promo=(quiet.date == quiet.date.iloc[3]).astype(int))
    without, with_one = (sales_model.forecast(history, each).prediction for each in (quiet, busy))
    lift = (with_one / without).to_numpy().reshape(4, 7)
    assert lift[:, 3] == pytest.approx(1.5, abs=0.1)
    assert np.delete(lift, 3, axis=1) == pytest.approx(1, abs=0.04)


def test_only_known_columns_are_read_from_the_future(sales, sales_model):
    history, later = sales
    expected = sales_model.forecast(history, plans(later))
    spoiled = later.assign(units=1e6, visitors=-5, region="s")
    pd.testing.assert_frame_equal(sales_model.forecast(history, spoiled), expected)
    appended = pd.concat([history, spoiled.assign(units=np.nan)]).drop(columns="mean")
    pd.testing.assert_frame_equal(sales_model.forecast(appended), expected)


def test_a_prediction_does_not_depend_on_later_rows(sales, sales_model):
    one = sales[0][sales[0].store == "s1"].reset_index(drop=True)[-60:]
    changed = one.copy()
    changed.iloc[40:, [one.columns.get_loc(name) for name in ("units", "visitors")]] = 7
    changed.iloc[40:, one.columns.get_loc("region")] = "n"
    changed.iloc[47:, one.columns.get_loc("promo")] = 1
    before, after = sales_model.predict(one), sales_model.predict(changed)
    np.testing.assert_allclose(after[:40], before[:40], rtol=1e-9)
    assert np.abs(after[41:] - before[41:]).min() > 0
    last_step = sales_model.forecast(one[:40], plans(one[40:47])).prediction.iloc[-1]
    assert before[39] == pytest.approx(last_step, rel=1e-9)


def test_the_backtests_cannot_beat_the_noise(sales, sales_model):
    """`visitors` is three times the target, so any leak of it would show as a smaller error."""
    noise = np.sqrt(2 / np.pi * sales[0].units).mean()
    mae = sales_model.summary["metrics"]["mae"]
    assert 0.92 * noise < mae["value"] < 1.15 * noise < mae["seasonal_naive"] / 2
    names = {entry["model"] for entry in sales_model.summary["leaderboard"]}
    assert names == {
        "ensemble",
        "naive",
        "seasonal-naive",
        "ets",
        "theta",
        "linear",
        "trees",
        "mlp",
    }


def test_test_data_that_carries_on_is_scored_as_a_competition_would(sales, sales_model):
    history, later = sales
    found = sales_model.forecast(history, plans(later))
    errors = found[ENDS].to_numpy() - later[["units"]].to_numpy()
    sizes, by_store = np.abs(errors[:, 0]), history.groupby("store").units
    divisors = by_store.apply(lambda units: units.diff(7).abs().mean()).to_numpy()
    levels = np.array([0.5, 0.05, 0.95])
    expected = {
        "mase": (sizes.reshape(4, 7).mean(axis=1) / divisors).mean(),
        "wape": sizes.sum() / later.units.sum(),
        "pinball": np.maximum(-levels * errors, (1 - levels) * errors).mean(),
    }
    metrics = sales_model.summary["test"]["metrics"]
    assert {name: metrics[name]["value"] for name in expected} == pytest.approx(expected)
    last_week = by_store.tail(7).to_numpy()
    assert metrics["mae"]["baseline"] == pytest.approx(np.abs(last_week - later.units).mean())


def test_evaluate_scores_what_predict_gives(sales, sales_model, tmp_path):
    recent = sales[0].groupby("store").tail(40)
    ahead = recent.groupby("store").units.shift(-7)
    errors = sales_model.predict(recent) - ahead
    scores = wingspan.report.evaluate(sales_model, recent, by="region", to=tmp_path / "test.html")
    assert scores["metrics"]["mae"]["value"] == pytest.approx(errors.abs().mean())
    assert scores["metrics"]["mae"]["baseline"] == pytest.approx(
        (recent.units - ahead).abs().mean()
    )
    by_region = {each["value"]: each["metrics"]["mae"]["value"] for each in scores["segments"]}
    assert by_region == pytest.approx(errors.abs().groupby(recent.region).mean().to_dict())
    assert [each["step"] for each in scores["all_steps"]["steps"]] == list(range(1, 8))
    assert "Over all steps" in (tmp_path / "test.html").read_text()


def test_an_explanation_credits_the_promotion(sales, sales_model):
    one = sales[0][sales[0].store == "s3"].reset_index(drop=True)
    promoted = one.index[(one.promo.shift(-7) == 1) & (one.index > 200)][:2]
    found = sales_model.explain(one, rows=promoted)
    effects = found.filter(like="effect_")
    np.testing.assert_allclose(found.value, sales_model.predict(one)[promoted])
    np.testing.assert_allclose(found.base + effects.sum(axis=1), found.value)
    assert (found.effect_promo / found.value).between(0.18, 0.35).all()  # 1 - 1.125 / 1.5.


def test_the_export_is_the_same_function(sales, sales_model, tmp_path):
    history, later = (each[each.store == "s2"] for each in sales)
    sales_model.export(tmp_path / "sales.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sales.onnx")

    def feed(frame):
        numbers = {name: frame[name].to_numpy(float) for name in ("units", "promo", "visitors")}
        seconds = frame.date.to_numpy("M8[s]").astype(float)
        return numbers | {"date": seconds, "region": frame.region.to_numpy(object)}

    [predicted] = session.run(["prediction"], feed(history[-30:]))
    np.testing.assert_allclose(predicted, sales_model.predict(history[-30:]), rtol=1e-9)
    whole = feed(pd.concat([history, later.assign(units=np.nan, visitors=np.nan)]))
    steps = session.run([f"{name}_steps" for name in ENDS], whole | {"origins": np.array([-8, -7])})
    expected = sales_model.forecast(history, plans(later))[ENDS].to_numpy()
    np.testing.assert_allclose(np.vstack(steps).T, expected, rtol=1e-9)


def test_the_file_holds_no_history_and_no_series_name(sales, sales_file):
    with zipfile.ZipFile(sales_file) as archive:
        assert sorted(archive.namelist()) == ["manifest.json", "model.onnx"]
        manifest, graph = archive.read("manifest.json"), archive.read("model.onnx")
    assert b'"s1"' not in manifest
    for dtype in (np.float32, np.float64):
        assert sales[0].units.to_numpy(dtype)[-3:].tobytes() not in graph


def test_the_report_speaks_of_series_and_days(sales_file):
    page = sales_file.with_suffix(".html").read_text()
    for words in ("4 series", "7 days ahead", "Forecasts over history", "Error at each step"):
        assert words in page
    assert "The worst series" in page
    assert "recording" not in page


def test_the_commands(sales, sales_file, sales_model, cli):
    history, later = sales
    named = [each.assign(store=each.store.replace("s0", "=s0")) for each in (history, plans(later))]
    for frame, path in zip(named, ["sales.csv", "plans.csv"], strict=True):
        frame.to_csv(path, index=False)
    status, printed, _ = cli(f"forecast {sales_file} sales.csv --future plans.csv")
    found = pd.read_csv(io.StringIO(printed))
    assert (status, found.store[0], found.date[0]) == (0, "'=s0", "2023-09-12")
    np.testing.assert_allclose(found[ENDS], sales_model.forecast(history, plans(later))[ENDS])
    status, printed, _ = cli(f"inspect {sales_file}")
    assert "seasonal naive" in printed
    assert "90% intervals held" in printed
    assert json.loads(cli(f"inspect {sales_file} --json")[1])["horizon"] == 7

    status, _, said = cli(f"forecast {sales_file} sales.csv")
    assert (status, "'promo'" in said, "--future" in said) == (2, True, True)
    history.assign(units=np.nan).to_csv("blank.csv", index=False)
    for command in ("predict", "stream", "forecast"):
        status, printed, said = cli(f"{command} {sales_file} blank.csv")
        assert (status, printed, "has no value of 'units'" in said) == (2, "", True)


def test_what_cannot_be_done_is_refused(sales, sales_model, tmp_path):
    history, later = sales
    with pytest.raises(DataError, match="no row for 2023-09-18 in the series 's3'"):
        sales_model.forecast(history, plans(later)[:-1])
    with pytest.raises(DataError, match="a row every week"):
        sales_model.forecast(history[history.date.dt.day_of_week == 0], plans(later))
    with pytest.raises(OptionError, match="streaming step"):
        sales_model.export_streaming(tmp_path / "step.onnx")
    table = wingspan.fit(history, "units", model="least-squares", budget=1, jobs=1)
    with pytest.raises(OptionError, match="horizon"):
        table.forecast(history)
