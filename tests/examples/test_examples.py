"""Each example runs at its small size, and shows what its text says."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(real_data, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    threads = torch.get_num_threads()

    def run(name, data):
        script = str(EXAMPLES / f"{name}.py")
        arguments = [str(real_data / data), "--small", "--out", str(tmp_path)]
        monkeypatch.setattr("sys.argv", [script, *arguments])
        with plt.rc_context(), torch.random.fork_rng():
            names = runpy.run_path(script)
        assert np.asarray(Image.open(tmp_path / f"{name}.png")).std() > 10
        return names

    yield run
    torch.set_num_threads(threads)


def test_outliers_hurt_least_squares_alone(run):
    accuracy = run("least_squares", "mnist")["accuracy"]
    assert accuracy.pop(("With outliers", "least squares")) < 0.97 < min(accuracy.values())


def test_the_perceptron_follows_the_rule_that_is_written_out(run):
    names = run("perceptron", "mnist")
    for name, fitted in names["last"].items():
        weights = np.append(fitted.coef_, fitted.intercept_)
        np.testing.assert_allclose(weights, names["steps"][name][-1][1])
        assert fitted.converged_ == (name == "Separable")


def test_the_middle_rate_is_best_and_overfitting_is_cured(run):
    names = run("mlp_and_cnn", "mnist")
    small, right, large = (curve[-1] for curve in names["curves"].values())
    errors = names["cured_errors"]
    assert right < min(small, large)
    assert errors["none"] > min(errors.values()) + 0.03


def test_pretraining_helps(run):
    accuracy = run("transfer_learning", "cifar10-subset")["accuracy"]
    assert accuracy["frozen features"] > accuracy["from scratch"]


def test_a_sentence_encoder_helps_with_few_texts(run):
    alone, encoded = run("text", "banking77")["accuracy"].values()
    assert encoded > alone


def test_the_3d_cnn_learns(run):
    assert run("volumes", "mnist")["accuracy"]["3-D CNN"] > 0.3


def test_attention_is_a_share_for_each_patch(run):
    for weights in run("vision_transformer", "cifar10-subset")["maps"].values():
        assert weights.shape == (9, 4, 4)
        assert weights.min() > 0
        assert weights.sum(axis=(1, 2)).max() < 1


def test_streamed_answers_are_the_models_own(run):
    names = run("streaming", "mnist")
    np.testing.assert_allclose(names["streamed"], names["recomputed"], atol=1e-4)


def test_known_plans_bring_a_forecast_near_the_noise(run):
    blind, informed, best = run("forecasting", "mnist")["errors"].values()
    assert informed < 1.25 * best < blind


def test_keywords_are_spotted_in_a_stream(run):
    names = run("keyword_spotter", "spoken-digits")
    assert names["caught"] >= len(names["wanted"]) / 2
    assert names["false_alarms"] <= 3
    assert names["kilobytes"] < 200


def test_a_raw_table_becomes_a_served_model(run):
    found = run("table", "telco-churn")
    assert found["tested"] == pytest.approx(found["claimed"], abs=0.04)
    expected = found["model"].predict_proba([found["record"]])[0, 1]
    assert found["answer"]["proba_Yes"] == pytest.approx(expected, abs=1e-5)
