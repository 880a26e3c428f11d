import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Perceptron as PeerPerceptron
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsOneClassifier
from sklearn.svm import SVC

from wingspan.linear import (
    LeastSquaresClassifier,
    LogisticClassifier,
    MarginClassifier,
    Perceptron,
    _hinge,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore:Perceptron had not converged")

LOSSES = {
    "hinge": lambda margin: np.maximum(1 - margin, 0),
    "squared_hinge": lambda margin: np.maximum(1 - margin, 0) ** 2,
    "exponential": lambda margin: np.exp(-margin),
}


def objective(model, x, y, weight, loss, alpha=1):
    margins = (2 * y - 1) * model.decision_function(x)
    return weight @ LOSSES[loss](margins) + alpha / 2 * np.sum(model.coef_**2)


def standardised(x, y):
    """Rows signed by their class, and the penalty in their units."""
    spread = np.maximum(x.std(axis=0), 1e-3)
    z = np.column_stack([(x - x.mean(axis=0)) / spread, np.ones(len(x))])
    return z * (2 * y - 1)[:, None], np.append(1 / spread**2, 0)


def simple(classes, rows=200, columns=5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    return x, (2 * x[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)


@pytest.mark.parametrize("loss", ["squared_hinge", "exponential"])
def test_smooth_losses_reach_the_optimum(awkward, loss):
    x, scores, weight = awkward(2)
    y = scores.argmax(axis=1)
    (z, penalty), w = standardised(x, y), np.zeros(x.shape[1] + 1)

    def value(w):
        with np.errstate(over="ignore"):
            return weight @ LOSSES[loss](z @ w) + penalty @ w**2 / 2

    for _ in range(100):  # Damped Newton.
        short = 1 - z @ w
        bend = np.exp(short - 1) if loss == "exponential" else 2.0 * (short > 0)
        gradient = penalty * w - (weight * bend * (1 if loss == "exponential" else short)) @ z
        step = np.linalg.lstsq((z.T * weight * bend) @ z + np.diag(penalty), gradient, 1e-14)[0]
        if gradient @ step < 1e-10 * (best := value(w)):
            break
        while value(w - step) > best:
            step /= 2
        w -= step
    for data in (x, sparse.csr_array(x)):
        model = MarginClassifier(loss=loss).fit(data, y, weight)
        assert objective(model, x, y, weight, loss) == pytest.approx(best, rel=1e-6)


def test_hinge_meets_a_lower_bound_from_linear_programming(awkward):
    """Near the optimum, the dual is a linear programme, and its value bounds the objective."""
    x, scores, weight = awkward(2)
    y = scores.argmax(axis=1)
    rows = np.union1d(np.arange(min(len(y), 1500)), np.flatnonzero(y)[:5])
    x, y, weight = x[rows], y[rows], weight[rows]
    coef = MarginClassifier(tol=1e-10).fit(x, y, weight).coef_[0]
    z, penalty = standardised(x, y)
    slope, room = np.append(coef, 0) * np.sqrt(penalty), 1e-6 * np.sqrt(penalty) + 1e-9
    # Any multipliers within their limits that balance the classes give a bound.
    sides = {"A_ub": np.vstack([z.T, -z.T]), "b_ub": np.append(slope + room, room - slope)}
    duals = optimize.linprog(-np.ones(len(y)), **sides, bounds=np.outer(weight, [0, 1])).x
    bound = duals.sum() - np.sum((duals @ z)[:-1] ** 2 / penalty[:-1]) / 2
    for data in (x, sparse.csr_array(x)):
        model = MarginClassifier().fit(data, y, weight)
        assert objective(model, x, y, weight, "hinge") == pytest.approx(bound, rel=3e-6)


@pytest.mark.parametrize("max_cells", [0, 2**24])
@pytest.mark.parametrize("columns", [20, 400])
def test_hinge_matches_libsvm(monkeypatch, max_cells, columns):
    monkeypatch.setattr(_hinge, "MAX_CELLS", max_cells)
    x, y = simple(2, columns=columns)
    x, weight = x * (x > 0), 1.0 + np.arange(len(y)) % 3
    peer = SVC(kernel="linear", C=0.2, tol=1e-9).fit(x, y, weight)
    model = MarginClassifier(5).fit(sparse.csr_array(x), y, weight)
    found, expected = (objective(each, x, y, weight, "hinge", 5) for each in (model, peer))
    # libsvm keeps its kernel in float32, which leaves it a little above the optimum.
    assert expected * (1 - 1e-4) < found < expected * (1 + 1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_joint_losses_match_a_general_solver(loss):
    x, y = simple(3, rows=30, columns=3)
    z, others = np.column_stack([x, np.ones(30)]), y[:, None] != np.arange(3)

    def margins(w):
        scores = z @ w[:12].reshape(4, 3)
        return (scores[~others][:, None] - scores)[others]

    def value(w):
        return LOSSES[loss](margins(w)).sum() + w[:9] @ w[:9] / 2

    if loss == "hinge":
        short = {"type": "ineq", "fun": lambda w: np.append(margins(w) + w[12:] - 1, w[12:])}
        best = optimize.minimize(
            lambda w: w[12:].sum() + w[:9] @ w[:9] / 2, np.ones(72), constraints=short, tol=1e-10
        )
    else:
        best = optimize.minimize(value, np.zeros(12), tol=1e-10)
    model = MarginClassifier(loss=loss, multi_class="joint").fit(x, y)
    assert value(np.append(model.coef_.T, model.intercept_)) == pytest.approx(best.fun, rel=1e-6)


def test_one_versus_one_votes_as_scikit_learn_does():
    x, y = simple(4)
    expected = OneVsOneClassifier(MarginClassifier()).fit(x, y).decision_function(x)
    found = MarginClassifier(multi_class="ovo").fit(x, y).decision_function(x)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_running_out_of_iterations_warns(loss):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not MarginClassifier(loss=loss, max_iter=1).fit(*simple(2)).converged_


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model", [MarginClassifier(), LeastSquaresClassifier(), Perceptron(keep="average", max_iter=30)]
)
def test_calibrated_scores_are_nearly_as_good_as_the_true_model(model, classes):
    x, y = simple(classes, rows=3000)
    losses = [
        log_loss(y[600:], each.fit(x[:600], y[:600]).predict_proba(x[600:]))
        for each in (model.set_params(probability=True), LogisticClassifier())
    ]
    assert losses[0] < 1.06 * losses[1]


def test_calibration_is_not_fooled_by_a_perfect_fit_to_noise():
    x, y = np.random.default_rng(0).normal(size=(100, 300)), np.arange(100) % 2
    assert MarginClassifier().fit(x, y).score(x, y) == 1
    assert MarginClassifier(probability=True).fit(x, y).predict_proba(x).max() < 0.8


@pytest.mark.parametrize("multi_class", ["ovr", "ovo", "joint"])
def test_perceptron_separates_what_can_be_separated(multi_class):
    y = np.arange(90) % 3
    x = 6 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(90, 3))
    model = Perceptron(multi_class=multi_class).fit(x, y)
    assert model.converged_
    assert model.loss_history_[-1] == 0
    assert model.score(x, y) == 1


def test_perceptron_follows_the_rule_and_keeps_the_weights_asked_for():
    x, y = simple(2)
    z, trail = np.column_stack([x, np.ones(len(x))]) * (2 * y - 1)[:, None], [np.zeros(6)]
    for row in np.tile(z, (7, 1)):
        trail.append(trail[-1] + row * (row @ trail[-1] <= 0))
    pocket = min(trail[len(x) :: len(x)], key=lambda w: np.sum(z @ w <= 0))
    kept = {"last": trail[-1], "average": np.mean(trail[1:], axis=0), "pocket": pocket}
    for keep, expected in kept.items():
        with pytest.warns(ConvergenceWarning, match="separable"):
            model = Perceptron(keep=keep, max_iter=7, shuffle=False).fit(x, y)
        np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-10)
    peer = PeerPerceptron(max_iter=7, shuffle=False, tol=None).fit(x, y)
    np.testing.assert_allclose(peer.coef_[0], trail[-1][:-1])
    with pytest.warns(ConvergenceWarning):
        assert Perceptron(n_iter_no_change=3).fit(x, y).n_iter_ < 50
