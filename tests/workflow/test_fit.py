import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DataError, OptionError
from wingspan.linear import LogisticClassifier
from wingspan.trees import TreesClassifier


def fit(data, target=None, **options):
    return wingspan.fit(data, target, **{"jobs": 1, "budget": 1000, **options})


def test_auto_picks_what_suits_the_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    linear = fit((X[:90], X[:90] @ [1, 2, 3] + rng.normal(0, 0.1, 90)))
    assert "least-squares" in (linear.summary["model"], linear.summary["simpler"])
    assert linear.predict([[10, 10, 10]]) == pytest.approx([60], abs=0.3)
    crossed = fit((X[:190], X[:190, 0] * X[:190, 1] > 0), metric="accuracy")
    assert crossed.summary["score"] > 0.9
    assert crossed.predict([[1, 1, 0], [1, -1, 0]]).tolist() == [True, False]


@pytest.mark.parametrize("model", ["logistic", "trees"])
def test_labels_come_back_verbatim(model, write):
    labels = ["NA", "None", "007", "7", "-1", "?", "1.50"]
    rows = "".join(f"{i % 7}.{i:03}1,{labels[i % 7]}\n" for i in range(140))
    fitted = fit(
        write("x,y\n" + rows + "1.5,\n2.5, \n"),
        "y",
        model=model,
        set={"n_estimators": 30} if model == "trees" else {},
    )
    assert sorted(fitted.classes) == sorted(labels)
    assert set(fitted.predict(pd.DataFrame({"x": np.arange(7) + 0.07}))) <= set(labels)
    assert fitted.summary["rows"] == 140
    [finding] = fitted.summary["findings"]
    assert "2 rows with no label" in finding["message"]


@pytest.mark.parametrize("counts", [(60, 60, 2, 1), (60, 1), (3, 2), (1, 1, 1, 1, 1)])
def test_rare_classes_are_reported_and_do_not_abort(counts):
    y = np.repeat(list("abcde")[: len(counts)], counts)
    fitted = fit((np.random.default_rng(0).normal(size=(len(y), 2)), y))
    assert list(fitted.classes) == sorted(set(y))
    assert "rare-class" in [finding["code"] for finding in fitted.summary["findings"]]
    assert fitted.summary["score"] < 5


def test_groups_remove_the_leak_of_a_memorised_subject():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(60), 10)
    frame = pd.DataFrame(rng.normal(size=(60, 4))[subject] + rng.normal(0, 0.01, (600, 4)))
    frame = frame.add_prefix("x").assign(subject=subject, y=rng.permutation(60)[subject] % 2)
    options = {"model": "trees", "metric": "accuracy", "set": {"n_estimators": 100}}
    assert fit(frame, "y", drop="subject", split="random", **options).summary["score"] > 0.9
    honest = fit(frame, "y", group="subject", **options)
    assert honest.summary["interval"][0] < 0.5 < honest.summary["interval"][1] + 0.05
    assert len(honest.predict(frame.drop(columns=["subject", "y"]))) == 600


@pytest.mark.parametrize("learner", [LogisticClassifier, TreesClassifier])
def test_choices_inside_a_fold_obey_the_split_rule(learner, monkeypatch):
    """Weights reach the learner untouched but for scale, so they can carry each row's identity."""
    rng = np.random.default_rng(0)
    group, time = rng.integers(0, 30, 600), 100 + rng.integers(0, 50, 600)
    weight, original, checked = np.arange(1000.0, 1600), learner.fit, []

    def spy(self, X, y, sample_weight):
        rows = np.round(sample_weight * weight.mean() - 1000).astype(int)
        for train, valid in self.cv:
            checked.append(len(rows))
            assert not set(group[rows[train]]) & set(group[rows[valid]])
            assert time[rows[train]].max() < time[rows[valid]].min()
        return original(self, X, y, sample_weight)

    monkeypatch.setattr(learner, "fit", spy)
    name = "trees" if learner is TreesClassifier else "logistic"
    data = rng.normal(size=(600, 2)), rng.integers(0, 2, 600)
    fit(data, model=name, group=group, time=time, weight=weight)
    assert len(set(checked)) >= 5


def test_prediction_intervals_cover_nine_in_ten(make_shop):
    train, test = (
        make_shop(rows, seed).drop(columns="bought") for rows, seed in [(1000, 0), (3000, 1)]
    )
    low, high = fit(train, "spend", model="least-squares").predict_interval(test)
    assert np.mean((low <= test.spend) & (test.spend <= high)) == pytest.approx(0.9, abs=0.025)


def test_several_targets(make_shop):
    frame = make_shop(300).drop(columns="bought").assign(double=lambda f: 2 * f.price)
    predicted = fit(frame, ["spend", "double"], model="least-squares").predict(frame)
    assert predicted.shape == (300, 2)
    assert np.corrcoef(predicted[:, 1], frame.double)[0, 1] > 0.999


def test_weights_shift_the_fit():
    frame = pd.DataFrame({"x": [0.5, 1.5] * 50, "y": ["a", "a", "b", "b"] * 25})
    fitted = fit(
        frame.assign(w=np.where(frame.y == "a", 900, 100)), "y", weight="w", model="logistic"
    )
    assert fitted.predict_proba(frame)[:, 0] == pytest.approx(0.9, abs=0.01)


def test_the_seed_repeats_a_run_on_any_number_of_cores(shop):
    runs = [
        wingspan.fit(shop, "bought", model="trees", seed=s, jobs=j, budget=1000)
        for s, j in [(1, 1), (1, 2), (2, 1)]
    ]
    assert runs[0].content.graph == runs[1].content.graph != runs[2].content.graph


def test_a_spent_budget_still_gives_a_model(shop):
    summary = fit(shop, "bought", budget=1e-3).summary
    assert {entry["model"].split(",")[0] for entry in summary["leaderboard"]} == {"logistic"}


def test_test_data_is_scored_and_does_not_change_the_model(shop, make_shop):
    test = make_shop(50, seed=1)
    tested, plain = (fit(shop, "bought", model="logistic", test=t) for t in (test, None))
    assert tested.content.graph == plain.content.graph
    assert tested.summary["test"] == plain.evaluate(test)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "bougth"}, OptionError, "Did you mean 'bought'"),
        ({"target": None}, OptionError, "--target"),
        ({"model": "tree"}, OptionError, "Did you mean trees"),
        ({"metric": "auc"}, OptionError, "roc_auc"),
        ({"metric": "rmse"}, DataError, "column 'bought'.*not a number"),
        ({"metric": "rmse", "task": "classification"}, OptionError, "does not apply"),
        ({"buget": 3}, OptionError, "Did you mean budget"),
        ({"budget": 0}, OptionError, "above 0"),
        ({"positive": "maybe"}, OptionError, "'no', 'yes'"),
        ({"group": "bought"}, OptionError, "must differ"),
        ({"group": [1] * 120}, DataError, "at least two groups"),
        ({"group": [1, 2]}, DataError, "2 rows, but the data has 120"),
        ({"weight": "price"}, DataError, "not a weight"),
        ({"time": "city"}, DataError, "column 'city'.*not a date"),
        ({"set": {"alpha": 1}}, OptionError, "--model"),
        ({"model": "trees", "set": {"alpha": 1}}, OptionError, "Unknown.*'alpha'"),
        ({"model": "trees", "set": {"cv": 3}}, OptionError, "Unknown.*'cv'"),
        ({"model": "trees", "set": {"num_leaves": -4}}, OptionError, "refuses"),
        ({"model": "logistic", "set": {"alpha": "x"}}, OptionError, "alpha must be"),
    ],
)
def test_mistakes_are_explained(options, error, message, shop):
    with pytest.raises(error, match=message):
        fit(shop, **{"target": "bought", **options})


def test_a_graph_that_differs_from_its_learner_is_refused(shop, monkeypatch):
    original = LogisticClassifier.to_onnx

    def skewed(self):
        self.coef_ = self.coef_ * 1.01
        graph = original(self)
        self.coef_ = self.coef_ / 1.01
        return graph

    monkeypatch.setattr(LogisticClassifier, "to_onnx", skewed)
    with pytest.raises(wingspan.WingspanError, match="differs from the fitted learner"):
        fit(shop, "bought", model="logistic")


@pytest.mark.parametrize("form", ["${}", "{} kg", "{}%"])
def test_a_target_may_be_written_with_a_unit(form, make_shop):
    frame = make_shop().drop(columns="bought").query("spend > 0")
    plain, written = (
        fit(each, "spend", model="least-squares").summary["score"]
        for each in (frame, frame.assign(spend=frame.spend.map(form.format)))
    )
    assert written == pytest.approx(plain)
