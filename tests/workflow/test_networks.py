import copy
import logging
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wingspan
from wingspan.errors import OptionError, WingspanError
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Context
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare
from wingspan.workflow.search.budget import Budget

pytest.importorskip("torch")

TINY = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"
QUICK = {"model": "cnn", "set": {"width": 8, "epochs": 10}, "jobs": 1}


def stripes(rng, name, side=16):
    """A noisy colour image that is plain, or striped in one direction."""
    wave = 120 * (np.arange(side) // (side // 8) % 2)
    pattern = {"across": wave[:, None], "down": wave[None], "plain": np.full((1, 1), 60)}[name]
    return (rng.integers(0, 100, (side, side, 3)) + pattern[..., None]).astype(np.uint8)


def write_folders(root, names, count, side=16, seed=0):
    rng = np.random.default_rng(seed)
    for name in names:
        (root / name).mkdir(parents=True)
        for i in range(count):
            Image.fromarray(stripes(rng, name, side)).save(root / name / f"{i}.png")
    return root


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("stripes")
    train = write_folders(root / "train", ["across", "down", "plain"], 15)
    wingspan.fit(train, **QUICK).save(root / "stripes.wing")
    return root / "stripes.wing"


@pytest.fixture
def backbone(monkeypatch):
    """Puts one small download in the place of both default backbones."""
    from wingspan.nets import DownloadError, pretrained
    from wingspan.workflow.candidates import net_transfer

    try:
        pretrained.download(TINY)
    except DownloadError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(net_transfer, "TO_FREEZE", TINY)
    return net_transfer


def test_a_saved_model_scores_a_folder_that_lacks_a_class(saved, tmp_path):
    test = write_folders(tmp_path, ["down", "plain"], 5, seed=1)
    assert wingspan.load(saved).evaluate(test)["metrics"]["accuracy"]["value"] == 1


def test_predict_names_the_files_and_does_without_torch(saved, tmp_path):
    test, out = (
        write_folders(tmp_path / "new", ["across", "plain"], 2, seed=1),
        tmp_path / "out.csv",
    )
    code = "import sys; sys.modules['torch'] = None; from wingspan.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "predict", saved, test, "-o", out], check=True)
    table = pd.read_csv(out)
    assert list(table["file"]) == ["across/0.png", "across/1.png", "plain/0.png", "plain/1.png"]
    assert list(table["prediction"]) == ["across", "across", "plain", "plain"]


def test_a_saved_model_is_a_start_for_other_classes(saved, tmp_path):
    from safetensors.numpy import load

    train = write_folders(tmp_path, ["down", "plain"], 6, seed=2)
    (train / "down").rename(train / "vertical")
    still = {"epochs": 1, "learning_rate": 1e-12}
    model = wingspan.fit(train, model=str(saved), set=still, jobs=1)
    assert list(model.classes) == ["plain", "vertical"]
    old, new = (load(each.content.weights) for each in (wingspan.load(saved), model))
    np.testing.assert_allclose(new["module.body.0.weight"], old["module.body.0.weight"], atol=1e-7)
    assert wingspan.load(saved).content.network["classes"] == ["across", "down", "plain"]


def test_volumes(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(-500, 50, (60, 8, 8, 8)).astype(np.float32), np.arange(60) % 2
    x[y == 1, 2:6, 2:6, 2:6] += 300
    np.savez(tmp_path / "scans.npz", x=x[:40], y=y[:40])
    model = wingspan.fit(tmp_path / "scans.npz", kind="volume", **QUICK)
    assert model.summary["kind"] == "volume"
    np.testing.assert_array_equal(model.predict(x[40:]), y[40:])


def test_regression_from_a_table_of_files(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.uniform(20, 220, 60)
    images = (level[:, None, None] + rng.normal(0, 5, (60, 8, 8))).astype(np.uint8)
    for i, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{i}.png")
    table = pd.DataFrame({"file": [f"{i}.png" for i in range(60)], "lux": 1000 + 10 * level})
    table[:48].to_csv(tmp_path / "train.csv", index=False)
    table[48:].to_csv(tmp_path / "test.csv", index=False)
    model = wingspan.fit(tmp_path / "train.csv", "lux", model="lenet", set={"epochs": 20}, jobs=1)
    errors = model.predict(tmp_path / "test.csv") - table["lux"][48:]
    assert np.sqrt(np.mean(errors**2)) < 0.25 * table["lux"].std()


def test_a_position_is_not_blurred_by_augmentation():
    column = np.arange(120) % 30
    images = np.zeros((120, 16, 32), np.uint8)
    images[np.arange(120), :, column] = 255
    settings = {"epochs": 40, "width": 32, "depth": 1}
    model = wingspan.fit(images, column + 0.5, model="mlp", set=settings, jobs=1)
    assert np.abs(model.predict(images) - column - 0.5).mean() < 0.5


def test_mlp_on_a_table(make_shop):
    train, test = (make_shop(400, seed).drop(columns="bought") for seed in (0, 1))
    model = wingspan.fit(train, "spend", model="mlp", set={"width": 32, "epochs": 15}, jobs=1)
    noise = 10 * np.pi / np.sqrt(3) / 2
    assert model.evaluate(test)["metrics"]["rmse"]["value"] < 1.25 * noise


def test_a_network_short_of_time_goes_on_from_its_fold(monkeypatch):
    from wingspan.nets import NetClassifier

    fits, fit = [], NetClassifier.fit

    def record(self, x, y):
        fits.append((len(x), self.start_from, fit(self, x, y).get_weights()))
        return self

    monkeypatch.setattr(NetClassifier, "fit", record)
    rng, names = np.random.default_rng(0), ["across", "down"] * 20
    x = np.stack([stripes(rng, name) for name in names])
    wingspan.fit((x, names), budget=1, **QUICK | {"set": {"width": 8, "epochs": 10**6}})
    (fold_rows, nothing, fold_weights), *_, (all_rows, start, _) = fits
    assert (fold_rows, nothing, all_rows, start) == (32, None, 40, fold_weights)


def test_auto_learns_photographs_from_frozen_features(backbone, monkeypatch, tmp_path):
    monkeypatch.setattr(backbone, "_frozen_pair", lambda first: None)
    train = write_folders(tmp_path / "train", ["across", "down"], 6, side=32)
    test = write_folders(tmp_path / "test", ["across", "down"], 3, side=32, seed=1)
    model = wingspan.fit(train, jobs=1)
    assert model.inspect()["pretrained"] == {TINY: "apache-2.0"}
    assert {TINY, "trees"} <= {entry["model"] for entry in model.summary["leaderboard"]}
    assert model.evaluate(test)["metrics"]["accuracy"]["value"] == 1


def test_two_backbones_get_a_head_each(backbone, monkeypatch, tmp_path):
    small = "timm:mobilenetv3_small_100.lamb_in1k"
    monkeypatch.setattr(backbone, "TO_BLEND", small)
    model = wingspan.fit(write_folders(tmp_path / "a", ["across", "down"], 5, side=32), jobs=1)
    assert {TINY, small} <= {entry["model"] for entry in model.summary["leaderboard"]}
    assert model.inspect()["pretrained"].keys() == {
        *(model.summary["members"] or [model.summary["model"]])
    }
    test = write_folders(tmp_path / "b", ["across", "down"], 3, side=32, seed=1)
    assert model.evaluate(test)["metrics"]["accuracy"]["value"] == 1


def test_a_short_run_predicts_with_the_statistics_of_its_final_weights():
    import torch

    from wingspan.nets import NetClassifier

    rng, y = np.random.default_rng(0), np.arange(16) % 2
    x = rng.normal(size=(16, 24, 24)).astype(np.float32)
    net = NetClassifier("cnn", width=4, epochs=4, batch_size=16).fit(x, y)
    with torch.no_grad():  # In training mode, the norms take their statistics from this batch.
        expected = copy.deepcopy(net.network_).train()(torch.tensor(x)).sigmoid()[:, 0]
    np.testing.assert_allclose(net.predict_proba(x)[:, 1], expected, atol=0.03)


def test_an_overconfident_network_is_calibrated_and_keeps_its_weights():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 8, 8)).astype(np.float32), np.arange(400) % 2
    settings = {"epochs": 15, "augment": None, "width": 64}
    model = wingspan.fit(x[:150], y[:150], kind="image", model="mlp", set=settings, jobs=1)
    # The labels are noise, which it has learned by heart. A coin has a log loss of 0.693.
    assert model.evaluate((x[150:], y[150:]))["metrics"]["log_loss"]["value"] < 0.8
    assert model.summary["model"] == "mlp"
    assert model.content.weights


def test_auto_carries_on_offline_and_says_so(tmp_path, monkeypatch, caplog):
    hub = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(logging.getLogger("wingspan"), "propagate", True)
    train = write_folders(tmp_path / "train", ["across", "down"], 3, side=32)
    context = Context(
        prepare(train, Options()),
        Options(),
        Budget(300, time.monotonic()),
        0,
        lambda name, measure: measure(),
    )
    assert [candidate.name for candidate in choose_candidates(context)] == ["cnn"]
    assert "Carrying on without a pretrained backbone" in caplog.text
    with pytest.raises(WingspanError, match="not cached"):
        wingspan.fit(train, model=TINY)


def test_a_table_model_is_no_start_for_images(shop, tmp_path):
    wingspan.fit(shop, "bought", model="logistic").save(tmp_path / "shop.wing")
    train = write_folders(tmp_path / "train", ["across", "down"], 3)
    with pytest.raises(OptionError, match="holds logistic, with no network"):
        wingspan.fit(train, model=str(tmp_path / "shop.wing"))
