from itertools import product

import numpy as np
import pytest
from scipy import sparse, special

from wingspan.linear._design import as_design
from wingspan.linear._hessians import exact_hessian, sketched_hessian
from wingspan.linear._losses import LabelledDesign, make_loss
from wingspan.linear._passes import EXPONENTIAL, LOGISTIC, SQUARED_HINGE
from wingspan.linear._threads import start_threads


@pytest.fixture(
    params=list(product([2, 4], [False, True], [LOGISTIC, SQUARED_HINGE, EXPONENTIAL])), ids=str
)
def loss(request):
    classes, is_sparse, kind = request.param
    rng = np.random.default_rng(0)
    x = rng.normal(1, 3, size=(103, 5)) * (rng.random((103, 5)) < 0.7)
    design = as_design(sparse.csr_array(x) if is_sparse else x)
    with start_threads(1) as threads:
        labels, weight = rng.integers(classes, size=103), rng.random(103)
        yield make_loss(LabelledDesign(design, labels, weight, classes, threads), kind)


def differences(function, params):
    """Central differences in each parameter, one output after another."""
    steps = 1e-5 * np.eye(params.size).reshape(-1, *params.shape[::-1])
    return np.array([(function(params + h.T) - function(params - h.T)) / 2e-5 for h in steps])


@pytest.mark.parametrize("size", [0.3, 5, 1000])
def test_value_matches_the_definition(loss, size):
    size = min(size, 5) if loss.kind == EXPONENTIAL else size
    params = size * np.random.default_rng(1).normal(size=(6, loss.outputs))
    scores = loss.design.x @ params[:-1] + params[-1]
    scores = scores * [0, 1] if loss.outputs == 1 else scores
    own = loss.labels[:, None] == np.arange(scores.shape[1])
    margins = (scores[own][:, None] - scores)[~own].reshape(103, -1)
    if loss.kind == LOGISTIC:
        terms = -special.log_softmax(scores, axis=1)[own][:, None]
    else:
        terms = np.exp(-margins) if loss.kind == EXPONENTIAL else np.maximum(1 - margins, 0) ** 2
    expected = loss.weight @ terms.sum(axis=1) + np.sum(params[:-1] ** 2)
    assert loss.evaluate(params, 2.0).value == pytest.approx(expected, rel=1e-13)


def test_gradient_matches_differences(loss):
    params = np.random.default_rng(1).normal(0, 0.2, size=(6, loss.outputs))
    expected = differences(lambda p: loss.evaluate(p, 0.7).value, params)
    np.testing.assert_allclose(loss.evaluate(params, 0.7).gradient.T.ravel(), expected, 1e-6, 1e-5)


def test_hessian_matches_differences(loss):
    design = loss.design
    standard = np.random.default_rng(1).normal(0, 0.2, size=(6, loss.outputs))

    def gradient(at):
        return design.to_standard(loss.evaluate(design.from_standard(at), 0).gradient).T.ravel()

    point = loss.evaluate(design.from_standard(standard), 0)
    found = exact_hessian(loss, point)
    np.testing.assert_allclose(found, differences(gradient, standard), 1e-6, 1e-5)
    trace = loss.output_curvature(point, slice(0, 103)).sum(axis=1)
    np.testing.assert_allclose(point.curvature, trace, atol=1e-13)


def test_a_sample_keeps_rare_rows_and_estimates_the_sum():
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.normal(size=50_000), np.full(50_000, -0.01)])
    x[[7, 31_000], 1] = 100
    importance = rng.exponential(size=50_000)
    rows, boost = as_design(x).sample(importance, 2000)
    assert {7, 31_000} <= set(rows)
    assert len(rows) < 2500
    assert importance[rows] @ boost == pytest.approx(importance.sum(), rel=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outputs", [2, 5])
def test_products_with_few_outputs_match_numpy(dtype, outputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(43, 70)).astype(dtype)
    params, values = rng.normal(size=(71, outputs)), rng.normal(size=(43, outputs))
    design, whole = as_design(x), np.column_stack([x, np.ones(43)])
    np.testing.assert_allclose(design.scores_at(slice(0, 43), params), whole @ params, atol=1e-12)
    np.testing.assert_allclose(design.transposed(values), whole.T @ values, atol=1e-12)


def test_sampled_pairs_of_classes_estimate_the_hessian():
    rng, rows = np.random.default_rng(0), 20_000
    design = as_design(rng.normal(size=(rows, 3)))
    with start_threads(2) as threads:
        loss = make_loss(
            LabelledDesign(design, rng.integers(12, size=rows), rng.random(rows), 12, threads)
        )
        point = loss.evaluate(rng.normal(size=(4, 12)), 0)
        exact = exact_hessian(loss, point)
        sketch = sketched_hessian(loss, point, np.arange(rows), np.ones(rows))
    assert np.linalg.norm(sketch - exact) < 0.03 * np.linalg.norm(exact)
