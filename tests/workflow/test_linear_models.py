import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import OptionError
from wingspan.linear import MarginClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Perceptron had not converged")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("least-squares", {}),
        ("logistic", {"l1_ratio": 1, "class_weight": "balanced"}),
        ("logistic", {"solver": "irls", "alpha": 2}),
        ("margin", {}),
        ("margin", {"loss": "exponential"}),
        ("perceptron", {"keep": "pocket", "max_iter": 20}),
        ("gaussian", {}),
        ("gaussian", {"covariance": "per-class"}),
        ("threshold", {}),
        ("piecewise", {"n_regions": 2, "alpha": 1}),
        ("polynomial", {"alpha": 10}),
        ("radial-basis", {"n_centres": 30}),
    ],
)
def test_each_classifier_learns_and_is_saved(make_shop, tmp_path, name, settings):
    train, test = (make_shop(200, seed)[["price", "city", "bought"]] for seed in (0, 1))
    model = wingspan.fit(train, "bought", model=name, set=settings, jobs=1)
    assert model.summary["model"] == name
    assert model.summary["score"] < 0.8 * model.summary["baseline"]
    model.save(tmp_path / "model.wing")
    loaded = wingspan.load(tmp_path / "model.wing")
    np.testing.assert_allclose(np.sum(loaded.predict_proba(test), axis=1), 1)
    assert np.mean(loaded.predict(test) == test["bought"]) > 0.75


@pytest.mark.parametrize("name", ["piecewise", "polynomial", "radial-basis"])
def test_curved_regressors_beat_the_straight_one(name):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 2)), columns=["a", "b"])
    frame["y"] = frame["a"].abs() + frame["b"]
    curved, straight = (
        wingspan.fit(frame, "y", model=model, jobs=1).summary["score"]
        for model in (name, "least-squares")
    )
    assert curved < 0.5 * straight


def test_penalty_and_calibration_keep_groups_whole(monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(150) // 10
    # The first column tells the groups apart once it is standardised.
    frame = pd.DataFrame({"site": groups + 0.5, "b": rng.normal(size=150), "group": groups})
    frame["y"] = rng.choice(["p", "q", "r"], 150)
    fit, overlaps = MarginClassifier.fit, []

    def watched(self, x, y):
        overlaps.extend(set(x[train, 0]) & set(x[valid, 0]) for train, valid in self.cv)
        return fit(self, x, y)

    monkeypatch.setattr(MarginClassifier, "fit", watched)
    settings = {"loss": "squared_hinge", "multi_class": "ovo", "alpha": 1}
    wingspan.fit(frame, "y", model="margin", set=settings, group="group", jobs=1)
    assert overlaps
    assert not any(overlaps)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "margin", "set": {"loss": "cubic"}}, "squared_hinge"),
        ({"model": "margin", "set": {"probability": False}}, "probabilities"),
        ({"model": "gaussian", "task": "regression"}, "does not do regression"),
    ],
)
def test_mistakes_are_explained(make_shop, options, message):
    target = "spend" if "task" in options else "bought"
    with pytest.raises(OptionError, match=message):
        wingspan.fit(make_shop()[["price", target]], target, jobs=1, **options)
