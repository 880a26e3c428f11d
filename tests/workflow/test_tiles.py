"""Large images whose cue is too small to survive shrinking."""

import numpy as np
import onnxruntime
import pytest

import wingspan
from wingspan.features.thumbnails import Reduced, Thumbnail
from wingspan.features.tiles import TileContrasts
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

SHAPE = (320, 448, 3)


def surfaces(kinds, seed=0):
    """Noisy surfaces of any shade. Kind 1 has a dark speck, and kind 2 is red all over."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 30, (len(kinds), *SHAPE), np.uint8)
    for image, kind in zip(images, kinds, strict=True):
        image += rng.integers(70, 130, dtype=np.uint8)
        row, column = rng.integers(8, 300, 2)
        image[row : row + 4, column : column + 4] -= np.uint8(40 * (kind == 1))
        image[..., 0] += np.uint8(60 * (kind == 2))
    return images


def test_a_speck_is_found_by_default_and_by_the_exported_graph(tmp_path):
    y = np.arange(30) % 2
    model, new = wingspan.fit(surfaces(y), y, jobs=1), surfaces(y[:10], seed=1)
    assert (model.content.schema.shape, model.content.pretrained) == (SHAPE, {})
    assert model.predict(new).tolist() == y[:10].tolist()
    model.export(tmp_path / "m.onnx")
    labels, proba = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": new})
    assert labels.tolist() == y[:10].tolist()
    np.testing.assert_allclose(proba, model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("kinds", [(0, 0), (0, 2)], ids=["no cue", "a coarse cue"])
def test_images_stay_shrunk_unless_detail_tells_more(kinds):
    y = np.arange(24) % 2
    assert prepare((surfaces(np.take(kinds, y)), y), Options()).x.shape[1:] == (216, 303, 3)


def test_a_spot_counts_the_same_wherever_it_lies_and_an_edge_is_none():
    encoder = TileContrasts(np.dtype("u1"), (600, 600, 1), 255)
    images = np.full((5, 600, 600, 1), 100, np.uint8)
    for image, at in zip(images, [5, 279, 319, 592], strict=False):
        image[at : at + 3, at : at + 3] = 150
    images[4, 250:, 250:] = 150
    bright_spot = np.exp(encoder.transform(images)[:, 0])
    np.testing.assert_allclose(bright_spot, [50, 50, 50, 50, 0], atol=0.5)


def test_a_reduced_encoder_gets_the_means_of_squares():
    images = np.random.default_rng(0).random((2, 513, 600, 1), np.float32)
    means = images[:, :512].reshape(2, 256, 2, 300, 2, 1).mean(axis=(2, 4))
    encoder = Reduced.of(images, lambda x: Thumbnail(x.dtype, x.shape[1:]))
    session = onnxruntime.InferenceSession(encoder.to_onnx().SerializeToString())
    for found in (encoder.transform(images), session.run(None, {"x": images})[0]):
        np.testing.assert_allclose(found, encoder.encoder.transform(means), atol=1e-5)
