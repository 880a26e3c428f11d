"""However a table is saved, the learner gets the same numbers and labels."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from wingspan.errors import DataError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare


def problem(data, target="bought", **options):
    return prepare(data, Options.from_keywords({"target": target, **options}))


def assert_same(data, clean, **options):
    got, expected = problem(data, **options), problem(clean)
    np.testing.assert_array_equal(got.x, expected.x)
    np.testing.assert_array_equal(got.y, expected.y)
    assert got.task.labels == expected.task.labels


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def dates(frame, spelling):
    return text(frame.assign(day=pd.to_datetime(frame.day).dt.strftime(spelling)))


def numbers(frame, thousands, mark, sep):
    table = str.maketrans({",": thousands, ".": mark})
    spelled = {
        name: [f"{v:,}".translate(table) for v in frame[name]] for name in ("price", "stock")
    }
    return text(frame.assign(**spelled), sep=sep)


SPELLINGS = {
    "semicolons": lambda f: text(f, sep=";"),
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "blanks": lambda f: text(f, sep=" "),
    "crlf": lambda f: text(f, lineterminator="\r\n"),
    "cr": lambda f: text(f, lineterminator="\r"),
    "quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "spaces": lambda f: text(f, quoting=csv.QUOTE_ALL).replace('","', '" , " '),
    "decimal comma": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal comma": lambda f: text(f, decimal=","),
    "thousands commas": lambda f: numbers(f, ",", ".", ","),
    "thousands points": lambda f: numbers(f, ".", ",", ";"),
    "thousands spaces": lambda f: numbers(f, "\u202f", ",", ";"),
    "thousands apostrophes": lambda f: numbers(f, "'", ".", ";"),
    "currency": lambda f: text(f.assign(price=[f"${v:,}" for v in f.price])),
    "units": lambda f: text(f.assign(stock=[f"{v} kg" for v in f.stock])),
    "brackets": lambda f: text(f.assign(price=[f"({-v})" if v < 0 else v for v in f.price])),
    "title": lambda f: "Sales, by branch\n\nExported 2024-01-05\n" + text(f),
    "padded title": lambda f: "Sales,,,,,,\n,,,,,,\n" + text(f),
    "two headers": lambda f: "Key,,Stock,,Place,Code,Result\n" + text(f),
    "empty rows": lambda f: text(f).replace("\n", "\n\n  \n,,,,,,\n", 5),
    "trailing separator": lambda f: text(f).replace("\n", ",\n"),
    "totals": lambda f: text(f) + "Total,,12.5,300,,,7\n",
    "footer": lambda f: text(f) + "Total,-,12.5,300,,,7\nAverage,,1,2,,,\nSource: the till\n",
    "joined files": lambda f: text(f[:50]) + text(f[50:]),
    "ctime": lambda f: dates(f, "%a %b %d %H:%M:%S %Y"),
    "stamps": lambda f: dates(f, "%Y%m%dT%H%M%S"),
    "reversed columns": lambda f: text(f[f.columns[::-1]]),
    "capitals": lambda f: text(f.rename(columns=str.upper)),
    "day first": lambda f: dates(f, "%d/%m/%Y"),
    "month first": lambda f: dates(f, "%m/%d/%y"),
    "dotted dates": lambda f: dates(f, "%d.%m.%Y %H:%M"),
    "month names": lambda f: dates(f, "%d-%b-%y"),
    "long dates": lambda f: dates(f, "%A, %B %d, %Y 12:00 AM"),
    "compact dates": lambda f: dates(f, "%Y%m%d"),
    "serial dates": lambda f: text(
        f.assign(day=(pd.to_datetime(f.day) - pd.Timestamp("1899-12-30")).dt.days)
    ),
    "zoned dates": lambda f: dates(f, "%Y-%m-%dT00:00:00+01:30"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_changes_nothing(name, shop, write):
    assert_same(write(SPELLINGS[name](shop), "other.csv"), write(shop))


def test_the_clean_file_is_read_as_written(shop, write):
    read = problem(write(shop))
    day = pd.to_datetime(shop.day)
    expected = [
        shop.price,
        shop.stock,
        shop.city.map({"Köln": 0, "Paris, FR": 1, "Zürich": 2}),
        shop.branch.map({"007": 0, "010": 1, "7": 2}),
        (day - pd.Timestamp(0)).dt.days,
        day.dt.day_of_year - 1,
        day.dt.day - 1,
        day.dt.month - 1,
        day.dt.day_of_week,
    ]
    assert sorted(read.x.T.tolist()) == sorted(column.tolist() for column in expected)
    assert read.schema.left_out == {"id": "identifier"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding, shop, write):
    levels = [c.levels for c in problem(write(shop, encoding=encoding)).schema.columns]
    assert ["Köln", "Paris, FR", "Zürich"] in levels


def test_a_legacy_encoding_that_shows_late(write):
    rows = "x,city,y\n" + "1.5,Paris,a\n2.5,Rome,b\n" * 20_000 + "3.5,Zürich und Köln,a\n" * 5
    levels = [c.levels for c in problem(write(rows, encoding="cp1252"), "y").schema.columns]
    assert ["Paris", "Rome", "Zürich und Köln"] in levels


@pytest.mark.parametrize("target", ["last", "7", 7])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_no_header(target, style, shop, write):
    assert_same(write(text(shop, header=False, **style), "bare.csv"), write(shop), target=target)


def test_other_formats(shop, write, tmp_path):
    clean, typed = write(shop), shop.assign(day=pd.to_datetime(shop.day))
    typed.to_parquet(tmp_path / "t.parquet")
    shop.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    typed.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    (tmp_path / "t.CSV.gz").write_bytes(gzip.compress(clean.read_bytes()))
    for name in ["t.parquet", "t.jsonl", "t.xlsx", "t.CSV.gz"]:
        assert_same(tmp_path / name, clean)
    assert_same(typed, clean)
    assert_same(shop, clean)


def test_a_workbook_with_notes_first_and_numbers_as_german_text(shop, write, tmp_path):
    shop["ratio"] = (1001 + 10 * np.arange(120)) / 1000
    german = pd.read_csv(write(numbers(shop, ".", ",", ";")), sep=";", dtype=str)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(book, sheet_name="About")
        german.assign(ratio=shop.ratio).to_excel(book, sheet_name="Data", index=False)
    assert_same(tmp_path / "t.xlsx", write(shop))


def test_ambiguous_dates_name_their_option(shop, write):
    shop["day"] = [f"2020-{1 + i % 12:02}-{1 + i % 7:02}" for i in range(len(shop))]
    path = write(dates(shop, "%d/%m/%Y"), "other.csv")
    with pytest.raises(DataError, match=r"row 9, column 'day': '01/08/2020'.*--date-order"):
        problem(path)
    assert_same(path, write(shop), date_order="dmy")


def test_ambiguous_numbers_name_their_option(write):
    path = write("x;y\n" + "".join(f"{i}.{i}50;{'ab'[i % 2]}\n" for i in range(1, 10)))
    with pytest.raises(DataError, match=r"row 2, column 'x': '1.150'.*--decimal"):
        problem(path, "y")
    assert problem(path, "y", decimal="comma").x[0, 0] == 1150
    assert problem(path, "y", decimal="point").x[0, 0] == 1.15


@pytest.mark.parametrize("values", [["500", "15.300"], ["24-01-02", "23-05-06"]])
def test_other_ambiguities_are_not_guessed(values, shop, write):
    with pytest.raises(DataError, match="nothing in the file settles"):
        problem(write(text(shop[["bought"]].assign(x=values * 60), sep="\t")))


def test_mixed_decimal_marks_are_refused(shop, write):
    shop["price"] = [*shop.price[:-1], "12,5"]
    with pytest.raises(DataError, match=r"row 121, column 'price': '12,5'.*--decimal"):
        problem(write(shop))
