import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, r2_score
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

from wingspan.errors import DataError, OptionError
from wingspan.graph import Graph
from wingspan.nets import NetClassifier, NetRegressor
from wingspan.runtime import open_session


@pytest.mark.parametrize("kind", [NetClassifier, NetRegressor])
def test_scikit_learns_contract(kind):
    reason = "Repeating a row changes the batches and the scales; weighing it does not."
    check_estimator(
        kind(width=16, depth=1, epochs=8, learning_rate=0.05, batch_size=32),
        expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": reason},
    )


def test_without_torch_the_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import wingspan.nets"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError" in result.stderr
    assert 'pip install ".[torch]"' in result.stderr


def test_tables_may_have_gaps_codes_and_outliers(run_onnx):
    rng = np.random.default_rng(0)
    level, value = rng.integers(0, 12, 1500), rng.normal(1e9, 1, 1500)
    gap = rng.random(1500) < 0.3
    y = rng.normal(size=12)[level] + np.where(gap, 2, np.sin(3 * (value - 1e9)))
    x = np.column_stack([np.where(gap, np.nan, value), level, np.ones(1500), np.full(1500, np.nan)])
    x[0, 0] = 1e300
    model = NetRegressor(width=64, categorical=[1], epochs=30).fit(x[:1200], y[:1200])
    assert r2_score(y[1200:], model.predict(x[1200:])) > 0.9

    odd = np.array([[1e9, code, 5, 5] for code in (np.nan, 12, 999, -1)] + [[-1e300, 3, np.nan, 0]])
    assert np.ptp(model.predict(odd)[:4]) < 1e-12  # All are the unknown level.
    both = np.vstack([odd, x])
    np.testing.assert_allclose(run_onnx(model, both)[:, 0], model.predict(both), atol=1e-4)


def test_a_table_of_categories_alone(run_onnx):
    x = np.random.default_rng(0).integers(0, 2, (150, 2))
    model = NetClassifier(width=32, categorical=[0, 1], epochs=15).fit(x, x[:, 0] ^ x[:, 1])
    assert model.score(x, x[:, 0] ^ x[:, 1]) == 1
    np.testing.assert_allclose(run_onnx(model, x), model.predict_proba(x), atol=1e-5)


def test_held_out_rows_undo_the_doubt_that_smoothing_adds(blobs):
    x, y = blobs[0] + 3 * np.eye(3, 4)[blobs[1]], blobs[1]
    settings = {"width": 32, "epochs": 20, "label_smoothing": 0.4}
    raw, scaled = (NetClassifier(early_stopping=on, **settings).fit(x, y) for on in (False, True))
    assert log_loss(y, scaled.predict_proba(x)) < 0.5 * log_loss(y, raw.predict_proba(x))


def test_layouts_tensors_and_stores_give_one_model(make_bars, run_onnx):
    class Store:
        def __init__(self, array):
            self._array, self.shape, self.dtype = array, array.shape, array.dtype

        def __len__(self):
            return len(self._array)

        def __getitem__(self, rows):
            assert (np.diff(rows) > 0).all()
            return self._array[rows]

    x, y = make_bars(shape=(12, 9, 1))
    forms = [x, x[..., 0], x.transpose(0, 3, 1, 2).astype(np.float32), torch.tensor(x), Store(x)]
    models = [NetClassifier(width=4, epochs=2).fit(form, torch.tensor(y)) for form in forms]
    expected = models[0].predict_proba(x)
    for model, form in zip(models, forms, strict=True):
        np.testing.assert_allclose(model.predict_proba(form), expected, atol=1e-4)
    for model, form in zip(models[:3], forms, strict=False):
        np.testing.assert_allclose(run_onnx(model, form), expected, atol=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(models[0])).predict_proba(x), expected)

    damaged = x.astype(np.float32)
    damaged[17, 3] = np.nan
    with pytest.raises(DataError, match="Example 17 holds NaN"):
        NetClassifier(width=4).fit(Store(damaged), y)
    with pytest.raises(DataError, match=r"shape \(12, 8, 1\)"):
        models[0].predict(x[:, :, 1:])


class Skipping(nn.Module):
    """Has a skip connection, and a `view` that channels-last memory would break."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 2, 3, padding=1), nn.LazyLinear(1)

    def forward(self, x):
        x = self.conv(x / 255).relu() + x / 255
        return self.head(x.view(x.size(0), -1))[:, 0]


def test_any_module_trains_and_its_graph_can_be_inlined(make_bars):
    x, y = make_bars(shape=(6, 6, 2))
    x, y = np.ascontiguousarray(x.transpose(0, 3, 1, 2)), np.where(y == 0, "top", "lower")
    model = NetClassifier(Skipping(), epochs=30, learning_rate=0.03).fit(x, y)
    assert model.score(x, y) == 1
    graph = Graph()
    [proba] = graph.inline(model.to_onnx(), graph.input("x", np.uint8, ["batch", 2, 6, 6]))
    graph.output("y", proba, np.float64, ["batch", 2])
    session = open_session(graph.model().SerializeToString(), threads=1)
    for batch in (x, x[:1]):
        np.testing.assert_allclose(
            session.run(None, {"x": batch})[0], model.predict_proba(batch), atol=1e-5
        )


def test_an_embedding_gets_whole_numbers():
    x = np.arange(60).reshape(-1, 1) % 6
    module = nn.Sequential(nn.Embedding(6, 2), nn.Flatten())
    model = NetClassifier(module, learning_rate=0.2, epochs=20).fit(x, x[:, 0] % 2)
    assert model.score(x, x[:, 0] % 2) == 1


@pytest.mark.parametrize("kind", [NetClassifier, NetRegressor])
def test_labels_for_each_step_equal_the_labelled_steps_as_rows(kind, blobs, linear):
    x, y = blobs if kind is NetClassifier else (blobs[0], blobs[0][:, :3] ** 2)
    y, labelled = y * 10, np.arange(120) % 7 > 1
    steps = y.copy()
    steps[~labelled] = -1 if kind is NetClassifier else np.nan
    steps, series = steps.reshape(10, 12, *y.shape[1:]), x.reshape(10, 12, 4)
    settings = {"optimizer": "sgd", "batch_size": "full", "epochs": 20}
    by_step = kind(linear(4, 3), **settings).fit(series, steps)
    by_row = kind(linear(4, 3), **settings).fit(x[labelled], y[labelled])
    np.testing.assert_allclose(
        by_step.predict(series).reshape(y.shape), by_row.predict(x), atol=1e-3
    )
    assert by_step.score(series, steps) == pytest.approx(
        by_row.score(x[labelled], y[labelled]), abs=1e-5
    )
    if kind is NetRegressor:
        np.testing.assert_allclose(by_step.noise_precision_, by_row.noise_precision_, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "resnext"}, "Choose from: auto, mlp"),
        ({"architecture": "cnn"}, "X is a table"),
        ({"architecture": nn.Linear(4, 5)}, r"returns shape \(batch, 5\).*need \(batch, 3\)"),
        ({"architecture": nn.Linear(9, 3)}, r"fails on a batch of shape \(2, 4\)"),
        ({"architecture": nn.Linear(4, 3), "width": 5}, "not a module of your own"),
        ({"activation": "swish"}, "one of identity"),
        ({"optimizer": "lion"}, "one of sgd"),
        ({"epochs": 0}, "epochs must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"dropout": 1}, "below 1"),
        ({"image_size": 32}, "image_size"),
        ({"layout": "NHWC"}, "one of NC, NT"),
        ({"categorical": [4]}, "positions below 4"),
        ({"categorical": [0]}, "whole codes"),
        ({"cv": []}, "both sides"),
        ({"device": "cuda:99"}, "no CUDA device"),
        ({"device": "abacus"}, "auto, cpu"),
    ],
)
def test_mistakes_are_explained(settings, message, blobs):
    with pytest.raises((DataError, OptionError), match=message):
        NetClassifier(**settings).fit(*blobs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_and_leaves_its_generator_alone(make_bars, run_onnx):
    (x, y), state = make_bars(), torch.cuda.get_rng_state()
    model = NetClassifier(width=8, dropout=0.1, epochs=12, device="cuda").fit(x, y)
    assert model.score(x, y) > 0.9
    assert torch.equal(torch.cuda.get_rng_state(), state)
    np.testing.assert_allclose(run_onnx(model, x), model.predict_proba(x), atol=1e-2)
