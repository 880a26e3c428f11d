"""Table models as C, against ONNX Runtime's answers for the same rows."""

import re
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import NotPortableError, OptionError
from wingspan.trees.ensemble import from_lightgbm

SAVED = Path(__file__).parents[1] / "model" / "saved"
HOSTILE = ['a"b\\', "*/ #error x /*", "??/", "line\\\n#error y", "Köln 😀", "%s\\x41"]


def fit(data, target, **options):
    return wingspan.fit(data, target, jobs=1, split="random", pretrained=False, **options)


def as_rows(model, frame):
    """Encode the rows as the header says."""
    columns = {column.name: column for column in model.content.schema.columns}
    parts = []
    for name in (name for name in frame if name in columns):
        cells = frame[name]
        if columns[name].type == "category":
            codes = {level: i for i, level in enumerate(columns[name].levels)}
            cells = cells.map(codes).fillna(-1).where(cells.notna())
        elif columns[name].type == "date":
            cells = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.total_seconds()
        parts.append(np.array(cells.tolist(), float))
    return np.column_stack(parts)


def assert_agrees(found, expected):
    assert found["ok"].all()
    answers = {"probabilities": expected.proba, "label": expected.codes}
    if expected.proba is None:
        answers = {"prediction": expected.value, "low": expected.low, "high": expected.high}
    for name, values in answers.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def new(make_shop):
    frame = make_shop(40, seed=1)
    frame.loc[:3, "price"], frame.loc[3:6, "day"], frame.loc[6:9, "city"] = np.nan, None, "Oslo"
    return frame


@pytest.fixture(scope="module")
def dense(make_shop):
    return fit(
        make_shop(200), "bought", drop="spend", model="dense", set={"width": 32, "epochs": 5}
    )


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("bought", {"model": "logistic", "cost": {"yes:no": 5}}),
        ("city", {"model": "forest", "set": {"n_estimators": 9}}),
        ("spend", {"model": "trees", "set": {"n_estimators": 11}}),
        (["spend", "price"], {"model": "additive"}),
        ("bought", {"model": "dense", "set": {"width": 8, "waves": 4, "epochs": 5}}),
    ],
)
def test_c_answers_as_predict_does(target, options, make_shop, new, c, tmp_path):
    drop = "spend" if target == "bought" else "bought"
    model = fit(make_shop(200), target, drop=drop, **options)
    model.export(tmp_path / "shop.c")
    assert_agrees(c.run(tmp_path / "shop.c", as_rows(model, new)), model.infer(new))


def test_tags_and_lists_of_numbers(c, tmp_path):
    x = np.random.default_rng(0).normal(size=(150, 3))
    frame = pd.DataFrame({"a": x[:, 0] > 0, "b": x[:, 1] > 0.5, "vector": list(x)})
    model = fit(frame, ["a", "b"], model="logistic")
    model.export(tmp_path / "tags.c")
    assert_agrees(c.run(tmp_path / "tags.c", x), model.infer(frame))


def test_an_ensemble_runs_on_a_cortex_m4(cortex, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc"))
    model = fit(frame.assign(y=frame.a + 3 * (frame.b > 0) + frame.c / 9), "y", budget=30)
    assert len(model.summary["members"]) > 1
    model.export(tmp_path / "blend.c")
    found = cortex.run(tmp_path / "blend.c", as_rows(model, frame), on_cortex=True)
    assert_agrees(found, model.infer(frame))


def test_trees_agree_with_lightgbm_on_sets_gaps_and_ties(c, tmp_path):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(3000, 2)), rng.integers(0, 40, (3000, 2))])
    y = (x[:, 0] + np.sin(x[:, 2]) > 0).astype(int) + (x[:, 3] % 3 > x[:, 1])
    x[rng.random(x.shape) < 0.05] = np.nan
    settings = {"objective": "multiclass", "num_class": 3, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(x, y, categorical_feature=[2, 3]), 7)
    nodes = from_lightgbm(booster.model_to_string(), 0, 3, np.zeros(4))
    assert 0 < nodes.is_set.mean() < 1
    ties = nodes.thresholds[~nodes.is_set & (nodes.features == 0)]
    ties = ties[np.abs(ties) > 1e-30]  # LightGBM reads anything smaller as zero.
    x[: len(ties), 0], x[-1, 2] = ties, 500

    c.write_trees(nodes, 4, 3, tmp_path / "trees.c")
    expected = booster.predict(x, raw_score=True, num_threads=1)
    np.testing.assert_allclose(c.run(tmp_path / "trees.c", x)["y"], expected, atol=1e-5)


def test_int8_reports_the_score_that_its_c_gets(dense, make_shop, c, tmp_path):
    test = make_shop(100, seed=2)
    plain = dense.export(tmp_path / "plain.c")
    notes = dense.export(tmp_path / "small.c", int8=True, test=test)
    proba = c.run(tmp_path / "small.c", as_rows(dense, test))["probabilities"]
    loss = -np.log(proba[np.arange(100), (test.bought == "yes").astype(int)]).mean()
    before, after = map(float, re.search(r"log_loss from (\S+) to (\S+)", notes[-1]).groups())
    assert after == pytest.approx(loss, rel=1e-4)
    assert before == pytest.approx(dense.evaluate(test)["metrics"]["log_loss"]["value"], rel=1e-4)
    assert 0 < np.abs(proba - dense.predict_proba(test)).max() < 0.02
    weights = [float(re.search(r"which (\S+) kB", each[0])[1]) for each in (plain, notes)]
    assert weights[1] < weights[0] / 2
    assert "not measured" in dense.export(tmp_path / "small.c", int8=True)[-1]


def test_a_blank_category_and_many_levels_are_read_as_predict_reads_them(c, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=(900, 2))
    frame = pd.DataFrame(codes, columns=["shop", "product"]).map("n{}".format)
    frame = frame.where(codes > 3).assign(y=np.sin(codes).prod(axis=1) + 2 * (codes[:, 0] <= 3))
    model, new = fit(frame, "y", budget=100), frame[:60].replace("n7", "never seen")
    assert "level effects" in str([model.summary["model"], *model.summary["members"]])
    model.export(tmp_path / "m.c")
    found = c.run(tmp_path / "m.c", as_rows(model, new))["prediction"]
    np.testing.assert_allclose(found.ravel(), model.predict(new), atol=1e-4)


def test_bad_rows_are_refused_or_read_as_unknown(dense, new, c, tmp_path):
    dense.export(tmp_path / "m.c")
    rows = as_rows(dense, new)[[20] * 7]
    city = [name for name in new if name in dict(dense.inspect()["inputs"])].index("city") - 1
    rows[:5, city], rows[5, 0], rows[6, 1] = [np.nan, -1, 0.5, 3, 1e300], 1e300, np.inf
    found = c.run(tmp_path / "m.c", rows)
    assert found["ok"].tolist() == [1] * 6 + [0]
    expected = dense.predict_proba(new.iloc[[20]].assign(city=None))
    np.testing.assert_allclose(found["probabilities"][:5], expected.repeat(5, 0), atol=1e-5)


def test_names_stay_text(c, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=60) for name in HOSTILE[1:]})
    frame = frame.assign(**{HOSTILE[0]: HOSTILE * 10, "*/ y": rng.permutation(HOSTILE * 10)})
    model = fit(frame, "*/ y", model="logistic", type={HOSTILE[0]: "category"})
    model.export(tmp_path / "2 odd-name.c")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "2 odd-name.h"
        int main(void) {
            for (int i = 0; i < 6; i++) {
                const char *text = model_2_odd_name_classes[i];
                double level = model_2_odd_name_level(5, text);
                printf("%s|%s|%g|", text, model_2_odd_name_inputs[i], level);
            }
            return printf("%g", model_2_odd_name_level(5, "a")) < 0;
        }
    """)
    c.call([*c.SANITISED.split(), *c.STRICT, "main.c", "2 odd-name.c", "-lm"], tmp_path)
    *found, unknown = c.call(["./a.out"], tmp_path).split("|")
    columns = model.content.schema.columns
    [levels] = (column.levels for column in columns if column.levels)
    assert found[::3] == model.classes.tolist()
    assert found[1::3] == [name for name in model.inspect()["inputs"] if name != "*/ y"]
    assert ([levels[int(code)] for code in found[2::3]], unknown) == (found[::3], "-1")


def test_a_refusal_names_the_option_that_helps(tmp_path):
    with pytest.raises(NotPortableError, match="--drop note"):
        wingspan.load(SAVED / "v2-ensemble.wing").export(tmp_path / "m.c")
    with pytest.raises(NotPortableError, match=r"image data\. Export it to a \.onnx"):
        wingspan.load(SAVED / "v1-image.wing").export(tmp_path / "m.c")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mine.c", {}, "Wingspan did not write it"),
        ("math.c", {}, "C's own header"),
        ('a"b.c', {}, "cannot name a C file"),
        ("m.h", {}, r"name m\.c"),
        ("m.onnx", {"int8": True}, "only to C"),
        ("m.c", {"separator": ";"}, "only with --test"),
        ("m.c", {"test": "test.csv"}, "what --int8 costs"),
    ],
)
def test_a_bad_request_writes_nothing(name, options, message, dense, tmp_path):
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(OptionError, match=message):
        dense.export(tmp_path / name, **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("mine.h", "int mine;")
    ]


def test_the_command_prints_the_footprint(cli, tmp_path):
    for _ in range(2):  # It replaces a header of its own.
        status, _, messages = cli(f"export {SAVED / 'v1-trees.wing'} -o m.c")
        assert status == 0
        assert re.search(r"m\.c and m\.h.*Flash: .*RAM: .*Operations: ", messages, re.DOTALL)
    assert cli(f"export {SAVED / 'v1-series.wing'} -o m.c --streaming")[0] == 2
