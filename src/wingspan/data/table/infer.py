"""Learning a table's schema: which columns are numbers, categories, dates, text or of no use."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief, Examples
from wingspan.data.schema import Learned
from wingspan.data.table.cells import Table, cell_text
from wingspan.data.table.dates import DAY, PARTS
from wingspan.data.table.notation import Notation, Reading
from wingspan.data.table.numbers import MISSING, common_unit, find_missing
from wingspan.data.table.schema import Column, TableSchema, canonical
from wingspan.data.table.text import learn_ngrams, words_per_cell
from wingspan.errors import DataError, OptionError, shorten

log = logging.getLogger(__name__)

MAX_LEVELS = 10_000  # Rarer ones are read as unknown.
_SAMPLE = 500
_COMPACT = re.compile(r"\d{8}")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|fecha)($|[\W_])|^(day|when)$)|Date")
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid))$|[a-z](Id|ID)$"
    r"|^(?i:unnamed: 0|index|idx|(row|record|serial|case|obs)?[ _.]?(no|nr|num|number|#)?\.?)$"
)


def learn_table(found: Collection, brief: Brief) -> Learned:
    """Columns with a role are no features, but for calendar dates, which carry season and trend."""
    table, roles, layout, withheld = found.table, brief.roles, brief.layout, dict(brief.withheld)
    if roles.group:
        withheld[roles.group] = "names the groups"
    if roles.time:
        dates = brief.notation.dates(table, roles.time)
        seconds = dates.values[dates.best()[0]]
        if roles.time == "(time)" or not (np.abs(seconds) > DAY).mean() > 0.9:
            withheld[roles.time] = "orders the rows"
    if found.labels:  # The arrays beside `x` in a file only describe its rows.
        layout = [name for name in layout if name.startswith("column")]
        withheld |= dict.fromkeys(table.columns.keys() - {*layout, *brief.targets}, "not in x")
    schema, x = infer_schema(table, brief.notation, brief.targets, withheld, brief.types)
    examples = Examples({"x": x}, table, brief.notation)
    return Learned(replace(schema, layout=layout), examples, roles)


def infer_schema(
    table: Table,
    notation: Notation,
    targets: Sequence[str],
    withheld: Mapping[str, str],
    types: Mapping[str, str],
) -> tuple[TableSchema, Floats]:
    """The schema and the matrix. `withheld` gives the reason why a column is not to be used."""
    names = [name for name in table.columns if name not in withheld and name not in targets]
    typed = {name: _type(table, name, notation, types.get(name)) for name in names}
    parsed = notation.settle(table, {name: read for name, (_, read) in typed.items() if read})

    columns, left_out = {}, dict(withheld)
    for name, (column, _) in typed.items():
        columns[name] = _complete(column, table, parsed.get(name))
        if column.type == "category" and name not in {*types, *table.categorical}:
            columns[name] = _as_free_text(table, name) or columns[name]
        if reason := _useless(columns[name], table, parsed.get(name), name in types):
            left_out[name] = reason
    used = [column for name, column in columns.items() if name not in left_out]
    if not used:  # A lone evenly spaced x looks like a row number, and is not.
        lone = [name for name in parsed if left_out[name] == "identifier"]
        used = [columns[name] for name in lone if not _ID_NAME.search(name)]
    if not used:
        reasons = reasons_for(left_out)
        raise DataError(
            f"{table.source} has no column to learn from. Left out: {reasons or 'none'}."
        )
    for column in used:
        left_out.pop(column.name, None)

    def fingerprint(column: Column) -> int:
        if column.type == "text":
            return zlib.crc32("|".join(column.levels).encode())
        values = parsed[column.name] if column.name in parsed else column.codes(table)[0]
        return zlib.crc32(np.nan_to_num(values + 0.0).tobytes())

    # Ordered by content, so that neither the names nor the order of columns change the model.
    used.sort(key=fingerprint)
    schema = TableSchema(
        used, left_out, list(table.columns), targets, table.named, notation.habits(table)
    )
    return schema, schema.encode(table, parsed)[0]


def sample_texts(table: Table, name: str) -> list[str]:
    """Values from all over a text column, without its gaps."""
    column = table.columns[name]
    if not pa.types.is_large_string(column.type):
        return []
    present = np.flatnonzero(~find_missing(column))
    return list(column.take(present[:: max(1, len(present) // _SAMPLE)]).to_pylist())


def has_leading_zeros(column: pa.Array) -> bool:
    is_text = pa.types.is_large_string(column.type)
    return is_text and bool(pc.any(pc.match_substring_regex(column, r"^0\d+$")).as_py())


def _type(
    table: Table, name: str, notation: Notation, forced: str | None
) -> tuple[Column, Reading | None]:
    if forced not in (None, "number", "category", "date", "text"):
        raise OptionError(f"--type {name}: choose number, category, date or text, not {forced!r}.")
    if forced == "text":
        return Column(name, "text"), None
    column, texts = table.columns[name], sample_texts(table, name)
    number = Column(name, "number", unit=common_unit(texts))
    declared = name in table.categorical or pa.types.is_boolean(column.type)
    if forced == "category" or (declared and not forced):
        return Column(name, "category"), None
    if forced:
        if forced == "date":
            return Column(name, "date"), notation.dates(table, name, serials=True)
        return number, notation.numbers(table, name, number.unit)

    # A small sample rules most types out before the whole column is read as one.
    sample = pa.array(texts, pa.large_string()) if texts else column.drop_null()[:_SAMPLE]
    probe = replace(table, columns={name: sample})
    as_numbers = notation.numbers(probe, name, number.unit).share_read()
    serials = bool(_DATE_NAME.search(name))
    may_be_date = len(sample) and (
        as_numbers < 1 or serials or _COMPACT.fullmatch(cell_text(sample[0].as_py()))
    )
    if may_be_date and notation.dates(probe, name, serials).share_read() > 0.7:
        reading = notation.dates(table, name, serials)
        if reading.share_read() == 1 or (as_numbers < 0.7 and _has_strays(table, name, reading)):
            return Column(name, "date"), reading
    if as_numbers >= 0.7 and not has_leading_zeros(column):
        reading = notation.numbers(table, name, number.unit)
        if reading.share_read() == 1 or _has_strays(table, name, reading):
            return number, reading
        example = shorten(table.texts(name)[int(reading.unread(reading.best()[0]).argmax())])
        log.info(f"{name!r} is mostly numbers, but is read as categories for {example!r}.")
    return Column(name, "category"), None


def _has_strays(table: Table, name: str, reading: Reading) -> bool:
    """Whether the cells that cannot be read are slips, rather than a sign of categories.

    Slips that are written another way are left for `Notation` to explain; others raise.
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
    """The column with its levels, n-grams or date parts."""
    if column.type == "text":
        ngrams, slots = learn_ngrams(table.strings(column.name))
        return replace(column, levels=ngrams, slots=slots)
    if values is None:
        index, texts = table.levels(column.name)
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(index).tolist(), strict=True):
            counts[canonical(text)] += count
        # A value that one row alone holds teaches nothing, and may be a name or an address.
        shared = [level for level, count in counts.items() if count > 1 or level.lower() in MISSING]
        common = sorted(shared, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        return replace(column, levels=sorted(common, key=lambda t: (t.lower() not in MISSING, t)))
    if column.type == "date":
        return replace(
            column, parts=[name for name, part in PARTS.items() if _varies(part(values))]
        )
    return column


def _as_free_text(table: Table, name: str) -> Column | None:
    """The column as text, if it holds phrases that are too many for levels but share words."""
    sample = pa.array(sample_texts(table, name), pa.large_string())
    if len(sample) < 10 or _ID_NAME.search(name):
        return None
    filled = table.columns[name].filter(~find_missing(table.columns[name]))
    distinct = pc.count_distinct(filled).as_py()
    # Each phrase counts once, since a stock reply such as "ok" may fill most rows.
    sample = pc.unique(sample)
    words = words_per_cell(sample)
    seldom_repeat = distinct > min(MAX_LEVELS, max(20, len(filled) / 2), 0.95 * len(filled))
    if np.mean(words > 1) < 0.5 or not (seldom_repeat or (distinct > 30 and words.mean() >= 4)):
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
    missing = np.isnan(values)
    return bool(
        missing.any() != missing.all() or (not missing.any() and values.min() < values.max())
    )


def _useless(column: Column, table: Table, values: Floats | None, forced: bool) -> str | None:
    filled = table.columns[column.name].filter(~find_missing(table.columns[column.name]))
    distinct = pc.count_distinct(filled).as_py()
    if not len(filled) or (len(filled) == 1 and len(table) >= 20):
        return "empty but for one row" if len(filled) else "empty"
    if column.type == "text":
        if pc.count_distinct(table.columns[column.name]).as_py() == 1:
            return "constant"
        return None if column.levels else "text in which no word repeats"
    if values is not None:
        if not _varies(values):
            return "constant"
        may_count = column.type == "number" and not forced
        return "identifier" if may_count and _counts_rows(table, column.name, values) else None
    if not forced and len(filled) >= 10 and distinct > 0.95 * len(filled):
        return "identifier"
    if not column.levels:
        return "no value repeats"
    is_constant = len(column.levels) == 1 and not _varies(column.codes(table)[0])
    return "constant" if is_constant else None


def _counts_rows(table: Table, name: str, values: Floats) -> bool:
    """Whole numbers that hardly repeat, although so close together that measurements would."""
    values = values[~np.isnan(values)]
    repeats = len(values) - len(np.unique(values))
    if (values % 1 != 0).any() or repeats > 0.1 * len(values):
        return False
    if _ID_NAME.search(name) or (table.named and name == "column1"):  # pandas leaves it unnamed.
        return True
    years = values.min() >= 1500 and values.max() <= 2100
    chance_repeats = len(values) ** 2 / (2 * (np.ptp(values) + 1))
    # In a small table, an evenly spaced column is as often a dose or a setting.
    return bool(chance_repeats >= 30 + 5 * repeats and not years)
