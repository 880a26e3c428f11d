"""Text formats that name their own columns: JSON, Weka's ARFF and LIBSVM."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from wingspan.data.memory import check_dense_size
from wingspan.data.table.body import Body
from wingspan.data.table.cells import (
    CHUNK_CELLS,
    Row,
    Table,
    cell_text,
    column_names,
)
from wingspan.data.table.decoding import open_text, read_lines
from wingspan.data.table.header import Expected, Heading
from wingspan.errors import DataError, shorten

_JSON = json.JSONDecoder(parse_float=str, parse_int=str)  # Labels stay as they are written.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)")
_ARFF_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")
_ARFF_ENTRY = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*)")
_LIBSVM_LINE = re.compile(r"([-+\d.,eE]+)(?:\s+qid:(\S+))?((?:\s+\d+:[-+.\deE]+)*+)\s*(?:#.*)?")


def json_chunks(path: Path, encoding: str) -> Iterator[Table]:
    """Read JSON Lines, or one JSON value that holds the whole table."""
    source = str(path)
    keys = list({key: None for _, record in _json_records(path, encoding) for key in record})
    names, records = column_names(keys, source), _json_records(path, encoding)
    while keys and (chunk := list(islice(records, max(256, CHUNK_CELLS // len(keys))))):
        columns = {
            name: pa.array([cell_text(record.get(key)) for _, record in chunk], pa.large_string())
            for name, key in zip(names, keys, strict=True)
        }
        yield Table(source, columns, np.array([number for number, _ in chunk]))


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    with open_text(path, encoding) as file:
        is_array = file.peek() == "["  # It may be one line of any length.
        values = _json_lines(file)
        first = [] if is_array else list(islice(values, 2))
        is_lines = len(first) == 2 and isinstance(first[0][1], dict)
        if is_lines or not (is_array or (first and ".json" in map(str.lower, path.suffixes))):
            values = chain(first, values)
        else:
            values = enumerate(_json_document(path, encoding), 1)
        for number, value in values:
            if not isinstance(value, dict):
                raise DataError(
                    f"{path}, row {number}: it is no complete JSON object. A JSON table has one "
                    "object on each line, or is one array of objects."
                )
            yield number, value


def _json_document(path: Path, encoding: str) -> list[object]:
    """Return the records of an array, or of an object in one of the forms that pandas writes."""
    try:
        with open_text(path, encoding) as file:
            value = _JSON.decode("".join(file.blocks(2**24)))
        if not isinstance(value, dict):
            return value if isinstance(value, list) else [value]
        if isinstance(rows := value.get("data"), list) and "columns" in value:
            return [dict(zip(value["columns"], row, strict=True)) for row in rows]
    except (RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{path} cannot be read as JSON ({error}).") from error
    parts = list(value.values())
    if tables := [p for p in parts if isinstance(p, list) and p and isinstance(p[0], dict)]:
        return max(tables, key=len)
    if len(parts) > 1 and all(isinstance(p, list) and len(p) == len(parts[0]) for p in parts):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if parts and all(isinstance(part, dict) for part in parts):
        if all(key.isdecimal() for key in value):  # The keys are those of rows.
            return parts
        return [{name: column.get(key) for name, column in value.items()} for key in parts[0]]
    return [value]


def _json_lines(lines: Iterable[str]) -> Iterator[tuple[int, object]]:
    for number, line in _filled(lines):
        try:
            yield number, _JSON.decode(line)
        except (ValueError, RecursionError):
            yield number, None


def _filled(lines: Iterable[str], comment: str | tuple[()] = ()) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, lines), 1)
    return ((number, line) for number, line in numbered if line and not line.startswith(comment))


def is_arff(path: Path, encoding: str) -> bool:
    first = next(_filled(read_lines(path, encoding), "%"), (0, ""))[1]
    return re.match(r"(?i)@relation\s", first) is not None


def arff_chunks(path: Path, encoding: str) -> Iterator[Table]:
    """Read an ARFF file. SciPy's reader is not used, as it refuses text and sparse rows."""
    source, lines = str(path), _filled(read_lines(path, encoding), "%")
    header, types = [], []
    for number, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.fullmatch(line):
            header.append(_unquoted(attribute[1]))
            types.append(attribute[2])
            if attribute[2].lower().startswith("relational"):
                raise DataError(f"{source}, row {number}: ARFF's relational type is not read.")
    if not (names := column_names(header, source)):
        raise DataError(f"{source} is an ARFF file with no @attribute lines.")
    nominal = {name: kind for name, kind in zip(names, types, strict=True) if kind[0] == "{"}
    # What a sparse row leaves out is zero, or a nominal attribute's first value.
    zeros = [
        _arff_cells(nominal[name].strip("{}"))[0] if name in nominal else "0" for name in names
    ]

    def rows() -> Iterator[Row]:
        for number, line in lines:
            if not line.startswith("{"):
                yield number, _arff_cells(line)
                continue
            cells = zeros.copy()
            for index, value in _ARFF_ENTRY.findall(line):
                if int(index) >= len(cells):
                    raise DataError(f"{source}, row {number}: there is no attribute {index}.")
                cells[int(index)] = _unquoted(value)
            yield number, cells

    body = Body(Heading(names, len(names)), source, ",")
    for chunk in body.tables(rows()):
        yield replace(chunk, categorical=frozenset(nominal))


def _arff_cells(line: str) -> list[str]:
    has_quotes = "'" in line or '"' in line
    return list(map(_unquoted, _ARFF_CELL.findall(line) if has_quotes else line.split(",")))


def _unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        controls = {"n": "\n", "r": "\r", "t": "\t"}
        return re.sub(r"\\(.)", lambda found: controls.get(found[1], found[1]), text[1:-1])
    return "" if text == "?" else text


def is_libsvm(path: Path, encoding: str) -> bool:
    lines = islice(_filled(read_lines(path, encoding), "#"), 20)
    rows = []
    for _, line in lines:
        if not (found := _LIBSVM_LINE.fullmatch(line)):
            return False
        rows.append(found[3].split())
    # Rows that each hold a number and then a time of day, such as `7 08:30`, are not LIBSVM.
    are_times = all(re.fullmatch(r"\d\d?:[0-5]\d", entry) for row in rows for entry in row)
    return not are_times or len(set(map(len, rows))) > 1


def libsvm_chunks(path: Path, encoding: str, expected: Expected) -> Iterator[Table]:
    """Read LIBSVM's `label index:value` lines as the columns `label`, `feature1` and so on.

    scikit-learn's reader is not used, because `predict` must start without that library.
    """
    source, indices, count, has_queries = str(path), set[int](), 0, False
    for _, _, query, entries in _libsvm_rows(path, encoding):
        indices.update(entries[:, 0].astype(int).tolist())
        count, has_queries = count + 1, has_queries or bool(query)
    # A feature that a file never mentions is zero in each of its rows.
    known = (re.fullmatch(r"feature(\d+)", name) for name in expected.names)
    features = np.array(sorted(indices.union(int(found[1]) for found in known if found)))
    names = column_names([f"feature{index}" for index in features], source)
    if len(expected.names) <= 1:  # For a fitted model, only one chunk is held at a time.
        check_dense_size(source, count, len(features))
    rows = _libsvm_rows(path, encoding)
    while chunk := list(islice(rows, max(256, 8 * CHUNK_CELLS // len(features)))):
        numbers, labels, queries, entries_of_rows = zip(*chunk, strict=True)
        dense = np.zeros((len(features), len(chunk)))
        for row, entries in enumerate(entries_of_rows):
            dense[features.searchsorted(entries[:, 0]), row] = entries[:, 1]
        texts = {"label": labels, "qid": queries} if has_queries else {"label": labels}
        columns = {name: pa.array(cells, pa.large_string()) for name, cells in texts.items()}
        columns |= zip(names, map(pa.array, dense), strict=True)
        yield Table(source, columns, np.array(numbers))


def _libsvm_rows(path: Path, encoding: str) -> Iterator[tuple[int, str, str, np.ndarray]]:
    """Yield each row's number, label, query and pairs of index and value."""
    for number, line in _filled(read_lines(path, encoding), "#"):
        try:
            if not (found := _LIBSVM_LINE.fullmatch(line)):
                raise ValueError(line)
            entries = np.array(found[3].replace(":", " ").split(), np.float64).reshape(-1, 2)
        except ValueError:
            raise DataError(
                f"{path}, row {number}: {shorten(line)!r} is not LIBSVM's `label index:value ...`, "
                "as the first rows are. Mend or delete the row."
            ) from None
        yield number, found[1].removeprefix("+"), found[2] or "", entries
