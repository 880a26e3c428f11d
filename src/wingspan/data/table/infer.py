"""Learning a table's schema: which columns are numbers, categories, dates, text or of no use."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief, Examples
from wingspan.data.kinds import commonest_kind, media_kinds
from wingspan.data.schema import Learned
from wingspan.data.table.cells import Table, cell_text
from wingspan.data.table.column import Column, canonical
from wingspan.data.table.dates import DAY, PARTS, Calendar, century_around, has_offsets
from wingspan.data.table.file_columns import input_name, paths_in
from wingspan.data.table.notation import Notation, Reading
from wingspan.data.table.numbers import (
    BOOLEAN,
    MISSING,
    are_booleans,
    common_unit,
    find_missing,
    is_number,
)
from wingspan.data.table.numbers import has_leading_zeros as has_leading_zeros
from wingspan.data.table.schema import TableSchema
from wingspan.data.table.text import FRAGMENT, learn_ngrams, words_per_cell
from wingspan.data.table.time_of_day import paired_columns
from wingspan.data.table.vectors import read_vectors, vector_length
from wingspan.errors import DataError, OptionError, shorten, warn

log = logging.getLogger(__name__)

MAX_LEVELS = 10_000  # Rarer ones are read as unknown.
_SAMPLE = 500
_COMPACT = re.compile(r"\d{8}")
_SHORT_YEAR = re.compile(r"\w[-/. ]\w+[-/., ]+\d\d\b")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|fecha)($|[\W_])|^(day|when)$)|Date")
_BIRTH_NAME = re.compile(r"(?i)birth|geburt|naissance|nacimiento|(^|[\W_])(dob|born)($|[\W_])")
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid))$|[a-z](Id|ID)$"
    r"|^(?i:unnamed: 0|index|idx|(row|record|serial|case|obs)?[ _.]?(no|nr|num|number|#)?\.?)$"
)


class NoInputError(DataError):
    """No column of a table is of any use."""


def learn_table(found: Collection, brief: Brief) -> Learned:
    """Learn the schema. A column with a role is no feature, unless it holds calendar dates."""
    table, roles, layout, withheld = found.table, brief.roles, brief.layout, dict(brief.withheld)
    if roles.group:
        withheld[roles.group] = "names the groups"
    if roles.time and (pair := paired_columns(table, roles.time, brief.notation, brief.targets)):
        roles = replace(roles, time=pair[0])  # A time of day alone does not put rows in order.
    if roles.time:
        dates = brief.notation.dates(table, roles.time)
        seconds = dates.values[dates.best()[0]]
        if roles.time == "(time)" or not (np.abs(seconds) > DAY).mean() > 0.9:
            withheld[roles.time] = "orders the rows"
    if found.labels:  # The arrays beside `x` in a file only describe its rows.
        layout = [name for name in layout if name.startswith("column")]
        withheld |= dict.fromkeys(table.columns.keys() - {*layout, *brief.targets}, "not in x")
    files = [Column(name, "file", media=kind) for name, (kind, _) in found.linked.items()]
    infer = partial(infer_schema, table, brief.notation, brief.targets, withheld)
    try:
        schema, x = infer(brief.types, files)
    except NoInputError:  # Where names or single words are all there is, their spelling may tell.
        spare = (name for name in layout if name not in withheld and name not in brief.targets)
        if not (words := {name: "text" for name in spare if _holds_words(table, name)}):
            raise
        schema, x = infer(words | dict(brief.types))
    for name in (name for name, why in schema.left_out.items() if why == "identifier"):
        if (texts := sample_texts(table, name)) and commonest_kind(texts[:20], media_kinds()):
            warn(
                f"{name!r} seems to name files, such as {shorten(texts[0])!r}, but is left out. To "
                "learn from them, give paths that lead from the table's folder or, in Python, from "
                "the working directory, and no --kind table."
            )
    for _, message in schema.cut_texts(x):
        warn(message)
    paths = {input_name(name): paths_in(table, name, at) for name, (_, at) in found.linked.items()}
    examples = Examples({"x": x, **paths}, table, brief.notation)
    return Learned(replace(schema, layout=layout), examples, roles)


def infer_schema(
    table: Table,
    notation: Notation,
    targets: Sequence[str],
    withheld: Mapping[str, str],
    types: Mapping[str, str],
    files: Sequence[Column] = (),
) -> tuple[TableSchema, Floats]:
    """Return the schema and the matrix. `withheld` gives the columns not to use, with reasons."""
    taken = {*withheld, *targets, *(column.name for column in files)}
    names = [name for name in table.columns if name not in taken]
    typed = {name: _type(table, name, notation, types.get(name)) for name in names}
    parsed = notation.settle(table, {name: read for name, (_, read) in typed.items() if read})
    parsed |= {c.name: read_vectors(table, c.name, c.length) for c, _ in typed.values() if c.length}

    columns, left_out = {}, dict(withheld)
    for name, (column, _) in typed.items():
        columns[name] = _complete(column, table, parsed.get(name))
        if column.type == "category" and name not in types and name not in table.categorical:
            columns[name] = _as_free_text(table, name) or columns[name]
        if reason := _useless(columns[name], table, parsed.get(name), name in types):
            left_out[name] = reason
    used = [column for name, column in columns.items() if name not in left_out]
    if not used and not files:  # A lone evenly spaced x looks like a row number, and is not.
        lone = [name for name in parsed if left_out[name] == "identifier"]
        used = [columns[name] for name in lone if not _ID_NAME.search(name)]
    if not used and not files:
        reasons = reasons_for(left_out)
        raise NoInputError(
            f"{table.source} has no column to learn from. Left out: {reasons or 'none'}."
        )
    for column in used:
        left_out.pop(column.name, None)

    def fingerprint(column: Column) -> int:
        if column.type == "text":
            return zlib.crc32("|".join(column.levels).encode())
        values = parsed[column.name] if column.name in parsed else column.codes(table)[0]
        return zlib.crc32(np.where(np.isnan(values), 0.0, values + 0.0).data)

    # Columns are ordered by content, so that neither their names nor their order change the model.
    used.sort(key=fingerprint)
    schema = TableSchema(
        [*used, *files], left_out, list(table.columns), targets, table.named, notation.habits(table)
    )
    return schema, schema.encode(table, parsed)[0]


def sample_texts(table: Table, name: str) -> list[str]:
    """Return values from all over a column of text, without the missing ones."""
    column = table.columns[name]
    if not pa.types.is_large_string(column.type):
        return []
    spread = column.take(np.arange(0, len(column), max(1, len(column) // _SAMPLE)))
    if find_missing(spread).any():
        present = np.flatnonzero(~find_missing(column))
        spread = column.take(present[:: max(1, len(present) // _SAMPLE)])
    return list(spread.to_pylist())


def _holds_words(table: Table, name: str) -> bool:
    texts = sample_texts(table, name)
    wordy = sum(bool(re.fullmatch(r"\D*[^\W\d_]\D*", text)) for text in texts)
    return len(set(texts)) >= 10 and wordy > 0.9 * len(texts) and not _ID_NAME.search(name)


def holds_booleans(table: Table, name: str) -> bool:
    return pa.types.is_boolean(table.columns[name].type) or are_booleans(sample_texts(table, name))


Typed = tuple[Column, Reading | None]  # A column, and its values if they are numbers or dates.


def _type(table: Table, name: str, notation: Notation, forced: str | None) -> Typed:
    if forced not in (None, "number", "category", "date", "text"):
        raise OptionError(f"--type {name}: choose number, category, date or text, not {forced!r}.")
    column = table.columns[name]
    is_declared = name in table.categorical or pa.types.is_boolean(column.type)
    if forced == "text":
        return Column(name, "text"), None
    if forced == "category" or (is_declared and not forced):
        return Column(name, "category"), None
    if forced == "date":
        return _as_dates(table, name, notation, serials=True)
    if not forced and (plain := _as_plain_numbers(table, name, notation)):
        return plain
    texts = sample_texts(table, name)
    if texts and texts[0].startswith("[") and (length := vector_length(column)):
        return Column(name, "number", length=length), None
    if forced:
        unit = BOOLEAN if holds_booleans(table, name) else common_unit(texts)
        return Column(name, "number", unit), notation.numbers(table, name, unit)
    return _guess_type(table, name, notation, texts)


def _as_plain_numbers(table: Table, name: str, notation: Notation) -> Typed | None:
    """Take the quick way for a column of nothing but numbers, of which there may be thousands."""
    column = table.columns[name]
    first = next((text for cell in column[:20] if (text := cell_text(cell.as_py()))), "")
    if not is_number(first) or _COMPACT.fullmatch(first) or _DATE_NAME.search(name):
        return None
    reading = notation.numbers(table, name)
    if reading.share_read() < 1 or has_leading_zeros(column):
        return None
    return _as_numbers(table, Column(name, "number"), reading)


def _as_numbers(table: Table, column: Column, reading: Reading) -> Typed:
    """Accept a column of numbers, unless they are codes with more digits than a float holds."""
    values, cells = reading.values[reading.best()[0]], table.columns[column.name]
    if np.fmax.reduce(np.abs(values), initial=0) > 2**53 and not pa.types.is_floating(cells.type):
        texts = pc.unique(table.strings(column.name).filter(~reading.missing))
        are_digits = pc.all(pc.match_substring_regex(texts, r"^-?\d+$")).as_py()
        are_merged = len(np.unique(values[~reading.missing])) < len(texts)
        if are_digits and (are_merged or 2 * len(texts) <= len(values)):
            return Column(column.name, "category"), None
    return column, reading


def _as_dates(table: Table, name: str, notation: Notation, serials: bool) -> tuple[Column, Reading]:
    # Nobody was born in the future. Any other column settles its own century.
    calendar = Calendar("wall", date.today().year - 99 if _BIRTH_NAME.search(name) else None)
    return Column(name, "date", calendar=calendar), notation.dates(table, name, serials, calendar)


def _guess_type(table: Table, name: str, notation: Notation, texts: list[str]) -> Typed:
    """Rule most types out by a small sample, and then read the whole column as the one left."""
    column, number = table.columns[name], Column(name, "number", common_unit(texts))
    sample = pa.array(texts, pa.large_string()) if texts else column.drop_null()[:_SAMPLE]
    probe = Table(table.source, {name: sample}, table.rows)
    as_numbers = notation.numbers(probe, name, number.unit).share_read()
    serials = bool(_DATE_NAME.search(name))
    first = cell_text(sample[0].as_py()) if len(sample) else ""
    may_be_date = first and (as_numbers < 1 or serials or _COMPACT.fullmatch(first))
    if may_be_date and notation.dates(probe, name, serials).share_read() > 0.7:
        dates, reading = _as_dates(table, name, notation, serials)
        if reading.share_read() == 1 or (as_numbers < 0.7 and _has_strays(table, name, reading)):
            return dates, reading
    if as_numbers >= 0.7 and not has_leading_zeros(column):
        reading = notation.numbers(table, name, number.unit)
        if reading.share_read() == 1 or _has_strays(table, name, reading):
            return _as_numbers(table, number, reading)
        example = shorten(table.texts(name)[int(reading.unread(reading.best()[0]).argmax())])
        log.info(f"{name!r} is mostly numbers, but is read as categories for {example!r}.")
    return Column(name, "category"), None


def _has_strays(table: Table, name: str, reading: Reading) -> bool:
    """Say whether the cells that cannot be read are slips, rather than a sign of categories.

    A slip is an error. One that is only written in another notation is left for `Notation`.
    """
    best = reading.best()[0]
    values, unread = reading.values[best], reading.unread(best)
    hopeless = unread & np.isnan(list(reading.values.values())).all(axis=0)
    if not hopeless.any() or not pa.types.is_large_string(table.columns[name].type):
        return True
    distinct = np.unique(values[~np.isnan(values)])
    varied = len(distinct) > 10 or (distinct % 1 != 0).any()
    few = hopeless.sum() <= max(1, 0.1 * (~reading.missing).sum())
    one_word = len(pc.unique(table.columns[name].filter(hopeless))) == 1
    if not (varied and (few or one_word)):
        return False
    kind = "number" if reading.matter == "decimal" else "date"
    raise table.fault(
        name,
        int(hopeless.argmax()),
        f"is not a {kind}, as the rest of the column is. Correct it or leave the cell blank; "
        f"if the column holds codes, pass --type '{name}=category'.",
    )


def _complete(column: Column, table: Table, values: Floats | None) -> Column:
    """Return the column with its levels, n-grams or date parts."""
    if column.type == "text":
        ngrams, slots = learn_ngrams(table.strings(column.name))
        return replace(column, levels=ngrams, slots=slots)
    if values is None:
        index, texts = table.levels(column.name)
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(index).tolist(), strict=True):
            counts[canonical(text)] += count
        # Nothing can be learned from a value in one row, and it may be a name or an address.
        shared = [level for level, count in counts.items() if count > 1 or level.lower() in MISSING]
        common = sorted(shared, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        return replace(column, levels=sorted(common, key=lambda t: (t.lower() not in MISSING, t)))
    if column.type == "date":
        distinct = np.unique(values)
        parts = [name for name, part in PARTS.items() if _varies(part(distinct))]
        first_year = column.calendar.first_year or century_around(distinct)
        texts = sample_texts(table, column.name)
        if any(_SHORT_YEAR.search(text) and not re.search(r"\d{4}", text) for text in texts):
            years = f"{first_year} to {first_year + 99}"
            log.info(f"The two-digit years of {column.name!r} are read as {years}.")
        calendar, is_zoned = Calendar("wall", first_year), has_offsets(table.columns[column.name])
        return replace(column, parts=parts, calendar=calendar, is_zoned=is_zoned)
    return column


def _as_free_text(table: Table, name: str) -> Column | None:
    """Return the column as text, if its phrases are too many for levels but share words."""
    sample = pa.array(sample_texts(table, name), pa.large_string())
    if len(sample) < 10 or _ID_NAME.search(name):
        return None
    # Each phrase counts once, since a stock reply such as "ok" may fill most rows.
    sample = pc.unique(sample)
    words = words_per_cell(sample)
    if np.mean(words > 1) < 0.5:
        return None
    filled, distinct = _count_values(table.columns[name])
    seldom_repeat = distinct > min(MAX_LEVELS, max(20, filled / 2), 0.95 * filled)
    if not (seldom_repeat or (distinct > 30 and words.mean() >= 4)):
        return None
    column = _complete(Column(name, "text"), table, None)
    codes = column.ngrams(sample)[:, 1:]
    holders = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(column.levels))
    # "Order 17" has one word in every cell and one in no other, and a telephone number has none.
    is_word = np.array([ngram[0].isalpha() and " " not in ngram for ngram in column.levels], bool)
    telling = np.flatnonzero(is_word & (holders < len(sample)))
    return column if np.isin(codes, telling).any(axis=1).mean() >= 0.3 else None


def reasons_for(left_out: Mapping[str, str]) -> str:
    shown = [f"{shorten(name)!r} ({reason})" for name, reason in left_out.items()]
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8:,} more" if len(shown) > 8 else "")


def _varies(values: Floats) -> bool:
    """Say whether any two rows differ. A missing value differs from every other."""
    if (missing := np.isnan(values)).any():
        return not missing.all()
    return bool((values != values[0]).any())


def _count_values(column: pa.Array) -> tuple[int, int]:
    """Return the number of cells that are not missing, and of distinct values among them."""
    tally = pc.value_counts(column)
    counts = np.asarray(tally.field("counts"))[~find_missing(tally.field("values"))]
    return int(counts.sum()), len(counts)


def _useless(column: Column, table: Table, values: Floats | None, forced: bool) -> str | None:
    """Return the reason why nothing can be learned from a column, if there is one."""
    if values is None or column.length:
        filled, distinct = _count_values(table.columns[column.name])
    else:
        filled, distinct = len(values) - int(np.count_nonzero(np.isnan(values))), 0
    if not filled or (filled == 1 and len(table) >= 20):
        return "empty but for one row" if filled else "empty"
    if column.type == "text":
        if distinct == 1 and filled == len(table):
            return "constant"
        has_words = column.levels and not column.levels[0].startswith(FRAGMENT)
        return None if has_words or (forced and column.levels) else "text in which no word repeats"
    if values is not None:
        if not _varies(values):
            return "constant"
        may_count = column.type == "number" and not (forced or column.length)
        return "identifier" if may_count and _counts_rows(table, column.name, values) else None
    if not forced and filled >= 10 and distinct > 0.95 * filled:
        return "identifier"
    if not column.levels:
        return "no value repeats"
    is_constant = len(column.levels) == 1 and not _varies(column.codes(table)[0])
    return "constant" if is_constant else None


def _counts_rows(table: Table, name: str, values: Floats) -> bool:
    """Say whether these are whole numbers that hardly repeat, although measurements would."""
    if (np.floor(values) < values).any():
        return False
    values = np.sort(values[~np.isnan(values)])
    repeats = np.count_nonzero(values[1:] == values[:-1])
    if repeats > 0.1 * len(values):
        return False
    if _ID_NAME.search(name) or (table.named and name == "column1"):  # pandas leaves it unnamed.
        return True
    years = values.min() >= 1500 and values.max() <= 2100
    chance_repeats = len(values) ** 2 / (2 * (np.ptp(values) + 1))
    # In a small table, an evenly spaced column is as often a dose or a setting.
    return bool(chance_repeats >= 30 + 5 * repeats and not years)
