import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from wingspan.data.examples import Request
from wingspan.data.table import schema as schemas
from wingspan.data.table import text
from wingspan.features.design import Design
from wingspan.features.text_scores import TextScores
from wingspan.runtime import open_session
from wingspan.tasks import Classification, Regression
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

WORDS = [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in ("n", "st", "ll")]


def phrases(rows, words=WORDS, length=8, between=" ", seed=0):
    rng = np.random.default_rng(seed)
    return [between.join(rng.choice(words, rng.integers(2, length + 1))) for _ in range(rows)]


def problem(values, y=None, name="note", **options):
    rng = np.random.default_rng(1)
    y = rng.integers(0, 2, len(values)) if y is None else y
    frame = pd.DataFrame({name: values, "size": rng.normal(size=len(values)), "y": y})
    return prepare(frame, Options.from_keywords({"target": "y", **options}))


def ngrams_of(found, new):
    [column] = [column for column in found.schema.columns if column.type == "text"]
    [examples] = found.schema.read(pd.DataFrame({"note": new, "size": 0.0}), Request())
    [span] = text.text_spans(found.feature_types)
    return [{column.levels[int(c)] for c in row[~np.isnan(row)]} for row in examples.x[:, span]]


@pytest.mark.parametrize(
    ("values", "use"),
    [
        (phrases(200), "text"),
        (phrases(60) * 3 + ["ok"] * 400, "text"),
        (phrases(40) + [""] * 160, "text"),
        (phrases(200, between="|"), "text"),
        (phrases(200, ["очень", "плохо", "товар", "хороший", "не"]), "text"),
        (phrases(200, ["很好", "质量", "不错", "太差", "物流"], between=""), "text"),
        (phrases(200, ["ดีมาก", "แย่", "สินค้า", "ส่งเร็ว"], between=""), "text"),
        (phrases(8) * 25, "category"),
        (phrases(40, length=2) * 10, "category"),
        (phrases(200, between="-"), "left out: identifier"),
        ([f"Order {i}" for i in range(200)], "left out: identifier"),
        ([f"+44 {i % 7}0 {i * 37} {i}" for i in range(200)], "left out: identifier"),
        ([f"user{i}@example.org" for i in range(200)], "left out: identifier"),
    ],
)
def test_what_is_taken_for_text(values, use):
    assert dict(problem(values).schema.describe())["note"].startswith(use)


def test_text_can_be_asked_for_or_refused():
    paths = phrases(200, between="/")
    assert "text" in problem(paths, type={"note": "text"}).feature_types
    assert "text" not in problem(phrases(200), type={"note": "category"}).feature_types
    unique = problem([chr(0x4E00 + i) for i in range(200)], type={"note": "text"})
    assert unique.schema.left_out == {"note": "text in which no word repeats"}


def test_real_names_are_text_and_real_identifiers_are_not(real_data):
    titanic = prepare(
        real_data / "titanic/titanic.csv", Options.from_keywords({"target": "Survived"})
    )
    texts = {c.name: c.levels for c in titanic.schema.columns if c.type == "text"}
    assert list(texts) == ["Name"]
    assert {"mr", "miss", "mr william"} <= set(texts["Name"])
    path = real_data / "telco-churn/Telco-Customer-Churn.csv.gz"
    telco = prepare(path, Options.from_keywords({"target": "Churn"}))
    assert (telco.schema.left_out, "text" in telco.feature_types) == (
        {"customerID": "identifier"},
        False,
    )


def test_spellings_of_a_word_are_one_word():
    found = problem(["Café Straße", "नमस्ते दुनिया", "很好 👍"] * 5, type={"note": "text"})
    cafe = unicodedata.normalize("NFD", "café")
    new = ["CAFÉ,\u00a0STRASSE.", f"({cafe})\r\n\uff53traße", "नमस्ते", "好👍", None, "x" * 99]
    both = {cafe, "strasse", f"{cafe} strasse"}
    found = [{each for each in kept if each[0] != "#"} for kept in ngrams_of(found, new)]
    assert found == [both, both, {"नमस्ते"}, {"好", "👍", "好 👍"}, set(), set()]


def test_a_text_too_long_for_its_slots_keeps_its_commonest_words(caplog):
    found = problem([f"the {word}" for word in WORDS[:20]] * 5, type={"note": "text"})
    [kept] = ngrams_of(found, [" the ".join(WORDS[:20])])
    assert f"only their {len(kept)} commonest words" in caplog.text
    assert {"the"} < kept < {"the", *WORDS[:20]}


def test_a_long_text_keeps_all_its_words():
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("abcdefgh"), (1500, 7))]
    notes = [" ".join(rng.choice(words, 1000)) + " refund" * (i % 2) for i in range(30)]
    [kept] = ngrams_of(problem(notes, type={"note": "text"}), [notes[1]])
    assert kept >= set(notes[1].split())


def test_blocks_and_pieces_change_nothing(monkeypatch):
    new = pd.DataFrame({"note": phrases(50, seed=3), "size": np.arange(50.0)})
    schema = problem(phrases(200)).schema
    [whole] = schema.read(new, Request())
    monkeypatch.setattr(text, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(schemas, "_MOST_CELLS", 200)
    pieces = list(schema.read(new, Request()))
    assert len(pieces) > 1
    np.testing.assert_array_equal(np.vstack([piece.x for piece in pieces]), whole.x)
    assert [cell for piece in pieces for cell in piece.table.texts("note")] == list(new.note)


def run(step, x):
    return open_session(step.to_onnx().SerializeToString(), 1).run(None, {"x": x})[0]


def test_the_design_matrix_holds_the_tf_idf_of_the_training_rows_alone():
    notes = [*phrases(300, length=4), ""]
    found = problem(notes)
    design = Design(found.feature_types).fit(found.x[:150])
    got = design.transform(found.x).toarray()
    words = TfidfVectorizer(ngram_range=(1, 2)).build_analyzer()
    fragments = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)).build_analyzer()
    peer = TfidfVectorizer(
        analyzer=lambda note: words(note) + [f"#{each}" for each in fragments(note)],
        min_df=2,
        binary=True,
    ).fit(notes[:150])
    expected = 3 * peer.transform(notes).toarray()
    assert got.shape[1] == 2 + expected.shape[1]
    np.testing.assert_allclose(got[:, 2:] @ got[:, 2:].T, expected @ expected.T, atol=1e-9)
    np.testing.assert_allclose(run(design, found.x), got, atol=1e-12)


@pytest.mark.parametrize("y", [np.arange(300) % 3, np.arange(600.0).reshape(300, 2) % 7])
@pytest.mark.parametrize("rows", [1, 6, 200])
def test_text_scores_match_their_graph(y, rows):
    found = problem([*phrases(299), ""])
    scores = TextScores(
        found.feature_types,
        Classification(["y"], "abc") if y.ndim == 1 else Regression("ab", "  ", [0, 0]),
    )
    assert scores.fit_transform(found.x[:rows], y[:rows]).shape == (
        rows,
        len(scores.feature_types_out),
    )
    np.testing.assert_allclose(run(scores, found.x), scores.transform(found.x), atol=1e-12)


def test_text_scores_find_a_signal_and_invent_none():
    notes = phrases(1200)
    found = problem(notes)
    signal = np.array([bool(set(note.split()) & set(WORDS[:15])) for note in notes]).astype(int)
    scores = TextScores(found.feature_types, found.task).fit(found.x[:800], signal[:800])
    score = scores.transform(found.x[800:])[:, 2]
    assert abs(roc_auc_score(signal[800:], score) - 0.5) > 0.45

    halves = np.arange(1200).reshape(2, -1)
    for folds in [(), [halves, halves[::-1]]]:
        score = TextScores(found.feature_types, found.task, folds).fit_transform(found.x, found.y)[
            :, 2
        ]
        assert abs(roc_auc_score(found.y, score) - 0.5) < 0.06


def test_ascii_is_cut_into_the_same_words_as_beside_other_scripts():
    texts = [f"{chr(a)}{chr(b)}x{chr(a)}" for a in range(128) for b in range(128)]
    alone, mixed = (pa.array(each, pa.large_string()) for each in (texts, [*texts, "é"]))
    (rows, ngrams, _), (all_rows, all_ngrams, _) = (
        text._ngrams(alone, True),
        text._ngrams(mixed, True),
    )
    assert rows.tolist() == all_rows[all_rows < len(texts)].tolist()
    assert ngrams == all_ngrams.filter(all_rows < len(texts))
