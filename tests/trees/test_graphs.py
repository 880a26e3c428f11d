"""What exported trees hold, and how older runtimes read them."""

import numpy as np
import pytest
from onnx.helper import get_attribute_value
from onnx.numpy_helper import to_array

from wingspan.errors import OptionError
from wingspan.runtime import open_session
from wingspan.trees import ForestClassifier, ForestRegressor, TreesClassifier, TreesRegressor

every = pytest.mark.parametrize(
    "kind", [ForestClassifier, ForestRegressor, TreesClassifier, TreesRegressor]
)


def small(kind, **settings):
    if kind in (TreesClassifier, TreesRegressor):
        settings = {"early_stopping": False, "learning_rate": 0.3, "n_jobs": 1} | settings
    return kind(**{"n_estimators": 20} | settings)


def ensemble(model):
    [node] = [node for node in model.to_onnx().graph.node if node.op_type == "TreeEnsemble"]
    found = {each.name: get_attribute_value(each) for each in node.attribute}
    return {k: to_array(v) if hasattr(v, "dims") else np.array(v) for k, v in found.items()}


def leaves_reached(trees, x):
    """Walk the graph's own trees, as the ONNX specification describes."""
    for node in trees["tree_roots"].repeat(len(x)).reshape(-1, len(x)):
        done = np.zeros(len(x), bool)
        while not done.all():
            rows, at = np.flatnonzero(~done), node[~done]
            true = x[rows, trees["nodes_featureids"][at]] <= trees["nodes_splits"][at]
            for values, name in [(node, "nodeids"), (done, "leafs")]:
                values[rows] = np.where(
                    true, trees[f"nodes_true{name}"][at], trees[f"nodes_false{name}"][at]
                )
        yield from node


def assert_the_graph_agrees(model, x):
    [got] = open_session(model.to_onnx().SerializeToString()).run(None, {"x": x})
    expected = getattr(model, "predict_proba", model.predict)(x)
    np.testing.assert_allclose(got, expected.reshape(len(x), -1), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", [ForestClassifier, ForestRegressor, TreesRegressor])
@pytest.mark.parametrize("rows", [30, 400])
def test_no_leaf_or_threshold_holds_one_rows_value(kind, rows):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    y = x[:, 0] * x[:, 1]
    model = small(kind).fit(x, np.digitize(y, [-0.2, 0.2]) if kind is ForestClassifier else y)
    trees = ensemble(model)
    counts = np.unique(list(leaves_reached(trees, x)), return_counts=True)[1]
    assert len(counts) > 2 * 20
    assert counts.min() >= 3
    constants = [to_array(each).ravel() for each in model.to_onnx().graph.initializer]
    assert not np.isin(np.concatenate([trees["nodes_splits"], *constants]), x).any()


@every
@pytest.mark.parametrize("rows", [4, 9, 14, 60])
def test_a_roots_children_have_different_numbers(kind, rows):
    """ONNX Runtime 1.22 and 1.23 take such a root for a leaf. The fewest rows allow no split."""
    for seed in range(6):
        x = np.random.default_rng(seed).normal(size=(rows, 2))
        model = small(kind, n_estimators=4, random_state=seed).fit(x, x[:, 0].argsort() % 3)
        trees = ensemble(model)
        roots = trees["tree_roots"]
        assert (trees["nodes_truenodeids"][roots] != trees["nodes_falsenodeids"][roots]).all()
        assert_the_graph_agrees(model, x)


@every
@pytest.mark.parametrize("unit", [1e-320, 1e-200, 1e-40, 1e-9, 1e40, 1e200, 1e307])
def test_a_column_of_any_magnitude_is_used(kind, unit):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    x = np.column_stack([rng.normal(size=200), y * unit])
    model = small(kind).fit(x, y)
    assert model.score(x, y) > 0.95
    assert_the_graph_agrees(model, np.vstack([x, [0, np.nan], [0, 1e300], [0, -1e300]]))


@pytest.mark.parametrize("kind", [ForestRegressor, TreesRegressor])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_target_of_any_magnitude_is_learned(kind, unit):
    x = np.random.default_rng(0).normal(size=(200, 2))
    predicted = small(kind).fit(x, x[:, 0] * unit).predict(x)
    assert np.abs(predicted / unit - x[:, 0]).mean() < 0.2


def test_an_outlier_does_not_hide_a_forests_only_column():
    x = np.append(np.linspace(0, 1, 199), 1e9)[:, None]
    assert small(ForestClassifier).fit(x, x[:, 0] > 0.5).score(x, x[:, 0] > 0.5) > 0.98


@pytest.mark.parametrize("kind", [ForestClassifier, ForestRegressor])
def test_a_forest_learns_many_outputs(kind):
    rng, y = np.random.default_rng(0), np.arange(1200) % 60
    x = rng.normal(size=(60, 5))[y] + 0.05 * rng.normal(size=(1200, 5))
    y = y if kind is ForestClassifier else np.eye(60)[y]
    model = small(kind, n_estimators=8).fit(x[:900], y[:900])
    assert model.score(x[900:], y[900:]) > 0.85
    assert_the_graph_agrees(model, x[900:])


@pytest.mark.parametrize("model", [ForestRegressor(max_leaves=10**9), TreesRegressor()])
def test_a_graph_over_two_gibibytes_is_refused_before_training(model):
    x = np.random.default_rng(0).normal(size=(300, 2))
    with pytest.raises(OptionError, match="2 GiB"):
        model.set_params(n_estimators=10**8).fit(x, x[:, 0])


def test_a_split_on_a_few_categories_is_exported():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=400), rng.integers(8, size=400)])
    model = small(TreesRegressor, categorical=[1]).fit(x, x[:, 0] + x[:, 1] % 3)
    assert "membership_values" in ensemble(model)
    assert_the_graph_agrees(model, np.vstack([x, [0, np.nan], [0, 99]]))
