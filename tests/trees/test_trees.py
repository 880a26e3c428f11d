import lightgbm
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from wingspan.runtime import open_session
from wingspan.trees import TreesClassifier, TreesRegressor


def data(rows, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.normal(size=rows),
            rng.normal(50, 5, rows),
            *(rng.integers(0, k, rows) for k in (3, 20, 90)),
        ]
    )
    signal = X[:, 0] + X[:, 1] / 5 + X[:, 2] % 2 + X[:, 3] % 3 + X[:, 4] % 2 - 12
    X[rng.random(rows) < 0.1, 0] = np.nan
    X[rng.random(rows) < 0.1, 3] = np.nan
    return X, signal + rng.normal(0, 0.3, rows)


@pytest.mark.parametrize(
    ("learner", "answers"),
    [
        (TreesClassifier, lambda s: s > 0),
        (TreesClassifier, lambda s: np.digitize(s, [-1, 0, 1])),
        (TreesRegressor, lambda s: s + 1e9),
        (TreesRegressor, lambda s: np.column_stack([s, s**2, 0 * s])),
    ],
)
def test_the_graph_matches_lightgbm(learner, answers):
    X, signal = data(3000, 0)
    fitted = learner(categorical=[2, 3, 4], n_estimators=60, n_jobs=1).fit(X, answers(signal))
    new = data(500, 1)[0]
    new[np.random.default_rng(2).random(new.shape) < 0.1] = np.nan
    new[:20, 2:] = 500  # Levels never seen.
    expected = getattr(fitted, "predict_proba", fitted.predict)(new).reshape(500, -1)
    [got] = open_session(fitted.to_onnx().SerializeToString()).run(None, {"x": new})
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)


def test_rounds_stop_early_on_noise_and_go_on_with_signal():
    X, signal = data(1000, 0)
    noise = np.random.default_rng(5).normal(size=1000)
    assert TreesRegressor(n_jobs=1).fit(X, noise).n_estimators_ < 100
    fitted = TreesRegressor(categorical=[2, 3, 4], n_jobs=1).fit(X, signal + 1e9)
    new, truth = data(1000, 1)
    assert fitted.n_estimators_ > 100
    assert fitted.score(new, truth + 1e9) > 0.8


def test_a_gap_where_training_had_none_reads_as_the_median():
    X, signal = data(500, 0)
    fitted = TreesRegressor(n_estimators=30, n_jobs=1).fit(X, signal)
    gap, median = X[:5].copy(), X[:5].copy()
    gap[:, 1], median[:, 1] = np.nan, np.median(X[:, 1])
    np.testing.assert_array_equal(fitted.predict(gap), fitted.predict(median))


@pytest.mark.parametrize("learner", [TreesClassifier, TreesRegressor])
def test_scikit_learn_checks(learner):
    check_estimator(
        learner(n_estimators=40, learning_rate=0.2, n_jobs=1),
        expected_failed_checks={
            "check_sample_weight_equivalence_on_dense_data": "Bins and subsamples count rows."
        },
    )


def test_stopping_by_the_softened_loss_beats_lightgbms_own_early_stopping():
    clusters = {"n_informative": 8, "n_redundant": 0, "n_classes": 3, "n_clusters_per_class": 4}
    x, y = make_classification(9000, 8, class_sep=1.5, flip_y=0.02, random_state=0, **clusters)
    train, valid, new = np.split(np.arange(9000), [2000, 3000])
    ours = TreesClassifier(learning_rate=0.15, num_leaves=20, n_jobs=1)
    ours.fit(x[train], y[train], watch=[(x[valid], y[valid], None)])
    theirs = lightgbm.train(
        ours.params_,
        lightgbm.Dataset(x[train], y[train]),
        3000,
        [lightgbm.Dataset(x[valid], y[valid])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    proba = ours.predict_proba(x[new])
    assert ours.softening_ < 0.9
    assert log_loss(y[new], proba) < 0.98 * log_loss(y[new], theirs.predict(x[new]))
    [got] = open_session(ours.to_onnx().SerializeToString()).run(None, {"x": x[new]})
    np.testing.assert_allclose(got, proba, atol=1e-12)


def test_rare_classes_do_not_make_a_high_rate_overshoot():
    rare = {"n_classes": 5, "weights": [0.9, 0.06, 0.02, 0.015, 0.005], "flip_y": 0.005}
    x, y = make_classification(8000, 10, n_informative=6, class_sep=2.5, random_state=2, **rare)
    losses = []
    for rate in (0.05, 0.5):
        trees = TreesClassifier(learning_rate=rate, n_jobs=1).fit(x[:4000], y[:4000])
        losses.append(log_loss(y[4000:], trees.predict_proba(x[4000:])))
    assert losses[1] < 1.15 * losses[0]
