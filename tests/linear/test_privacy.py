"""No exported linear model holds a training row."""

import numpy as np
import pytest
from onnx.numpy_helper import to_array
from scipy.spatial.distance import cdist

from wingspan.linear import (
    BasisClassifier,
    BasisRegressor,
    GaussianClassifier,
    Perceptron,
    PiecewiseRegressor,
)


def vectors(model, width):
    """Every run of `width` numbers along an axis of the graph's constants."""
    arrays = [to_array(each) for each in model.to_onnx().graph.initializer]
    axes = [(a, axis) for a in arrays for axis, size in enumerate(a.shape) if size == width]
    return np.vstack([np.moveaxis(a, axis, -1).reshape(-1, width) for a, axis in axes])


def holds_a_row(model, x):
    """Whether a constant is a row times some factor."""
    return np.nanmin(1 - np.abs(1 - cdist(vectors(model, x.shape[1]), x, "cosine"))) < 1e-9


@pytest.mark.parametrize("kind", [BasisClassifier, BasisRegressor])
@pytest.mark.parametrize(("rows", "repeats"), [(3, 1), (40, 1), (40, 6), (900, 1)])
def test_no_radial_centre_is_a_row(kind, rows, repeats):
    x = np.random.default_rng(0).normal(size=(rows, 7)).repeat(repeats, axis=0)
    model = kind("radial", n_centres=100).fit(x, x[:, 0] > np.median(x[:, 0]))
    assert not holds_a_row(model, x)


@pytest.mark.parametrize("covariance", ["shared", "per-class", "diagonal"])
@pytest.mark.parametrize("tiny", [[3], [3, 4, 5], [3, 3, 3]])
def test_a_class_of_one_row_has_no_mean_of_its_own(covariance, tiny):
    y = np.append(np.arange(90) % 3, tiny)
    x = np.random.default_rng(0).normal(size=(96, 7))[np.where(y < 3, np.arange(len(y)), 90 + y)]
    model = GaussianClassifier(covariance).fit(x, y)
    assert cdist(model.means_, x).min() > 0.1
    assert not holds_a_row(model, x)
    # The means account for every row, so the mean of all rows leaves nothing to subtract.
    np.testing.assert_allclose(model.priors_ @ model.means_, x.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("covariance", ["per-class", "diagonal"])
def test_a_class_of_two_rows_has_the_pooled_covariance(covariance):
    x, y = np.random.default_rng(0).normal(size=(62, 7)), np.append(np.arange(60) % 2, [2, 2])
    pooled = np.cov((x - np.array([x[y == k].mean(axis=0) for k in range(3)])[y]).T, ddof=0)
    found = GaussianClassifier(covariance).fit(x, y).covariance_[2]
    np.testing.assert_allclose(found, pooled if covariance == "per-class" else pooled.diagonal())


@pytest.mark.parametrize("keep", ["pocket", "average", "last"])
@pytest.mark.parametrize("multi_class", ["ovr", "joint", "ovo"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_perceptron_that_one_row_satisfies_does_not_copy_it(keep, multi_class, classes):
    y = np.arange(60) % classes
    x = np.random.default_rng(0).normal(size=(60, 7)) + 30 * (np.eye(7)[y] - np.eye(7)[y].mean(0))
    model = Perceptron(keep=keep, multi_class=multi_class).fit(x, y)
    assert model.score(x, y) == 1
    assert not holds_a_row(model, x)


def test_a_heavy_row_gets_no_region_of_its_own():
    x, y = np.arange(16.0)[:, None], np.random.default_rng(0).normal(size=16)
    model = PiecewiseRegressor(8).fit(x, y, np.full(16, 100))
    assert len(model.cuts_) > 0
    assert np.bincount(model.apply(x)).min() >= 5
