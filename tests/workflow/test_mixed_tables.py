"""Tables that name files beside their other columns."""

import logging

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

import wingspan
from wingspan.errors import DataError

QUICK = {"budget": 20, "jobs": 1, "pretrained": False}


def write_table(folder, rows, seed):
    """The price is 10 for a red front, 5 for a bright back, and twice the size. Backs may lack."""
    rng = np.random.default_rng(seed)
    (folder / "photos").mkdir(parents=True)
    is_red, is_bright, has_back = rng.random((3, rows)) < [[0.5], [0.5], [0.8]]
    size = rng.normal(size=rows)
    for i in range(rows):
        front = rng.integers(0, 100, (20, 24, 3)) + 120 * np.array([is_red[i], 0, ~is_red[i]])
        back = rng.integers(0, 100, (20, 24, 3)) + 120 * is_bright[i]
        for name, pixels in [("front", front), ("back", back)]:
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / f"{name}{i}.png")
    table = pd.DataFrame({
        "front": [f"photos/front{i}.png" for i in range(rows)],
        "back": [f"photos/back{i}.png" if has_back[i] else "" for i in range(rows)],
        "size": size,
        "price": 10 * is_red + 5 * (is_bright & has_back) + 2 * size,
    })  # fmt: skip
    table.to_csv(folder / "table.csv", index=False)
    return table


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    write_table(root / "old", 150, 0)
    new = write_table(root / "new", 40, 1)
    wingspan.fit(root / "old/table.csv", "price", output=root / "m.wing", **QUICK)
    return wingspan.load(root / "m.wing"), root, new


def test_every_column_is_learned_from(shop):
    model, root, new = shop
    assert np.std(model.predict(root / "new/table.csv") - new.price) < 0.8  # Without one: 2.
    assert len(model.content.schema.encoders) == 1
    why = model.explain(root / "new/table.csv", rows=range(10))
    assert np.corrcoef(why.effect_front, (new.price - 2 * new["size"] > 7)[:10])[0, 1] > 0.95


def test_the_export_takes_pixels(shop, tmp_path):
    model, root, new = shop
    model.export(tmp_path / "m.onnx")
    inputs = {"size": new["size"].to_numpy()}
    for name in ("front", "back"):
        paths = new[name].replace("", new.front[0])
        inputs[name] = (new[name] != "").to_numpy()
        inputs[f"{name} image"] = np.stack([Image.open(root / "new" / path) for path in paths])
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(found.ravel(), model.predict(root / "new/table.csv"), atol=1e-3)


def test_files_that_cannot_be_read(shop):
    model, root, new = shop
    rows = new.head(3).assign(front=[str(root / "new" / path) for path in new.front[:3]], back="")
    rows.loc[1, "front"] = str(root / "lost.png")
    with pytest.raises(DataError, match=r"lost\.png"):
        model.predict(rows)
    blank = rows.assign(front=rows.front.where(rows.index != 1, ""))
    np.testing.assert_allclose(model.predict(rows, skip_unreadable=True), model.predict(blank))
    with pytest.raises(DataError, match="not opened"):
        model.infer(rows)


def test_columns_that_only_describe_the_files_leave_a_model_of_images(shop, caplog):
    from wingspan.workflow.options import Options
    from wingspan.workflow.problem import prepare

    _, root, new = shop
    table = pd.DataFrame({"photo": new.front, "price": new.price, "fold": np.arange(40) % 5})
    table.assign(patient_id=np.arange(40) // 2, url="x").to_csv(
        path := root / "new/list.csv", index=False
    )
    with caplog.at_level(logging.INFO):
        assert prepare(path, Options(["price"])).kind.name == "image"
    assert "'fold'" in caplog.text
    sides = {"width": np.arange(40) % 7, "height": np.arange(40) % 9}
    for technical, kind in [({"frames": np.arange(40) % 6}, "image"), ({}, "table")]:
        table.assign(**sides, **technical).to_csv(sized := root / "new/sized.csv", index=False)
        assert prepare(sized, Options(["price"])).kind.name == kind
    assert prepare(path, Options(["price"], type={"fold": "category"})).kind.name == "table"
    assert (
        prepare(root / "new/table.csv", Options(["price"], drop=["back", "size"])).kind.name
        == "image"
    )


def test_rows_that_differ_only_in_their_files_are_no_copies(shop):
    from wingspan.workflow.options import Options
    from wingspan.workflow.problem import prepare

    _, root, new = shop
    new.assign(size=np.arange(40) // 4 * 1.37).to_csv(root / "new/alike.csv", index=False)
    assert (
        prepare(root / "new/alike.csv", Options(["price"], split="random")).dependence.groups
        is None
    )


def test_a_column_of_sounds(tmp_path):
    rng = np.random.default_rng(0)
    pitch, bonus = rng.choice([300, 900], 40), rng.normal(size=40)
    for i in range(40):
        tone = np.sin(2 * np.pi * pitch[i] * np.arange(rng.integers(4000, 8000)) / 16_000)
        wavfile.write(
            tmp_path / f"{i}.wav", 16_000, (9000 * rng.uniform(0.3, 1) * tone).astype(np.int16)
        )
    table = pd.DataFrame({"call": [str(tmp_path / f"{i}.wav") for i in range(40)], "bonus": bonus})
    model = wingspan.fit(table, pitch / 100 + bonus, **QUICK)
    assert model.summary["score"] < 0.8  # Without the sounds it would be 3, and with them alone 1.
    model.export(tmp_path / "m.onnx")
    inputs = {
        "call audio": wavfile.read(table.call[0])[1][None] / np.float32(2**15),
        "call": np.ones(1, bool),
    }
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"bonus": bonus[:1], **inputs}
    )
    np.testing.assert_allclose(found[0].ravel(), model.predict(table.head(1)), atol=1e-3)


def test_a_column_of_clips(tmp_path, write_video):
    rng = np.random.default_rng(0)
    moves, bonus = np.arange(40) % 2, rng.normal(size=40)
    for i in range(40):
        scene = rng.integers(0, 255, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        write_video(
            tmp_path / f"{i}.mov",
            np.array([np.roll(scene, 3 * t * moves[i], 1) for t in range(10)]),
        )
    table = pd.DataFrame({"clip": [f"{i}.mov" for i in range(40)], "bonus": bonus})
    table.assign(y=6 * moves + bonus).to_csv(tmp_path / "t.csv", index=False)
    model = wingspan.fit(tmp_path / "t.csv", "y", **QUICK)
    assert model.summary["score"] < 1.5  # Without the clips, it would be 3.
    model.export(tmp_path / "m.onnx")
    frames = {"clip video": np.zeros((2, 9, 40, 40, 3), np.uint8), "clip": np.zeros(2, bool)}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"bonus": bonus[:2], **frames}
    )
    np.testing.assert_allclose(
        found[0].ravel(), model.predict(table.head(2).assign(clip="")), atol=1e-6
    )


@pytest.mark.parametrize("column", ["photo", "note"])
def test_rows_that_share_a_file_or_a_text_are_not_split(shop, column):
    _, root, _ = shop
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("abcdefgh"), (100, 6))]
    cells = {
        "photo": [str(root / f"old/photos/front{i}.png") for i in range(60)],
        "note": [" ".join(rng.choice(words, 6)) for _ in range(60)],
    }
    table = pd.DataFrame({column: cells[column], "y": rng.choice(["a", "b"], 60)})
    table = table.loc[rng.permutation(np.arange(180) % 60)].assign(age=rng.normal(size=180))
    assert wingspan.fit(table, "y", model="logistic", **QUICK).summary["score"] > 0.6  # Chance.


def test_files_that_are_not_found_are_named(caplog):
    table = pd.DataFrame({"photo": [f"lost/{i}.jpg" for i in range(30)], "size": np.sin(range(30))})
    wingspan.fit(table, np.cos(range(30)), model="least-squares", **QUICK)
    assert "'photo' seems to name files, such as 'lost/0.jpg'" in caplog.text
