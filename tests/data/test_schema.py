import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from wingspan.errors import DataError
from wingspan.features.design import Design
from wingspan.runtime import open_session
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare


def problem(data, **options):
    return prepare(data, Options.from_keywords({"target": "bought", **options}))


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "use"),
    [
        ("c", ["x"] * 120, "left out: constant"),
        ("c", [""] * 120, "left out: empty"),
        ("c", [f"user-{i}" for i in range(120)], "left out: identifier"),
        ("c", RNG.permutation(150)[:120] + 900, "left out: identifier"),
        ("customer_id", RNG.integers(0, 10**9, 120), "left out: identifier"),
        ("row_id", ["", 3, *range(3, 121)], "left out: identifier"),
        (
            "c",
            [f"{2000 + i // 4}Q{1 + i % 4}" for i in range(120)],
            "date (trend, day of year, month, weekday)",
        ),
        ("c", [f"USD {i}.50" for i in range(120)], "number (USD)"),
        ("paid", RNG.integers(0, 10**9, 120), "number"),
        ("year", np.arange(1900, 2020), "number"),
        ("c", ["1.5", "?", " ", "NA", "2"] * 24, "number"),
        ("c", ["1", ""] * 60, "number"),
        ("c", ["01234", "99501", "10001"] * 40, "category (3 levels)"),
        ("c", ["0", "1", "2", "3+"] * 30, "category (4 levels)"),
        ("c", ["NA", "None", "Brick"] * 40, "category (3 levels)"),
        ("c", ["True", "TRUE", "false"] * 40, "category (2 levels)"),
        ("c", ["5%", "12.5%", "0"] * 40, "number (%)"),
        ("c", ["09:30", "17:45"] * 60, "date (trend, hour)"),
    ],
)
def test_what_a_column_is_taken_for(name, values, use, shop, write):
    assert dict(problem(write(shop.assign(**{name: values}))).schema.describe())[name] == use


def test_a_slip_in_a_numeric_column_is_named(shop, write):
    shop["price"] = ["about 12", *shop.price[1:]]
    with pytest.raises(DataError, match=r"row 2, column 'price': 'about 12'.*--type"):
        problem(write(shop))
    described = problem(
        write(pd.concat([shop, shop])), type={"price": "category"}
    ).schema.describe()
    assert dict(described)["price"].startswith("category")


def test_an_index_saved_by_pandas_is_no_feature(make_shop, write):
    path = write(make_shop(2000).sample(60, random_state=0).to_csv())
    assert problem(path).schema.left_out["column1"] == "identifier"


def test_a_dose_in_a_small_table_is_no_identifier(shop):
    assert "dose" not in problem(shop.head(40).assign(dose=range(40))).schema.left_out


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([b"a", b"b"] * 5), ["a", "b"]),
        (np.array([0.1, 0.2] * 5, np.float32), ["0.1", "0.2"]),
        (["caf\u00e9", "cafe\u0301", "tea"] * 3 + ["tea"], ["caf\u00e9", "tea"]),
        (pd.cut([1, 3] * 5, [0, 2, 4]), ["(0, 2]", "(2, 4]"]),
        (np.eye(3)[np.arange(10) % 3], ["0", "1", "2"]),
    ],
)
def test_labels_of_other_types(labels, expected):
    assert problem((RNG.normal(size=(10, 2)), labels), target=None).task.labels == expected


def test_labels_spelled_alike_are_a_finding(shop):
    [finding] = problem(shop.assign(bought=["0", "1", "1.0"] * 40)).findings
    assert (finding["code"], "'1', '1.0'" in finding["message"]) == ("similar-labels", True)


def test_a_lone_evenly_spaced_column_is_kept():
    frame = pd.DataFrame({"x": np.arange(100), "bought": np.arange(100) * 2.5})
    assert problem(frame).x[:, 0].tolist() == list(range(100))


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["1", "2", "3"], "classification"),
        (["0.5", "1.5"], "classification"),
        (["007", "7", "NA", "None"], "classification"),
        (["1.5", "2.25", "3", "NA"], "regression"),
        ([str(i) for i in range(40)], "regression"),
    ],
)
def test_the_task_is_inferred(labels, task, shop, write):
    assert problem(write(shop.assign(bought=np.resize(labels, 120)))).task.name == task


def test_too_many_classes_are_refused():
    frame = pd.DataFrame({"x": RNG.normal(size=5001), "bought": np.arange(5001)})
    with pytest.raises(DataError, match="limit of 5,000"):
        problem(frame, task="classification")


@pytest.mark.parametrize("levels", [2, 40])
def test_the_design_matrix_matches_scikit_learn_and_its_graph(levels):
    x = np.column_stack([RNG.normal(5, 3, 400), RNG.integers(0, levels, 400)])
    design = Design(["number", "category"]).fit(x)
    new = np.vstack([x, [[np.nan, 999], [1, np.nan]]])
    filled = np.nan_to_num(new, nan=-1)
    filled[-2, 0] = np.median(x[:, 0])
    expected = np.hstack(
        [
            StandardScaler().fit(x[:, :1]).transform(filled[:, :1]),
            OneHotEncoder(handle_unknown="ignore").fit(x[:, 1:]).transform(filled[:, 1:]).toarray(),
        ]
    )
    got = design.transform(new)
    np.testing.assert_allclose(got if levels == 2 else got.toarray(), expected, atol=1e-12)
    graph = open_session(design.to_onnx().SerializeToString())
    np.testing.assert_allclose(graph.run(None, {"x": new})[0], expected, atol=1e-12)
