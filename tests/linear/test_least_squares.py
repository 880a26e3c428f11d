from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV
from sklearn.metrics import mean_squared_error

from wingspan.linear import LeastSquaresClassifier, LeastSquaresRegressor, _leave_one_out, _ridge

pytestmark = pytest.mark.filterwarnings("error")
rational = np.vectorize(Fraction, otypes=[object])


def exact(x, y):
    """Coefficients, then the intercept, from the normal equations in rational arithmetic."""
    z = np.column_stack([x, np.full(len(x), Fraction(1))])
    system = z.T @ np.column_stack([z, y])
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize("alpha", [1e-3, 10])
def test_ridge_matches_an_svd(awkward, alpha):
    x, y, weight = awkward(2)
    peer = Ridge(alpha, solver="svd").fit(x, y, weight)
    for data in (x, sparse.csr_array(x)):
        model = LeastSquaresRegressor(alpha).fit(data, y, weight)
        np.testing.assert_allclose(model.predict(x), peer.predict(x), atol=1e-6, strict=True)
        np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-5, atol=1e-7, strict=True)


@pytest.mark.parametrize(
    ("name", "degree", "digits"),
    [
        ("longley", 0, 11),
        ("pontius", 2, 11),
        ("wampler1", 5, 11),
        ("wampler4", 5, 11),
        ("wampler5", 5, 11),
        ("filip", 10, 7),
    ],
)
def test_nist_digits(real_data, name, degree, digits):
    text = pd.read_csv(real_data / f"nist-strd/{name}.csv", dtype=str, encoding="utf-8-sig")
    y, x = rational(text.pop("y").to_numpy(object)), rational(text.to_numpy(object))
    if degree:
        x = np.column_stack([x[:, 0] ** power for power in range(1, degree + 1)])
    model = LeastSquaresRegressor(alpha=0).fit(x.astype(float), y.astype(float))
    np.testing.assert_allclose(parameters(model), exact(x, y), rtol=10.0**-digits)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("degree", [5, 9])
def test_polynomials_with_large_residuals_are_exact(dtype, degree):
    rng = np.random.default_rng(0)
    x = (np.linspace(3, 9, 50)[:, None] ** np.arange(1, degree + 1)).astype(dtype)
    y = x.sum(axis=1, dtype=float) + 1e5 * rng.normal(size=50)
    expected = exact(rational(x.astype(float)), rational(y))
    np.testing.assert_allclose(parameters(LeastSquaresRegressor(0).fit(x, y)), expected, rtol=1e-9)


@pytest.mark.parametrize("rows", [8, 5000])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_rank_deficient_data_gets_the_least_norm(rows, convert):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, 3))
    one_hot = np.eye(4)[rng.integers(4, size=rows)]
    x = np.column_stack([a, 100 * a[:, 0], a @ [1, 2, 3] + 50, one_hot, np.full(rows, 0.1)])
    y = rng.normal(size=rows)
    expected = np.linalg.pinv(x - x.mean(axis=0), 1e-11) @ (y - y.mean())
    model = LeastSquaresRegressor(alpha=0).fit(convert(x), y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-9)
    assert model.intercept_ == pytest.approx(y.mean() - x.mean(axis=0) @ expected)


@pytest.mark.parametrize(("rows", "unit"), [(5, 1e6), (2000, 1e9)])
def test_rank_does_not_depend_on_units(rows, unit):
    rng = np.random.default_rng(0)
    a, y = rng.normal(size=(rows, 3)), rng.normal(size=rows)
    x = np.column_stack([a * [1 / unit, 1, unit], a[:, [2]] * 3 * unit, a[:, [1]] * [2, 3, 5]])
    expected = Ridge(0, solver="svd").fit(a, y).predict(a)
    np.testing.assert_allclose(LeastSquaresRegressor(0).fit(x, y).predict(x), expected, atol=1e-7)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("shape", [(100, 300), (300, 100)])
def test_iterative_solver_matches_the_direct_one(monkeypatch, alpha, shape):
    rng = np.random.default_rng(0)
    x = sparse.random_array(shape, density=0.05, random_state=rng, format="csr")
    y, weight = rng.normal(size=(shape[0], 2)), rng.uniform(0.5, 2, shape[0])
    expected = parameters(LeastSquaresRegressor(alpha).fit(x, y, weight))
    monkeypatch.setattr(_ridge, "MAX_CELLS", 0)
    found = parameters(LeastSquaresRegressor(alpha).fit(x, y, weight))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_penalty_is_chosen_on_exactly_the_rows_given():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(200, 30)), rng.random(200)
    y = x[:, :2] + rng.normal(size=(200, 2))
    train, valid, alphas = np.arange(60), np.arange(100, 180), [1, 1e4, 0, 10]
    peers = [Ridge(alpha).fit(x[train], y[train], weight[train]) for alpha in alphas]
    expected = [
        mean_squared_error(y[valid], peer.predict(x[valid]), sample_weight=weight[valid])
        for peer in peers
    ]
    model = LeastSquaresRegressor(alphas, cv=[(train, valid)]).fit(x, y, weight)
    np.testing.assert_allclose(model.cv_losses_, expected)
    assert model.alpha_ == alphas[np.argmin(expected)]
    np.testing.assert_allclose(model.coef_, Ridge(model.alpha_).fit(x, y, weight).coef_)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["tall", "wide", "wide repeats", "lone level", "badly scaled"])
def test_leave_one_out_equals_refitting_without_each_row(convert, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 50 if "wide" in kind else 5))
    if kind == "wide repeats":
        x[1] = x[0]
    if kind == "lone level":
        x = np.column_stack([x, np.eye(3)[[2] + [0, 1] * 9 + [0]]])
    if kind == "badly scaled":
        x *= np.logspace(-5, 6, 5)
    y, weight, alphas = rng.normal(size=(20, 2)), rng.uniform(0.5, 2, 20), [3, 0, 1e-3, 1e4]
    weight[5] = 0

    def error(alpha, i):
        rest = np.arange(20) != i
        model = LeastSquaresRegressor(alpha).fit(x[rest], y[rest], weight[rest])
        return np.mean((model.predict(x[[i]]) - y[i]) ** 2)

    expected = [np.average([error(a, i) for i in range(20)], weights=weight) for a in alphas]
    model = LeastSquaresRegressor(alphas).fit(convert(x), y, weight)
    np.testing.assert_allclose(model.cv_losses_, expected, rtol=1e-7)


@pytest.mark.parametrize("classes", [2, 4])
def test_classifier_matches_scikit_learn(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 20))
    y, alphas = (x[:, :classes] + rng.gumbel(size=(80, classes))).argmax(axis=1), [0.1, 30, 1e4]
    model = LeastSquaresClassifier(alphas).fit(x, y)
    chooser = RidgeClassifierCV(alphas, store_cv_results=True).fit(x, y)
    np.testing.assert_allclose(model.cv_losses_, chooser.cv_results_.mean(axis=(0, 1)))
    peer = RidgeClassifier(chooser.alpha_).fit(x, y)
    np.testing.assert_allclose(model.decision_function(x), peer.decision_function(x), atol=1e-10)


def test_leverages_in_float32_leave_the_error_as_it_was(monkeypatch, awkward):
    (x, y, weight), model = awkward(2), LeastSquaresRegressor([1e-3, 1, 1e3])
    expected = model.fit(x, y, weight).cv_losses_
    monkeypatch.setattr(_leave_one_out, "_LARGE", 0)
    np.testing.assert_allclose(model.fit(x, y, weight).cv_losses_, expected, rtol=1e-8)
