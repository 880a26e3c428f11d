import numpy as np
import pytest
from scipy import sparse, special

from wingspan.linear._design import as_design
from wingspan.linear._losses import log_loss
from wingspan.linear._preconditioners import hessian
from wingspan.linear._sampling import sample_rows
from wingspan.linear._threads import start_workers


@pytest.fixture(params=[(2, False), (2, True), (4, False), (4, True)], ids=str)
def loss(request):
    classes, is_sparse = request.param
    rng = np.random.default_rng(0)
    x = rng.normal(1, 3, size=(103, 5)) * (rng.random((103, 5)) < 0.7)
    design = as_design(sparse.csr_array(x) if is_sparse else x)
    with start_workers(1) as workers:
        yield log_loss(design, rng.integers(classes, size=103), rng.random(103), classes, workers)


def differences(function, params):
    """Central differences in each parameter, one output after another."""
    steps = 1e-5 * np.eye(params.size).reshape(-1, *params.shape[::-1])
    return np.array([(function(params + h.T) - function(params - h.T)) / 2e-5 for h in steps])


@pytest.mark.parametrize("size", [0.3, 5, 1000])
def test_value_matches_the_definition(loss, size):
    params = size * np.random.default_rng(1).normal(size=(6, loss.outputs))
    scores = loss.design.x @ params[:-1] + params[-1]
    logs = special.log_softmax(scores * [0, 1] if loss.outputs == 1 else scores, axis=1)
    expected = -loss.weight @ logs[np.arange(103), loss.labels] + np.sum(params[:-1] ** 2)
    assert loss.evaluate(params, 2.0).value == pytest.approx(expected, rel=1e-13)


def test_gradient_matches_differences(loss):
    params = np.random.default_rng(1).normal(size=(6, loss.outputs))
    expected = differences(lambda p: loss.evaluate(p, 0.7).value, params)
    np.testing.assert_allclose(loss.evaluate(params, 0.7).gradient.T.ravel(), expected, atol=1e-6)


def test_hessian_matches_differences(loss):
    design = loss.design
    standard = np.random.default_rng(1).normal(size=(6, loss.outputs))

    def gradient(at):
        return design.to_standard(loss.evaluate(design.from_standard(at), 0).gradient).T.ravel()

    point = loss.evaluate(design.from_standard(standard), 0)
    found = hessian(loss, point, np.arange(103), np.ones(103), np.float64)
    np.testing.assert_allclose(found, differences(gradient, standard), atol=1e-6)
    trace = loss.output_curvature(point, slice(0, 103)).sum(axis=1)
    np.testing.assert_allclose(point.curvature, trace, atol=1e-13)


def test_a_sample_keeps_rare_rows_and_estimates_the_sum():
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.normal(size=50_000), np.full(50_000, -0.01)])
    x[[7, 31_000], 1] = 100
    importance = rng.exponential(size=50_000)
    rows, boost = sample_rows(as_design(x), importance, 2000)
    assert {7, 31_000} <= set(rows)
    assert len(rows) < 2500
    assert importance[rows] @ boost == pytest.approx(importance.sum(), rel=0.1)
