"""Joining sensors that come as separate files, or as rows that take turns.

Either way the result is one table with a column for each channel of each sensor, which is blank in
the other sensors' rows. Every row is kept, so each still gets an answer.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.intervals import lists_intervals
from wingspan.data.series.layout import lay_out
from wingspan.data.table.cells import SENSOR, SESSION, ReadOptions, Table, fold_name
from wingspan.data.table.header import Expected
from wingspan.data.table.numbers import find_missing, is_number
from wingspan.data.table.read import join_files, read_table
from wingspan.errors import DataError, counted, listing

log = logging.getLogger(__name__)

_SENSOR_WORD = re.compile(
    r"acc(el|eler(ometer|ation))?|gyro?(scope)?|mag(n|net(ic|ometer)?)?|gravity|orientation|compass"
    r"|rotation|attitude|baro(meter)?|pressure|light|proximity|gps|location|temp(erature)?"
    r"|humidity|ecg|emg|eeg|ppg|bvp|eda|gsr|hr|heart(rate)?"
)
_VARIANTS = ("uncalibrated", "linear", "total", "watch", "phone")
_SENSOR_COLUMN = re.compile(r"(sensor|channel|signal|stream) ?(name|type|id)?")
_NOTES = re.compile(r"meta(data)?|annotations?|readme")  # Loggers write these beside their sensors.
_MOST_SENSORS = 64


def read_recordings(
    folder: Path, names: Sequence[str], options: ReadOptions, expected: Expected
) -> Table:
    """Join a folder's tables, each of which is a recording or one sensor of a recording."""
    kept = [name for name in names if not _is_note(name)]
    names = _passing_over(folder, names, kept if any(map(_sensor_words, kept)) else names)
    tables = {name: read_table(folder / name, options, expected) for name in names}
    names = _passing_over(folder, names, [n for n in names if not lists_intervals(tables[n])])
    tables = {name: tables[name] for name in names}
    parts = _sensors_and_sessions(tables)
    if parts is None:
        return join_files(folder, names, list(tables.values()))
    every = {fold_name(name): name for table in tables.values() for name in table.columns}
    widened = [
        replace(table, columns={name: _cells(table, name, tables) for name in every.values()})
        for table in tables.values()
    ]
    joined = join_files(folder, names, widened)
    files = np.repeat(np.arange(len(names)), list(map(len, widened)))
    added = {
        column: pa.array(texts, pa.large_string()).take(files)
        for column, texts in zip((SENSOR, SESSION), zip(*parts, strict=True), strict=True)
    }
    return replace(joined, columns={**joined.columns, **added})


def _passing_over(folder: Path, names: Sequence[str], kept: Sequence[str]) -> Sequence[str]:
    if kept and (others := [name for name in names if name not in kept]):
        log.info(f"{folder}: passed over {listing(others, 3)}, which hold no samples.")
    return kept or names


def _is_note(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return bool(_NOTES.fullmatch(path.name.partition(".")[0]) or path.parent.name == "meta")


def _words(name: str) -> list[str]:
    """Return the words and numbers of a file's path, without its suffix."""
    stem = re.sub(r"(?i)\.\w+(\.gz)?$", "", name)
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", stem).lower())


def _sensor_words(name: str) -> tuple[str, ...]:
    words = _words(name)
    found = tuple(filter(_SENSOR_WORD.fullmatch, words))
    return found and (*found, *(word for word in words if word in _VARIANTS))


def _has_gyro(names: Collection[str]) -> bool:
    return any(word.startswith("gyr") for name in names for word in _sensor_words(name))


def _by_sensor(tables: Mapping[str, Table]) -> list[list[str]]:
    """Group files by the sensor in their names, or else by their columns."""
    columns = {name: frozenset(map(fold_name, table.columns)) for name, table in tables.items()}
    # A folder may be a class such as `light`, so its name counts only beside a gyroscope's.
    has_gyro = _has_gyro(tables)
    stems = {name: name if has_gyro else PurePosixPath(name).name for name in tables}
    named = [words for stem in stems.values() if (words := _sensor_words(stem))]
    kinds = defaultdict[object, list[str]](list)
    if 2 * len(named) > len(tables) and len(set(named)) > 1:
        for name, stem in stems.items():
            kinds[_sensor_words(stem) or PurePosixPath(name).name].append(name)
    elif all(a == b or (a - b and b - a) for a in set(columns.values()) for b in columns.values()):
        for name in tables:
            kinds[columns[name]].append(name)
    return list(kinds.values())


def _are_recordings(tables: Mapping[str, Table], parts: Mapping[str, tuple[str, str]]) -> bool:
    """Say whether files such as `pressure_drop_1.csv` are called after classes, and not sensors."""
    if _has_gyro(tables) or len({frozenset(table.columns) for table in tables.values()}) > 1:
        return False
    facts = defaultdict(set)  # One recording's files share a folder, and any constant column.
    for name, (sensor, session) in parts.items():
        if len(_words(sensor)) > len(_sensor_words(sensor)):
            return True
        columns = tables[name].columns.values()
        constants = tuple(str(cells[0]) for cells in columns if len(cells.unique()) == 1)
        facts[session].add((PurePosixPath(name).parent, constants))
    return any(len(each) > 1 for each in facts.values())


def _sensors_and_sessions(tables: Mapping[str, Table]) -> list[tuple[str, str]] | None:
    """Return each file's sensor and recording, or None if each file is a whole recording."""
    kinds = _by_sensor(tables)
    if len(kinds) < 2:
        return None

    # What a sensor's files have in common is its name. The rest names the recording.
    common = [set.intersection(*(set(_words(n)) for n in files)) for files in kinds]
    parts = {}
    for files, shared in zip(kinds, common, strict=True):
        own = shared - set.intersection(*common)
        for name in files:
            sensor = "_".join(dict.fromkeys(word for word in _words(name) if word in own))
            parts[name] = sensor, " ".join(word for word in _words(name) if word not in own)
    found = set(parts.values())
    sensors, sessions = ({part[i] for part in found} for i in (0, 1))
    if len(found) < len(tables) or len(sessions) == len(tables) or len(sensors) < len(kinds):
        return None
    if _are_recordings(tables, parts):
        return None
    for name, (_, session) in parts.items():
        if lacking := sorted(each for each in sensors if (each, session) not in found):
            raise DataError(
                f"{tables[name].source} has no file of {listing(lacking)} to go with it, as the "
                "other recordings have. Add that file, or remove the recording."
            )
    return [parts[name] for name in tables]


def _cells(table: Table, name: str, tables: Mapping[str, Table]) -> pa.Array:
    """Return a file's column, or blanks of the type that the other files give it."""
    if own := table.find(name):
        return table.columns[own]
    kind = next(t.columns[own].type for t in tables.values() if (own := t.find(name)))
    return pa.repeat(_blank(kind), len(table))


def _blank(kind: pa.DataType) -> pa.Scalar:
    return pa.scalar("" if kind == pa.large_string() else None, kind)


def sensor_column(
    table: Table, times: Floats, keys: Sequence[str], targets: Sequence[str], taken: Collection[str]
) -> str | None:
    """Find the column that says which sensor of a recording each row is from, if there is one."""
    for name in table.own_names:
        if name in {*taken, *keys, *targets} or pa.types.is_floating(table.columns[name].type):
            continue
        codes, texts = table.levels(name)
        if not 1 < len(texts) <= _MOST_SENSORS or not all(texts):
            continue
        are_sensors = all(map(_sensor_words, texts))
        is_named_so = bool(_SENSOR_COLUMN.fullmatch(fold_name(name)))
        if not are_sensors and (
            np.mean(np.diff(codes) != 0) < 0.01 or not (is_named_so or _beat(codes, texts, times))
        ):
            continue
        layout = lay_out(_with_sensor(table, name), keys, times, False)
        turns = np.flatnonzero((np.diff(codes[layout.order]) != 0) & ~layout.begins[1:])
        # Sensors of one recording share its labels. Machines that report in turn do not.
        if len(turns) > 2 * layout.recording[-1] + 2 and all(
            _agree(table, each, layout.order[turns], layout.order[turns + 1]) for each in targets
        ):
            return name
    return None


def _beat(codes: np.ndarray, texts: Sequence[str], times: Floats) -> bool:
    """Say whether the values are words, each of which recurs at a steady pace of its own."""
    if any(map(is_number, texts)):
        return False
    steps = [np.diff(times[codes == code]) for code in range(len(texts))]
    ranges = (np.quantile(each, [0.1, 0.9]) if len(each) else (0, 1) for each in steps)
    return all(high < 1.5 * low for low, high in ranges)


def _agree(table: Table, target: str, before: np.ndarray, after: np.ndarray) -> bool:
    codes, texts = table.levels(target)
    filled = np.array(list(map(bool, texts)))[codes]
    both = filled[before] & filled[after]
    return not both.any() or np.mean(codes[before][both] == codes[after][both]) > 0.9


def _with_sensor(table: Table, column: str) -> Table:
    return replace(table, columns={**table.columns, SENSOR: table.strings(column)})


def naming_column(table: Table, channels: Sequence[str]) -> str | None:
    """Find a column whose values, alone or before another column's name, name these channels."""
    wanted = set(map(fold_name, channels))
    for name in table.own_names:
        if table.columns[name].type == pa.large_string() and not is_number(
            table[:1].texts(name)[0]
        ):
            sensors = table.levels(name)[1][:_MOST_SENSORS]
            spelt = (_channel(s, column) for s in sensors for column in ("", *table.own_names))
            if not wanted.isdisjoint(map(fold_name, spelt)):
                return name
    return None


def _channel(sensor: str, column: str) -> str:
    return f"{sensor}_{column}" if column else sensor


def spread(
    table: Table, column: str, shared: Collection[str], channels: Sequence[str] | None = None
) -> Table:
    """Give each sensor its own columns. `column` names each row's sensor.

    The `shared` columns, such as the clock, stay as they are. Given a model's `channels`, it makes
    just those. Otherwise it parts each column in which several sensors have changing values.
    """
    table = _with_sensor(table, column)
    codes, sensors = table.levels(SENSOR)
    own = [name for name in table.own_names if name not in {*shared, column, SENSOR}]
    filled = {name: ~find_missing(table.columns[name]) for name in own}
    varying = [name for name in own if channels or _varies(table, name, filled[name], codes)]
    wanted, made = {fold_name(name): name for name in channels or ()}, dict[str, pa.Array]()
    parted = set()
    for name in varying:
        cells, users = table.columns[name], np.unique(codes[filled[name]]).tolist()
        for code in users if channels or len(users) > 1 else ():
            is_lone = fold_name(name) in ("value", "val", "reading") or (
                channels and len(varying) == 1
            )
            spellings = [
                _channel(sensors[code], part) for part in ([name, ""] if is_lone else [name])
            ]
            if channels:
                spellings = [wanted[key] for key in map(fold_name, spellings) if key in wanted]
            if spellings:
                made[spellings[-1]] = pc.if_else(codes == code, cells, _blank(cells.type))
                parted.add(name)
    if channels and SESSION not in table.columns:  # A few rows may lack some sensors.
        absent = (name for name in channels if name not in made and not table.find(name))
        made |= dict.fromkeys(absent, pa.repeat(_blank(pa.large_string()), len(table)))
    kept = {name: cells for name, cells in table.columns.items() if name not in parted}
    if SESSION in table.columns:
        constant = [name for name in table.own_names if name in shared or name not in varying]
        partial = (name for name in constant if find_missing(table.columns[name]).any())
        kept |= {name: _shared_out(table, name) for name in partial}
    if channels is None:
        log.info(f"Joined {counted(len(sensors), 'sensor')} by their times: {listing(sensors)}.")
    return replace(table, columns={**made, **kept})


def _varies(table: Table, name: str, filled: np.ndarray, sensors: np.ndarray) -> bool:
    """Say whether a column holds numbers that often change from a sensor's row to its next."""
    rows = np.flatnonzero(filled)[np.argsort(sensors[filled], kind="stable")]
    cells = table.columns[name].take(rows)
    is_numeric = any(is_number(str(cell)) for cell in cells[:20].to_pylist())
    return is_numeric and pc.not_equal(cells[1:], cells[:-1]).true_count > 0.02 * len(rows)


def _shared_out(table: Table, name: str) -> pa.Array:
    """Give all files of a recording a value, such as its subject, that only some of them hold."""
    cells, (sessions, _), (codes, texts) = table.columns[name], *map(table.levels, (SESSION, name))
    filled = np.flatnonzero(np.array(list(map(bool, texts)))[codes])
    source = np.arange(len(table))
    for session in np.unique(sessions[filled]):
        rows = filled[sessions[filled] == session]
        files = table.columns["file"].take(rows).unique()
        is_whole = pc.sum(pc.is_in(table.columns["file"], files)).as_py() == len(rows)
        if is_whole and not np.ptp(codes[rows]):
            source[sessions == session] = rows[0]
    return cells.take(source)
