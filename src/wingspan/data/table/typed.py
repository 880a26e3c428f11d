"""Bringing columns of any Arrow type to the few types that a `Table` holds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.table.cells import Table, as_text, column_names, trimmed

_EXACT_DIGITS = 15  # A float keeps any decimal number of this many digits.
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def typed_table(
    source: str,
    header: Sequence[str],
    arrays: Sequence[pa.Array],
    rows: np.ndarray,
    named: bool = True,
) -> Table:
    columns = dict(zip(column_names(header, source), arrays, strict=True))
    declared = frozenset(n for n, column in columns.items() if pa.types.is_dictionary(column.type))
    plain = {name: _plain(column) for name, column in columns.items()}
    return Table(source, plain, rows, named, categorical=declared)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = column.storage
    kind = column.type
    if pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64()):
        return column
    if pa.types.is_floating(kind):
        return pc.cast(column, pa.float64())
    if pa.types.is_decimal(kind):
        return _from_decimals(column)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pc.cast(column, pa.timestamp("us", getattr(kind, "tz", None)), safe=False)
    if pa.types.is_duration(kind):
        ticks = pc.cast(pc.cast(column, pa.int64()), pa.float64(), safe=False)
        return pc.divide(ticks, float(_PER_SECOND[kind.unit]))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return trimmed(pc.cast(column, pa.large_string()).fill_null(""))
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return (
        _from_lists(column)
        if is_list and pa.types.is_floating(kind.value_type)
        else as_text(column)
    )


def _from_decimals(column: pa.Array) -> pa.Array:
    """Return floats where they lose no digit, and otherwise text, as long identifiers need."""
    texts = pc.cast(column, pa.large_string())
    if not column.type.scale and column.type.precision > _EXACT_DIGITS:
        return texts.fill_null("")
    digits = pc.replace_substring_regex(texts, r"^[-0.]+|(\.\d*?)0*(E.*)?$", r"\1")
    longest = pc.max(pc.count_substring_regex(digits, r"\d")).as_py() or 0
    return pc.cast(texts, pa.float64()) if longest <= _EXACT_DIGITS else texts.fill_null("")


def _from_lists(column: pa.Array) -> pa.Array:
    """Write lists of floats as they would be in a text file, where `vectors` also finds them."""
    text = pa.large_string()
    floats = pc.cast(column, pa.large_list(pa.float64()))
    elements = pc.cast(floats.values, text).fill_null("nan")
    lists = pa.LargeListArray.from_arrays(floats.offsets, elements)
    joined = pc.binary_join(lists, pa.scalar(", ", text))
    opening, closing, nothing = (pa.scalar(each, text) for each in ("[", "]", ""))
    bracketed = pc.binary_join_element_wise(opening, joined, closing, nothing)
    return pc.if_else(column.is_valid(), bracketed, nothing)
