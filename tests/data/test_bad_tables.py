import gzip
import zipfile

import pytest

from wingspan.data.table import decoding, read, workbook
from wingspan.data.table.cells import ReadOptions
from wingspan.data.table.header import Expected
from wingspan.errors import DataError

BODY = "".join(f"{i}.5,{'xy'[i % 2]},{i % 3}\n" for i in range(400))


def table(path, **options):
    return read.read_table(path, ReadOptions(**options), Expected())


@pytest.mark.parametrize("header", ["a,b,c\n", ""])
@pytest.mark.parametrize("place", [0, 1, 200, 400])
@pytest.mark.parametrize("ragged", ["1.5,x\n", "1.5,x,1,9\n", "1.5,x,1,\n", "7\n"])
def test_a_ragged_row_is_named(header, place, ragged, write):
    lines = BODY.splitlines(keepends=True)
    lines.insert(place, ragged)
    with pytest.raises(DataError, match=f"row {place + 1 + bool(header)}: it has"):
        table(write(header + "".join(lines)))


def test_a_header_that_is_too_short_is_named(write):
    with pytest.raises(DataError, match="3 cells where the table has 2 columns"):
        read.read_table(write("a,b\n" + BODY), ReadOptions(), Expected(["b"]))


def test_an_open_quote_does_not_swallow_rows(write):
    with pytest.raises(DataError, match=r"row 2: a quote .* never closed"):
        table(write('a,b,c\n1.5,x,"5 inch\n' + BODY))


def test_two_stray_quotes_do_not_swallow_the_rows_between(write):
    rows = BODY.replace("5.5,y,2", '5.5,"big,2', 1).replace("25.5,y,1", '25.5,12 in",1', 1)
    with pytest.raises(DataError, match="row 7: a quote"):
        table(write("a,b,c\n" + rows))
    address = '1.5,"1 High St, Flat 2\nYork, UK",0\n'
    assert len(table(write("a,b,c\n" + BODY + address))) == 401


def test_a_header_of_numbers_is_asked_about(write):
    with pytest.raises(DataError, match="--header or --no-header"):
        table(write("label,400,410\n" + "a,0.5,0.7\nb,0.1,0.2\n" * 9))


def test_rows_that_look_like_comments_or_totals_are_data(write):
    read_back = table(write("tag,n\n#a,1\nTotal,2\n#b,3\nTotal,4\n"))
    assert read_back.texts("tag") == ["#a", "Total", "#b", "Total"]
    assert table(write("name,a\nAnn,1\nMean,3\n")).texts("name") == ["Ann", "Mean"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b"a,a\n1,2\n3,4\n", "both called 'a'"),
        ("t.csv", b"red,cat\nblue,dog\n", "--header or --no-header"),
        ("t.csv", bytes(range(256)) * 20, "not a text table"),
        ("t.csv.gz", gzip.compress(BODY.encode())[:-30], "damaged gzip"),
        ("t.parquet", b"PAR1 nonsense", "as Parquet"),
        ("t.xlsx", b"nonsense", "as a workbook"),
        ("t.jsonl", b'{"a": 1}\n{"a": \n', "row 2"),
    ],
    ids=range(9),
)
def test_bad_files_get_a_message(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read.read_table(
            tmp_path / name, ReadOptions(), Expected(["a"] if content[:1] == b"a" else [])
        )


def test_the_wrong_encoding_is_named(write):
    with pytest.raises(DataError, match=r"not utf-8 text.*--encoding"):
        table(write("a,b\né,1\n", encoding="cp1252"), encoding="utf-8")


def test_limits(write, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="limit of 100,000"):
        table(write(",".join(["1"] * 100_001)), header=False)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(read.MAX_TABLE_BYTES + 1)
    with pytest.raises(DataError, match="limit of 16 GiB"):
        table(tmp_path / "huge.csv")
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(b"x" * (decoding.MAX_LINE + 1), 1))
    with pytest.raises(DataError, match="line past the limit"):
        table(tmp_path / "line.csv.gz")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet.xml", " " * 1001)
    with pytest.raises(DataError, match="past the limit"):
        table(tmp_path / "t.xlsx")
