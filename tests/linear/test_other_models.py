import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.datasets import make_circles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from wingspan.linear import (
    BasisClassifier,
    BasisRegressor,
    DecisionClassifier,
    GaussianClassifier,
    LeastSquaresRegressor,
    LogisticClassifier,
    PiecewiseClassifier,
    PiecewiseRegressor,
    ThresholdClassifier,
    _gaussian,
)
from wingspan.runtime import open_session

pytestmark = pytest.mark.filterwarnings("error")


def blobs(classes, rows=300):
    rng = np.random.default_rng(0)
    y = rng.integers(classes + 1, size=rows) % classes
    x = rng.normal(size=(rows, 4)) * (1 + y[:, None]) + np.eye(4)[y] * 2
    return x @ rng.normal(size=(4, 4)), y


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("shrinkage", [0.0, 0.3])
def test_shared_covariance_is_the_linear_discriminant(classes, shrinkage):
    x, y = blobs(classes)
    model = GaussianClassifier(shrinkage=shrinkage).fit(x, y)
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(x, y)
    np.testing.assert_allclose(model.covariance_, peer.covariance_)
    np.testing.assert_allclose(model.predict_proba(x), peer.predict_proba(x), atol=1e-9)


def test_per_class_covariance_is_bayes_rule_in_any_units():
    (x, y), priors = blobs(3), [0.1, 0.2, 0.7]
    own = [
        stats.multivariate_normal(x[y == k].mean(0), np.cov(x[y == k].T, ddof=0)) for k in range(3)
    ]
    expected = special.softmax(np.array([d.logpdf(x) for d in own]).T + np.log(priors), axis=1)
    x = x * [1e-7, 1, 1e7, 1] + [0, 1e6, 0, 0]
    model = GaussianClassifier("per-class", priors=priors).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x), expected, atol=1e-6)


@pytest.mark.parametrize("wide", [0, 2000])
def test_diagonal_covariance_is_naive_bayes(monkeypatch, wide):
    monkeypatch.setattr(_gaussian, "_WIDE", wide)
    (x, y), weight = blobs(3), np.random.default_rng(0).random(300)
    expected = GaussianNB(var_smoothing=0).fit(x, y, weight).predict_proba(x)
    model = GaussianClassifier("diagonal").fit(sparse.csr_array(x), y, weight)
    np.testing.assert_allclose(model.predict_proba(sparse.csr_array(x)), expected, atol=1e-9)


@pytest.mark.parametrize("covariance", ["shared", "per-class", "diagonal"])
def test_columns_without_variance_are_handled(covariance):
    x, y = blobs(3)
    model, padded = GaussianClassifier(covariance), np.column_stack([x, np.full(300, 0.1)])
    expected = model.fit(x, y).predict_proba(x)
    np.testing.assert_allclose(model.fit(padded, y).predict_proba(padded), expected, atol=1e-8)
    telling = np.column_stack([x, y])
    assert model.fit(telling, y).score(telling, y) == 1


def test_shrinkage_is_chosen_where_rows_are_few():
    x, y = np.random.default_rng(0).normal(size=(60, 40)), np.arange(60) % 2
    assert GaussianClassifier(shrinkage=[0, 0.9]).fit(x + y[:, None] / 3, y).shrinkage_ == 0.9


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_no_cut_has_fewer_errors(seed, convert):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-3, 4, size=(40, 3)) / 2, rng.integers(2 + seed % 2, size=40)
    weight = rng.integers(4, size=40)
    best = max(
        sum(np.bincount(y, weight * side).max() for side in (column <= cut, column > cut))
        for column in x.T
        for cut in column
    )
    model = ThresholdClassifier().fit(convert(x), y, weight)
    assert model.score(x, y, weight) == pytest.approx(best / weight.sum())
    assert model.error_ == pytest.approx(1 - best / weight.sum())


def test_the_feature_to_cut_may_be_named():
    frame = pd.DataFrame({"a": [0, 1, 2, 3], "b": [1, 5, 3, 7]})
    assert ThresholdClassifier("b").fit(frame, [0, 0, 1, 1]).feature_ == 1


@pytest.mark.parametrize("basis", ["polynomial", "radial"])
def test_a_basis_bends_the_boundary(basis):
    x, y = make_circles(400, noise=0.1, factor=0.4, random_state=0)
    assert LogisticClassifier().fit(x, y).score(x, y) < 0.6
    model = BasisClassifier(basis, alpha=[0.01, 1000], n_centres=40).fit(x[:200], y[:200])
    assert model.score(x[200:], y[200:]) > 0.95
    wave = np.sin(x[:, 0]) * x[:, 1]
    model = BasisRegressor(basis, degree=4, alpha=1e-4).fit(x[:200], wave[:200])
    assert model.score(x[200:], wave[200:]) > 0.99


@pytest.mark.parametrize("rows", [600, 7000])
def test_regions_solve_an_exclusive_or_among_idle_columns(rows):
    x = np.random.default_rng(0).normal(size=(rows + 500, 8))
    y = (x[:, 2] > 0) ^ (x[:, 5] > 0)
    model = PiecewiseClassifier(2).fit(x[:rows], y[:rows])
    assert model.score(x[rows:], y[rows:]) > 0.92


def test_each_region_has_its_own_least_squares_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = np.abs(x[:, 0]) + np.maximum(x[:, 1], 0) + 0.05 * rng.normal(size=500)
    model = PiecewiseRegressor(alpha=0).fit(x, y)
    assert model.score(x, y) > 0.97
    for region in range(4):
        own = model.apply(x) == region
        expected = np.linalg.lstsq(np.column_stack([x, np.ones(500)])[own], y[own])[0]
        np.testing.assert_allclose(model.coefs_[region, 0], expected[:-1], atol=1e-9)


def test_costs_choose_the_cheapest_class_in_the_graph_too():
    (x, y), costs = blobs(3), np.array([[0, 1, 1], [8, 0, 2], [1, 1, 0]])
    expected = (LogisticClassifier().fit(x, y).predict_proba(x) @ costs).argmin(axis=1)
    model = DecisionClassifier(costs=costs).fit(x, y)
    np.testing.assert_array_equal(model.predict(x), expected)
    [chosen] = open_session(model.to_onnx().SerializeToString()).run(["decision"], {"x": x})
    np.testing.assert_array_equal(chosen, expected)


def test_the_threshold_is_the_best_on_rows_held_out_by_group():
    (x, y), groups = blobs(2, rows=90), np.arange(90) % 9
    folds = list(StratifiedGroupKFold(3).split(x, y, groups))
    proba = cross_val_predict(LogisticClassifier(), x, y, cv=folds, method="predict_proba")[:, 1]
    model = DecisionClassifier(threshold="auto", cv=3).fit(x, y, groups=groups)
    assert f1_score(y, proba > model.threshold_) == max(f1_score(y, proba >= p) for p in proba)
    np.testing.assert_array_equal(model.predict(x), model.predict_proba(x)[:, 1] > model.threshold_)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (LogisticClassifier(), 1e306),
        (BasisClassifier("radial"), 1e200),
        (PiecewiseClassifier(), 1e306),
        (ThresholdClassifier(), 1e306),
        (GaussianClassifier(), 1e200),
        (GaussianClassifier("diagonal"), 1e-200),
        (BasisRegressor(alpha=0, degree=1), 1e-200),
    ],
)
def test_a_column_of_any_magnitude_is_used(model, unit, convert):
    y = np.arange(200) % 2
    x = np.column_stack([np.random.default_rng(0).normal(size=200), y * unit])
    assert model.fit(convert(x), y).score(convert(x), y) > 0.999
    [got] = open_session(model.to_onnx().SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(got[:, -1], y, atol=0.1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_coefficients_are_in_the_callers_units_at_any_magnitude(unit):
    x = np.random.default_rng(0).normal(size=(50, 2))
    model = LeastSquaresRegressor(alpha=0).fit(x * [1, unit], x @ [2, 3])
    np.testing.assert_allclose(model.coef_, [2, 3 / unit])
