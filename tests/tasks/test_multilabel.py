"""Several tags for each example, given as columns of zeros and ones or as one column."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as sk

import wingspan
from wingspan.errors import DataError
from wingspan.runtime import open_session

TAGS = ["dark blue", "red", "sweet"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
TRUTH = expit(2 * X - [0, 1, 3])
Y = (RNG.random(X.shape) < TRUTH).astype(int)
FRAME = pd.DataFrame(np.hstack([X, Y]), columns=[*"abc", *TAGS])


@pytest.mark.parametrize("name", ["auto", "logistic", "trees", "dense", "forest"])
def test_columns_of_flags_give_calibrated_probabilities(name, tmp_path):
    wingspan.fit(FRAME[:1000], TAGS, model=name, budget=4, output=tmp_path / "m.wing")
    model, new = wingspan.load(tmp_path / "m.wing"), FRAME[1000:]
    proba, flags = model.predict_proba(new), model.predict(new)
    assert (model.task, list(model.classes)) == ("multilabel", TAGS)
    assert 0 < proba.min() < proba.max() < 1
    assert np.abs(proba - TRUTH[1000:]).mean() < 0.07
    assert "Each tag, the weakest first" in (tmp_path / "m.html").read_text("utf-8")

    expected = {
        "micro_f1": sk.f1_score(Y[1000:], flags, average="micro"),
        "macro_f1": sk.f1_score(Y[1000:], flags, average="macro"),
        "exact_match": sk.accuracy_score(Y[1000:], flags),
        "hamming_loss": sk.hamming_loss(Y[1000:], flags),
        "average_precision": sk.average_precision_score(Y[1000:], proba),
        "roc_auc": sk.roc_auc_score(Y[1000:], proba),
    }
    found = model.evaluate(new)["metrics"]
    assert {key: found[key]["value"] for key in expected} == pytest.approx(expected)
    assert all(found[key]["low"] < value < found[key]["high"] for key, value in expected.items())

    model.export(tmp_path / "m.onnx")
    session = open_session((tmp_path / "m.onnx").read_bytes())
    labels, exported = session.run(None, {column: new[column].to_numpy() for column in "abc"})
    np.testing.assert_allclose(exported, proba, atol=1e-6)
    np.testing.assert_array_equal(labels, flags)


@pytest.mark.parametrize("separator", [";", ", ", "|"])
def test_a_column_of_tags_is_the_same_task(separator, cli, write):
    joined = [separator.join(np.array(TAGS)[row > 0]) for row in Y]
    write(FRAME[[*"abc"]].assign(tags=joined))
    assert cli("fit table.csv --target tags --task multilabel --model logistic -o m.wing")[0] == 0
    assert cli("predict m.wing table.csv -o out.csv")[0] == 0
    assert cli("evaluate m.wing table.csv --by a --report r.html")[0] == 0
    out, peer = (
        pd.read_csv("out.csv", keep_default_na=False),
        wingspan.fit(FRAME, TAGS, model="logistic"),
    )
    assert list(out) == ["prediction", *(f"proba_{tag}" for tag in TAGS)]
    np.testing.assert_allclose(out.iloc[:, 1:], peer.predict_proba(FRAME), atol=1e-6)
    assert list(out.prediction) == [
        separator.join(np.array(TAGS)[row > 0]) for row in peer.predict(FRAME)
    ]


@pytest.mark.parametrize(("kind", "name"), [("image", "cnn"), ("series", "statistics")])
def test_other_kinds_of_data_have_tags_too(kind, name, tmp_path):
    y = np.random.default_rng(1).integers(0, 2, (160, 2))
    x = np.random.default_rng(2).normal(0, 0.3, (160, 8, 8))
    x[:, :, :2] += 2 * y[:, :1, None]
    x[:, ::2, 4:] -= 2 * y[:, 1:, None]
    settings = {"width": 8, "epochs": 12} if kind == "image" else {}
    model = wingspan.fit(
        x[:120], y[:120], kind=kind, model=name, set=settings, jobs=1, output=tmp_path / "m.wing"
    )
    assert np.mean(model.predict(x[120:]) == y[120:]) > 0.9


def test_a_flag_must_be_zero_or_one():
    with pytest.raises(DataError, match="row 4, column 'red': '2' is neither"):
        wingspan.fit(FRAME.assign(red=[0, 1, 0, 2, *Y[4:, 1]]), TAGS, task="multilabel")
