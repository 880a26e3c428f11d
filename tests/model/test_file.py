import json
import os
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import wingspan
from wingspan import files
from wingspan.errors import ModelFileError

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def saved(classifier, tmp_path):
    classifier.save(tmp_path / "m.wing")
    return tmp_path / "m.wing"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(parts["manifest.json"])
    change(manifest, parts)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_a_saved_model_is_the_same_model(classifier, saved, shop):
    loaded = wingspan.load(saved, threads=1)
    np.testing.assert_array_equal(loaded.predict_proba(shop), classifier.predict_proba(shop))
    assert loaded.inspect() == classifier.inspect()
    assert zipfile.ZipFile(saved).namelist() == ["manifest.json", "model.onnx"]


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.wing")), ids=lambda path: path.stem)
def test_released_files_keep_opening(path, tmp_path):
    """These files are never made again. A new format version adds its own."""
    model = wingspan.load(path)
    own, usual = path.with_suffix(".new.csv"), SAVED / model.summary["kind"] / "new.csv"
    model.write_predictions(own if own.exists() else usual, tmp_path / "out.csv")
    expected = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, p: m.update(format_version=99), "version 99.*Upgrade"),
        (lambda m, p: m.update(format="other"), "holds a 'other'"),
        (lambda m, p: m.pop("schema"), "damaged"),
        (lambda m, p: m.update(summary=[]), "damaged"),
        (lambda m, p: m["target"]["labels"].pop(), "damaged"),
        (lambda m, p: m["schema"]["columns"].pop(), "damaged"),
        (lambda m, p: p.pop("model.onnx"), "damaged"),
        (lambda m, p: p.update({"model.onnx": b"nonsense"}), "damaged"),
    ],
)
def test_altered_files_are_refused(change, message, saved):
    rewrite(saved, change)
    with pytest.raises(ModelFileError, match=message):
        wingspan.load(saved)


def test_damage_is_refused_or_harmless(classifier, saved, shop):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for cut in (0, 10, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:cut])
        with pytest.raises(ModelFileError, match="damaged"):
            wingspan.load(saved)
    for place in [*rng.integers(0, len(whole), 20), *range(-140, 0)]:
        flipped = bytearray(whole)
        flipped[place] ^= 0x48
        saved.write_bytes(flipped)
        try:
            assert wingspan.load(saved).content.graph == classifier.content.graph
        except ModelFileError:
            continue


def test_a_graph_cannot_read_other_files(saved, tmp_path, monkeypatch):
    def point_outside(manifest, parts):
        graph = onnx.load_from_string(parts["model.onnx"])
        onnx.save(graph, "m.onnx", save_as_external_data=True, location="private", size_threshold=0)
        parts["model.onnx"] = Path("m.onnx").read_bytes()

    monkeypatch.chdir(tmp_path)
    rewrite(saved, point_outside)
    with pytest.raises(ModelFileError):
        wingspan.load(saved)


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ModelFileError, match="past the limit of 1,000"):
        wingspan.load(saved)


def test_a_failed_save_leaves_the_earlier_file(classifier, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    saved.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*m\.wing"):
        classifier.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [b"earlier"]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("name", ["v1-logistic", "v1-image", "v1-series", "v1-video"])
def test_an_edited_manifest_is_refused_or_harmless(name, tmp_path, cli):
    path, rng = tmp_path / "m.wing", np.random.default_rng(0)
    wingspan.load(SAVED / f"{name}.wing").save(path)
    whole = path.read_bytes()
    every = list(places(json.loads(zipfile.ZipFile(path).read("manifest.json"))))[1:]
    new = SAVED / wingspan.load(path).summary["kind"] / "new.csv"
    for i in rng.choice(len(every), int(os.environ.get("MANIFEST_EDITS", 15))):
        *parents, last = every[i]
        odd = [None, "x", -1, 0, 10**12, 0.5, [], {}, [[]], True][rng.integers(10)]
        path.write_bytes(whole)
        rewrite(path, lambda m, _: reduce(getitem, parents, m).__setitem__(last, odd))  # noqa: B023
        for command in (f"predict m.wing {new}", "inspect m.wing", "export m.wing -o m.onnx"):
            assert cli(command)[0] in (0, 2), (every[i], odd)
