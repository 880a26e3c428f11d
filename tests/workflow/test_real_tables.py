"""The public tables, read as they are."""

import pytest

import wingspan


@pytest.mark.parametrize(
    ("file", "target", "rows", "task", "left_out"),
    [
        ("adult/train.csv.gz", "last", 32561, "classification", []),
        ("bank-marketing/bank-additional.csv", "y", 4119, "classification", []),
        ("bank-marketing/bank-full.csv.gz", "y", 45210, "classification", []),
        ("credit-g/german.csv", "21", 1000, "classification", []),
        ("titanic/titanic.csv", "Survived", 891, "classification", ["PassengerId"]),
        (
            "telco-churn/Telco-Customer-Churn.csv.gz",
            "Churn",
            7043,
            "classification",
            ["customerID"],
        ),
        ("phoneme/phoneme.csv", "last", 5404, "classification", []),
        ("letter/letter.csv.gz", "letter", 20000, "classification", []),
        (
            "covertype/covertype.csv.gz",
            "Cover_Type",
            15120,
            "classification",
            ["Id", "Soil_Type7", "Soil_Type15"],
        ),
        ("wine-quality/winequality-white.csv", "quality", 4898, "classification", []),
        ("california-housing/housing.csv.gz", "median_house_value", 20640, "regression", []),
        ("ames/ames.csv.gz", "SalePrice", 1460, "regression", ["Id"]),
        ("bike-sharing/hour.csv.gz", "cnt", 17379, "regression", ["instant"]),
        ("bike-sharing/day.csv", "cnt", 731, "regression", ["instant"]),
        ("wind-turbine/T1.csv.gz", "ActivePower", 50530, "regression", []),
    ],
)
def test_a_real_table(file, target, rows, task, left_out, real_data):
    linear = {"classification": "logistic", "regression": "least-squares"}[task]
    options = {"model": linear, "set": {"alpha": 1.0}, "split": "random", "jobs": 1}
    model = wingspan.fit(real_data / file, target, **options)
    summary = model.summary
    assert (summary["rows"], summary["task"]) == (rows, task)
    assert list(model.content.schema.left_out) == left_out
    assert summary["interval"][1] < summary["baseline"]
    scores = model.evaluate(real_data / file)
    assert scores["rows"] == rows
    assert scores["metrics"][summary["metric"]]["value"] <= summary["score"]


def test_adult_and_its_differently_labelled_test_file(real_data):
    model = wingspan.fit(real_data / "adult/train.csv.gz", "last", model="logistic", jobs=1)
    test = real_data / "adult/test.csv.gz"
    with pytest.raises(wingspan.WingspanError, match=r"never saw.*--relabel '>50K\.=>50K'"):
        model.evaluate(test)
    scores = model.evaluate(test, relabel={">50K.": ">50K", "<=50K.": "<=50K"})
    assert scores["rows"] == 16281
    assert scores["metrics"]["accuracy"]["value"] > 0.85
