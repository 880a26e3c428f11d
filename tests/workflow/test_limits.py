"""`--max-size` and `--max-latency`, checked on the files that `fit` writes."""

import json
import timeit

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import OptionError
from wingspan.features.half_precision import HalfPrecision
from wingspan.graph import Graph
from wingspan.hub import DownloadError
from wingspan.runtime import open_session
from wingspan.workflow.limits import cost
from wingspan.workflow.options import Options


def curved(rows, seed=0):
    x = np.random.default_rng(seed).uniform(-2, 2, (rows, 3))
    y = 3 * (x[:, 0] * x[:, 1] > 0) + x[:, 2] + np.random.default_rng(seed).normal(0, 0.1, rows)
    return pd.DataFrame(x, columns=list("abc")).assign(y=y)


def fit(tmp_path, data, **options):
    options = {"jobs": 1, "split": "random", "report": False, "budget": 100, **options}
    model = wingspan.fit(data, "y", output=tmp_path / "m.wing", **options)
    return model, (tmp_path / "m.wing").stat().st_size


def test_a_search_keeps_to_its_size_and_still_learns_the_curve(cli, write, tmp_path):
    write(curved(150), "train.csv"), write(curved(200, 1), "test.csv")
    status, out, _ = cli(
        "fit train.csv --target y --test test.csv --max-size 16kB --jobs 1 --json -o m.wing"
    )
    summary, size = json.loads(out), (tmp_path / "m.wing").stat().st_size
    limits = summary["limits"]
    assert (status, limits["max_size"], limits["max_latency"]) == (0, 16_000, None)
    assert limits["size"] - 8 <= size <= min(16_000, limits["size"] + 8)
    assert summary["test"]["metrics"]["rmse"]["value"] < 1.1  # A straight line gets 1.5.
    over = {each["model"] for each in limits["candidates"] if each["size"] > 16_000}
    assert over
    assert over.isdisjoint(entry["model"] for entry in summary["leaderboard"])
    page = (tmp_path / "m.html").read_text()
    assert all(text in page for text in ("Score by size", "Score by latency", "--max-size 16kB"))


@pytest.mark.parametrize("name", ["trees", "forest"])
def test_a_named_learner_shrinks(name, tmp_path):
    model, size = fit(tmp_path, curved(400), model=name, max_size=20_000)
    assert 8000 < size <= 20_000
    assert model.summary["model"].startswith(f"{name} (n_estimators")
    assert model.summary["score"] < 0.75 * model.summary["baseline"]


def test_a_network_is_narrowed_until_it_is_quick(tmp_path, monkeypatch):
    """A clock that counts a graph's bytes stands in for one that other programs disturb."""
    monkeypatch.setattr(cost, "latency", lambda model, _: 1e-4 + 1e-8 * len(model.content.graph))
    monkeypatch.setattr(cost, "_own_latency", lambda _, __, export: 1e-8 * len(export.graph))
    model, _ = fit(tmp_path, curved(100), model="dense", max_latency="0.5ms", set={"epochs": 2})
    assert 15_000 < len(model.content.graph) <= 40_000


def test_an_ensemble_keeps_the_members_that_gain_most(tmp_path, monkeypatch):
    """Here every learner takes a millisecond, so there is room for two."""
    monkeypatch.setattr(cost, "latency", lambda model, _: 1e-3)
    monkeypatch.setattr(cost.Gauge, "own", lambda *_: cost.Cost(0, 1e-3))
    monkeypatch.setattr(cost, "_own_latency", lambda *_: 1e-3)
    data = curved(95)
    model, _ = fit(tmp_path, data.assign(y=data.y + 2 * data.c), max_latency="2.5ms")
    board = {entry["model"]: entry["score"] for entry in model.summary["leaderboard"]}
    assert len(model.summary["members"]) == 2 < len(board) - 1
    assert board.pop("ensemble") < min(board.values())


def test_the_latency_is_that_of_predict(tmp_path):
    model, _ = fit(tmp_path, curved(60), model="least-squares", max_latency=1)
    loaded, row = wingspan.load(tmp_path / "m.wing", threads=1), {"a": 0.1, "b": 0.2, "c": 0.3}
    timed = np.median(timeit.repeat(lambda: loaded.predict(row), number=1, repeat=200))
    assert timed / 4 < model.summary["limits"]["latency"] < 4 * timed


def test_a_model_that_proves_larger_than_its_estimate_is_chosen_again(tmp_path, monkeypatch):
    monkeypatch.setattr(cost.Gauge, "own", lambda self, trial: self.measured[trial].learner * 0.1)
    model, size = fit(tmp_path, curved(200), model="forest", max_size="60kB")
    assert size <= 60_000
    assert model.summary["model"] != "forest"


def test_a_sensor_network_is_narrowed(tmp_path):
    pytest.importorskip("torch")
    data = curved(600).assign(y=np.repeat(["u", "v"] * 3, 100))
    options = {"kind": "series", "window": 8, "model": "tcn", "set": {"epochs": 1}, "budget": 2}
    model, size = fit(tmp_path, data, max_size="30kB", **options)
    assert 15_000 < size <= 30_000
    assert model.summary["model"].startswith("tcn (width")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": "1kB"}, "No model meets --max-size 1kB. The nearest, trees, takes"),
        ({"max_latency": "1us"}, "No model meets --max-latency 1us.*whatever the learner"),
        ({"max_size": "7kB", "set": {"n_estimators": 300, "early_stopping": False}}, "No model"),
    ],
)
def test_limits_that_nothing_meets_leave_the_earlier_model(options, message, tmp_path):
    (tmp_path / "m.wing").write_text("earlier")
    with pytest.raises(OptionError, match=message):
        fit(tmp_path, curved(100), model="trees", **options)
    assert (tmp_path / "m.wing").read_text() == "earlier"


@pytest.mark.parametrize("given", ["200", "0kB", "-1MB", "big", "5ms", 0, True, float("nan")])
def test_a_size_needs_its_unit(given):
    with pytest.raises(OptionError, match="a size such as"):
        Options(max_size=given)


def test_units():
    options = Options(max_size="1.5 MiB", max_latency="250µs")
    assert (options.size_limit, options.latency_limit) == (1_572_864, pytest.approx(2.5e-4))


def test_half_precision_halves_an_encoder():
    weights, graph = np.random.default_rng(0).normal(size=(64, 64)).astype("f4"), Graph()
    y = graph.op("MatMul", graph.input("x", np.float32, ["batch", 64]), weights)
    graph.output("y", graph.cast(y, np.float64), np.float64, ["batch", 64])
    halved = HalfPrecision(type("Product", (), {"to_onnx": staticmethod(graph.model)})(), 1)
    saved, x = halved.to_onnx().SerializeToString(), np.eye(64, dtype="f4")
    assert len(saved) < 0.55 * weights.nbytes
    assert np.array_equal(halved.transform(x), weights.astype("f2"))
    assert np.array_equal(open_session(saved).run(None, {"x": x})[0], weights.astype("f2"))


def test_photographs_get_a_small_backbone_in_half_precision(tmp_path):
    pretrained = pytest.importorskip("wingspan.nets.pretrained", exc_type=ImportError)
    name, y = "timm:mobilenetv3_small_100.lamb_in1k", np.arange(20) % 2
    try:
        pretrained.download(name)
    except DownloadError as error:
        pytest.skip(str(error))
    x = np.random.default_rng(0).integers(0, 100, (20, 32, 32, 3), np.uint8)
    x[y == 1, 8:24, :, 0] = 255
    wingspan.fit(x, y, model="logistic", max_size="3.5MB", jobs=1).save(tmp_path / "m.wing")
    model = wingspan.load(tmp_path / "m.wing")
    assert (tmp_path / "m.wing").stat().st_size <= 3_500_000
    assert (list(model.inspect()["pretrained"]), model.predict(x).tolist()) == ([name], y.tolist())
