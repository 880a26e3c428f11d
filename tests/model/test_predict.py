import csv
import io
import pickle
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss

import wingspan
from wingspan.data.table import delimited as grid
from wingspan.errors import DataError


def written(model, data, **options):
    out = io.StringIO()
    model.write_predictions(data, out, **options)
    return list(csv.reader(io.StringIO(out.getvalue())))


def test_columns_match_by_name(classifier, shop, write):
    other = shop[shop.columns[::-1]].drop(columns=["id", "bought"]).assign(extra="x")
    expected = classifier.predict_proba(shop)
    np.testing.assert_array_equal(
        classifier.predict_proba(write(other.rename(columns=str.upper))), expected
    )
    with pytest.raises(DataError, match=r"lacks 2 columns.*'price', 'city'"):
        classifier.predict(write(shop.drop(columns=["price", "city"])))


def test_missing_values_and_new_levels_still_predict(classifier, shop, write, caplog):
    odd = shop.head(4).assign(price=["?", "", "NA", 1], city="Oslo", day="", branch="")
    np.testing.assert_allclose(classifier.predict_proba(write(odd)).sum(axis=1), [1, 1, 1, 1])
    assert "'Oslo'" in caplog.text


@pytest.mark.parametrize("cell", ["twelve", "12 kg", "inf", "1.2.3"])
def test_text_among_numbers_is_named(cell, classifier, shop, write):
    with pytest.raises(DataError, match=f"row 3, column 'price': '{cell}' is not a number"):
        classifier.predict(write(shop.head(2).assign(price=[1, cell])))


def test_a_row_predicts_the_same_alone_in_a_chunk_and_in_a_batch(
    classifier, make_shop, write, monkeypatch
):
    frame = make_shop(600, seed=3)
    batch = classifier.predict_proba(write(frame))
    for i in range(10):
        for alone in (write(frame[i : i + 1]), frame.iloc[i], frame.iloc[i].to_dict()):
            np.testing.assert_allclose(classifier.predict_proba(alone)[0], batch[i], rtol=1e-12)
    monkeypatch.setattr(grid, "CHUNK_CELLS", 1)
    np.testing.assert_allclose(classifier.predict_proba(write(frame)), batch, rtol=1e-12)
    assert len(written(classifier, write(frame))) == 601


def test_one_ambiguous_row_is_read_as_the_training_file_was(shop, write, classifier):
    def german(frame):
        frame = frame.assign(day=pd.to_datetime(frame.day).dt.strftime("%d.%m.%Y"))
        return write(frame.to_csv(index=False, sep=";", decimal=","))

    model = wingspan.fit(german(shop), "bought", model="logistic", jobs=1)
    row = shop.head(1).assign(day="2020-04-03", price=1.234)
    np.testing.assert_array_equal(model.predict_proba(german(row)), model.predict_proba(row))
    with pytest.raises(DataError, match=r"--date-order|--decimal"):
        classifier.predict(german(row))


def test_a_later_chunk_cannot_change_the_order_of_dates(classifier, make_shop, write, monkeypatch):
    monkeypatch.setattr(grid, "CHUNK_CELLS", 1)
    frame = make_shop(300).assign(day=["25/01/2020"] * 256 + ["01/25/2020"] * 44)
    with pytest.raises(DataError, match=r"row 258.*--date-order dmy"):
        classifier.predict(write(frame))


def test_tables_without_a_header_match_by_position(shop, write, classifier):
    def bare(frame):
        return write(frame.to_csv(index=False, header=False))

    model = wingspan.fit(bare(shop), "last", model="logistic", jobs=1)
    expected = model.predict_proba(bare(shop))
    for data in (shop.head(1), shop.head(3).drop(columns="bought")):
        np.testing.assert_allclose(model.predict_proba(bare(data)), expected[: len(data)])
    np.testing.assert_allclose(model.predict_proba(write(shop)), expected)
    with pytest.raises(DataError, match=r"5 columns.*expects 6"):
        model.predict(bare(shop.iloc[:, :5]))
    with pytest.raises(DataError, match="row 1, column 'column3': 'oops'"):
        model.predict(bare(shop.head(3).assign(price=["oops", 1, 2])))
    with pytest.raises(DataError, match=r"no header.*--no-header"):
        classifier.predict(bare(shop))


def test_a_frame_from_pandas_predicts_as_its_file_does(write):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"zip": rng.choice(["01234", "99501"], 80), "alley": rng.choice(["NA", "Paved"], 80)}
    )
    path = write(frame.assign(y=(frame.zip == "01234") * 1.5 + (frame.alley == "NA")))
    model = wingspan.fit(path, "y", model="least-squares", jobs=1)
    np.testing.assert_array_equal(model.predict(pd.read_csv(path)), model.predict(path))


def test_whole_numbers_are_names_in_a_frame_and_arrays_must_fit():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)))
    frame[2] = frame[0] - 2 * frame[1]
    model = wingspan.fit(frame, 2, model="least-squares", jobs=1)
    np.testing.assert_allclose(model.predict(frame[[1, 0]]), frame[2], atol=1e-4)
    assert model.predict(np.array([1.0, 1.0])) == pytest.approx([-1], abs=1e-4)
    with pytest.raises(DataError, match="3 columns"):
        model.predict(frame.to_numpy())


def test_answers_given_apart_match_by_name():
    X = np.random.default_rng(0).normal(size=(50, 2))
    Y = pd.DataFrame(X, columns=["a", "b"])
    model = wingspan.fit(X, Y, model="least-squares", jobs=1)
    assert model.evaluate(X, Y[["b", "a"]])["metrics"]["rmse"]["value"] < 1e-4


def test_one_row_is_read_in_the_training_encoding(write):
    rows = "城市,性别,是否购买\n" + "北京市,女,买了\n上海市,男,没有买\n广州市,女,买了\n" * 9
    model = wingspan.fit(
        write(rows.replace("城市,性别", "a,b"), encoding="gbk"), "last", model="logistic", drop="a"
    )
    assert model.predict_proba(write("b\n男\n", encoding="gbk")).max() > 0.9


def test_text_stays_text_in_a_spreadsheet():
    labels = np.array(["=1+1", "-1", "@x", "+"])
    frame = pd.DataFrame(
        {"x": np.arange(80) // 20 + 0.5, "y": labels.repeat(20), "=note": "-a\r=b"}
    )
    model = wingspan.fit(frame, "y", model="trees", set={"n_estimators": 30}, jobs=1)
    header, *rows = written(model, frame[::20], keep=["=note"])
    assert header == ["'=note", "prediction", "proba_-1", "proba_+", "proba_=1+1", "proba_@x"]
    assert [row[:2] for row in rows] == [["'-a\n=b", text] for text in ("'=1+1", "-1", "'@x", "+")]


def test_evaluate_agrees_with_scikit_learn(classifier, make_shop):
    test = make_shop(200, seed=1)
    scores = classifier.evaluate(test)
    values = {name: metric["value"] for name, metric in scores["metrics"].items()}
    assert values["accuracy"] == pytest.approx(
        accuracy_score(test.bought, classifier.predict(test))
    )
    assert values["log_loss"] == pytest.approx(
        log_loss(test.bought, classifier.predict_proba(test))
    )
    shares = make_shop(300).bought.value_counts(normalize=True).sort_index()
    constant = log_loss(test.bought, np.tile(shares, (200, 1)))
    assert scores["metrics"]["log_loss"]["baseline"] == pytest.approx(constant)
    assert classifier.evaluate((test.drop(columns="bought"), test.bought.to_numpy())) == scores


def test_evaluate_names_labels_that_the_model_never_saw(classifier, shop):
    with pytest.raises(DataError, match=r"--relabel 'Yes\.=yes'"):
        classifier.evaluate(shop.replace({"yes": "Yes."}))
    relabelled = classifier.evaluate(shop.replace({"yes": "Y"}), relabel={"Y": "yes"})
    assert relabelled == classifier.evaluate(shop)
    scores = classifier.evaluate(shop.assign(bought=["maybe", "", *shop.bought[2:]]))
    assert scores["rows"] == 119
    assert [finding["code"] for finding in scores["findings"]] == ["unlabelled", "unseen-label"]
    assert "'maybe'" in scores["findings"][1]["message"]


def test_a_model_can_be_sent_to_another_process(classifier, shop):
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.predict_proba(shop), classifier.predict_proba(shop))


def test_the_command_predicts_without_pandas_or_scipy(classifier, shop, write, tmp_path):
    classifier.save(tmp_path / "m.wing")
    arguments = ["predict", tmp_path / "m.wing", write(shop), "-o", tmp_path / "p.parquet"]
    command = [sys.executable, "-X", "importtime", "-m", "wingspan", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(pandas|scipy|sklearn|torch)\.", imports)
    predicted = pd.read_parquet(tmp_path / "p.parquet")
    np.testing.assert_allclose(predicted.iloc[:, 1:], classifier.predict_proba(shop), rtol=1e-11)


def test_an_embedding_is_one_input_of_an_export(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(40, 3))
    frame = pd.DataFrame({"embedding": list(vectors), "y": vectors @ [1, -2, 3]})
    wingspan.fit(frame, "y", model="least-squares", jobs=1).export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [predicted] = session.run(["prediction"], {"embedding": vectors})
    np.testing.assert_allclose(predicted, frame.y, atol=1e-3)
