"""Predictions are refused for broken inputs, and for no honest ones."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DriftError, OptionError


def customers(rows=400, seed=0, first=0):
    rng, number = np.random.default_rng(seed), first + np.arange(rows)
    frame = pd.DataFrame(
        {
            "tenure": rng.integers(0, 73, rows),
            "balance": rng.lognormal(6, 1.5, rows) * (rng.random(rows) < 0.3),
            "age": rng.normal(45, 12, rows),
            "noise": rng.normal(10, 1, rows),
            "plan": rng.choice(["basic", "plus"], rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(number, "D"),
            "odometer": 5000 + 10.3 * number + rng.normal(0, 20, rows),
        }
    )
    signal = frame.tenure / 10 + frame.balance / 900 + frame.age / 12 + (frame.plan == "plus")
    return frame.assign(y=signal + rng.normal(0, 0.3, rows))


@pytest.fixture(scope="module")
def model():
    return wingspan.fit(customers(), "y", model="least-squares")


@pytest.fixture
def new():
    return customers(seed=1, first=400)


def test_dates_and_trends_that_move_on_are_no_drift(model):
    for later in (customers(seed=1, first=400), customers(40, seed=2, first=2000)):
        assert model.check(later) == {"rows": len(later), "findings": []}
        assert model.infer(later.assign(balance=later.balance.clip(0, 9000))).warnings == []


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("tenure", lambda x: x * 30.4, r"about (29|3\d) times larger.*months to days"),
        ("balance", lambda x: x * 100, r"about (\d\d|1\d\d) times larger"),
        ("age", lambda x: x / 1000, r"times smaller"),
        ("age", lambda x: -x - 100, r"far"),
    ],
)
def test_a_changed_unit_is_refused(model, new, column, change, words):
    broken = new.assign(**{column: change(new[column])})
    for method in (model.predict, model.infer, model.predict_interval):
        with pytest.raises(DriftError, match=f"'{column}' .*{words}.*--allow-drift"):
            method(broken)
    allowed = model.infer(broken, allow_drift=True)
    assert len(allowed.value) == len(new)
    assert column in allowed.warnings[0]
    assert model.evaluate(broken)["findings"][0]["code"] == "drift"


def test_a_segment_of_the_training_range_is_not_refused(model):
    many = customers(4000, seed=1)
    for part in (many[many.tenure < 4], many[many.balance.between(3000, 9000)]):
        assert len(model.predict(part)) == len(part)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f.assign(noise=f.noise * 50), "'noise' is about 50 times larger"),
        (lambda f: f.assign(age=f.age + 15), "'age' has shifted"),
        (lambda f: f.assign(age=np.nan), "'age' is blank in 100%"),
        (lambda f: f.assign(plan="plus"), "'plan' has shifted"),
        (
            lambda f: f.assign(age=f.age.mask(f.index == 7, 999)),
            "in 1 row, first at the data, row 8",
        ),
        (lambda f: {**f.iloc[0], "age": 999}, "'age' lies far outside"),
    ],
)
def test_lesser_faults_warn(model, new, change, words):
    [warning] = model.infer(change(new)).warnings
    assert words in warning


def test_a_fault_late_in_a_long_file_leaves_no_output(model, tmp_path, monkeypatch):
    monkeypatch.setattr("wingspan.data.table.schema._MOST_CELLS", 12_000)
    frame = customers(6000, seed=1)
    frame.loc[2000:, "tenure"] *= 30
    with pytest.raises(DriftError, match="tenure"):
        model.write_predictions(frame, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_the_commands(model, new, cli, write):
    model.save("m.wing")
    honest = write(new.drop(columns="y"), "honest.csv")
    broken = write(new.assign(noise=new.noise + 2, tenure=new.tenure * 30), "broken.csv")
    status, shown, messages = cli(f"predict m.wing {broken}")
    assert (status, shown) == (2, "")
    assert "'tenure'" in messages
    status, shown, _ = cli(f"predict m.wing {broken} --allow-drift")
    assert (status, shown.count("\n")) == (0, 401)
    assert cli(f"check m.wing {honest}")[:2] == (0, "No drift was found in 400 rows.\n")
    status, shown, _ = cli(f"check m.wing {broken} --json")
    found = [(each["code"], each["columns"]) for each in json.loads(shown)["findings"]]
    assert (status, found) == (1, [("drift", ["tenure"]), ("drift", ["noise"])])


def test_a_stream_marks_its_lines_and_goes_on():
    rng, state = np.random.default_rng(0), np.tile(np.repeat([0, 1], 40), 8)
    values = rng.normal(0, np.where(state, 1, 0.5), (2, 640)).T + np.array([1, 0])
    frame = pd.DataFrame(values, columns=["up", "side"]).assign(state=state)
    model = wingspan.fit(frame, "state", model="statistics", window=12)
    live = model.stream()
    answers = [live.step(sample) for sample in np.vstack([values, 9.81 * values, values])]
    assert not any("drift" in answer for answer in answers[:640] + answers[-500:])
    assert all(answer["drift"] for answer in answers[780:1280])
    for factors, is_drift in [([1e-5, 1], False), ([1, 1e-5], False), ([1e-5, 1e-5], True)]:
        live = model.stream()
        assert ("drift" in [live.step(each) for each in values[:200] * factors][-1]) == is_drift
    with pytest.raises(DriftError, match="from g to m/s²"):
        model.predict(frame[["up", "side"]] * 9.81)


def test_the_profile_holds_no_value_of_a_row(tmp_path):
    frame = customers(60)
    frame.loc[0, "age"] = 987654.321
    wingspan.fit(frame, "y", model="least-squares").save(tmp_path / "m.wing")
    with zipfile.ZipFile(tmp_path / "m.wing") as archive:
        inputs = json.loads(archive.read("manifest.json"))["profile"]["inputs"]
    for each in (each for each in inputs if each["name"] in ("age", "noise", "odometer")):
        figures = np.array([*each["cuts"], *each["range"], *each["sizes"]])
        assert not np.isin(figures, frame[each["name"]]).any()
        assert figures.max() < 1.2 * np.sort(frame[each["name"]])[-3]


def test_an_older_model_has_nothing_to_check_against(new):
    older = wingspan.load(min((Path(__file__).parent / "saved").glob("*.wing")))
    with pytest.raises(OptionError, match="Refit"):
        older.check(new)


def test_a_sentinel_date_is_an_odd_row(make_shop):
    table = make_shop(100).assign(flag=np.arange(100) % 3 == 0)
    model, row = wingspan.fit(table, "spend", model="least-squares", jobs=1), table[:1]
    assert not model.infer(row.assign(day="2040-01-01")).warnings
    [warning] = model.infer(row.assign(day="9999-12-31")).warnings
    assert "'day' lies far outside its training range of about 2020 to 2022" in warning
    assert model.infer(row.assign(flag=1)).value == model.infer(row.assign(flag=True)).value
