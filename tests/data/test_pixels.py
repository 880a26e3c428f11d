import av
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wingspan.data import npz as arrays
from wingspan.data import store
from wingspan.data.examples import Request
from wingspan.data.media.decode import decode, resize
from wingspan.errors import DataError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (12, 10, 14, 3), dtype=np.uint8)
LABELS = ["cat"] * 6 + ["dog"] * 6


def problem(data, **options):
    return prepare(data, Options.from_keywords(options))


def read(schema, data, **request):
    [examples] = schema.read(data, Request(**request))
    return examples


def save_folder(root):
    for i, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / label / f"{i:02}.{'PNG' if i % 2 else 'bmp'}")
    return root


@pytest.fixture
def folder(tmp_path):
    return save_folder(tmp_path / "photos")


def test_every_layout_gives_the_same_examples(folder, tmp_path):
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.*"))
    windows = [name.replace("/", "\\") for name in files]
    pd.DataFrame({"file": windows, "pet": LABELS}).to_csv(folder / "labels.csv", index=False)
    for hidden in [
        ".ipynb_checkpoints/a.png",
        "cat/._00.bmp",
        "__MACOSX/cat/b.png",
        "cat/Thumbs.db",
    ]:
        (folder / hidden).parent.mkdir(parents=True, exist_ok=True)
        (folder / hidden).write_text("junk")
    np.savez(tmp_path / "plain.npz", x=PIXELS, y=LABELS)
    np.savez(
        tmp_path / "med.npz",
        train_images=PIXELS,
        train_labels=np.c_[LABELS],
        test_images=PIXELS[:2],
    )
    save_folder(tmp_path / "split/train"), save_folder(tmp_path / "split/val")
    for got in [
        problem(folder),
        problem(folder / "labels.csv", target="pet"),
        problem(tmp_path / "plain.npz"),
        problem(tmp_path / "med.npz"),
        problem(tmp_path / "split"),
        problem((PIXELS, LABELS)),
        problem((PIXELS.transpose(0, 3, 1, 2), LABELS)),
        problem(([folder / name for name in files], LABELS)),
    ]:
        assert got.kind.name == "image"
        np.testing.assert_array_equal(got.x, PIXELS)
        assert got.task.classes[got.y].tolist() == LABELS


def test_new_data_is_read_as_the_training_data_was(folder, tmp_path):
    schema = problem(folder).schema
    whole = read(schema, folder)
    np.testing.assert_array_equal(whole.x, PIXELS)
    assert whole.table.texts("file")[:2] == ["cat/00.bmp", "cat/01.PNG"]
    np.save(tmp_path / "one.npy", PIXELS[0])
    for one in [folder / "cat/00.bmp", PIXELS[0], Image.fromarray(PIXELS[0]), tmp_path / "one.npy"]:
        np.testing.assert_array_equal(read(schema, one).x, PIXELS[:1])
    with pytest.raises(DataError, match="scale it as the training data were"):
        read(schema, PIXELS / 255)


def test_scores_on_split_data_are_for_the_held_out_part(tmp_path):
    save_folder(tmp_path / "train")
    (tmp_path / "test/dog").mkdir(parents=True)
    Image.fromarray(PIXELS[0]).save(tmp_path / "test/dog/a.png")
    assert read(problem(tmp_path).schema, tmp_path, scoring=True).table.texts("label") == ["dog"]


def test_train_can_be_a_class(folder):
    (folder / "cat").rename(folder / "train")
    assert problem(folder).task.labels == ["dog", "train"]


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.png", [90, 90, 90]),
        ("1", 1, "a.png", [255, 255, 255]),
        ("P", (200, 10, 30), "a.gif", [200, 10, 30]),
        ("RGBA", (9, 9, 9, 0), "a.png", [255, 255, 255]),
        ("LA", (40, 255), "a.png", [40, 40, 40]),
        ("CMYK", (255, 0, 0, 0), "a.tif", [0, 255, 255]),
        ("I;16", 1000, "a.png", [1000 / 257] * 3),
    ],
)
def test_colour_modes(mode, colour, name, expected, tmp_path):
    Image.new(mode, (20, 9), colour).save(tmp_path / name)
    np.testing.assert_allclose(decode(tmp_path / name, (4, 4, 3))[2, 2], expected, rtol=1e-5)


def test_sixteen_bits_are_kept(tmp_path):
    for i, label in enumerate(LABELS):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.new("I;16", (5, 5), 40_000 + i).save(tmp_path / label / f"{i:02}.png")
    np.testing.assert_allclose(problem(tmp_path).x[:, 0, 0, 0], 40_000 + np.arange(12), atol=0.1)


def test_sixteen_bit_colour_is_kept(tmp_path):
    pixels = RNG.integers(0, 1024, (6, 8, 3), dtype=np.uint16)
    with av.open(tmp_path / "a.png", "w") as container:
        stream = container.add_stream("png", width=8, height=6, pix_fmt="rgb48be")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb48le")))
        container.mux(stream.encode())
    np.testing.assert_array_equal(decode(tmp_path / "a.png", (6, 8, 3), divisor=1), pixels)


def test_a_white_shape_on_transparency_stays_visible():
    glyph = np.full((4, 4, 4), 255, np.uint8)
    glyph[:2, :, 3] = 0
    assert decode(Image.fromarray(glyph), (4, 4, 1))[:, 0, 0].tolist() == [0, 0, 255, 255]


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("Training", "eval"), ("train",)])
def test_parts_under_other_names(names, tmp_path):
    for name in names:
        save_folder(tmp_path / name)
    (tmp_path / "models").mkdir()
    np.testing.assert_array_equal(problem(tmp_path).x, PIXELS)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode(tmp_path / "a.png", (10, 14, 3)), PIXELS[0])


def test_mixed_sizes_meet_at_the_median(folder):
    Image.new("RGB", (900, 700)).save(folder / "cat/large.jpg")
    assert problem(folder).x.shape == (13, 10, 14, 3)
    assert problem(folder, size=7).x.shape == (13, 5, 7, 3)


@pytest.mark.parametrize("size", [(4, 5), (25, 30)])
def test_arrays_are_resized_as_pillow_would(size):
    grey = PIXELS[0, :, :, 0].astype(np.float32)
    expected = Image.fromarray(grey).resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(grey, size), expected, atol=1e-3)


def test_unreadable_files_are_all_listed_and_skipped_only_on_request(folder):
    (folder / "cat/text.jpg").write_text("not an image")
    (folder / "dog/cut.png").write_bytes((folder / "cat/01.PNG").read_bytes()[:200])
    with pytest.raises(
        DataError, match=r"(?s)2 of 14.*cat/text.jpg.*dog/cut.png.*--skip-unreadable"
    ):
        problem(folder)
    skipped = problem(folder, skip_unreadable=True)
    np.testing.assert_array_equal(skipped.x, PIXELS)
    assert skipped.y.tolist() == [0] * 6 + [1] * 6


def test_nifti_is_turned_to_one_orientation(tmp_path):
    volumes = RNG.normal(0, 500, (12, 6, 7, 8)).astype(np.float32)
    for i, label in enumerate(LABELS):
        (tmp_path / label).mkdir(exist_ok=True)
        step = -1 if i % 2 else 1
        image = nibabel.Nifti1Image(volumes[i, ::step], np.diag([step, 1, 1, 1.0]))
        nibabel.save(image, tmp_path / label / f"{i:02}.nii.gz")
    got = problem(tmp_path)
    assert got.kind.name == "volume"
    np.testing.assert_array_equal(got.x[..., 0], volumes)


def test_large_sets_stay_on_disk(tmp_path, monkeypatch):
    for module in (store, arrays):
        monkeypatch.setattr(module, "MEMORY_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", x=PIXELS, y=LABELS, patient=np.arange(12) // 2)
    got = problem(tmp_path / "a.npz", group="patient")
    assert isinstance(got.x, store.DiskArray)
    np.testing.assert_array_equal(store.subset(got.x, np.array([9, 2, 5]))[1:], PIXELS[[2, 5]])
    assert got.dependence.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


def test_copies_of_an_image_share_a_group():
    x = RNG.integers(0, 256, (40, 8, 8), dtype=np.uint8)
    x[30] = x[3]
    groups = problem((x, np.arange(40) % 2)).dependence.groups
    assert (len(set(groups)), groups[30]) == (39, groups[3])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"x": PIXELS, "y": np.array(LABELS, dtype=object)}, "Python objects"),
        ({"pictures": PIXELS}, "no array called `x`, only 'pictures'"),
        ({"x": PIXELS}, "has no labels"),
        ({"x": PIXELS, "y": LABELS[:5]}, "5 rows, but the data has 12"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "NaN"),
    ],
)
def test_bad_arrays_get_a_message(saved, message, tmp_path):
    np.savez(tmp_path / "a.npz", **saved)
    with pytest.raises(DataError, match=message):
        problem(tmp_path / "a.npz")
