import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression

from wingspan.linear import LogisticClassifier, _lasso

pytestmark = pytest.mark.filterwarnings("error")


def objective(model, x, y, weight, l1, l2):
    logs = model.predict_log_proba(x)[np.arange(len(y)), y]
    return -weight @ logs + l1 * np.abs(model.coef_).sum() + l2 / 2 * np.sum(model.coef_**2)


def upper_bound(x, y, weight, l1, l2):
    """L-BFGS-B on the positive and negative parts of standardised coefficients."""
    spread = np.append(np.maximum(x.std(axis=0), 1e-3), 1)[:, None]
    z = np.column_stack([x - x.mean(axis=0), np.ones(len(x))]) / spread.T
    units = np.append(np.ones(x.shape[1]), 0)[:, None] / spread

    def function(parts):
        plus, minus = parts.reshape(2, -1, 1)
        w, scores = plus - minus, (z @ (plus - minus))[:, 0]
        value = weight @ (np.logaddexp(0, scores) - y * scores)
        value += np.sum(l1 * units * (plus + minus) + l2 / 2 * (units * w) ** 2)
        slope = (z.T @ (weight * (special.expit(scores) - y)))[:, None] + l2 * units**2 * w
        return value, np.ravel([l1 * units + slope, l1 * units - slope])

    start, options = np.zeros(2 * len(spread)), {"ftol": 1e-13, "maxiter": 150}
    bounds = [(0, None)] * len(start)
    return optimize.minimize(function, start, jac=True, bounds=bounds, options=options).fun


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_no_other_solver_does_better(awkward, l1_ratio):
    x, scores, weight = (part[:6000] for part in awkward(2))
    y, penalty = scores.argmax(axis=1), (2 * l1_ratio, 2 * (1 - l1_ratio))
    bound = upper_bound(x, y, weight, *penalty)
    for data in (x, sparse.csr_array(x)):
        model = LogisticClassifier(2, l1_ratio=l1_ratio).fit(data, y, weight)
        assert objective(model, x, y, weight, *penalty) <= bound * (1 + 1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("max_order", [0, 600])
def test_zeros_and_values_match_saga(monkeypatch, classes, l1_ratio, max_order):
    monkeypatch.setattr(_lasso, "_MAX_ORDER", max_order)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 130))
    y = (2 * x[:, :classes] + rng.gumbel(size=(100, classes))).argmax(axis=1)
    peer = LogisticRegression(C=0.25, l1_ratio=l1_ratio, solver="saga", tol=1e-7, max_iter=5000)
    if peer.get_params().get("penalty") == "l2":  # Before scikit-learn 1.8, it had to be named.
        peer.set_params(penalty="elasticnet")
    peer.set_params(random_state=0).fit(x, y)
    model = LogisticClassifier(4, l1_ratio=l1_ratio).fit(x, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)
    np.testing.assert_array_equal(model.coef_ == 0, peer.coef_ == 0)


def test_a_strong_penalty_leaves_only_the_intercept():
    x, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 4 == 0
    model = LogisticClassifier([1e3, 1e4], l1_ratio=1).fit(x, y)
    assert not model.coef_.any()
    np.testing.assert_allclose(model.predict_proba(x)[:, 1], 0.25)
