"""Exported files are run as a user would: in plain ONNX Runtime, fed as their metadata says."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

import wingspan
from wingspan.data.draft import Draft
from wingspan.data.examples import Request
from wingspan.data.media.export import add_resized
from wingspan.data.table.export import add_table
from wingspan.workflow.candidates import dense, linear, trees
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

SAVED = Path(__file__).parent / "saved"
WORDS = ["good", "Café", "Straße", "плохо", "很好", "👍", "late", "broken", "नमस्ते", "좋아요"]
ODD_NOTES = [
    "",
    " . ",
    "GOOD, good; gOOd!",
    unicodedata.normalize("NFD", "CAFÉ 좋아요 strasse"),
    "\uff47ood\u00a0" + "плохо".upper() + "\r\n很好很好👍",
    "never seen " + "good" * 20 + " late",
    " ".join(WORDS * 2 + WORDS[::-1] + WORDS[::2] + WORDS[::3]),
]


@pytest.fixture
def export(tmp_path):
    def export(model):
        notes = model.export(tmp_path / "m.onnx")
        onnx.checker.check_model(tmp_path / "m.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
        assert facts["notes"] == notes
        optional = [each.name for each in session.get_overridable_initializers()]
        facts["inputs"] = [each for each in facts["inputs"] if each["name"] not in optional]
        assert [i["name"] for i in facts["inputs"]] == [i.name for i in session.get_inputs()]
        return session, facts

    return export


def feed(inputs, frame):
    def column(item):
        values = frame[item["name"]]
        if item["type"] == "string":
            return values.fillna("").to_numpy(object)
        if "seconds since 1970" in item["meaning"].lower():
            values = (pd.to_datetime(values) - pd.Timestamp(0)).dt.total_seconds()
        return values.to_numpy(np.float64)

    return {item["name"]: column(item) for item in inputs}


def assert_agrees(model, outputs, data):
    if model.classes is None:
        expected = [model.predict(data), *model.predict_interval(data)]
        np.testing.assert_allclose(outputs, expected, atol=1e-4, rtol=0)
    else:
        labels = outputs[0].tolist()
        if outputs[0].ndim == 2:  # It marks each row's tags.
            labels = [";".join(np.compress(row, model.classes)) for row in labels]
        assert labels == model.predict(data).tolist()
        np.testing.assert_allclose(outputs[1], model.predict_proba(data), atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def reviews(make_shop):
    def make(rows, seed):
        frame, rng = make_shop(rows, seed), np.random.default_rng(seed)
        notes = [" ".join(rng.choice(WORDS, rng.integers(2, 6))) for _ in range(rows)]
        hints = np.where((frame.bought == "yes") == (rng.random(rows) < 0.8), " good", " late")
        frame["note"] = np.char.add(notes, hints)
        frame.loc[::9, ["price", "city", "day"]] = np.nan
        return frame

    new = make(60, 1)
    new.loc[: len(ODD_NOTES) - 1, "note"] = ODD_NOTES
    new.loc[10:14, "city"] = ["Oslo", " KÖLN ", "zürich", "Zu\u0308rich", "n/a"]
    new.loc[15:18, ["stock", "branch"]] = np.nan
    new.loc[19:21, "branch"] = ["10", "7.0", "07"]
    return make(150, 0), new


@pytest.mark.parametrize(
    "name", [*linear.FAMILY.names, *trees.FAMILY.names, *dense.FAMILY.names, "mlp"]
)
def test_every_table_classifier(name, reviews, export):
    if name == "mlp":
        pytest.importorskip("torch")
    train, new = reviews
    settings = {"mlp": {"epochs": 3}, "forest": {"n_estimators": 10}}.get(name, {})
    model = wingspan.fit(train, "bought", drop="spend", model=name, set=settings, jobs=1)
    session, facts = export(model)
    assert facts["classes"] == ["no", "yes"]
    assert [item["name"] for item in facts["inputs"]] == [*train.columns[1:6], "note"]
    assert_agrees(model, session.run(["label", "probabilities"], feed(facts["inputs"], new)), new)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "spend", "model": "least-squares"},
        {"target": ["spend", "stock"], "model": "trees", "set": {"n_estimators": 20}},
        {"target": "bought", "drop": "spend", "model": "logistic", "threshold": 0.9},
        {"target": "branch", "model": "logistic", "cost": {("007", "7"): 9}},
    ],
)
def test_other_targets_and_decision_rules(options, reviews, export):
    train, new = reviews
    model = wingspan.fit(train, **options, jobs=1)
    session, facts = export(model)
    outputs = session.run(None, feed(facts["inputs"], new))
    assert_agrees(model, outputs, new)
    if facts["costs"]:
        assert (outputs[0] != model.classes[outputs[1].argmax(axis=1)]).any()


@pytest.mark.parametrize("labels", [[False, True], [3, 10], [0.5, 1.5]])
def test_any_names_and_labels(labels, export):
    names = ["x", "y", "label", "label_", "input1", "wingspan/constant_0", "größe (m²)", "a/b:0"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), columns=names)
    model = wingspan.fit(frame, np.take(labels, frame.x > 0), model="threshold", jobs=1)
    session, facts = export(model)
    outputs = session.run(["label__", "probabilities"], feed(facts["inputs"], frame))
    assert_agrees(model, outputs, frame)
    assert outputs[0].dtype == np.array(labels).dtype
    assert "'label__'" in facts["notes"][0]


def encoded(schema, frame):
    """The matrix as the graph makes it, and as `predict` does."""
    draft = Draft()
    draft.output("x", add_table(draft, schema), np.float64, ["batch", None], "")
    session = onnxruntime.InferenceSession(draft.model().SerializeToString())
    [examples] = schema.read(frame, Request())
    return session.run(None, feed(draft.inputs, frame))[0], examples.x


def test_the_graph_encodes_as_the_schema_does(reviews):
    train, new = reviews
    schema = prepare(train, Options.from_keywords({"target": "bought"})).schema
    for rows in [new, new[:1], new[1:2], new[9:10]]:  # Some have no word or no category at all.
        np.testing.assert_allclose(*encoded(schema, rows), rtol=1e-14)


def test_the_graph_knows_the_calendar():
    moments = np.arange("1890", "2405", np.timedelta64(1439, "m"), dtype="M8[us]")
    frame = pd.DataFrame({"when": moments})
    options = Options.from_keywords({"target": "y"})
    schema = prepare(frame[::997].assign(y=lambda f: f.index % 2), options).schema
    frame["when"] = frame.when.where(frame.index != 5)
    draft = Draft()
    draft.output("x", add_table(draft, schema), np.float64, ["batch", None], "")
    session = onnxruntime.InferenceSession(draft.model().SerializeToString())
    seconds = (frame.when.to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    when = frame.when.dt
    parts = [when.day_of_year - 1, when.day - 1, when.month - 1, when.day_of_week, when.hour]
    expected = np.column_stack([seconds / 86_400, *parts])
    np.testing.assert_array_equal(session.run(None, {"when": seconds})[0], expected)


def test_one_row_is_encoded_as_it_is_in_a_table(reviews):
    train, new = reviews
    schema = prepare(train, Options.from_keywords({"target": "bought"})).schema
    [batch] = schema.read(new, Request())
    typed = new.assign(day=pd.to_datetime(new.day), city=new.city.astype("category"))
    for i in sorted(set(range(25)) - {10, 21}):  # Those two have unknown levels, which are named.
        for row in (new[i : i + 1], typed[i : i + 1], typed.iloc[i], [new.iloc[i].to_dict()]):
            np.testing.assert_array_equal(schema.encode_one(row)["x"], batch.x[i : i + 1])
    row = new.iloc[1].to_dict()
    zoned = pd.Timestamp("2021-01-01 01:30+02:00")
    for change in [{"day": zoned}, {"day": zoned.date()}, {"branch": 7, "price": np.float32(0.1)}]:
        [expected] = schema.read(pd.DataFrame([row | change]), Request())
        np.testing.assert_array_equal(schema.encode_one(row | change)["x"], expected.x)
    for change in [{"city": "Oslo"}, {"price": np.inf}, {"price": "1,5"}, {"day": "2021-02-30"}]:
        assert schema.encode_one(row | change) is None


def test_a_doubtful_score_is_marked(export):
    content = wingspan.load(SAVED / "v1-logistic.wing").content
    findings = [{"code": "leak", "columns": [], "message": ""}]
    assert export(wingspan.Model(content))[1]["score"]["doubtful"] is False
    leaky = replace(content, summary={**content.summary, "findings": findings})
    _, facts = export(wingspan.Model(leaky))
    assert (facts["score"]["doubtful"], "doubtful" in facts["notes"][-1]) == (True, True)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.wing")), ids=lambda path: path.stem)
def test_released_files_export(path, export):
    model = wingspan.load(path)
    (session, facts), kind = export(model), model.summary["kind"]
    folder = SAVED / kind
    source = next(p for p in (path.with_suffix(".new.csv"), folder / "new.csv") if p.exists())
    frame = pd.read_csv(source, keep_default_na=False, na_values=["", "?"], dtype={"city": str})
    if kind == "image":
        given = {"image": np.array([Image.open(folder / f).convert("RGB") for f in frame.file])}
    elif kind == "volume":
        given = {"volume": np.load(folder / "0.npy").astype(np.float32)[None, ..., None]}
    elif kind == "video":
        with av.open(folder / "0.mov") as clip:
            frames = np.array([each.to_ndarray(format="rgb24") for each in clip.decode(video=0)])
        given, source = {"frames": frames}, frames
    elif kind == "audio":
        source = SAVED / frame.file[0]
        given = {"audio": (wavfile.read(source)[1] / 2**15).astype(np.float32)[None]}
    elif "photo" in frame:
        photos = [Image.open(SAVED / file).convert("RGB") for file in frame.photo.ffill()]
        given = {"photo": frame.photo.notna(), "size": frame["size"], "photo image": photos}
        given = {name: np.array(values) for name, values in given.items()}
    else:
        if kind == "series":  # Up to its break.
            source = frame = frame[:15]
        if "day" in frame:
            frame["day"] = pd.to_datetime(frame.day, dayfirst=True)
        given = feed(facts["inputs"], frame)
    assert_agrees(model, session.run(None, given)[:3], source)  # A forecast has more outputs.


@pytest.mark.parametrize("channels", [1, 3])
def test_images_are_resized_exactly_as_pillow_does(channels):
    draft, rng = Draft(), np.random.default_rng(0)
    x = draft.input("x", np.uint8, [None, None, None, channels], "")
    resized = add_resized(draft.graph, x, (24, 30, channels), "uint8")
    draft.output("y", resized, np.uint8, [None] * 4, "")
    session = onnxruntime.InferenceSession(draft.model().SerializeToString())
    for size in [(24, 30), (24, 7), (48, 60), (1, 1), *rng.integers(2, 300, (20, 2))]:
        image = rng.integers(0, 256, (*size, channels), np.uint8)
        picture = Image.fromarray(image if channels == 3 else image[..., 0])
        expected = np.atleast_3d(picture.resize((30, 24), Image.Resampling.BILINEAR))
        found = session.run(None, {"x": image[None]})[0][0].astype(int)
        is_older = int(Image.__version__.split(".")[0]) < 13  # It takes the axes in another order.
        np.testing.assert_allclose(found, expected, rtol=0, atol=int(is_older))


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("cnn", (12, 12, 1), np.uint8),
        ("cnn", (12, 12, 2), np.float32),
        ("cnn", (8, 8, 8, 1), np.uint8),
        ("vit", (16, 16, 3), np.uint8),
        ("timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", (16, 16, 3), np.uint8),
    ],
)
def test_networks_take_pixels_of_any_size(name, shape, dtype, export):
    pytest.importorskip("torch")
    from wingspan.nets import DownloadError

    rng, y = np.random.default_rng(0), np.arange(12) % 2
    x = (rng.random((12, *shape)).T * (100 + 150 * y)).T.astype(dtype)
    kind = "image" if len(shape) == 3 else "volume"
    settings = {"epochs": 2} | ({"width": 8} if name == "cnn" else {})
    try:
        model = wingspan.fit(x, y, kind=kind, model=name, set=settings, budget=20, jobs=1)
    except DownloadError as error:
        pytest.skip(str(error))
    session, _ = export(model)
    other = (200 * rng.random((3, *(21, 9, 13)[: len(shape) - 1], shape[-1]))).astype(dtype)
    for new in (x, other):
        assert_agrees(model, session.run(None, {kind: new}), new)


@pytest.mark.parametrize("name", ["statistics", "tcn", "transformer", "gru"])
def test_a_whole_recording_with_blanks(name, export):
    pytest.importorskip("torch")
    rng, state = np.random.default_rng(0), np.tile(np.repeat(["rest", "shake"], 40), 4)
    a, b = rng.normal(0, np.where(state == "rest", 0.2, 2), (2, len(state)))
    frame = pd.DataFrame({"a": a, "low": b + 9, "state": state, "who": np.arange(320) // 160})
    settings = {"stride": 3} | ({} if name == "statistics" else {"width": 8, "epochs": 2})
    options = {"group": "who", "window": 12, "set": settings, "jobs": 1}
    model = wingspan.fit(frame, "state", model=name, **options)
    session, facts = export(model)
    frame.loc[[0, 1, 30, 31], "a"] = np.nan
    for new in (frame[:100], frame[:1], pd.concat([frame[:151]] * 13)):  # The last is 3 blocks.
        assert_agrees(model, session.run(None, feed(facts["inputs"], new)), new)


def test_a_clip_is_resized_and_thinned_out(export):
    content = wingspan.load(SAVED / "v1-video.wing").content
    model = wingspan.Model(replace(content, schema=replace(content.schema, source_rate=45.0)))
    shades = np.linspace(0, 1, 20)[:, None, None, None]
    frames = (np.random.default_rng(0).integers(0, 256, (20, 13, 21, 3)) * shades).astype(np.uint8)
    assert_agrees(model, export(model)[0].run(None, {"frames": frames}), frames)
