"""The metric drives the fit, and each is scored as scikit-learn scores it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import PoissonRegressor, QuantileRegressor

import wingspan
from wingspan.errors import DataError, OptionError
from wingspan.linear import LeastSquaresRegressor, PerTargetRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (1600, 2))
AMOUNT = np.exp(1 + X[:, 0] + RNG.normal(size=1600))  # Its mean is 1.65 times its median.
RARE = RNG.random(1600) < 0.3 * X[:, 0] ** 3
TRAIN, TEST = slice(1000), slice(1000, None)


@pytest.mark.parametrize(
    ("metric", "peer", "level"),
    [
        ("mae", sk.mean_absolute_error, 0),
        ("pinball:0.9", partial(sk.mean_pinball_loss, alpha=0.9), 1.2816),
        ("mape", sk.mean_absolute_percentage_error, -1),
        ("poisson_deviance", sk.mean_poisson_deviance, 0.5),
        ("rmsle", sk.root_mean_squared_log_error, 0.09),
    ],
)
@pytest.mark.parametrize("name", ["least-squares", "trees", "auto"])
def test_a_regression_predicts_what_its_metric_asks_for(name, metric, peer, level, tmp_path):
    """`level` is the best prediction for log-normal noise, as a shift of the logarithm."""
    wingspan.fit(X[TRAIN], AMOUNT[TRAIN], model=name, metric=metric, budget=3).save(tmp_path / "m")
    model = wingspan.load(tmp_path / "m")
    predicted = model.predict(X[TEST])
    assert np.mean(np.log(predicted) - 1 - X[TEST, 0]) == pytest.approx(level, abs=0.2)
    found = model.evaluate(X[TEST], AMOUNT[TEST])["metrics"][metric]
    assert found["value"] == pytest.approx(peer(AMOUNT[TEST], predicted))
    constants = np.geomspace(0.5, 40, 300)
    best = min(peer(AMOUNT[TEST], np.full(600, each)) for each in constants)
    assert found["baseline"] == pytest.approx(best, rel=0.03)


@pytest.mark.parametrize(
    ("shape", "name"), [((2,), "dense"), ((2,), "mlp"), ((4, 2), "statistics"), ((4, 2), "tcn")]
)
def test_networks_and_recordings_predict_a_quantile(shape, name):
    x = np.random.default_rng(1).normal(size=(300, *shape))
    model = wingspan.fit(x, AMOUNT[:300], model=name, metric="pinball:0.8", budget=4, jobs=1)
    assert 0.7 < np.mean(AMOUNT[:300] < model.predict(x)) < 0.92


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        ("quantile", QuantileRegressor(quantile=0.7, alpha=0)),
        ("poisson", PoissonRegressor(alpha=0)),
    ],
)
def test_reweighting_reaches_the_optimum(loss, peer):
    ours = PerTargetRegressor(LeastSquaresRegressor(alpha=0), loss, 0.7).fit(X[:500], AMOUNT[:500])
    score = (
        partial(sk.mean_pinball_loss, alpha=0.7) if loss == "quantile" else sk.mean_poisson_deviance
    )
    theirs = peer.fit(X[:500], AMOUNT[:500])
    found, least = (score(AMOUNT[:500], each.predict(X[:500])) for each in (ours, theirs))
    assert found == pytest.approx(least, rel=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("metric", ["average_precision", "brier", "mcc"])
def test_the_metrics_of_classes_match_scikit_learn(metric, classes):
    y = RARE.astype(int) + (2 * (~RARE & (X[:, 1] > 0.7)) if classes == 3 else 0)
    model = wingspan.fit(X[TRAIN], y[TRAIN], model="logistic", metric=metric)
    proba = model.predict_proba(X[TEST])[:, 1 if classes == 2 else slice(None)]
    expected = {
        "average_precision": sk.average_precision_score(y[TEST], proba),
        "brier": sk.brier_score_loss(y[TEST], proba)
        if classes == 2
        else np.mean(np.sum((proba - np.eye(3)[y[TEST]]) ** 2, axis=1)),
        "mcc": sk.matthews_corrcoef(y[TEST], model.predict(X[TEST])),
    }[metric]
    found = model.evaluate(X[TEST], y[TEST])["metrics"][metric]
    assert found["low"] < found["value"] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_metric_on_labels_tunes_the_decision(classes):
    y = RARE.astype(int) + (2 * (~RARE & (X[:, 1] > 0.7)) if classes == 3 else 0)
    plain, tuned = (
        sk.balanced_accuracy_score(
            y[TEST],
            wingspan.fit(X[TRAIN], y[TRAIN], model="logistic", metric=name).predict(X[TEST]),
        )
        for name in ("log_loss", "balanced_accuracy")
    )
    assert tuned > plain + 0.1


def test_expected_cost():
    options = {"model": "logistic", "metric": "cost", "cost": {"True:False": 9}}
    model = wingspan.fit(X[TRAIN], RARE[TRAIN], **options)
    said = model.predict(X[TEST])
    expected = np.mean(9 * (RARE[TEST] & ~said) + (~RARE[TEST] & said))
    assert model.evaluate(X[TEST], RARE[TEST])["metrics"]["cost"]["value"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("function", "y", "name", "twin"),
    [
        (sk.roc_auc_score, RARE, "roc_auc_score", "roc_auc"),
        (lambda true, said: np.mean(true == said), RARE, "custom", "accuracy"),
        (lambda true, said: np.abs(true - said).mean(), AMOUNT, "custom_loss", "mae"),
    ],
)
def test_a_function_is_a_metric(function, y, name, twin, tmp_path):
    model = "logistic" if y is RARE else "least-squares"
    wingspan.fit(X, y, model=model, metric=function, output=tmp_path / "m.wing")
    summary = wingspan.load(tmp_path / "m.wing").summary
    own, other = summary["metrics"][name], summary["metrics"][twin]
    assert (summary["metric"], own["value"]) == (name, pytest.approx(other["value"], rel=0.01))
    assert own["high"] - own["low"] == pytest.approx(other["high"] - other["low"], rel=0.5)


def test_metrics_that_cannot_apply_are_refused():
    with pytest.raises(OptionError, match=r"as in pinball:0\.9"):
        wingspan.fit(X, AMOUNT, metric="pinball")
    with pytest.raises(DataError, match="row 1.*has no rmsle"):  # noqa: RUF043
        wingspan.fit(X, -AMOUNT, metric="rmsle")
    with pytest.raises(OptionError, match="needs the cost"):
        wingspan.fit(X, RARE, metric="cost")


@pytest.mark.parametrize(
    ("make", "task", "warns"),
    [
        (lambda rng, x: rng.poisson(np.exp(x[:, 0] - 0.7)).clip(0, 9), "regression", False),
        (lambda rng, x: rng.poisson(1.5, len(x)), "regression", False),
        (lambda rng, x: (x[:, :5] + np.linspace(2, 0, 5)).argmax(axis=1), "classification", False),
        (lambda rng, x: x.argmax(axis=1), "classification", False),
        (lambda rng, x: (3.5 + x[:, 0]).round().clip(1, 5).astype(int), "classification", True),
    ],
    ids=["count", "count without signal", "codes by frequency", "codes", "rating"],
)
def test_counts_are_told_from_class_codes(make, task, warns, caplog):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 6))
    model = wingspan.fit(pd.DataFrame(x).assign(y=make(rng, x)), "y", model="least-squares")
    assert (model.task, "like ratings" in caplog.text) == (task, warns)
    if task == "regression":
        assert min(model.predict(2 * x).min(), model.predict_interval(x)[0].min()) >= 0
