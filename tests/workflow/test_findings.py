"""Each finding is raised where a fault was planted, and on no clean table."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from wingspan import fit
from wingspan.evaluation.splits import make_folds
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare


def problem(data, **options):
    target = None if isinstance(data, tuple) else "y"
    return prepare(data, Options.from_keywords({"target": target, "split": "random", **options}))


def found(data, **options):
    return [(each["code"], each["columns"]) for each in problem(data, **options).findings]


def table(task, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    frame["town"] = rng.choice(list("pqrst"), rows)
    score = frame.a - frame.b + (frame.town == "p") + rng.normal(size=rows)
    return frame.assign(y=(score > 0.5).astype(int) if task == "class" else 40 * np.exp(score / 4))


def dates(days):
    return (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")


CLASS_LEAKS = {
    "copy": lambda y, rng: y,
    "recoded": lambda y, rng: np.where(y, "left", "stayed"),
    "flipped": lambda y, rng: y ^ (rng.random(len(y)) < 0.015),
    "noisy": lambda y, rng: y + rng.normal(0, 0.08, len(y)),
    "scaled": lambda y, rng: 300 - 70 * y + rng.normal(0, 5, len(y)),
    "category": lambda y, rng: [f"r{k}" for k in 2 * rng.integers(0, 20, len(y)) + y],
    "code": lambda y, rng: 2 * rng.integers(0, 20, len(y)) + y,
    "cut": lambda y, rng: 50 + (2 * y - 1) * rng.uniform(0, 50, len(y)),
    "date": lambda y, rng: np.where(y, dates(rng.integers(0, 700, len(y))), ""),
    "some": lambda y, rng: np.where(y & (rng.random(len(y)) < 0.7), rng.random(len(y)), np.nan),
    "reason": lambda y, rng: np.where(y, rng.choice(["price", "moved"], len(y)), ""),
    "refund": lambda y, rng: y * rng.exponential(30, len(y)),
}
QUANTITY_LEAKS = {
    "copy": lambda y, rng: y,
    "rounded": lambda y, rng: y.round(-1),
    "log": lambda y, rng: -np.log(y),
    "noisy": lambda y, rng: y + rng.normal(0, 0.1 * y.std(), len(y)),
    "scaled": lambda y, rng: 1.2 * y * rng.normal(1, 0.02, len(y)),
    "band": lambda y, rng: np.array(list("dacb"))[pd.qcut(y, 4, labels=False)],
    "gaps": lambda y, rng: np.where(rng.random(len(y)) < 0.4, np.nan, y / 7),
}


@pytest.mark.parametrize(
    ("task", "name"),
    [("class", name) for name in CLASS_LEAKS] + [("quantity", name) for name in QUANTITY_LEAKS],
)
def test_a_column_made_from_the_target_is_a_leak(task, name):
    frame = table(task)
    make = (CLASS_LEAKS if task == "class" else QUANTITY_LEAKS)[name]
    frame["extra"] = make(frame.y.to_numpy(), np.random.default_rng(1))
    assert found(frame) == [("leak", ["extra"])]
    assert found(frame, drop="extra") == []


@pytest.mark.parametrize(
    "formula",
    [
        lambda u, v: u + v,
        lambda u, v: (0.37 * u - 2.1 * v + 5).round(2),
        lambda u, v: u * v,
        lambda u, v: np.where(np.arange(len(u)) % 70 == 0, 0, u - v),
    ],
)
def test_a_formula_names_just_its_columns(formula):
    frame, rng = table("quantity"), np.random.default_rng(1)
    u, v = frame.y * rng.uniform(2, 9, 600), frame.y * rng.uniform(1, 5, 600)
    frame = frame.assign(u=u, v=v, near=u + rng.normal(0, 30, 600), y=formula(u, v))
    frame.loc[::9, "u"] = frame.loc[::4, "a"] = np.nan
    assert found(frame) == [("leak", ["u", "v"])]


def test_a_leak_is_found_among_many_columns_and_for_a_rare_class():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 400)), rng.normal(size=80)
    x[:, 200] = y - x[:, 7]
    assert found((x, y)) == [("leak", ["column8", "column201"])]
    frame = table("class", 20_000).assign(y=np.arange(20_000) % 1000 == 0)
    assert found(frame.assign(flag=frame.y)) == [("leak", ["flag"]), ("imbalance", ["y"])]


def test_every_dummy_of_the_target_is_named():
    frame = table("class").assign(y=np.arange(600) % 3)
    frame = frame.join(pd.get_dummies(frame.y, prefix="is", dtype=int))
    assert found(frame) == [("leak", ["is_0", "is_1", "is_2"])]


def test_a_row_number_leaks_only_as_a_feature():
    frame = table("class").sort_values("y").assign(id=np.arange(600))
    assert found(frame) == []
    assert found(frame, type={"id": "number"}) == [("leak", ["id"])]


def test_yesterdays_value_is_no_leak():
    walk = np.random.default_rng(0).normal(size=3001).cumsum()
    assert found(table("quantity", 3000).assign(y=walk[1:], before=walk[:-1])) == []


def test_a_leak_marks_the_score_and_changes_nothing():
    frame = table("class", 150)
    model = fit(frame.assign(**{"was $(sold)": frame.y}), "y", model="logistic", jobs=1)
    assert model.summary["doubtful"]
    assert model.summary["metrics"]["accuracy"]["value"] == 1
    assert "--drop 'was $(sold)'" in model.summary["findings"][0]["message"]


def visits(task, people=60, each=8):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(people), each)
    frame = table(task, people).iloc[who].reset_index(drop=True)
    frame[list("abcd")] += rng.normal(0, 0.3, (len(who), 4))
    return frame.assign(who=who).sample(frac=1, random_state=0)


@pytest.mark.parametrize("task", ["class", "quantity"])
@pytest.mark.parametrize("name", ["PatientID", "subject", "Tier"])
@pytest.mark.parametrize("is_text", [False, True])
def test_a_repeated_identifier_should_be_the_group(task, name, is_text):
    frame = visits(task)
    frame[name] = frame.pop("who").map("P{}".format if is_text else int)
    assert found(frame) == found(frame, drop=name) == [("groups", [name])]
    assert found(frame, group=name) == []


def test_categories_and_unrelated_identifiers_are_no_groups():
    frame, rng = table("quantity", 2000), np.random.default_rng(1)
    codes = rng.integers(0, 80, 2000)
    frame["y"] += 20 * rng.normal(size=80)[codes]
    frame = frame.assign(trade=[f"t{k}" for k in codes], country_id=codes, plan_id=codes % 6)
    assert found(frame.assign(customer_id=rng.integers(0, 300, 2000))) == []


def test_subjects_beside_images_should_be_the_group(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (40, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(40) % 2, subject=np.arange(40) // 5)
    assert found(tmp_path / "a.npz", target=None) == [("groups", ["subject"])]


@pytest.mark.parametrize(
    ("name", "values", "is_ordered"),
    [
        ("sold", dates(np.arange(600) // 3), True),
        ("sold", dates(600 - np.arange(600)), True),
        ("sold", dates(np.arange(600) % 60), True),
        ("timestamp", 1.7e9 + 60 * np.arange(600), True),
        ("sold", dates(np.random.default_rng(0).integers(0, 900, 600)), False),
        ("date_of_birth", dates(np.arange(600)), False),
        ("day", np.arange(600) % 30, False),
        ("weight", np.arange(600) / 7, False),
    ],
)
def test_rows_in_time_order_should_be_split_by_time(name, values, is_ordered):
    frame = table("class").assign(**{name: values})
    assert found(frame) == found(frame, drop=name) == [("time", [name])] * is_ordered
    assert found(frame, time=name) == []


@pytest.mark.parametrize("roles", [[], ["group"], ["time"], ["group", "time"]])
def test_copies_are_reported_and_never_split(roles):
    rng = np.random.default_rng(0)
    origin = rng.permutation(np.append(np.arange(570), rng.integers(0, 570, 30)))
    frame = table("class", 570).iloc[origin]
    values = {"group": np.arange(600) % 150, "time": np.arange(600)}
    got = problem(frame, **{role: values[role] for role in roles})
    [finding] = got.findings
    assert "30 rows of 600" in finding["message"]
    assert "Copies are kept in one fold" in finding["message"]
    folds = make_folds(got.dependence, got.y, 5, 0)
    assert len(folds) == 5
    for train, valid in folds:
        assert not set(origin[train]) & set(origin[valid])
        assert "group" not in roles or not set(train % 150) & set(valid % 150)
        assert "time" not in roles or train.max() < valid.min()
    if roles == ["time"]:
        assert len(set(got.dependence.units())) <= 30  # Still blocks of time.


def test_copies_that_link_all_groups_leave_them_alone():
    frame = pd.concat([table("class", 100)] * 2)
    group = np.random.default_rng(0).integers(0, 6, 200)
    got = problem(frame, group=group)
    assert (got.dependence.groups == group).all()
    assert "cannot be kept in one fold" in got.findings[0]["message"]


def test_coarse_columns_that_agree_are_no_copies():
    rng = np.random.default_rng(0)
    mood = rng.normal(size=(3000, 1))
    answers = np.clip(np.round(3 + mood + rng.normal(0, 0.6, (3000, 8))), 1, 5)
    got = problem((answers, mood[:, 0] + rng.normal(size=3000)))
    assert pd.DataFrame(answers).duplicated().mean() > 0.1
    assert (got.findings, got.dependence.groups) == ([], None)


@pytest.mark.parametrize(
    ("counts", "is_uneven"),
    [((570, 30), True), ((450, 150), False), ((290, 290, 10, 10), True), ((300, 200, 100), False)],
)
def test_imbalance_is_raised_where_accuracy_misleads(counts, is_uneven):
    frame = table("class").assign(y=np.repeat(list("abcd")[: len(counts)], counts))
    assert found(frame) == [("imbalance", ["y"])] * is_uneven
    assert found(frame, metric="balanced_accuracy") == []


def clean(seed):
    """A table with strong, weak, coarse and many-valued columns, and nothing wrong with it."""
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([12, 30, 80, 300, 1500]), rng.choice([2, 3, 6, 15, 50])
    if seed % 4 == 0:
        x, y = datasets.make_blobs(rows, width, centers=rng.integers(2, 5), random_state=seed)
    else:
        x = rng.normal(size=(rows, width)) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
        y = x @ (rng.normal(size=width) * (rng.random(width) < 0.7)) + x[:, 0]
        y = y / y.std() + rng.choice([0.1, 0.3, 1]) * rng.normal(size=rows)
        y = [y, np.exp(y), (y > np.median(y)).astype(int)][seed % 4 - 1]
    frame = pd.DataFrame(x * rng.choice([1, 10]) if seed % 3 else x.round()).add_prefix("x")
    if seed % 5 < 3:
        frame["kind"] = [f"k{k}" for k in rng.integers(0, rng.choice([3, rows // 3]), rows)]
        frame["born"] = dates(rng.integers(0, 9000, rows))
        frame["user_id"] = rng.integers(0, rows // 2, rows)
        frame["x1"] = frame.x1.mask(rng.random(rows) < 0.3)
    return frame.assign(y=y)


def test_clean_tables_raise_no_alarm():
    alarms = {seed: found(clean(seed)) for seed in range(60)}
    assert {s: a for s, a in alarms.items() if a and a != [("rare-class", ["y"])]} == {}


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_strong_honest_columns_raise_no_alarm(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert found((x, y)) == []
    if name == "iris":  # Either petal measurement tells these apart without a miss.
        assert found((x, y == 0)) == found((x[:100], y[:100])) == []


@pytest.mark.parametrize(
    ("file", "target", "expected"),
    [
        ("bike-sharing/day.csv", "cnt", [("leak", ["casual", "registered"]), ("time", ["dteday"])]),
        ("wine-quality/winequality-white.csv", "alcohol", [("duplicates", [])]),
        ("titanic/titanic.csv", "Survived", []),
        ("ames/ames.csv.gz", "SalePrice", []),
        ("california-housing/housing.csv.gz", "median_house_value", []),
    ],
)
def test_real_tables(real_data, file, target, expected):
    assert found(real_data / file, target=target) == expected


def test_a_weighted_sum_survives_rounding():
    frame = table("quantity")
    assert found(frame.assign(y=0.3 * frame.a - 2.7 * frame.c).round(2)) == [("leak", ["a", "c"])]
