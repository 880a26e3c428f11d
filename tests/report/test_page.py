import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, precision_score, recall_score, roc_auc_score

import wingspan
from wingspan.report.classes import roc_points

SAVED = Path(__file__).parents[1] / "model" / "saved"
HOSTILE = "<img src=x onerror=alert(1)>\"'</td><script>alert(1)</script>{{ 7*7 }}$\\frac$"


@pytest.fixture
def page(show, tmp_path):
    def page(data, target=None, **options):
        model = wingspan.fit(data, target, report=tmp_path / "r.html", jobs=1, **options)
        return model, show(tmp_path / "r.html")

    return page


def test_the_verdict_comes_first_and_every_part_follows(page, make_shop):
    model, texts = page(make_shop(300), "bought", drop="spend", model="trees")
    summary, [first] = model.summary, texts("section:first-of-type")
    assert first.startswith("The model does better than always giving each class its usual share")
    for value in (summary["score"], *summary["interval"], summary["baseline"]):
        assert f"{value:.4f}" in first
    assert texts("#importance th")[:2] == ["price", "city"]
    assert [title for title in texts("figure h3") if title not in summary["importance"]] == [
        "ROC curve",
        "Calibration",
        "Loss during training",
        "Loss by amount of data",
    ]
    assert len(texts("#worst tbody tr")) == 12


def test_a_test_report_agrees_with_scikit_learn(show, make_shop, tmp_path):
    model = wingspan.fit(make_shop(300), "bought", drop="spend", model="logistic", jobs=1)
    new = make_shop(200, seed=1)
    assert wingspan.report.evaluate(model, new, to=tmp_path / "r.html") == model.evaluate(new)
    texts, said = show(tmp_path / "r.html"), model.predict(new)
    assert texts("#confusion td") == list(map(str, confusion_matrix(new.bought, said).ravel()))
    shares = (score(new.bought, said, pos_label="yes") for score in (precision_score, recall_score))
    assert texts("#classes td")[-2:] == [f"{share:.1%}" for share in shares]
    doubt = np.where(new.bought == "yes", *model.predict_proba(new).T)
    assert texts("#worst tbody th > bdi")[0] == f"row {doubt.argmax() + 1}"


def test_the_roc_curve_encloses_the_auc():
    rng = np.random.default_rng(0)
    y, weights = rng.random(3000) < 0.2, rng.random(3000)
    scores = rng.normal(y, 1).round(1)
    false, true = roc_points(scores, y, weights)
    expected = roc_auc_score(y, scores, sample_weight=weights)
    assert np.trapezoid(true, false) == pytest.approx(expected, abs=1e-3)


def test_the_command_shown_repeats_the_run(show, shop, write, tmp_path):
    path = write(shop.rename(columns={"bought": "it's $(sold)"}), "my data.csv")
    options = {"model": "logistic", "set": {"alpha": [0.1, 3]}, "seed": 4, "drop": ["stock"]}
    model = wingspan.fit(path, "it's $(sold)", output=tmp_path / "m.wing", **options)
    [command] = show(tmp_path / "m.html")("#repeat pre")
    words = [sys.executable, "-m", *shlex.split(command), "--json", "--no-report"]
    assert json.loads(subprocess.check_output(words))["score"] == model.summary["score"]


def test_users_text_stays_text(page, shop):
    frame = shop.replace({"yes": HOSTILE, "Köln": HOSTILE + "2"})
    frame = frame.rename(columns={"price": HOSTILE + "3", "bought": "</title>" + HOSTILE})
    model, texts = page(frame, "</title>" + HOSTILE, model="logistic")
    assert HOSTILE in texts("#classes th")
    assert HOSTILE + "3" in texts("#importance th")
    assert "<script>" not in model._repr_html_()


def test_a_hundred_classes_with_long_and_foreign_names_fit_a_phone(page):
    rng, codes = np.random.default_rng(0), np.arange(800) % 100
    names = np.array([f"{['分类' * 30, 'فئة طويلة', 'W' * 90][k % 3]}{k}" for k in range(100)])
    x = rng.normal(size=(100, 6))[codes] + rng.normal(0, 0.5, (800, 6))
    _, texts = page(pd.DataFrame(x).add_prefix("列" * 50), names[codes], model="gaussian")
    assert len(set(texts("#classes tbody th"))) == 100
    assert len(texts("#mixups tbody tr")) == 10


def test_a_leak_marks_every_score(page, shop):
    model, texts = page(shop.assign(paid=shop.bought == "yes"), "bought", model="logistic")
    assert texts("#verdict h2")[0].startswith("Do not rely on these scores")
    assert all("doubtful" in text for text in texts(".tile h3, #metrics thead, .board thead"))
    assert "--drop paid" in texts("#findings")[0]
    assert "doubtful" in repr(model)
    assert "doubtful" in model._repr_html_()


def test_two_features_are_drawn(page):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = x[:, 0] + np.sin(5 * x[:, 1])
    assert "Decision regions" in page(x, y > 0, model="logistic")[1]("figure h3")
    assert {"Predicted y", "Residuals"} <= set(page(x, y, model="least-squares")[1]("figure h3"))


def test_images_have_thumbnails(page):
    pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(0, 256, (30, 8, 8), np.uint8)
    _, texts = page(x, np.arange(30) % 2, model="cnn", set={"width": 8, "epochs": 2})
    assert len(texts("#mistakes img")) > 5
    assert "Loss during training" in texts("figure h3")


@pytest.mark.parametrize("options", [{"target": "state"}, {"target": "a", "horizon": 2}])
def test_recordings_have_a_timeline(options, page):
    state = np.tile(np.repeat(["rest", "shake"], 40), 8)
    a, b = np.random.default_rng(0).normal(0, np.where(state == "rest", 0.5, 2), (2, 640))
    frame = pd.DataFrame({"a": a, "b": b, "state": state, "who": np.arange(640) // 160})
    _, texts = page(frame, kind="series", model="statistics", group="who", window=12, **options)
    assert texts("#mistakes h3") == ["The worst stretch", "A typical stretch"]


@pytest.mark.parametrize("kind", ["volume", "video"])
def test_a_released_model_gets_a_report(kind, show, tmp_path):
    model, folder = wingspan.load(SAVED / f"v1-{kind}.wing"), SAVED / kind
    frame = pd.read_csv(folder / "new.csv")[:1]
    wrong = next(label for label in model.classes if label != model.predict(folder / "new.csv")[0])
    frame = frame.assign(file=str(folder / frame.file[0]), **{model.inspect()["target"][0]: wrong})
    wingspan.report.evaluate(model, frame, to=tmp_path / "r.html")
    assert len(show(tmp_path / "r.html")("#mistakes img")) == 1


def test_a_bad_test_score_turns_the_verdict_red(page, make_shop):
    new = make_shop(200, seed=1)
    new["price"] = 4000 - new.price
    _, texts = page(make_shop(300), "bought", drop="spend", model="logistic", test=new)
    assert texts("#verdict.worse h2")[0].startswith("The model does worse")
    assert "test-disagrees" in texts("#findings")[0]


def test_the_worst_segment_is_pointed_to(page, make_shop):
    frame = make_shop(600)
    frame["spend"] += np.where(frame.city == "Köln", np.random.default_rng(0).normal(0, 40, 600), 0)
    _, texts = page(frame, "spend", drop="bought", model="least-squares")
    assert "worst where 'city' is Köln" in texts("#segments p")[0]
    assert texts("#segments tbody th")[0] == "city: Köln worse"
