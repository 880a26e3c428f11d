"""DICOM and NIfTI: values, orientation, spacing and patients."""

import shutil
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

import wingspan
from wingspan.data.draft import Draft
from wingspan.data.examples import Request
from wingspan.data.media.decode import load, probe
from wingspan.errors import DataError, collected_warnings

BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"
RNG = np.random.default_rng(0)
BODY = RNG.integers(-1000, 1000, (6, 7, 8))  # Its axes point right, forwards and up.


def write_slice(path, stored, position=(0, 0, 0), directions=(1, 0, 0, 0, 1, 0), **more):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientID = uid.CTImageStorage, "MRN-7"
    file.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[str(path.parent)])
    file.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 12)
    file.ImagePositionPatient, file.ImageOrientationPatient = list(position), list(directions)
    file.update({"PixelSpacing": [1, 1], "RescaleSlope": 1, "RescaleIntercept": -1024} | more)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_axial(folder, body, spacing=(1, 1, 1), **more):
    """Rows run backwards and columns to the left. The names and numbers are in no order."""
    for z, name in enumerate(RNG.permutation(body.shape[2]).tolist()):
        more |= {"PixelSpacing": [spacing[1], spacing[0]], "InstanceNumber": name}
        stored = body[::-1, ::-1, z].T + 1024
        write_slice(folder / f"IM{name}", stored, (0, 0, z * spacing[2]), **more)
    return folder


def ball(radius, spacing, view=24):
    axes = [(np.arange(view // step) + 0.5) * step - view / 2 for step in spacing]
    return np.where(sum(np.ix_(*map(np.square, axes))) < radius**2, 300, -900)


def read(schema, data):
    return next(schema.read(data, Request())).x


def test_a_series_is_ordered_by_position_rescaled_and_turned(tmp_path):
    axial = load(write_axial(tmp_path / "axial", BODY, (0.5, 0.75, 3)), (1, 1, 1, 1))
    for x in range(6):  # Rows run downwards and columns backwards. Each slice has its own scale.
        stored, place = BODY[x, ::-1, ::-1].T + 1000 + x, (-0.5 * x, 0, 0)
        more = {"PixelSpacing": [3, 0.75], "RescaleIntercept": -1000 - x}
        write_slice(tmp_path / f"side/1.2.{x}", stored, place, (0, 1, 0, 0, 0, -1), **more)
    write_slice(tmp_path / "side/plan", BODY[0] + 1024, SeriesInstanceUID="1.2.3")
    for found in (axial, *(load(tmp_path / name, (1, 1, 1, 1)) for name in ("side", "side/1.2.4"))):
        np.testing.assert_array_equal(found.values[..., 0], BODY)
        assert found.spacing == (0.5, 0.75, 3)


def test_a_missing_slice_is_interpolated(tmp_path, caplog):
    for z in (0, 1, 2, 4, 5):
        write_slice(tmp_path / f"{z}.dcm", np.full((2, 2), 1024 + 10 * z), (0, 0, 2 * z))
    found = load(tmp_path, (1, 1, 1, 1))
    assert "missing or unevenly" in caplog.text
    assert (found.values[0, 0, :, 0].tolist(), found.spacing[2]) == ([0, 10, 20, 30, 40, 50], 2)


def test_monochrome1_is_inverted(tmp_path):
    stored = BODY[0] + 1024
    write_slice(tmp_path / "a.dcm", 4095 - stored, PhotometricInterpretation="MONOCHROME1")
    np.testing.assert_array_equal(load(tmp_path / "a.dcm", (7, 8, 1)).values[..., 0], BODY[0])


@pytest.mark.parametrize(
    "form", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"]
)
def test_every_encoding_of_a_real_image_gives_its_pixels(form):
    expected = pydicom.dcmread(BUNDLED / "MR_small.dcm").pixel_array
    found = load(BUNDLED / f"MR_small_{form}.dcm", (64, 64, 1))
    np.testing.assert_array_equal(found.values[..., 0], expected)
    assert probe(BUNDLED / f"MR_small_{form}.dcm", 2).spacing == (0.3125, 0.3125)


def test_what_cannot_be_decoded_is_named(tmp_path, prepared):
    for i in range(6):
        write_axial(tmp_path / "ab"[i % 2] / str(i), BODY, PatientID=f"P{i}")
    file = pydicom.dcmread(tmp_path / "a/0/IM1")
    file.file_meta.TransferSyntaxUID, file.PixelData = uid.MPEG2MPML, encapsulate([b"xx"])
    file.save_as(tmp_path / "a/0/IM1")
    (tmp_path / "b/1/IM2").write_bytes((tmp_path / "b/1/IM2").read_bytes()[:400])
    with pytest.raises(DataError, match=r"(?s)a/0: its compression, MPEG2.*b/1: its slice IM2"):
        prepared(tmp_path)


def test_every_layout_of_scans_is_split_by_patient(tmp_path, prepared):
    names = [f"{'ab'[i % 2]}/{i}/study/series" for i in range(8)]
    for i, name in enumerate(names):
        write_axial(tmp_path / "scans" / name, BODY + i, PatientID=f"P{i // 2}")
    shutil.copy(BUNDLED / "dicomdirtests/DICOMDIR", tmp_path / "scans")
    table = pd.DataFrame({"scan": [f"scans/{name[:3]}" for name in names], "y": [0, 1] * 4})
    table.to_csv(tmp_path / "labels.csv", index=False)
    for problem in [
        prepared(tmp_path / "scans"),
        prepared(tmp_path / "labels.csv", target="y"),
        prepared(([str(tmp_path / "scans" / name) for name in names], table.y)),
    ]:
        order = (problem.x[:, 0, 0, 0, 0] - BODY[0, 0, 0]).astype(int)
        assert (problem.kind.name, sorted(order)) == ("volume", list(range(8)))
        np.testing.assert_array_equal(problem.dependence.groups, order // 2)
    for folder, name in [("a/0/study", "series"), ("a/0/study/series", "series")]:
        [new] = problem.schema.read(tmp_path / "scans" / folder, Request())
        assert new.table.texts("file") == [name]
    assert prepared(tmp_path / "scans", split="random").dependence.groups is None


def test_slices_that_are_sorted_into_classes_are_images(tmp_path, prepared):
    for i in range(18):
        more = {"SeriesInstanceUID": f"1.{i // 6}", "PatientID": f"P{i // 6}"}
        write_slice(tmp_path / "ab"[i % 2] / f"{i}.dcm", BODY[0] + 1024 + i, (0, 0, i), **more)
    problem = prepared(tmp_path)
    assert (problem.x.shape, len(set(problem.dependence.groups))) == ((18, 7, 8, 1), 3)


@pytest.mark.parametrize(("spacing", "unit"), [((2, 2, 2), 1), ((0.5, 1, 3), 1), ((2, 1, 1), 1000)])
def test_a_ball_keeps_its_volume_at_any_spacing(spacing, unit, tmp_path, prepared):
    nibabel.save(
        nibabel.Nifti1Image(ball(8, (1, 1, 1)).astype("f4"), np.eye(4)), tmp_path / "a.nii"
    )
    schema = prepared(([tmp_path / "a.nii"] * 6, [0, 1] * 3)).schema
    for view in (18, 48):
        values = ball(8, spacing, view).astype("f4")
        affine = np.diag([*np.multiply(spacing, unit), 1.0])[:, [2, 0, 1, 3]]
        image = nibabel.Nifti1Image(values.transpose(2, 0, 1), affine)
        image.header.set_xyzt_units("mm" if unit == 1 else "micron")
        nibabel.save(image, tmp_path / "b.nii")
        with collected_warnings() as warnings:
            x = read(schema, tmp_path / "b.nii")
        volume = np.sum(values > 0) * np.prod(spacing)
        assert ((x + 900) / 1200).sum() == pytest.approx(volume, rel=0.01)
        assert any("cut to the field of view" in each for each in warnings) == (view > 24)
        exported = run_inputs(
            schema, volume=values[None, ..., None], spacing=np.array(spacing, float)
        )
        np.testing.assert_allclose(exported, x, atol=0.01)


def run_inputs(schema, **inputs):
    draft = Draft()
    draft.output(
        "y", schema.add_inputs(draft)["x"], schema.dtype, [None] * (len(schema.shape) + 1), ""
    )
    return onnxruntime.InferenceSession(draft.model().SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_photo_keeps_its_proportions(dtype, tmp_path, prepared):
    schema = prepared((np.full((6, 30, 40, 3), [200, 100, 0], dtype), [0, 1] * 3)).schema
    expected = np.full((30, 40, 3), [200, 100, 0])
    expected[:, 12:27] = 50
    Image.new("RGB", (300, 600), (50, 50, 50)).save(tmp_path / "tall.jpg")
    np.testing.assert_allclose(read(schema, tmp_path / "tall.jpg")[0], expected, atol=1e-3)
    for size in [(30, 40), (61, 80), (1, 1), *RNG.integers(5, 200, (12, 2))]:
        image = RNG.integers(2, 256, (1, *size, 3)).astype(dtype)
        np.testing.assert_allclose(run_inputs(schema, image=image), read(schema, image), atol=1)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_model_measures_in_millimetres_and_names_no_patient(is_mixed, tmp_path):
    pytest.importorskip("torch")
    rows = []
    for i in range(24):
        body = ball(5 + 4 * (i % 2) + i / 30, (2, 2, 2))
        write_axial(tmp_path / f"MRN{i // 2:04}/{i}", body, (2, 2, 2), PatientID=f"MRN{i // 2:04}")
        rows.append(
            {"file": f"MRN{i // 2:04}/{i}", "size": ["small", "large"][i % 2], "age": i // 2}
        )
    table = pd.DataFrame(rows).drop(columns=[] if is_mixed else ["age"])
    table.to_csv(tmp_path / "all.csv", index=False)
    quick = (
        {"model": "logistic"} if is_mixed else {"set": {"width": 8, "epochs": 12}, "model": "cnn"}
    )
    model = wingspan.fit(tmp_path / "all.csv", "size", jobs=1, **quick)
    assert model.summary["split"]["columns"] == ["patient"]
    model.save(tmp_path / "m.wing")
    with zipfile.ZipFile(tmp_path / "m.wing") as archive:
        assert not any(b"MRN0" in archive.read(name) for name in archive.namelist())

    for i, radius in enumerate([5.4, 9.4]):
        write_axial(tmp_path / f"new/{i}", ball(radius, (1, 1, 3)), (1, 1, 3))
    new = pd.DataFrame({"file": [str(tmp_path / f"new/{i}") for i in (0, 1)], "age": 5})
    assert wingspan.load(tmp_path / "m.wing").predict(new).tolist() == ["small", "large"]
