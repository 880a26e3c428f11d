"""Many rows at once get the answers that ONNX Runtime gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.model import bulk, graph_runner, runner
from wingspan.runtime import open_session
from wingspan.trees import ForestClassifier, ForestRegressor, TreesClassifier, TreesRegressor

SAVED = Path(__file__).parent / "saved"


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(count, 3)).round(1), rng.integers(0, 90, count)])
    y = x[:, 0] * x[:, 1] + np.sin(x[:, 3] * 7)
    x[rng.random(x.shape) < [0.1, 0, 0.1, 0.05]] = np.nan
    return x, y


@pytest.mark.parametrize(
    "learner",
    [
        TreesRegressor(n_estimators=30, categorical=[3], min_child_samples=5),
        TreesClassifier(n_estimators=10, categorical=[3]),
        ForestRegressor(n_estimators=5),
        ForestClassifier(n_estimators=5),
    ],
    ids=lambda learner: type(learner).__name__,
)
@pytest.mark.parametrize("threads", [1, 3])
def test_the_sums_are_those_of_the_runtime(learner, threads):
    x, y = rows(2000, 0)
    learner.fit(x, np.digitize(y, [-0.5, 0.5]) if hasattr(learner, "predict_proba") else y)
    graph, new = learner.to_onnx().SerializeToString(), rows(9000, 1)[0]
    new[:4, 3], new[4:8, 1] = [-1, 90, 1e12, 0], [np.inf, -np.inf, np.nan, 0]
    many = bulk.BulkRunner(graph, 1000, threads)
    assert len(many._parts) == 1
    np.testing.assert_array_equal(many.run(new), open_session(graph, 1).run(None, {"x": new})[0])


@pytest.mark.parametrize("name", ["v1-trees", "v2-ensemble"])
def test_saved_models_give_the_same_answers_in_bulk(name, monkeypatch):
    path = SAVED / f"{name}.new.csv"
    few = pd.read_csv(path if path.exists() else SAVED / "table/new.csv")
    model = wingspan.load(SAVED / f"{name}.wing")
    many, expected = few.iloc[np.arange(3000) % len(few)], model.infer(few, allow_drift=True)
    monkeypatch.setattr(graph_runner, "_BULK_WORK", 0)
    found = model.infer(many, allow_drift=True)
    assert vars(model._run.__self__)["_bulk"]._parts
    for part in ("proba", "low"):
        if getattr(expected, part) is not None:
            np.testing.assert_allclose(getattr(found, part)[: len(few)], getattr(expected, part))


@pytest.mark.parametrize(
    ("name", "value"),
    [("nodes_truenodeids", 10**6), ("leaf_targetids", 5), ("tree_roots", -2), ("tree_roots", 999)],
)
def test_trees_that_point_outside_themselves_never_reach_the_compiled_loop(name, value):
    graph = ForestRegressor(n_estimators=1).fit(*rows(100, 0)).to_onnx().graph
    [node] = (each for each in graph.node if each.op_type == "TreeEnsemble")
    assert bulk._Ensemble.of(node)
    next(each for each in node.attribute if each.name == name).ints[0] = value
    assert bulk._Ensemble.of(node) is None


@pytest.mark.parametrize("name", ["rocket", "statistics", "tcn"])
def test_a_long_recording_gets_the_answers_of_single_steps(name, monkeypatch):
    if name == "tcn":
        pytest.importorskip("torch")
    moving = np.arange(1203) // 100 % 2
    frame = pd.DataFrame({"a": np.random.default_rng(0).normal(0, 0.1 + moving), "y": moving})
    model = wingspan.fit(frame, "y", kind="series", window=16, model=name, budget=1)
    live = model.stream()
    expected = [live.step([value])["proba"]["1"] for value in frame.a]
    monkeypatch.setattr(runner, "_LONG", 0)
    monkeypatch.setattr(runner, "_BLOCK_CELLS", 501)
    np.testing.assert_allclose(model.predict_proba(frame)[:, 1], expected, atol=1e-4)
