"""Trimming strings, looking them up and cutting them into n-grams within a graph."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from wingspan.data.table.schema import Column
from wingspan.data.table.text import LONGEST_WORD, WORD, fold_character
from wingspan.graph import Graph

_UNKNOWN = "\x01"  # No word holds a control character.
_CASED = 0x30000  # Folding changes no character from here on.
_END = np.iinfo(np.int64).max


def add_lookup(graph: Graph, texts: str, table: Mapping[str, Any], default: Any) -> str:
    dtype = object if isinstance(default, str) else type(default)
    return graph.op(
        "LabelEncoder",
        texts,
        domain="ai.onnx.ml",
        keys_tensor=np.array(list(table), object),
        values_tensor=np.array(list(table.values()), dtype),
        default_tensor=np.array([default], dtype),
    )


def add_trimmed(graph: Graph, texts: str) -> str:
    """Add the texts without the spaces at either end."""
    pieces, _ = graph.multi_op("StringSplit", 2, graph.op("Reshape", texts, [-1]), maxsplit=0)
    first = _slice(graph, _pad(graph, pieces, 1, _string("")), 0, 1)
    return graph.op("Reshape", first, graph.op("Shape", texts))


def add_text(graph: Graph, texts: str, column: Column) -> list[str]:
    """Add the length and the slots of texts that have the shape (rows, 1)."""
    written = _cut(graph, graph.op("Squeeze", texts, [1]), 1, tokenexp=WORD)
    is_word = graph.op("Not", graph.op("Equal", written, _string("")))
    count = graph.op("ReduceSum", graph.cast(is_word, np.float64), [1])

    words = _fold(graph, written, set("".join(column.levels)))
    firsts = graph.op("StringConcat", _slice(graph, words, 0, -1), _string(" "))
    pairs = graph.op("StringConcat", firsts, _slice(graph, words, 1, _END))
    none, known = len(column.levels), {ngram: code for code, ngram in enumerate(column.levels)}
    codes = add_lookup(graph, graph.op("Concat", words, pairs, axis=1), known, none)

    codes = _pad(graph, codes, 1 + column.slots, none)
    ordered, _ = graph.multi_op("TopK", 2, codes, graph.op("Shape", codes, start=1), largest=0)
    these, following = _slice(graph, ordered, 0, -1), _slice(graph, ordered, 1, _END)
    once = graph.op("Where", graph.op("Equal", these, following), none, these)
    slots, _ = graph.multi_op("TopK", 2, once, [column.slots], largest=0)
    return [
        graph.op("Log", graph.op("Add", count, 1.0)),
        graph.op("Where", graph.op("Equal", slots, none), np.nan, graph.cast(slots, np.float64)),
    ]


def _fold(graph: Graph, written: str, alphabet: set[str]) -> str:
    """Fold each character by a table, since StringNormalizer depends on the machine's locales."""
    folded = {c: fold_character(c) for c in chain(map(chr, range(_CASED)), sorted(alphabet))}
    table = {"": ""} | {c: to for c, to in folded.items() if alphabet.issuperset(to)}

    distinct, _, places = graph.multi_op("Unique", 3, graph.op("Reshape", written, [-1]), sorted=0)
    is_short = graph.op("RegexFullMatch", distinct, pattern=f".{{0,{LONGEST_WORD}}}")
    short = graph.op("Where", is_short, distinct, _string(_UNKNOWN))
    characters = _slice(graph, _cut(graph, short, LONGEST_WORD, separators=[""]), 0, LONGEST_WORD)
    pieces = add_lookup(graph, characters, table, _UNKNOWN)
    for _ in range(LONGEST_WORD.bit_length() - 1):  # Each round joins neighbours.
        halves = (graph.op("Slice", pieces, [start], [_END], [1], [2]) for start in (0, 1))
        pieces = graph.op("StringConcat", *halves)
    return graph.op("Reshape", graph.op("Gather", pieces, places), graph.op("Shape", written))


def _cut(graph: Graph, texts: str, spare: int, **rule: Any) -> str:
    """Add a row of pieces for each text, which ends in at least `spare` empty strings."""
    pieces = graph.op(
        "Tokenizer", texts, domain="com.microsoft", mark=0, mincharnum=1, pad_value="", **rule
    )
    return _pad(graph, pieces, spare, _string(""))


def _pad(graph: Graph, rows: str, count: int, value: Any) -> str:
    shape = graph.op("Concat", graph.op("Shape", rows, end=1), [count], axis=0)
    return graph.op("Concat", rows, graph.op("Expand", value, shape), axis=1)


def _slice(graph: Graph, rows: str, start: int, stop: int) -> str:
    return graph.op("Slice", rows, [start], [stop], [1])


def _string(text: str) -> np.ndarray:
    return np.array([text], object)
