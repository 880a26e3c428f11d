"""`--split auto` leaves the random split where it would flatter, and only there."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import wingspan
from wingspan.evaluation.splits import make_folds
from wingspan.workflow.chunked import summing
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare
from wingspan.workflow.splitting import describe_split


def problem(data, target="y", **options):
    return prepare(data, Options.from_keywords({"target": target, **options}))


def chosen(data, target="y", **options):
    split = describe_split(problem(data, target, **options))
    return split["by"], split["columns"]


def plain(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    return frame.assign(y=frame.a - frame.b + rng.normal(size=rows))


def dates(days):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")


def drifting(rows=500):
    frame = plain(rows)
    return frame.assign(y=frame.y + 4 * np.linspace(0, 1, rows) * frame.c)


def visits(people=80, each=6, seed=0):
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(people), each)
    frame = plain(people, seed).iloc[who].reset_index(drop=True)
    return (frame + rng.normal(0, 0.2, frame.shape)).assign(patient=who + 1000 * seed)


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def test_each_kind_of_dependence_gets_its_split():
    dated = shuffled(drifting().assign(day=dates(np.arange(500) // 2)))
    assert chosen(dated) == chosen(dated, drop="day") == ("time", ["day"])
    assert chosen(dated.assign(y=dated.y > 0)) == ("time", ["day"])
    assert chosen(drifting()) == chosen(drifting().assign(sale=range(500))) == ("order", [])
    assert chosen(visits()) == chosen(shuffled(visits())) == ("group", ["patient"])
    assert chosen(dated, split="random") == ("random", [])
    assert chosen(visits().assign(ward=np.arange(480) % 9), group="ward") == ("group", ["ward"])


def test_the_chosen_split_binds_the_folds_and_blanks_are_allowed():
    frame = shuffled(drifting().assign(day=dates(np.arange(500) // 2)))
    frame.loc[::25, "day"] = pd.NaT
    for train, valid in make_folds(problem(frame).dependence, None, 5, 0):
        assert frame.day[valid].notna().all()
        assert frame.day[train].max() < frame.day[valid].min()
    frame = shuffled(visits())
    for train, valid in make_folds(problem(frame).dependence, None, 5, 0):
        assert not set(frame.patient[train]) & set(frame.patient[valid])


def test_independent_rows_stay_random_beside_decoys():
    left = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        decoys = {"day": dates(np.arange(300)), "customer_id": rng.integers(0, 80, 300)}
        left += chosen(plain(300, seed).assign(**decoys))[0] != "random"
    assert left <= 1


def test_sorting_categories_and_durations_are_no_reason_to_leave_it():
    frame, rng = plain(), np.random.default_rng(1)
    towns = rng.integers(0, 30, 500)
    by_town = frame.assign(town=[f"t{k}" for k in towns], y=frame.y + rng.normal(0, 2, 30)[towns])
    for table in [
        frame.sort_values("y"),
        frame.assign(y=frame.y > 0).sort_values("y"),
        frame.assign(y=frame.y + frame.a**2).sort_values("a"),
        frame.assign(y=frame.y + frame.a**2).sort_values("a").rename(columns={"a": "剂量"}),
        by_town,
        by_town.sort_values("town"),
        frame.assign(wait_time=10 + frame.a, a=0, y=frame.y + frame.a**2),
    ]:
        assert chosen(table) == ("random", [])


def test_users_crossed_with_items_stay_random():
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.sort(rng.choice(60 * 50, 1200, replace=False)), 50)
    rating = rng.normal(size=60)[user] + rng.normal(size=50)[item] + rng.normal(0, 0.5, 1200)
    frame = pd.DataFrame({"userId": user, "movieId": item, "y": rating})
    assert chosen(frame) == ("random", [])
    assert chosen(frame.rename(columns={"movieId": "x"})) == ("group", ["userId"])


def test_images_are_split_by_their_subject_unless_that_is_their_class(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (40, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(40) % 2, subject=np.arange(40) // 5)
    np.savez(tmp_path / "b.npz", x=x, y=np.arange(40) // 5, subject=np.arange(40) // 5)
    assert chosen(tmp_path / "a.npz", None) == ("group", ["subject"])
    assert chosen(tmp_path / "b.npz", None) == ("random", [])


def test_recordings_of_one_person_stay_together():
    rows = np.arange(1200)
    frame = plain(1200).assign(y=rows // 25 % 2, take=rows // 100, subject=rows // 300)
    assert chosen(frame, sequence="take", window=8) == ("group", ["subject"])
    assert chosen(frame, sequence="take", window=8, split="random") == ("group", [])


def test_both_scores_are_given_and_the_cautious_one_holds(cli, write):
    path, new = write(shuffled(visits())), visits(2000, 1, seed=1)
    command = f"fit {path} --target y --model forest --set n_estimators=30 -o m.wing --no-report"
    claimed = json.loads(cli(f"{command} --split random --json")[1])
    _, shown, messages = cli(command)
    model = wingspan.load("m.wing")
    summary, true = model.summary, root_mean_squared_error(new.y, model.predict(new))
    assert claimed["interval"][1] < true < summary["interval"][1]
    assert summary["random_score"] == pytest.approx(claimed["score"], rel=0.1)
    assert "random_score" not in claimed
    assert "For new values of 'patient', its RMSE is" in shown
    assert "For rows like these" in shown
    assert "--split random" in messages
    assert cli(f"{command} --split time")[0] == 2


def test_the_interval_of_a_time_split_covers_periods_that_differ():
    frame, rng = plain(2000), np.random.default_rng(1)
    noise = np.repeat([1, 1, 1, 1, 1, 3, 1, 3, 1, 2], 200) * rng.normal(size=2000)
    options = {"model": "least-squares", "time": np.arange(2000)}
    low, high = wingspan.fit(frame.assign(y=frame.a + noise), "y", **options).summary["interval"]
    assert low < 1
    assert high > 3
    low, high = wingspan.fit(frame, "y", **options).summary["interval"]
    assert 0.8 < low < 1 < high < 1.25


def test_a_month_is_an_input_only_once_a_time_split_has_seen_it_twice():
    def parts(days, **options):
        schema = problem(plain().assign(day=dates(np.arange(500) * days // 500)), **options).schema
        return next(set(column.parts) for column in schema.columns if column.name == "day")

    assert parts(300, time="day") == {"trend", "day_of_month", "weekday"}
    assert "month" in parts(900, time="day") & parts(300, split="random")


@pytest.mark.parametrize("by", ["order", "time"])
def test_a_large_table_trains_on_no_later_row(by, little_memory, tmp_path, monkeypatch):
    """The target is about the row's number, so that the sums show which rows they took."""
    frame = plain(4000).assign(y=np.arange(4000) + np.tile([0.5, -1.5], 2000))
    if by == "time":
        frame = shuffled(frame.assign(day=dates(np.arange(4000) // 10)))
    (tmp_path / "parts").mkdir()
    for i in range(4):
        part = frame[1000 * i : 1000 * (i + 1)].assign(y=lambda f: f.y + 30 * f.a)
        part.to_parquet(tmp_path / "parts" / f"{i}.parquet", row_group_size=400, index=False)
    latest, apply = [], summing._apply

    def spy(statistic, transformers, fit, unit, block):
        latest.extend(block.y[block.trains[0], 0])
        return apply(statistic, transformers, fit, unit, block)

    monkeypatch.setattr(summing, "_apply", spy)
    summary = wingspan.fit(tmp_path / "parts", "y", model="least-squares").summary
    assert summary["split"]["by"] == by
    assert len(set(latest)) > 3000
    assert max(latest) < 3800  # The last tenth of the rows is held out.


@pytest.mark.parametrize(
    ("file", "target", "expected"),
    [
        ("psid-wages/train.csv.gz", "wage", ("group", ["id"])),
        ("elec2/train.csv.gz", "class", ("time", ["date"])),
        ("wine-quality/winequality-white.csv", "quality", ("random", [])),
        ("ames/ames.csv.gz", "SalePrice", ("random", [])),
    ],
)
def test_real_tables(real_data, file, target, expected):
    assert chosen(real_data / file, target) == expected
