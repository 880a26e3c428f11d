"""Tables that are too large to hold. Here "too large" is 2,000 cells."""

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DataError
from wingspan.workflow.chunked import growing, summing

pytestmark = pytest.mark.usefixtures("little_memory")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        ("logistic", "bought", {"set": {"alpha": 1.0, "tol": 1e-14}}),
        ("logistic", "size", {"set": {"alpha": 1.0, "tol": 1e-14}, "weight": "stock"}),
        ("least-squares", "spend", {"set": {"alpha": 0}}),
        ("least-squares", "spend", {"set": {"alpha": 30.0}, "weight": "stock"}),
        ("gaussian", "size", {"set": {"shrinkage": 0.1}}),
        ("gaussian", "bought", {"set": {"shrinkage": 0.1, "covariance": "per-class"}}),
    ],
)
def test_chunks_reach_the_optimum_of_a_fit_in_memory(model, target, options, suffix, parts):
    frame, folder = parts(suffix)
    drop = [name for name in ("bought", "spend", "size") if name != target]
    chunked, whole = (
        wingspan.fit(data, target, model=model, drop=drop, **options) for data in (folder, frame)
    )
    assert chunked.summary["rows"] == len(frame) > 2 * chunked.summary["sample"]["rows"]
    predict = "predict" if target == "spend" else "predict_proba"
    got, expected = (getattr(each, predict)(frame) for each in (chunked, whole))
    np.testing.assert_allclose(got, expected, atol=1e-6, rtol=0)
    assert chunked.summary["interval"][1] < chunked.summary["baseline"]


def test_default_settings_are_within_1e_6_of_the_optimum(parts):
    frame, folder = parts("parquet")
    options = {"model": "logistic", "drop": ["spend", "size"], "set": {"alpha": 1e-6}}
    scores = (wingspan.fit(d, "bought", **options).evaluate(frame) for d in (folder, frame))
    chunked, whole = (each["metrics"]["log_loss"]["value"] for each in scores)
    assert chunked == pytest.approx(whole, rel=1e-6)


def test_a_class_and_a_level_that_come_only_at_the_end_are_learned(parts):
    frame, folder = parts("csv")
    late = frame[:4].assign(city="Oslo", bought="maybe")
    late.to_csv(folder / "z.csv", index=False)
    model = wingspan.fit(folder, "bought", model="logistic", drop=["spend", "size"])
    assert model.classes.tolist() == ["maybe", "no", "yes"]
    assert (model.predict_proba(late)[:, 0] > 10 * model.predict_proba(frame[:4])[:, 0]).all()


@pytest.mark.parametrize("role", ["group", "time", None])
def test_no_row_outside_the_sample_breaks_the_split_rule(role, tmp_path, monkeypatch):
    """The target is the row's number, so that the sums show which rows they took."""
    rng, rows = np.random.default_rng(0), np.arange(4000)
    key = rows // 10 if role == "time" else rng.integers(0, 400 if role else 2000, 4000)
    frame = pd.DataFrame(rng.normal(size=(2000, 2))[key], columns=["a", "b"])
    frame = frame.assign(key=1000 + key, y=rows + 0.5)
    frame.to_parquet(tmp_path / "big.parquet", row_group_size=500)
    trained, validated, apply, run = set(), set(), summing._apply, summing.Summing.run

    def spy(statistic, transformers, fit, unit, block):
        trained.update(key[block.y[block.trains[0], 0].astype(int)])
        return apply(statistic, transformers, fit, unit, block)

    def note(self, job):
        runner = self._scheduler.runner
        validated.update(key[runner.problem.y[runner.folds[0][1], 0].astype(int)])
        return run(self, job)

    monkeypatch.setattr(summing, "_apply", spy)
    monkeypatch.setattr(summing.Summing, "run", note)
    roles = {role or "drop": "key"}
    wingspan.fit(tmp_path / "big.parquet", "y", model="least-squares", **roles)
    assert min(len(trained), 10 * len(validated)) > 200
    assert not trained & validated
    assert role != "time" or max(trained) < min(validated)


def test_auto_sums_its_linear_model_and_reports_the_sample(parts, tmp_path):
    frame, folder = parts("parquet")
    options = {"drop": ["spend", "size"], "simplest": True, "jobs": 1}
    model = wingspan.fit(folder, "bought", output=tmp_path / "m.wing", **options)
    assert (model.summary["model"], model.summary["rows"]) == ("logistic", len(frame))
    assert f"of {len(frame):,} rows" in (tmp_path / "m.html").read_text()
    assert model.evaluate(folder)["rows"] == len(frame)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="city"), r"z\.csv lacks the column 'city'"),
        (lambda frame: frame.assign(price=[1.5, "oops"]), r"z\.csv.*row 3.*'oops'"),
    ],
)
def test_a_fault_in_one_file_is_named(change, message, parts):
    frame, folder = parts("csv")
    change(frame[:2]).to_csv(folder / "z.csv", index=False)
    with pytest.raises(DataError, match=message):
        wingspan.fit(folder, "bought", model="logistic", drop=["spend", "size"])


def test_a_partition_is_a_column(parts, tmp_path):
    frame, _ = parts("csv")
    frame = frame[::27].dropna()
    frame.to_parquet(tmp_path / "hive", partition_cols=["bought"], index=False)
    options = {"model": "logistic", "drop": ["spend", "size"], "set": {"alpha": 1.0}}
    got, expected = (wingspan.fit(d, "bought", **options) for d in (tmp_path / "hive", frame))
    np.testing.assert_allclose(got.predict_proba(frame), expected.predict_proba(frame), atol=1e-3)


def test_parts_keep_their_order_and_their_names(shop, tmp_path):
    shop.loc[104, "bought"] = ""
    for i in range(12):
        shop[10 * i : 10 * i + 10].to_csv(tmp_path / f"part-{i}.csv", index=False)
    (tmp_path / "m.wing.resume").mkdir()
    shop.to_csv(tmp_path / "m.wing.resume" / "stray.csv")
    model = wingspan.fit(tmp_path, "bought", budget=1e-3)
    assert (model.summary["kind"], model.summary["rows"]) == ("table", 119)
    np.testing.assert_allclose(model.predict_proba(tmp_path), model.predict_proba(shop))
    for result in (model.summary, model.evaluate(tmp_path)):
        assert "part-10.csv, row 6" in result["findings"][0]["message"]


def checkerboard(folder, rows=30_000):
    """A pattern that is too fine to be learned from a sample of a few hundred rows."""
    x = np.random.default_rng(0).random((rows + 2000, 2))
    height = np.sin(9 * x[:, 0]) * np.sin(9 * x[:, 1])
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "height": height, "twice": 2 * height})
    frame["level"] = np.array(["low", "mid", "high"])[np.digitize(height, [-0.2, 0.2])]
    frame[:rows].to_parquet(folder / "board.parquet", row_group_size=7000)
    return folder / "board.parquet", frame[rows:]


@pytest.mark.parametrize("target", [["level"], ["height", "twice"]])
def test_trees_learn_from_all_rows(target, tmp_path, monkeypatch):
    path, new = checkerboard(tmp_path)
    drop = [name for name in ("level", "height", "twice") if name not in target]
    options = {"model": "trees", "drop": drop, "set": {"n_estimators": 60}}
    whole = wingspan.fit(path, target, **options)
    assert whole.summary["rows"] > 28_500
    monkeypatch.setattr(growing, "memory_limit", lambda: 1)
    sampled, metric = wingspan.fit(path, target, **options), whole.summary["metric"]
    loss, before = (each.evaluate(new)["metrics"][metric]["value"] for each in (whole, sampled))
    assert loss < 0.6 * before
    assert whole.summary["score"] == pytest.approx(loss, rel=0.5)


def test_trees_take_as_many_rows_as_memory_holds(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(growing, "memory_limit", lambda: 1_000_000)
    path, _ = checkerboard(tmp_path)
    model = wingspan.fit(
        path, "height", model="trees", drop=["level", "twice"], set={"n_estimators": 9}
    )
    assert 5000 < model.summary["rows"] < 10_000
    assert f"Memory let trees learn from only {model.summary['rows']:,}" in caplog.text
