import numpy as np
import pandas as pd
import pytest
import torch

import wingspan
from wingspan.data.series.timeline import Timeline
from wingspan.nets import causal
from wingspan.temporal.network import cut
from wingspan.workflow.candidates import temporal


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (7, 1), (20, 3), (64, 2)])
@pytest.mark.parametrize("name", ["tcn", "transformer", "video"])
def test_each_step_is_the_unpadded_network_on_its_window(name, window, stride):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if name == "video":
            (body, needed), stride, frame = causal.video_body(window, 8), 1, (12, 9, 3)
        else:
            (body, needed), frame = (
                causal.series_body(name, 3, window, stride, 8, smooth=window > 7),
                (3,),
            )
        head, x = torch.nn.Linear(8, 2), torch.randn(1, 90, *frame)
    network = causal.Causal(torch.zeros(3), torch.ones(3), body, head, needed).eval()
    assert needed <= window
    with torch.no_grad():
        steps = network(x)[0]
        for step in (0, 1, len(steps) - 1):
            past = (step * stride + torch.arange(1 - needed, 1)).clamp(min=0)
            torch.testing.assert_close(network.unpadded()(x[:, past])[0, -1], steps[step])


def test_crops_hold_each_window_whole_and_nothing_from_after_the_training_rows():
    labelled = np.r_[0:250, 300:700]
    x = Timeline(np.arange(1000.0)[:, None], np.array([0, 300]), labelled, labelled)
    crops, owners = cut(x, window=20, stride=1)
    assert set(owners.ravel()) - {-1} == set(range(len(labelled)))
    assert set(crops.places.ravel()) == set(labelled)
    crop, step = np.nonzero(owners >= 0)
    np.testing.assert_array_equal(crops.places[crop, step], labelled[owners[crop, step]])
    assert (np.isin(crops.places[crop, 0], x.starts) | (step >= 19)).all()


@pytest.mark.parametrize(
    ("model", "kind"), [("statistics", None), ("statistics", "series"), ("tcn", "series")]
)
def test_a_forecast_beats_same_as_now(model, kind):
    rng, steps = np.random.default_rng(0), np.arange(2500)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, "h")
    frame = pd.DataFrame(
        {"at": days, "load": 500 + 100 * np.sin(steps / 4) + rng.normal(0, 3, 2500)}
    )
    fitted = wingspan.fit(
        frame[:2000], "load", time="at", horizon=5, model=model, kind=kind, jobs=1
    )
    load, predicted = frame.load[2000:].to_numpy(), fitted.predict(frame[2000:])
    rmse = fitted.evaluate(frame[2000:])["metrics"]["rmse"]
    assert rmse["value"] == pytest.approx(np.sqrt(np.mean((predicted[:-5] - load[5:]) ** 2)))
    assert rmse["baseline"] == pytest.approx(np.sqrt(np.mean((load[:-5] - load[5:]) ** 2)))
    assert rmse["value"] < rmse["baseline"] / 2
    assert np.std((predicted[:-5] - load[5:])[40:]) < 10  # Once the window has filled.
    live = fitted.stream()
    answers = [live.step(row) for row in frame[2000:2020].to_dict("records")]
    assert [answer["prediction"] for answer in answers] == pytest.approx(predicted[:20])
    assert answers[0]["time"] == "2020-03-24 08:00:00"


def test_without_torch_auto_says_so_and_tries_the_linear_models(monkeypatch, caplog):
    monkeypatch.setattr(temporal, "find_spec", lambda name: None)
    y = np.arange(30) % 2
    x = np.random.default_rng(0).normal(size=(30, 20, 2)) * (1 + 3 * y[:, None, None])
    fitted = wingspan.fit(x, y, jobs=1)
    assert {"rocket", "statistics"} <= {row["model"] for row in fitted.summary["leaderboard"]}
    assert fitted.predict(x).tolist() == y.tolist()
    assert "tcn, gru, transformer" in caplog.text
    with pytest.raises(ImportError, match=r"pip install"):
        wingspan.fit(x, y, model="gru")


def test_real_sequences_of_unequal_length(real_data):
    folder = real_data / "japanese-vowels"
    fitted = wingspan.fit(
        folder / "train.csv.gz", "speaker", sequence="utterance", model="statistics", jobs=1
    )
    assert fitted.content.schema.names == [f"lpc{i}" for i in range(1, 13)]
    scores = fitted.evaluate(folder / "test.csv.gz")
    assert scores["rows"] == 370
    assert scores["metrics"]["accuracy"]["value"] > 0.9


@pytest.mark.parametrize("model", ["cnn", "timm:resnet18.a1_in1k+cnn"])
def test_mirroring_keeps_left_and_right_apart(model, monkeypatch):
    monkeypatch.setattr(temporal, "_BACKBONE_SIDE", 32)
    rng, y = np.random.default_rng(0), np.arange(36) % 2
    x = np.zeros((36, 8, 16, 24, 3), np.uint8)
    for clip, right, (row, column) in zip(x, y, rng.integers(0, [12, 24], (36, 2)), strict=True):
        for t, frame in enumerate(clip):
            frame[row : row + 4, (column + np.arange(4) + (2 * right - 1) * 2 * t) % 24] = 255
    settings = {"width": 16, "epochs": 20}
    if model != "cnn":
        settings = {f"cnn__{name}": value for name, value in settings.items()} | {
            "pretrained__epochs": 1
        }
    fitted = wingspan.fit(x[:24], y[:24], kind="video", model=model, window=4, set=settings, jobs=1)
    assert np.mean(fitted.predict(x[24:]) == y[24:]) > (0.9 if model == "cnn" else 0.7)


def test_a_network_too_large_to_save_is_refused_before_training():
    x, y = np.random.default_rng(0).normal(size=(30, 20, 2)), np.arange(30) % 2
    with pytest.raises(wingspan.WingspanError, match=r"GiB.*smaller width"):
        wingspan.fit(x, y, model="gru", set={"width": 100_000}, jobs=1)


@pytest.mark.parametrize("model", ["statistics", "tcn"])
def test_a_class_of_one_recording_is_never_predicted_but_breaks_nothing(model):
    y = np.array([0, 2] * 12 + [1])
    x = np.random.default_rng(0).normal(size=(25, 20, 2)) + 3 * y[:, None, None]
    settings = {"width": 8, "epochs": 15} if model == "tcn" else {}
    fitted = wingspan.fit(x, y, model=model, set=settings, jobs=1)
    assert fitted.predict(x[:24]).tolist() == y[:24].tolist()
    assert fitted.stream().step(x[0, 0])["proba"]["1"] == pytest.approx(1e-4)
