import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from wingspan.dense import DenseClassifier, DenseRegressor
from wingspan.dense.layers import FlatAdamW, Layers
from wingspan.dense.periodic import Waves
from wingspan.runtime import open_session


@pytest.mark.parametrize("count", [0, 4])
def test_the_gradient_matches_finite_differences(count):
    rng, sizes = np.random.default_rng(0), [3, 5, 4, 2]
    x, masks = rng.normal(size=(7, 3)), [(rng.random((7, n)) < 0.8) / 0.8 for n in (5, 4)]
    x[:, 1] = x[:, 1] > 0
    waves = Waves.draw(x, count, rng) if count else None
    assert not count or list(waves.columns) == [0, 2]
    layers = Layers(sizes, rng.normal(size=Layers(sizes, waves=waves).flat.size), waves)
    values, gradient = layers.forward(x, masks), layers.copy()
    layers.backward(values, values[-1], gradient, kept=0.8)

    def loss(shift):
        return np.sum(Layers(sizes, layers.flat + shift, waves).forward(x, masks)[-1] ** 2) / 2

    numeric = [(loss(h) - loss(-h)) / 2e-6 for h in 1e-6 * np.eye(layers.flat.size)]
    np.testing.assert_allclose(gradient.flat, numeric, rtol=1e-5, atol=1e-6)


def test_adamw_steps_as_torchs_does():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    weights = rng.normal(size=20).astype(np.float32)
    theirs = torch.tensor(weights, requires_grad=True)
    peer, ours = torch.optim.AdamW([theirs], 0.01, (0.9, 0.99), 1e-8, 0.3), FlatAdamW(weights, 0.3)
    for gradient in rng.normal(size=(30, 20)).astype(np.float32):
        theirs.grad = torch.tensor(gradient)
        peer.step()
        ours.step(gradient, 0.01)
    np.testing.assert_allclose(weights, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize("learner", [DenseClassifier, DenseRegressor])
def test_it_learns_a_product_and_its_graph_agrees(learner):
    x, new = np.random.default_rng(0).normal(size=(2, 600, 2))
    y, truth = (np.prod(v, axis=1) for v in (x, new))
    y, truth = (y > 0, truth > 0) if learner is DenseClassifier else (y + 1e6, truth + 1e6)
    fitted = learner(width=32, depth=2, batch_size=32, learning_rate=0.02).fit(x, y)
    assert fitted.score(new, truth) > 0.9
    [got] = open_session(fitted.to_onnx().SerializeToString()).run(None, {"x": new})
    expected = getattr(fitted, "predict_proba", fitted.predict)(new)
    np.testing.assert_allclose(got, expected.reshape(600, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("learner", [DenseClassifier, DenseRegressor])
def test_scikit_learn_checks(learner):
    reasons = {
        f"check_sample_weight_equivalence_on_{form}_data": "Batches count rows."
        for form in ("dense", "sparse")
    }
    small = learner(width=16, depth=1, batch_size=32, learning_rate=0.03)
    check_estimator(small, expected_failed_checks=reasons)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_target_of_any_magnitude_is_learned(unit):
    x = np.random.default_rng(0).normal(size=(300, 2))
    fitted = DenseRegressor(width=16, depth=1, batch_size=16, learning_rate=0.02)
    assert np.abs(fitted.fit(x, unit * x[:, 0]).predict(x) / unit - x[:, 0]).mean() < 0.1


def test_a_graph_over_two_gibibytes_is_refused_before_training():
    with pytest.raises(ValueError, match="2 GiB"):
        DenseRegressor(width=20_000).fit([[0], [1]], [0, 1])


def test_by_default_it_is_not_overconfident_on_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 700, 10)), rng.integers(2, size=(2, 700))
    assert log_loss(y[1], DenseClassifier().fit(x[0], y[0]).predict_proba(x[1])) < 1.15 * np.log(2)


def test_waves_let_it_follow_a_ripple_and_its_graph_agrees():
    x, new = np.random.default_rng(0).normal(size=(2, 1000, 6))
    y, truth = (np.sin(6 * v[:, 0]) + np.sin(5 * v[:, 1]) for v in (x, new))
    settings = {"width": 32, "depth": 2, "batch_size": 32, "learning_rate": 0.02, "epochs": 20}
    plain, periodic = (DenseRegressor(waves=n, **settings).fit(x, y) for n in (0, 16))
    assert plain.score(new, truth) < 0.5 < 0.8 < periodic.score(new, truth)
    [got] = open_session(periodic.to_onnx().SerializeToString()).run(None, {"x": new})
    np.testing.assert_allclose(got[:, 0], periodic.predict(new), atol=1e-4, rtol=0)


def test_a_network_that_has_learned_noise_by_heart_is_softened():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 300, 10)), rng.integers(2, size=(3, 300))
    network = DenseClassifier(width=32, batch_size=16, learning_rate=0.02, patience=None, cv=[])
    raw = log_loss(y[2], network.fit(x[0], y[0]).predict_proba(x[2]))
    network.fit(x[0], y[0], watch=[(x[1], y[1], None)])
    assert network.score(x[0], y[0]) > 0.95
    assert log_loss(y[2], network.predict_proba(x[2])) < 1.1 * np.log(2) < raw / 2
