import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from threadpoolctl import threadpool_limits

from wingspan.linear import LogisticClassifier, _newton, _preconditioners
from wingspan.linear._design import as_design, thinned

pytestmark = pytest.mark.filterwarnings("error")


def objective(model, x, y, weight, alpha):
    logs = model.predict_log_proba(x)[np.arange(len(y)), y]
    return -weight @ logs + alpha / 2 * np.sum(model.coef_**2)


@threadpool_limits.wrap(1)
def minimum(x, y, weight, alpha):
    """Textbook damped Newton on standardised columns, sharing no code with the solver."""
    classes, spread = y.max() + 1, np.maximum(x.std(axis=0), 1e-3)
    z = np.column_stack([(x - x.mean(axis=0)) / spread, np.ones(len(x))])
    free = range(int(classes == 2), classes)
    penalty, targets = np.append(alpha / spread**2, 0), np.eye(classes)[y]

    def value(w):
        logs = special.log_softmax(z @ w.T, axis=1)
        return -weight @ (logs * targets).sum(axis=1) + np.sum(penalty * w**2) / 2

    w = np.zeros((classes, z.shape[1]))
    for _ in range(100):
        p = special.softmax(z @ w.T, axis=1)
        gradient = (((p - targets).T * weight) @ z + penalty * w)[free].ravel()
        cells = [[(z.T * weight * p[:, j] * ((j == k) - p[:, k])) @ z for k in free] for j in free]
        matrix = np.block(cells) + np.diag(np.tile(penalty, len(free)))
        step = np.zeros_like(w)
        step[free] = np.linalg.lstsq(matrix, gradient, 1e-14)[0].reshape(len(free), -1)
        current = value(w)
        if gradient @ step[free].ravel() < 1e-10 * current:
            return current
        while value(w - step) > current:
            step /= 2
        w -= step
    raise AssertionError("The reference did not converge.")


def simple(classes, rows=300, columns=5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    return x, (x[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)


@pytest.mark.parametrize(("classes", "alpha"), [(2, 1.0), (2, 1e-4), (3, 1.0)])
def test_defaults_reach_the_optimum(awkward, classes, alpha):
    x, scores, weight = awkward(classes)
    y = scores.argmax(axis=1)
    best = minimum(x, y, weight, alpha)
    for data in (x, sparse.csr_array(x)):
        model = LogisticClassifier(alpha).fit(data, y, weight)
        assert objective(model, x, y, weight, alpha) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(("kind", "classes"), [("Diagonal", 2), ("Diagonal", 4), ("Blocks", 4)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_partial_hessians_reach_the_optimum(monkeypatch, kind, classes, convert):
    monkeypatch.setattr(_newton, "best_within", lambda *_: getattr(_preconditioners, kind))
    x, y = simple(classes, rows=1000, columns=30)
    x = (x.cumsum(axis=1) + 5) * np.logspace(-2, 3, 30)
    weight = np.ones(len(y))
    model = LogisticClassifier().fit(convert(x), y)
    assert objective(model, x, y, weight, 1) == pytest.approx(minimum(x, y, weight, 1), rel=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("alpha", [0, 4])
def test_coefficients_match_scikit_learn(classes, alpha):
    x, y = simple(classes)
    peer = LogisticRegression(C=1 / alpha if alpha else np.inf, solver="newton-cg", tol=1e-10)
    peer.fit(x, y)
    model = LogisticClassifier(alpha, tol=1e-10).fit(x, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5, strict=True)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-5, strict=True)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("sentinel", [1e6, 1e8, 1e11])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_one_extreme_value_does_not_stop_the_fit_early(classes, sentinel, convert):
    x, y = simple(classes, rows=30_000)
    x[0, 0], y[0] = sentinel, 0
    # At the optimum that row is certain and right, so it might as well be absent.
    weight = np.ones(len(y))
    best = minimum(x[1:], y[1:], weight[1:], 1)
    model = LogisticClassifier().fit(convert(x), y)
    assert objective(model, x, y, weight, 1) == pytest.approx(best, rel=1e-6)


def test_unscaled_adult(real_data):
    frame = pd.read_csv(real_data / "adult/train.csv.gz", header=None)
    y = (frame.pop(14) == " >50K").to_numpy(int)
    x, weight = pd.get_dummies(frame).to_numpy(float), np.ones(len(y))
    model = LogisticClassifier().fit(x, y)
    assert objective(model, x, y, weight, 1) == pytest.approx(minimum(x, y, weight, 1), rel=1e-6)


def test_penalty_is_chosen_on_exactly_the_rows_given():
    x, y = simple(3, columns=40)
    weight = np.random.default_rng(1).random(300)
    train, valid, alphas = np.arange(100), np.arange(150, 250), [1, 1e4, 0.2, 10]
    expected = []
    for alpha in alphas:
        peer = LogisticRegression(C=1 / alpha, solver="newton-cg", tol=1e-10)
        proba = peer.fit(x[train], y[train], weight[train]).predict_proba(x[valid])
        expected.append(log_loss(y[valid], proba, sample_weight=weight[valid]))
    model = LogisticClassifier(alphas, cv=[(train, valid)]).fit(x, y, weight)
    np.testing.assert_allclose(model.cv_losses_, expected, rtol=1e-3)
    assert model.alpha_ == alphas[np.argmin(expected)]
    np.testing.assert_array_equal(
        model.coef_, LogisticClassifier(model.alpha_).fit(x, y, weight).coef_
    )


def test_groups_bind_a_number_of_folds():
    x, y = simple(2)
    groups = np.arange(300) % 11
    folds = list(StratifiedGroupKFold(3).split(x, y, groups))
    by_number = LogisticClassifier([1, 10], cv=3).fit(x, y, groups=groups)
    by_list = LogisticClassifier([1, 10], cv=folds).fit(x, y)
    np.testing.assert_array_equal(by_number.cv_losses_, by_list.cv_losses_)


def test_training_folds_may_lack_classes():
    x, y = simple(3)
    y[:170] = np.minimum(y[:170], 1)
    y[:60] = 0
    model = LogisticClassifier([0.1, 1e4], cv=TimeSeriesSplit(5)).fit(x, y)
    assert np.isfinite(model.cv_losses_).all()
    assert model.predict_proba(x).shape == (300, 3)


@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight_is_never_predicted(classes):
    x, y = simple(classes)
    proba = LogisticClassifier().fit(x, y, y != 1).predict_proba(x)
    expected = LogisticClassifier().fit(x[y != 1], y[y != 1]).predict_proba(x)
    np.testing.assert_allclose(proba, np.insert(expected, 1, 0, axis=1), atol=1e-6)


@pytest.mark.parametrize(
    "names", [["b", "NA", "007"], [7, -1, 3], [9, 0, 4], [2.0, 5.0, 1.0], [True, False]]
)
@pytest.mark.parametrize("container", [np.array, pd.Series])
def test_labels_come_back_as_given(names, container):
    x, y = simple(len(names))
    model = LogisticClassifier().fit(x, container([names[code] for code in y]))
    assert model.classes_.tolist() == sorted(names)
    expected = LogisticClassifier().fit(x, y).predict(x)
    assert model.predict(x).tolist() == [names[code] for code in expected]


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not LogisticClassifier(max_iter=1).fit(*simple(2)).converged_


def test_separable_classes_without_a_penalty_warn():
    x, _ = simple(2)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticClassifier(alpha=0).fit(x, x[:, 0] > 0)
    assert model.score(x, x[:, 0] > 0) == 1


def test_memory_stays_below_a_table_of_rows_by_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(200, size=20_000)
    columns = np.column_stack([y, rng.integers(200, 500, size=len(y))])
    x = sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(len(y) + 1) * 2))
    LogisticClassifier().fit(x[:50], y[:50] % 3)  # Compiling is not part of the measure.
    tracemalloc.start()
    try:
        with pytest.warns(ConvergenceWarning):
            model = LogisticClassifier(max_iter=3, n_jobs=2).fit(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 200 * 8
    assert model.score(x[:1000], y[:1000]) > 0.9


@pytest.mark.parametrize("shape", [(6000, 8, 12), (4500, 70, 10)])
def test_many_classes_reach_the_optimum(shape):
    rows, columns, classes = shape
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(rows, columns)), np.ones(rows)
    y = (x[:, :8] @ rng.normal(size=(8, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    peer = LogisticRegression(solver="newton-cg", tol=1e-8).fit(x, y)
    found = objective(LogisticClassifier().fit(x, y), x, y, weight, 1)
    assert found == pytest.approx(objective(peer, x, y, weight, 1), rel=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("solver", "tol"), [("irls", 1e-9), ("gd", 1e-7), ("sgd", 1e-4)])
def test_textbook_solvers_descend_to_the_optimum(classes, convert, solver, tol):
    x, y = simple(classes)
    weight = np.random.default_rng(0).uniform(0, 2, len(y))
    model = LogisticClassifier(3, solver=solver, tol=tol).fit(convert(x), y, weight)
    history = model.loss_history_
    assert len(history) == model.n_iter_ + 1
    assert history[-1] == pytest.approx(objective(model, x, y, weight, 3), rel=1e-12)
    assert history[-1] == pytest.approx(minimum(x, y, weight, 3), rel=tol)
    assert solver == "sgd" or np.all(np.diff(history) <= 0)


def test_a_given_step_and_decay_are_followed():
    x, y = simple(2)
    z, w = np.column_stack([x, np.ones(len(x))]), np.append(np.zeros(5), special.logit(y.mean()))
    for passes in range(3):
        w -= 0.5 / (1 + 2 * passes) * z.T @ (special.expit(z @ w) - y) / len(y)
    model = LogisticClassifier(0, solver="gd", learning_rate=0.5, decay=2, max_iter=3)
    with pytest.warns(ConvergenceWarning):
        model.fit(x, y)
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), w)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_level_with_one_class_is_named_as_separating(classes):
    x, y = simple(classes, rows=3000)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(rare=0.0)
    assert not LogisticClassifier(0).fit(frame, y).separable_
    frame.loc[np.flatnonzero(y == 1)[:4], "rare"] = 1
    with pytest.warns(ConvergenceWarning, match=r"\['rare'\], classifies 4 of the rows"):
        model = LogisticClassifier(0).fit(frame, y)
    assert model.separable_
    assert not model.converged_


def test_standard_errors_of_a_two_by_two_table_are_woolfs():
    x, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], np.array([30, 10, 15, 45])
    model = LogisticClassifier(0, standard_errors=True, tol=1e-12).fit(x, y, counts)
    np.testing.assert_allclose(model.coef_se_, [[np.sqrt(np.sum(1 / counts))]])
    np.testing.assert_allclose(model.intercept_se_, [np.sqrt(1 / 30 + 1 / 10)])


def test_softmax_standard_errors_invert_the_information():
    x, y = simple(3)
    x = x * [1, 100, 1, 1, 1] + 7
    model = LogisticClassifier(0, standard_errors=True).fit(x, y)
    z, proba = np.column_stack([x, np.ones(len(x))]), model.predict_proba(x)
    pairs = zip(proba, z, strict=True)
    information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(r, r)) for p, r in pairs)
    expected = np.sqrt(np.linalg.pinv(information, 1e-13).diagonal()).reshape(3, -1)
    np.testing.assert_allclose(
        np.column_stack([model.coef_se_, model.intercept_se_]), expected, 1e-5
    )
    repeated = model.fit(np.column_stack([x, x[:, 0]]), y).coef_se_
    assert np.isinf(repeated).all(axis=0).tolist() == [True, False, False, False, False, True]


def test_one_versus_rest_and_one_versus_one_match_scikit_learn():
    x, y = simple(4)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    found = LogisticClassifier(multi_class="ovr").fit(x, y).predict_proba(x)
    np.testing.assert_allclose(
        found, OneVsRestClassifier(peer).fit(x, y).predict_proba(x), atol=1e-5
    )
    pairs = np.vstack([pair.coef_ for pair in OneVsOneClassifier(peer).fit(x, y).estimators_])
    model = LogisticClassifier(multi_class="ovo").fit(x, y)
    np.testing.assert_allclose(model.coef_, pairs, atol=1e-4)
    joint = LogisticClassifier().fit(x, y).predict_proba(x)
    assert np.abs(model.predict_proba(x) - joint).mean() < 0.03


def test_one_extreme_value_is_not_taken_for_separation():
    x, y = simple(2)
    x[0, 0], y[0] = 1e8, 0
    assert not LogisticClassifier(0).fit(x, y).separable_


def test_classes_far_apart_do_not_stall_the_solver():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 60, 5000)
    x = 0.2 * rng.normal(size=(60, 200))[y] + 0.12 * rng.normal(size=(5000, 200))
    found = LogisticClassifier(0.1, tol=2e-3).fit(x, y)
    best = LogisticRegression(C=10, tol=1e-6, max_iter=500).fit(x, y)
    assert objective(found, x, y, np.ones(5000), 0.1) < 1.01 * objective(
        best, x, y, np.ones(5000), 0.1
    )


def test_a_first_step_that_separates_wide_data_is_taken_back():
    rng = np.random.default_rng(0)
    y = np.arange(150) % 10
    x = rng.normal(size=(10, 3000))[y] + rng.normal(size=(150, 3000))
    found, ones = LogisticClassifier(0.01).fit(x, y), np.ones(150)
    best = LogisticRegression(C=100, tol=1e-10, max_iter=2000).fit(x, y)
    assert objective(found, x, y, ones, 0.01) < 1.01 * objective(best, x, y, ones, 0.01)


@pytest.mark.parametrize(("offset", "form"), [(0, "SparseDesign"), (1e9, "DenseDesign")])
def test_a_softmax_on_one_hot_columns_reaches_the_minimum(offset, form):
    rng = np.random.default_rng(0)
    hot = np.eye(25)[rng.integers(25, size=(10_000, 2))].reshape(10_000, -1)
    x = np.column_stack([hot, rng.normal(size=10_000)])
    y = (x @ rng.normal(size=(51, 5)) + rng.gumbel(size=(10_000, 5))).argmax(axis=1)
    x[:, -1] += offset
    assert type(thinned(as_design(x))).__name__ == form
    model, weight = LogisticClassifier().fit(x, y), np.ones(len(y))
    assert objective(model, x, y, weight, 1) == pytest.approx(minimum(x, y, weight, 1), rel=2e-6)
