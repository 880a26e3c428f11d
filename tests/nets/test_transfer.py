import json

import numpy as np
import pytest
import torch

from wingspan.errors import DataError, ModelFileError, OptionError
from wingspan.nets import (
    DownloadError,
    NetClassifier,
    NetRegressor,
    PretrainedFeatures,
    Weights,
    export,
    pretrained,
)

TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
STILL = {"learning_rate": 1e-12, "epochs": 1}


def through_json(weights):
    return Weights(weights.data, json.loads(json.dumps(weights.description)))


@pytest.fixture(scope="module")
def timm():
    module = pytest.importorskip("timm")
    try:
        pretrained.download(TINY)
    except DownloadError as error:
        pytest.skip(str(error))
    return module


@pytest.fixture(scope="module")
def first(make_bars):
    x, y = make_bars()
    return NetClassifier("lenet", epochs=10, n_jobs=1).fit(x, np.array(["a", "b", "c"])[y])


def test_saved_weights_give_the_same_model(first, make_bars, blobs):
    x, y = make_bars()
    again = NetClassifier(start_from=through_json(first.get_weights()), **STILL)
    again.fit(x, first.classes_[y])
    np.testing.assert_allclose(again.predict_proba(x), first.predict_proba(x), atol=1e-5)

    x, y = blobs
    table = NetClassifier(width=8, epochs=3).fit(x, y)
    again = NetClassifier(start_from=through_json(table.get_weights()), **STILL).fit(x[:30], y[:30])
    np.testing.assert_allclose(again.predict_proba(x), table.predict_proba(x), atol=1e-5)


def test_new_classes_keep_the_body_and_the_rows_of_known_names(first, make_bars):
    x, _ = make_bars(shape=(20, 18, 1))
    second = NetClassifier(start_from=first.get_weights(), **STILL).fit(x, list("0cyz") * 12)
    torch.testing.assert_close(second.module_.body.state_dict(), first.module_.body.state_dict())
    torch.testing.assert_close(second.module_.head.weight[1], first.module_.head.weight[2])
    assert second.predict_proba(x).shape == (48, 4)


def test_the_body_learns_at_its_own_rate(first, make_bars):
    x, y = make_bars()
    step = {"optimizer": "sgd", "batch_size": "full", "epochs": 1, "schedule": "constant"}
    before = first.module_.body[0].weight
    moves = [
        NetRegressor(start_from=first.get_weights(), body_rate=rate, **step)
        .fit(x, y)
        .module_.body[0]
        .weight
        - before
        for rate in (1, 0.25, 0)
    ]
    assert moves[0].abs().max() > 1e-4
    torch.testing.assert_close(moves[1], moves[0] / 4, atol=1e-7, rtol=1e-3)
    assert not moves[2].any()


def test_weights_that_do_not_fit_are_refused(first, make_bars):
    (x, y), weights = make_bars(), first.get_weights()
    with pytest.raises(OptionError, match="weights of lenet, not vgg"):
        NetClassifier("vgg", start_from=weights).fit(x, y)
    with pytest.raises(DataError, match="Only the lengths"):
        NetClassifier(start_from=weights).fit(*make_bars(shape=(12, 12, 3)))
    for damaged in (Weights(weights.data[:99], weights.description), Weights(weights.data, {})):
        with pytest.raises(ModelFileError, match="damaged"):
            NetClassifier(start_from=damaged).fit(x, y)


def test_features_are_timms_own_after_its_own_preprocessing(timm, run_onnx):
    from PIL import Image

    coarse = np.random.default_rng(0).integers(40, 200, (2, 8, 8, 3), dtype=np.uint8)
    images = [Image.fromarray(each).resize((100, 100), Image.BICUBIC) for each in coarse]
    theirs = timm.create_model(TINY, pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(theirs) | {"crop_pct": 1.0}
    with torch.no_grad():
        expected = theirs(torch.stack(list(map(timm.data.create_transform(**config), images))))

    x = np.stack(images)
    ours = PretrainedFeatures(TINY).fit(x)
    features = ours.transform(x)
    # Pillow rounds the resized image to bytes.
    assert np.linalg.norm(features - expected.numpy()) < 0.08 * np.linalg.norm(expected)
    np.testing.assert_allclose(run_onnx(ours, x), features, atol=1e-3)


def test_a_backbone_is_fine_tuned_on_grey_images_and_again_from_its_weights(
    timm, make_bars, run_onnx
):
    x, y = make_bars()
    model = NetClassifier(f"timm:{TINY}", image_size=32, epochs=3).fit(x, y)
    assert model.score(*make_bars(seed=1)) > 0.9
    np.testing.assert_allclose(run_onnx(model, x), model.predict_proba(x), atol=1e-4)
    again = NetClassifier(start_from=through_json(model.get_weights()), **STILL).fit(x, y)
    np.testing.assert_allclose(again.predict_proba(x), model.predict_proba(x), atol=1e-5)


def test_dinov2_adds_the_mean_patch(small_backbone, make_bars, run_onnx, monkeypatch):
    timm, made = pytest.importorskip("timm"), small_backbone
    x, _ = make_bars(3, (28, 28, 3))
    ours = PretrainedFeatures(image_size=28).fit(x)
    scaled = (x / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    tokens = made[0].forward_features(torch.tensor(scaled).float().movedim(3, 1)).detach().numpy()
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    np.testing.assert_allclose(ours.transform(x), expected, atol=1e-4)
    np.testing.assert_allclose(run_onnx(ours, x), expected, atol=1e-4)

    monkeypatch.setattr("wingspan.nets.features._WORK_FOR_GRAPH", 0)
    monkeypatch.setattr(made[0], "forward", None)  # Many images are run through the graph.
    np.testing.assert_allclose(ours.transform(x), expected, atol=1e-4)
    assert (ours.transform(x).dtype, ours.licence) == (np.float32, "apache-2.0")


def test_a_backbone_is_traced_once_and_its_cached_graph_serves_any_weights(
    small_backbone, make_bars, run_onnx, monkeypatch, tmp_path
):
    (x, y), traces, trace = make_bars(6, (16, 16, 3)), [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: traces.append(1) or trace(*a, **k))

    def count_traces(cache):
        """Export as a new process would."""
        monkeypatch.setattr(export, "_backbones", {})
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(cache))
        traces.clear()
        frozen = PretrainedFeatures(TINY, image_size=16).fit(x)
        np.testing.assert_allclose(run_onnx(frozen, x), frozen.transform(x), atol=1e-4)
        tuned = NetClassifier(f"timm:{TINY}", image_size=16, epochs=2, body_rate=1).fit(x, y)
        np.testing.assert_allclose(run_onnx(tuned, x), tuned.predict_proba(x), atol=1e-4)
        return len(traces)

    assert [count_traces(tmp_path), count_traces(tmp_path)] == [1, 0]
    [file] = tmp_path.rglob("*.gz")
    assert file.stat().st_size < 20_000  # The weights take 2 MB.
    file.write_bytes(file.read_bytes()[:-20])
    assert count_traces(tmp_path) == 1
    assert count_traces(file) == 1  # No folder can be made under a file.


def test_a_key_tells_weights_sizes_and_scales_apart(small_backbone, make_bars):
    x, _ = make_bars(3, (28, 28, 3))
    fits = [
        PretrainedFeatures(image_size=s).fit(d) for s, d in [(28, x)] * 3 + [(14, x), (28, x / 255)]
    ]
    small_backbone[2].cls_token.data += 1
    assert fits[0].key == fits[1].key
    assert len({each.key for each in fits}) == 4


def test_a_misspelt_backbone_gets_a_hint(make_bars):
    pytest.importorskip("timm")
    with pytest.raises(OptionError, match="Did you mean resnet18"):
        NetClassifier("timm:resnet18.a1_in1").fit(*make_bars())
