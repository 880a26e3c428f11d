"""Labels that are given apart from the recordings, each with a start and an end."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from wingspan.arrays import Floats, Index
from wingspan.data.series.sampling import epoch_second, split_unit
from wingspan.data.table.cells import ReadOptions, Table, concatenate, fold
from wingspan.data.table.column import canonical
from wingspan.data.table.decoding import detect_encoding
from wingspan.data.table.frames import frame_table
from wingspan.data.table.header import Expected
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import is_number
from wingspan.data.table.read import folder_files, read_table
from wingspan.errors import DataError, counted, listing, warn

log = logging.getLogger(__name__)

NONE, IGNORE = "none", "ignore"  # The usual class of unlabelled time, and the word for no class.

_WHEN = "(?:time|timestamp|date|datetime|t|ts|at|sample|frame|row|index|idx)"
_NAMES = {
    "start": f"({_WHEN} ?)?(start|started|begin|onset|from|t 0|t0|tmin|xmin)( ?{_WHEN})*",
    "end": f"({_WHEN} ?)?(end|ended|stop|offset|finish|to|until|t1|tmax|xmax)( ?{_WHEN})*",
    "duration": "duration|length|dur",
    "label": r"(\w+ )?(label|class|activity|event|annotation|behaviou?r|action|state|trial type)",
    "file": r"(\w+ )?(file ?(name)?|path|fname)|recording|session|video|audio|clip",
}
_COUNTS = re.compile(r"(?i)sample|frame|row|index|idx")
_TIMECODE = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_TRACK_LINE = re.compile(r"([\d.,]+)\t([\d.,]+)(?:\t([^\t]*))?")


class Stretches(NamedTuple):
    """Intervals that do not overlap, in the order of time."""

    starts: Floats
    ends: Floats
    rows: Index  # The row of the labels that each comes from.


@dataclass(frozen=True)
class Intervals:
    table: Table  # The rows as they were read.
    starts: Floats
    ends: Floats
    labels: Sequence[str]
    column: str  # The one that holds the labels.
    file: str | None  # The column that names each interval's file, if there is one.
    others: Sequence[str]  # The columns that say something else, such as the subject.
    second: float  # A second in the unit of the times, or 0 if nothing says what that is.
    are_counts: bool  # Whether the times count samples or frames.
    piece: float | None = None  # The seconds of sound or video that make one example.

    @classmethod
    def read(cls, given: object, options: ReadOptions, target: str | None = None) -> Self:
        """Read a table, a label track of Audacity's, or a folder with one for each recording."""
        options = ReadOptions(decimal=options.decimal, date_order=options.date_order)
        table = _as_table(given, options)
        found = _columns(table)
        if not table.named and len(names := [n for n in table.columns if n != "file"]) in (3, 4):
            found = _by_position(table, names) | found
        if target and (own := table.find(target)):
            found["label"] = own
        spare = [name for name in table.columns if name not in found.values()]
        if "label" not in found and len(spare) == 1:
            found["label"] = spare[0]
        if not ({"start", "label"} <= found.keys() and found.keys() & {"end", "duration"}):
            raise DataError(
                f"{table.source} needs the columns start, end and label, and has "
                f"{listing(table.columns)}. --target may name the column of labels."
            )
        notation, start = Notation(options), found["start"]
        starts, second = _times(table, start, notation)
        ends, unit = _times(table, last := found.get("end") or found["duration"], notation)
        if "end" not in found:
            ends = starts + ends * (second / (unit or 1) if second else 1)
        labels = table.texts(found["label"])
        if (backward := ends < starts).any():
            raise table.fault(last, int(backward.argmax()), "puts the end before the start.")
        if "" in labels:
            raise table.fault(found["label"], labels.index(""), "is no label, and each needs one.")
        if points := int(np.sum(ends == starts)):
            warn(f"{table.source}: left out {counted(points, 'label')} with no duration.")
        are_counts = not second and bool(_COUNTS.search(start))
        file, others = found.get("file"), [name for name in spare if name != found["label"]]
        return cls(table, starts, ends, labels, found["label"], file, others, second, are_counts)

    @property
    def are_dates(self) -> bool:
        return bool(self.second and epoch_second(float(self.starts[0])))

    def relabelled(self, names: Mapping[str, str]) -> Self:
        return replace(self, labels=[names.get(label, label) for label in self.labels])

    def naming_columns(self, keys: Sequence[str]) -> list[str]:
        """Return those of the columns that tell recordings apart which the labels have too."""
        return [name for name in keys if self.table.find(name)]

    def of_recordings(
        self, files: Sequence[Sequence[str]], keys: Mapping[str, Sequence[str]]
    ) -> list[Index]:
        """Return the rows that apply to each recording, given its files and its key columns."""
        applies = np.ones((len(files), len(self.table)), bool)
        named = self.naming_columns(list(keys))
        for name in named:
            own = np.array(list(map(canonical, self.table.texts(str(self.table.find(name))))))
            applies &= np.array(list(map(canonical, keys[name])))[:, None] == own
        if self.file and any(files) and self.file not in map(self.table.find, named):
            codes, texts = self.table.levels(self.file)
            applies &= np.array([self._matches(text, files) for text in texts]).T[:, codes]
        if not applies.any():
            shown = self.table.texts(self.file or str(self.table.find(named[0])))
            raise DataError(
                f"{self.table.source} labels none of these recordings. It names "
                f"{listing(dict.fromkeys(shown), 4)}."
            )
        return [np.flatnonzero(row & (self.ends > self.starts)) for row in applies]

    def tell_of_unused(self, members: Sequence[Index]) -> None:
        if unused := int(np.sum(self.ends > self.starts)) - len(np.unique(np.concatenate(members))):
            log.info(f"{self.table.source}: {unused:,} of its labels are for other recordings.")

    def _matches(self, text: str, files: Sequence[Sequence[str]]) -> list[bool]:
        """Say which recordings a name stands for. The more of a path agrees, the better."""
        own = _parts(text)
        depths = [max((_agreement(own, _parts(f)) for f in some), default=0) for some in files]
        best = max(depths)
        return [depth == best > 0 for depth in depths]

    def stretches(self, rows: Index, starts: Floats, ends: Floats) -> Stretches:
        """Flatten some intervals. Where they overlap, the one that starts later holds."""
        edges = np.unique([starts, ends])
        owner, overlap = np.full(max(0, len(edges) - 1), -1), 0.0
        labels = np.array(self.labels, object)
        for i in np.lexsort((-ends, starts)).tolist():
            span = slice(*np.searchsorted(edges, [starts[i], ends[i]]))
            is_other = (owner[span] >= 0) & (labels[owner[span]] != labels[rows[i]])
            overlap += np.diff(edges[span.start : span.stop + 1])[is_other].sum()
            owner[span] = rows[i]
        if overlap > 0.01 * np.sum(ends - starts):
            warn(f"{self.table.source}: different labels overlap. The one that starts later holds.")
        first = np.flatnonzero(np.diff(owner, prepend=-2))
        found = Stretches(
            edges[first], edges[np.append(first[1:], len(owner))[: len(first)]], owner[first]
        )
        kept = found.rows >= 0
        return Stretches(found.starts[kept], found.ends[kept], found.rows[kept])

    def background(self, asked: str | None, covered: float) -> str | None:
        """Return the class of the time that no interval covers, or None if it is left out.

        Labels that cover little of the time, or that are all alike, mark events. Others mark
        states, and the time between them is unknown.
        """
        if asked:
            return None if asked == IGNORE else asked
        return NONE if covered < 0.5 or len(set(self.labels)) < 2 or NONE in self.labels else None


def tell_of_rest(covered: float, background: str | None) -> None:
    if covered < 1:
        rest = (
            f"is the class {background!r}. --unlabelled ignore leaves it out"
            if background
            else "is left out. --unlabelled NAME makes a class of it"
        )
        log.info(f"The labels cover {covered:.0%} of the time. The rest {rest}.")


def lists_intervals(table: Table) -> bool:
    """Say whether a table is a list of labels, and so no recording."""
    found = _columns(table)
    return (
        {"start", "label"} <= found.keys()
        and bool(found.keys() & {"end", "duration"})
        and (len(table.columns) <= len(found) + 2)
    )


def _columns(table: Table) -> dict[str, str]:
    """Find the first column that is named for each of the roles."""
    found: dict[str, str] = {}
    for name in table.columns:
        bare = split_unit(name)[0]
        role = next((role for role, names in _NAMES.items() if re.fullmatch(names, bare)), None)
        if role:
            found.setdefault(role, name)
    return found


def _by_position(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Take a start, an end and a label, with the file's name either before or after them."""
    first, third = (table[:1].texts(names[i])[0] for i in (0, 2))
    roles = ["start", "end", "label", "file"]
    if len(names) == 4 and (is_number(third) or not (is_number(first) or ":" in first)):
        roles = ["file", *roles[:3]]
    return dict(zip(roles, names, strict=False))


def _as_table(given: object, options: ReadOptions) -> Table:
    if not isinstance(given, str | os.PathLike):
        return replace(frame_table(given), source="The table of labels")
    if not (path := Path(given)).is_dir():
        return _file_table(path, options)
    tables = []
    for each in folder_files(path):
        if each.suffix.lower() in (".txt", ".csv", ".tsv", ".lab") and each.stat().st_size:
            table, name = _file_table(each, options), each.relative_to(path).as_posix()
            file = pa.repeat(pa.scalar(name, pa.large_string()), len(table))
            tables.append(replace(table, columns={**table.columns, "file": file}))
    if len({tuple(table.columns) for table in tables}) != 1:
        raise DataError(f"{path} must hold files of labels, all with the same columns.")
    return concatenate(tables)


def _file_table(path: Path, options: ReadOptions) -> Table:
    if path.suffix.lower() == ".txt" and path.is_file():
        # Audacity follows a label with a line of its frequencies, which starts with a backslash.
        text = path.read_text(detect_encoding(path, None)).removeprefix("\ufeff")
        lines = {n: x for n, x in enumerate(text.splitlines(), 1) if x.strip() and x[0] != "\\"}
        found = [match for line in lines.values() if (match := _TRACK_LINE.fullmatch(line))]
        if found and len(found) == len(lines):
            cells = [(m[1].replace(",", "."), m[2].replace(",", "."), m[3] or "") for m in found]
            columns = {
                name: pa.array([cell.strip() for cell in column], pa.large_string())
                for name, column in zip(
                    ["start_s", "end_s", "label"], zip(*cells, strict=True), strict=True
                )
            }
            if not any(label for _, _, label in cells):  # Regions that were only marked.
                columns["label"] = pa.array(["event"] * len(cells), pa.large_string())
            return Table(str(path), columns, np.array(list(lines)), separator=",")
    return read_table(path, options, Expected(["start", "end", "label", "onset", "offset"]))


def _times(table: Table, name: str, notation: Notation) -> tuple[Floats, float]:
    """Return a column of times, and a second in their unit, or 0 if that is unknown."""
    if pa.types.is_duration(table.columns[name].type):
        return np.array([each.total_seconds() for each in table.columns[name].to_pylist()]), 1
    codes = list(map(_TIMECODE.fullmatch, table.texts(name)))
    if all(codes):
        parts = [[float((x or "0").replace(",", ".")) for x in c.groups()] for c in codes if c]
        return np.array(parts) @ [3600, 60, 1], 1
    is_date = notation.numbers(table, name).share_read() < notation.dates(table, name).share_read()
    times = notation.times(table, name, is_date)
    return times, 1 if is_date else epoch_second(times[0]) or split_unit(name)[1]


def _parts(path: str) -> list[str]:
    """Return the parts of a path from its end, without the file's suffix."""
    bare = re.sub(r"(?i)\.[a-z]\w{1,6}(\.gz)?$", "", fold(path).replace("\\", "/"))
    return [canonical(part) for part in PurePosixPath(bare).parts[::-1]]


def _agreement(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the parts that two paths share, if one of them is the end of the other."""
    count = min(len(one), len(other))
    return count if one[:count] == other[:count] else 0
