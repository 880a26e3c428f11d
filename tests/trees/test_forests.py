import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.estimator_checks import check_estimator

from wingspan.features.pairs import Pairs
from wingspan.features.quantile_bins import QuantileBins
from wingspan.runtime import open_session
from wingspan.tasks.regression import Regression
from wingspan.trees import ForestClassifier, ForestRegressor


def run(step, x):
    return open_session(step.to_onnx().SerializeToString()).run(None, {"x": x})[0]


def gappy(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal([0, 1e9, 5], 1, (rows, 3))
    signal = x[:, 0] * (x[:, 1] - 1e9) + x[:, 2]
    return np.where(rng.random(x.shape) < 0.05, np.nan, x), signal


@pytest.mark.parametrize(
    ("learner", "answers"),
    [
        (ForestClassifier, lambda s: s > 5),
        (ForestClassifier, lambda s: np.digitize(s, [4, 5, 6])),
        (ForestRegressor, lambda s: np.column_stack([s, s**2])),
    ],
)
def test_the_graph_matches_the_forest(learner, answers):
    (x, signal), (new, _) = gappy(400, 0), gappy(200, 1)
    fitted = learner(n_estimators=10).fit(x, answers(signal))
    expected = getattr(fitted, "predict_proba", fitted.predict)(new)
    np.testing.assert_allclose(run(fitted, new), expected, rtol=1e-12)


def test_it_scores_as_well_as_scikit_learns_forest_on_centred_columns():
    (x, y), (new, truth) = gappy(1500, 0), gappy(1000, 1)
    peer = ExtraTreesRegressor(50, min_samples_leaf=3, random_state=0).fit(x - [0, 1e9, 0], y)
    ours = ForestRegressor(n_estimators=50).fit(x, y).score(new, truth)
    assert ours > peer.score(new - [0, 1e9, 0], truth) - 0.01


@pytest.mark.parametrize("learner", [ForestClassifier, ForestRegressor])
def test_scikit_learn_checks(learner):
    reason = {"check_sample_weight_equivalence_on_dense_data": "Bins and leaves count rows."}
    check_estimator(learner(n_estimators=10), expected_failed_checks=reason)


@pytest.mark.parametrize("pair", [(2, 9, -1), (4, 5, 0)])
def test_the_pair_behind_the_target_is_found_among_many(pair):
    x, (a, b, factor) = np.random.default_rng(0).uniform(1, 9, (1500, 14)), pair
    y = x[:, a] - x[:, b] if factor else x[:, a] / x[:, b]
    task = Regression(columns=["y"], units=[""])
    pairs = Pairs(["number"] * 14, task).fit(x, y[:, None])
    assert ({a, b}, factor) in [({i, j}, f) for i, j, f in pairs.pairs_[:3].tolist()]
    x[:3, a], x[:2, b] = [0, np.nan, -4], 0
    np.testing.assert_array_equal(run(pairs, x), pairs.transform(x))


@pytest.mark.parametrize("append", [False, True])
def test_quantile_bins_keep_the_order_and_their_graph_agrees(append):
    x = np.exp(3 * np.random.default_rng(0).normal(size=(500, 2)))
    x[::7, 0], x[:, 1] = np.nan, x[:, 1].round() % 4
    ranks = QuantileBins(["number", "category"], append=append).fit(x)
    ranked = ranks.transform(x)
    np.testing.assert_allclose(run(ranks, x), ranked, rtol=1e-12)
    np.testing.assert_array_equal(ranked[:, 1], x[:, 1])
    in_order = ranked[x[:, 0].argsort(), 0][: np.isfinite(x[:, 0]).sum()]
    assert (np.diff(in_order) >= 0).all()
    assert len(np.unique(in_order)) > 0.98 * len(in_order)  # Only the extremes may tie.
