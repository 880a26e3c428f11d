import io
import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.errors import DataError, OptionError

COLUMNS = ["day", "price", "stock", "city", "branch"]


@pytest.fixture(scope="module")
def table(make_shop):
    return make_shop(300).drop(columns="spend")


@pytest.fixture(scope="module")
def model(table):
    return wingspan.fit(table, "bought", model="trees", positive="yes", split="random")


def total(found):
    return found["base"] + found.filter(like="effect_").sum(axis=1)


def test_effects_are_in_the_users_columns_and_add_up_to_the_prediction(model, table):
    rows = table[10:20]
    found = model.explain(rows)
    assert list(found) == ["value", "base", *(f"effect_{name}" for name in COLUMNS)]
    assert found.index.equals(rows.index)
    np.testing.assert_allclose(found["value"], model.predict_proba(rows)[:, 1], atol=1e-12)
    np.testing.assert_allclose(total(found), found["value"], atol=1e-12)
    assert found.filter(like="effect_").abs().mean().idxmax() == "effect_price"
    assert found["base"].iloc[0] == pytest.approx((table.bought == "yes").mean(), abs=0.08)
    # A row's explanation does not depend on the rows that it comes with.
    pd.testing.assert_frame_equal(model.explain(table, rows=[13]), found.loc[[13]])
    pd.testing.assert_frame_equal(model.explain(table.loc[[13]]), found.loc[[13]])


def test_effects_are_the_exact_shapley_values(model, table):
    background, row = table[100:200], table.iloc[0]
    worth = {
        kept: model.infer(background.assign(**row[list(kept)]), allow_drift=True).proba[:, 1].mean()
        for size in range(6)
        for kept in itertools.combinations(COLUMNS, size)
    }
    found = model.explain(table[:1], background=background).iloc[0]
    assert found["base"] == pytest.approx(worth[()])
    for name in COLUMNS:
        exact = sum(
            (worth[kept] - worth[tuple(each for each in kept if each != name)])
            / (5 * math.comb(4, len(kept) - 1))
            for kept in worth
            if name in kept
        )
        assert found[f"effect_{name}"] == pytest.approx(exact, abs=1e-6)


def test_another_class_can_be_explained(model, table):
    usual, other = model.explain(table[:2]), model.explain(table[:2], of="no")
    assert other["of"].tolist() == ["no", "no"]
    np.testing.assert_allclose(other["effect_price"], -usual["effect_price"], atol=1e-6)
    with pytest.raises(OptionError, match="Choose from: no, yes"):
        model.explain(table[:2], of="maybe")


def test_with_many_classes_each_row_explains_its_prediction(table):
    model = wingspan.fit(table.drop(columns="id"), "city", model="logistic")
    found = model.explain(table[:8])
    assert found["of"].tolist() == model.predict(table[:8]).tolist()
    np.testing.assert_allclose(total(found), model.predict_proba(table[:8]).max(axis=1))


def test_with_tags_each_row_explains_its_likeliest(table, tmp_path):
    x = table[["price", "stock"]]
    y = pd.DataFrame({"dear": x.price > 2000, "plenty": x.stock > 40_000}).astype(int)
    model = wingspan.fit(x, y, model="trees", report=tmp_path / "r.html")
    found, proba = model.explain(x[:20]), model.predict_proba(x[:20])
    assert found["of"].tolist() == y.columns[proba.argmax(axis=1)].tolist()
    np.testing.assert_allclose(total(found), proba.max(axis=1))
    plenty = model.explain(x[:20], of="plenty")
    assert plenty["effect_stock"].abs().mean() > 5 * plenty["effect_price"].abs().mean()
    assert 'id="effects"' in (tmp_path / "r.html").read_text()


def test_a_linear_model_has_its_known_effects(caplog):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    y = pd.DataFrame({"u": 3 * x.a - 2 * x.b, "v": x.c})
    model = wingspan.fit(x, y, model="least-squares")
    found = model.explain(x[:5], background=x[:50])
    assert "Only the first target, 'u'" in caplog.text
    expected = (x[:5] - x[:50].mean()) * [3, -2, 0]
    np.testing.assert_allclose(found.filter(like="effect_"), expected, atol=0.02)
    np.testing.assert_allclose(total(model.explain(x[:5], of="v")), model.predict(x[:5])[:, 1])


def test_an_older_model_takes_its_background_from_the_data(model, table, caplog):
    old = wingspan.Model(replace(model.content, profile=None))
    found = old.explain(table[:30], rows=[0])
    assert "compared with each other" in caplog.text
    assert found["base"][0] == pytest.approx(model.predict_proba(table[:30])[:, 1].mean())
    with pytest.raises(DataError, match="--background"):
        old.explain(table[:3])


def test_no_typical_value_belongs_to_one_row():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"pay": rng.lognormal(8, 1, 100), "rare": np.r_[777.125, np.zeros(99)]})
    typical = wingspan.fit(x, rng.normal(size=100), model="least-squares").content.profile.typical
    held = {value for values in typical for value in values}
    assert len(held) > 10
    assert held & set(x.to_numpy().ravel()) == {0}


def test_words_are_marked_and_stay_text(tmp_path):
    rng = np.random.default_rng(0)
    words = ["the", "plot", "was", "long", "film", "cast", "quite", "music"]
    liked = np.arange(200) % 2
    notes = [" ".join([*rng.choice(words, 5), ["awful", "superb"][k], "stuff"]) for k in liked]
    model = wingspan.fit(pd.DataFrame({"note": notes}), liked, model="logistic", positive=1)
    new = pd.DataFrame({"note": ["The cast: <script>x</script> SUPERB stuff", "awful film", ""]})
    found = model.explain(new)
    assert re.match(r"SUPERB \+0\.\d", found["words_note"][0])
    assert re.match(r"awful -0\.\d", found["words_note"][1])
    assert "script" not in found["words_note"][0]
    assert found["words_note"][2] == ""
    np.testing.assert_allclose(total(found), model.predict_proba(new)[:, 1])

    wingspan.report.explain(model, new, to=tmp_path / "why.html")
    page = (tmp_path / "why.html").read_text()
    assert "<script" not in page
    assert "The cast: &lt;script&gt;x&lt;/script&gt; SUPERB stuff" in re.sub(
        "</?mark.*?>", "", page
    )


def test_the_command_writes_csv_or_a_page(model, table, cli, write, tmp_path):
    model.save(tmp_path / "m.wing")
    write(table[:15])
    status, out, _ = cli("explain m.wing table.csv --rows 2-3,9 --keep id")
    found = pd.read_csv(io.StringIO(out))
    assert (status, found["row"].tolist(), found["id"].tolist()) == (0, [2, 3, 9], [2, 3, 9])
    expected = model.explain(table, rows=[1, 2, 8])
    np.testing.assert_allclose(found[list(expected)], expected, atol=1e-9)

    status, _, said = cli("explain m.wing table.csv -o why.html")
    page = (tmp_path / "why.html").read_text()
    assert (status, page.count("<section>")) == (0, 12)
    assert "Only 12 rows" in said
    assert not re.search("<script|https?:", page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o table.csv", "would replace an input"),
        ("-o other.csv --background other.csv", "would replace an input"),
        ("--rows 0", "numbers and ranges"),
        ("--rows 2,99 -o out.csv", "past the data's 3 rows"),
        ("--keep id -o why.html", "is a page"),
    ],
)
def test_bad_options_are_refused(options, message, model, table, cli, write, tmp_path):
    model.save(tmp_path / "m.wing")
    write(table[:3]), write(table, "other.csv")
    status, _, said = cli(f"explain m.wing table.csv {options}")
    assert status == 2
    assert message in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.wing", "other.csv", "table.csv"]


def test_importances_are_in_the_summary_and_in_inspect(model, cli, tmp_path):
    assert list(model.summary["importance"])[:2] == ["price", "city"]
    model.save(tmp_path / "m.wing")
    _, out, _ = cli("inspect m.wing")
    assert "relies most on 'price', 'city'" in out
    assert re.search(r"price +1.00\n", out)


def test_the_report_shows_how_the_answer_moves(model, table, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(wingspan.report.charts.Chart, "draw", lambda chart: drawn.append(chart))
    wingspan.report.evaluate(model, table[:150], to=tmp_path / "r.html")
    [line] = next(chart for chart in drawn if chart.title == "price").marks
    for price, height in [(line.x[0], line.y[0]), (line.x[-1], line.y[-1])]:
        proba = model.infer(table[:150].assign(price=price), allow_drift=True).proba
        assert height == pytest.approx(proba[:, 1].mean(), abs=0.1)
    assert line.y[-1] - line.y[0] > 0.6
    levels = (tmp_path / "r.html").read_text().split("for the commonest levels")[1]
    assert levels.index("Köln") < levels.index("Zürich")
