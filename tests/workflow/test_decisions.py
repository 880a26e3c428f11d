import numpy as np
import pytest
from sklearn import metrics

import wingspan
from wingspan.errors import OptionError
from wingspan.tasks.decisions import best_threshold

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 2))
Y = np.where(X[:, 0] + RNG.logistic(size=1500) > 3, "ill", "well")


def fit(**options):
    return wingspan.fit((X, Y), model="logistic", jobs=1, **options)


@pytest.mark.parametrize(
    "options", [{"cost": {"ill:well": 9}}, {"cost": {("ill", "well"): 9}}, {"threshold": 0.1}]
)
def test_the_rule_is_kept_in_the_saved_model(options, tmp_path):
    fit(**options).save(tmp_path / "m.wing")
    model = wingspan.load(tmp_path / "m.wing")
    expected = np.where(model.predict_proba(X)[:, 0] > 0.1, "ill", "well")
    np.testing.assert_array_equal(model.predict(X), expected)
    recall = model.evaluate((X, Y))["metrics"]["recall"]["value"]
    assert recall == pytest.approx(metrics.recall_score(Y, expected, pos_label="ill"))


def test_a_tuned_threshold_raises_f1_on_a_rare_class():
    plain, tuned = (fit(metric="f1", threshold=t).summary["score"] for t in (0.5, None))
    assert tuned > plain + 0.1


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy", "accuracy"])
def test_the_best_threshold_matches_a_search(metric):
    proba = RNG.random(80).round(1)
    truth, score = RNG.random(80) < proba**2, getattr(metrics, f"{metric}_score")
    cut = best_threshold(proba, truth, np.ones(80), metric)
    assert score(truth, proba > cut) == max(score(truth, proba > t) for t in np.unique(proba)[:-1])


@pytest.mark.parametrize(
    "options", [{"cost": {"ill:fine": 2}}, {"threshold": 2}, {"threshold": "x"}]
)
def test_bad_rules_are_refused(options):
    with pytest.raises(OptionError, match=r"--cost|--threshold"):
        fit(**options)


def test_rows_of_an_array_file_are_a_table(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y, site=np.arange(1500) % 9)
    model = wingspan.fit(tmp_path / "a.npz", model="logistic", jobs=1)
    np.testing.assert_array_equal(model.predict_proba(tmp_path / "a.npz"), fit().predict_proba(X))
    assert model.evaluate(tmp_path / "a.npz")["rows"] == 1500
