"""Trimming strings, looking them up and cutting them into n-grams within a graph."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from wingspan.data.table.column import Column
from wingspan.data.table.text import (
    FRAGMENT,
    FRAGMENT_LENGTHS,
    LONGEST_WORD,
    WORD,
    WORD_END,
    fold_character,
)
from wingspan.graph import Graph

UNKNOWN = "\x01"  # No word holds a control character.
_CASED = 0x30000  # Folding changes no character from here on.
END = np.iinfo(np.int64).max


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
    first = add_slice(graph, add_padding(graph, pieces, 1, _string("")), 0, 1)
    return graph.op("Reshape", first, graph.op("Shape", texts))


def add_text(graph: Graph, texts: str, column: Column) -> list[str]:
    """Add the length and the slots of texts that have the shape (rows, 1)."""
    written = add_cut(graph, graph.op("Squeeze", texts, [1]), 1, tokenexp=WORD)
    is_word = graph.op("Not", graph.op("Equal", written, _string("")))
    count = graph.op("ReduceSum", graph.cast(is_word, np.float64), [1])

    folding = _folding(set("".join(column.levels)))
    distinct, places = add_folded(graph, written, folding, LONGEST_WORD)
    words = graph.op("Reshape", graph.op("Gather", distinct, places), graph.op("Shape", written))
    firsts = graph.op("StringConcat", add_slice(graph, words, 0, -1), _string(" "))
    pairs = graph.op("StringConcat", firsts, add_slice(graph, words, 1, END))
    none, known = len(column.levels), {ngram: code for code, ngram in enumerate(column.levels)}
    codes = add_lookup(graph, graph.op("Concat", words, pairs, axis=1), known, none)
    if column.has_fragments:
        fragments = graph.op(
            "Gather", add_lookup(graph, _fragments(graph, distinct), known, none), places
        )
        by_row = graph.op("Concat", graph.op("Shape", written, end=1), [-1], axis=0)
        codes = graph.op("Concat", codes, graph.op("Reshape", fragments, by_row), axis=1)

    codes = add_padding(graph, codes, 1 + column.slots, none)
    ordered, _ = graph.multi_op("TopK", 2, codes, graph.op("Shape", codes, start=1), largest=0)
    these, following = add_slice(graph, ordered, 0, -1), add_slice(graph, ordered, 1, END)
    once = graph.op("Where", graph.op("Equal", these, following), none, these)
    slots, _ = graph.multi_op("TopK", 2, once, [column.slots], largest=0)
    return [
        graph.op("Log", graph.op("Add", count, 1.0)),
        graph.op("Where", graph.op("Equal", slots, none), np.nan, graph.cast(slots, np.float64)),
    ]


def add_folded(
    graph: Graph, written: str, table: Mapping[str, str], longest: int
) -> tuple[str, str]:
    """Add the distinct words with each character replaced, and each word's place among them.

    A table does this, since StringNormalizer depends on the machine's locales. `longest` is a
    power of two, and a word with more characters becomes one that no model knows.
    """
    distinct, _, places = graph.multi_op("Unique", 3, graph.op("Reshape", written, [-1]), sorted=0)
    is_short = graph.op("RegexFullMatch", distinct, pattern=f".{{0,{longest}}}")
    short = graph.op("Where", is_short, distinct, _string(""))
    characters = add_slice(graph, add_cut(graph, short, longest, separators=[""]), 0, longest)
    pieces = add_lookup(graph, characters, table, UNKNOWN)
    for _ in range(longest.bit_length() - 1):  # Each round joins neighbours.
        halves = (graph.op("Slice", pieces, [start], [END], [1], [2]) for start in (0, 1))
        pieces = graph.op("StringConcat", *halves)
    return graph.op("Where", is_short, graph.op("Squeeze", pieces, [1]), _string(UNKNOWN)), places


def _folding(alphabet: set[str]) -> dict[str, str]:
    """Return how those characters fold that can be part of a known n-gram."""
    folded = {c: fold_character(c) for c in chain(map(chr, range(_CASED)), sorted(alphabet))}
    return {"": ""} | {c: to for c, to in folded.items() if not (to and alphabet.isdisjoint(to))}


def _fragments(graph: Graph, words: str) -> str:
    """Add a row for each word, with all its runs of characters that may be known fragments."""
    end, longest = _string(WORD_END), max(FRAGMENT_LENGTHS)
    marked = graph.op("StringConcat", graph.op("StringConcat", end, words), end)
    characters, runs = (
        add_cut(graph, marked, longest, separators=[""]),
        list[Any]([_string(FRAGMENT)]),
    )
    for k in range(longest):
        runs.append(
            graph.op("StringConcat", runs[-1], add_slice(graph, characters, k, k - longest))
        )
    return graph.op("Concat", *(runs[length] for length in FRAGMENT_LENGTHS), axis=1)


def add_cut(graph: Graph, texts: str, spare: int, **rule: Any) -> str:
    """Add a row of pieces for each text, which ends in at least `spare` empty strings."""
    pieces = graph.op(
        "Tokenizer", texts, domain="com.microsoft", mark=0, mincharnum=1, pad_value="", **rule
    )
    return add_padding(graph, pieces, spare, _string(""))


def add_padding(graph: Graph, rows: str, count: int, value: Any) -> str:
    shape = graph.op("Concat", graph.op("Shape", rows, end=1), [count], axis=0)
    return graph.op("Concat", rows, graph.op("Expand", value, shape), axis=1)


def add_slice(graph: Graph, rows: str, start: int, stop: int) -> str:
    return graph.op("Slice", rows, [start], [stop], [1])


def _string(text: str) -> np.ndarray:
    return np.array([text], object)
