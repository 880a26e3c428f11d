"""A sentence encoder in an exported graph, with its tokeniser if that is BERT's WordPiece."""

import json
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np
import onnx

from wingspan.data.draft import Draft
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.export_text import (
    END,
    UNKNOWN,
    add_cut,
    add_folded,
    add_lookup,
    add_padding,
    add_slice,
)
from wingspan.data.table.tokens import PADDING, PIECE, Tokeniser
from wingspan.graph import Graph

TOKENISER_SUFFIX = ".tokenizer.json"

_LONGEST_WORD = 128  # In characters, and a power of two.
_BATCH = 32  # The pieces that the encoder is given at once.
_FAILED = -2  # No token starts at this place in a word.
_CHARACTERS = (range(1, 0xD800), range(0xE000, 0x32000), range(0xE0000, 0xE01F0))


def add_texts(draft: Draft, encoder: ColumnEncoder, cells: dict[str, str]) -> str:
    """Add the features of all the encoder's columns, side by side. Its weights are added once."""
    graph, definition = draft.graph, json.loads(encoder.tokeniser)
    if _is_word_piece(definition):
        stacked = graph.op("Concat", *(cells[name] for name in encoder.columns), axis=1)
        texts = graph.op("Reshape", stacked, [-1])
        ids = _add_word_pieces(graph, texts, encoder.tokens, definition["model"])
    else:
        ids = _add_token_inputs(draft, encoder)
    pieces, owners, is_first = _add_pieces(graph, ids, encoder.tokens)
    if encoder.graph:
        shape = graph.op("Concat", graph.op("Shape", ids, end=1), [encoder.width], axis=0)
        zeros = graph.op("ConstantOfShape", shape, value=np.zeros(1))
        count = graph.op("Shape", pieces, end=1)
        lengths = graph.op("Reshape", _count(graph, graph.op("GreaterOrEqual", pieces, 0)), [-1])
        _, order = graph.multi_op("TopK", 2, lengths, count)
        rounds = graph.op("Squeeze", graph.op("Div", graph.op("Add", count, _BATCH - 1), _BATCH))
        ordered = (graph.op("Gather", each, order) for each in (pieces, owners, lengths))
        sums = graph.repeat(_one_batch(encoder), rounds, zeros, *ordered)
        features = graph.op("Div", sums, graph.op("Max", graph.op("ReduceL2", sums, [1]), 1e-12))
        is_filled = graph.cast(_count(graph, graph.op("GreaterOrEqual", ids, 0)), bool)
        features = graph.op("Where", is_filled, features, np.array(encoder.fill))
    else:
        first = graph.op("Compress", pieces, is_first, axis=0)
        first = add_slice(
            graph, add_padding(graph, first, encoder.width, PADDING), 0, encoder.width
        )
        features = graph.cast(first, np.float64)
    return graph.op("Reshape", features, [-1, len(encoder.columns) * encoder.width])


def _one_batch(encoder: ColumnEncoder) -> onnx.ModelProto:
    """Return a round that adds the next pieces to their texts' sums. The longest come first."""
    graph = Graph()
    start = graph.op("Mul", graph.input("round", np.int64, []), [_BATCH])
    sums = graph.input("sums", np.float64, [None, encoder.width])
    pieces, owners, lengths = (
        graph.op("Slice", graph.input(name, np.int64, []), start, graph.op("Add", start, _BATCH))
        for name in ("pieces", "owners", "lengths")
    )
    pieces = graph.op("Slice", pieces, [0], graph.op("Max", graph.op("ReduceMax", lengths), 1), [1])
    [found] = graph.inline(onnx.load_from_string(encoder.graph), pieces)
    sums = graph.op("ScatterND", sums, owners, graph.cast(found, np.float64), reduction="add")
    graph.output("next", sums, np.float64, [None, encoder.width])
    return graph.model()


def _is_word_piece(definition: dict[str, Any]) -> bool:
    steps = [
        (definition.get(step) or {}).get("type")
        for step in ("normalizer", "pre_tokenizer", "model")
    ]
    return (
        steps == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
        and definition["model"]["max_input_chars_per_word"] < _LONGEST_WORD
        and all(token["special"] for token in definition["added_tokens"])
    )


def _add_token_inputs(draft: Draft, encoder: ColumnEncoder) -> str:
    """Leave the tokenising to the caller, who gets the tokeniser in a file beside the graph."""
    graph, written = draft.graph, json.loads(encoder.tokens.inner.to_str())
    # The graph adds the special tokens, so the tokeniser's plain `encode` must give none.
    ordinary = [token for token in written["added_tokens"] if not token["special"]]
    written |= {"post_processor": None, "added_tokens": ordinary}
    draft.files[TOKENISER_SUFFIX] = json.dumps(written).encode()
    meaning = "The ids of the text's tokens, and then -1 as padding"
    given = [
        draft.input(f"{name} tokens", np.int64, ["batch", f"tokens{i + 1}"], meaning)
        for i, name in enumerate(encoder.columns)
    ]
    draft.notes.append(
        f"The graph cannot hold the tokeniser of {encoder.name}, so that is written beside it, in "
        f"a file that ends in {TOKENISER_SUFFIX}. Give each text, and as `NAME tokens` its ids "
        "from the `tokenizers` library. For a graph that takes only strings, fit with "
        "--no-pretrained."
    )
    length = graph.op("Max", *(graph.op("Shape", each, start=1) for each in given), [1])
    rows = [graph.op("Unsqueeze", _padded_to(graph, each, length), [1]) for each in given]
    return graph.op("Reshape", graph.op("Concat", *rows, axis=1), _rows_of(graph, length))


def _rows_of(graph: Graph, length: str) -> str:
    return graph.op("Concat", [-1], length, axis=0)


def _padded_to(graph: Graph, ids: str, length: str) -> str:
    more = graph.op("Sub", length, graph.op("Shape", ids, start=1))
    return graph.op("Pad", ids, graph.op("Concat", [0, 0, 0], more, axis=0), PADDING)


def _places(graph: Graph, rows: str) -> str:
    """Add the numbers of a matrix's columns."""
    return graph.op("Range", 0, graph.op("Squeeze", graph.op("Shape", rows, start=1)), 1)


def _count(graph: Graph, marks: str) -> str:
    return graph.op("ReduceSum", graph.cast(marks, np.int64), [1])


def _add_pieces(graph: Graph, ids: str, tokeniser: Tokeniser) -> tuple[str, str, str]:
    """Add `Tokeniser.pieces` of all texts, each piece's text, and whether it is the first."""
    longest = _count(graph, graph.op("GreaterOrEqual", ids, 0))
    longest = graph.op("Max", graph.op("ReduceMax", graph.op("Reshape", longest, [-1])), [1])
    size = graph.op("Min", longest, [PIECE])
    count = graph.op("Div", graph.op("Add", longest, graph.op("Sub", size, 1)), size)
    whole = _padded_to(
        graph, graph.op("Slice", ids, [0], longest, [1]), graph.op("Mul", count, size)
    )
    pieces = graph.op("Reshape", whole, _rows_of(graph, size))

    lengths, numbers = _count(graph, graph.op("GreaterOrEqual", pieces, 0)), graph.positions(pieces)
    pieces = add_padding(graph, pieces, len(tokeniser.after), PADDING)
    for offset, marker in enumerate(tokeniser.after):
        is_place = graph.op("Equal", _places(graph, pieces), graph.op("Add", lengths, offset))
        pieces = graph.op("Where", is_place, marker, pieces)
    for marker in reversed(tokeniser.before):
        pieces = graph.op("Pad", pieces, [0, 1, 0, 0], marker)

    is_first = graph.op("Equal", graph.op("Mod", numbers, count), 0)
    is_kept = graph.op("Or", is_first, graph.cast(graph.op("Reshape", lengths, [-1]), bool))
    owners = graph.op("Unsqueeze", graph.op("Div", numbers, count), [1])
    pieces, owners, is_first = (
        graph.op("Compress", each, is_kept, axis=0) for each in (pieces, owners, is_first)
    )
    return pieces, owners, is_first


def _add_word_pieces(graph: Graph, texts: str, tokeniser: Tokeniser, model: dict[str, Any]) -> str:
    """Add each text's token ids, followed by padding."""
    pattern, table = _character_rules(tokeniser, set("".join(model["vocab"])))
    written = add_cut(graph, texts, 1, tokenexp=pattern)
    words, places = add_folded(graph, written, table, _LONGEST_WORD)
    ids = graph.op("Gather", _add_longest_matches(graph, words, model), places)
    ids = graph.op("Reshape", ids, graph.op("Concat", graph.op("Shape", texts), [-1], axis=0))
    # Sorting the places of the tokens moves the padding between words to the end.
    order = graph.op("Where", graph.op("Less", ids, 0), END, _places(graph, ids))
    _, order = graph.multi_op("TopK", 2, order, graph.op("Shape", ids, start=1), largest=0)
    return graph.op("GatherElements", ids, order, axis=1)


def _character_rules(tokeniser: Tokeniser, alphabet: set[str]) -> tuple[str, dict[str, str]]:
    """Ask the tokeniser what it does with each character: a pattern for words, and a folding."""
    normalise = tokeniser.inner.normalizer.normalize_str
    split = tokeniser.inner.pre_tokenizer.pre_tokenize_str
    table, by_parts = {"": ""}, defaultdict[int, list[int]](list)
    for code in (code for codes in _CHARACTERS for code in codes):
        folded = normalise(chr(code))
        by_parts[len(split(f"a{folded}a"))].append(code)  # A space gives two, and a symbol three.
        if alphabet.issuperset(folded.strip()):
            table[chr(code)] = folded.strip()
    spaces, alone = _ranges(by_parts[2]), _ranges(by_parts[3])
    return f"[{alone}]|[^{alone}{spaces}]+", table


def _ranges(codes: list[int]) -> str:
    r"""Write characters as the inside of a class in RE2's syntax.

    >>> print(_ranges([48, 49, 50, 95]))
    \x{30}-\x{32}\x{5f}-\x{5f}
    """
    runs = (
        [code for _, code in run] for _, run in groupby(enumerate(codes), lambda p: p[1] - p[0])
    )
    return "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)


def _add_longest_matches(graph: Graph, words: str, model: dict[str, Any]) -> str:
    """Add each word's tokens. From its start, the longest token that fits is taken, repeatedly."""
    prefix, vocabulary = model["continuing_subword_prefix"], model["vocab"]
    by_length = defaultdict[int, dict[str, int]](dict)
    for token, code in vocabulary.items():
        by_length[len(token.removeprefix(prefix))][token] = code
    longest = max(by_length)

    padded = add_cut(graph, words, longest, separators=[""])
    first = add_slice(graph, padded, 0, 1 - longest or END)  # It ends in one empty string or more.
    places, is_end = _places(graph, first), graph.op("Equal", first, np.array([""], object))
    marks = graph.op("Gather", np.array(["", prefix], object), graph.op("Min", places, 1))
    found = graph.op("Where", is_end, PADDING, _FAILED)
    last = graph.op("Sub", graph.op("Shape", first, start=1), 1)
    following = graph.op("Expand", last, graph.op("Shape", first))
    for length in range(1, longest + 1):
        characters = add_slice(graph, padded, length - 1, length - longest or END)
        marks = graph.op("StringConcat", marks, characters)
        ids = add_lookup(graph, marks, by_length[length] or {UNKNOWN: PADDING}, PADDING)
        fits = graph.op("And", graph.op("GreaterOrEqual", ids, 0), graph.op("Not", is_end))
        found = graph.op("Where", fits, ids, found)
        following = graph.op("Where", fits, graph.op("Add", places, length), following)

    visited = graph.op("Mul", add_slice(graph, following, 0, 1), 0)
    for _ in range(_LONGEST_WORD.bit_length() - 1):  # Each round doubles the steps taken.
        further = graph.op("GatherElements", following, visited, axis=1)
        visited = graph.op(
            "Slice",
            graph.op("Concat", visited, further, axis=1),
            [0],
            graph.op("Max", last, 1),
            [1],
        )
        following = graph.op("GatherElements", following, following, axis=1)
    ids = graph.op("GatherElements", found, visited, axis=1)

    is_long = graph.op(
        "Greater", _count(graph, graph.op("Not", is_end)), model["max_input_chars_per_word"]
    )
    has_failed = graph.cast(_count(graph, graph.op("Equal", ids, _FAILED)), bool)
    is_start = graph.op("Equal", _places(graph, ids), 0)
    unknown = graph.op("Where", is_start, vocabulary[model["unk_token"]], PADDING)
    return graph.op("Where", graph.op("Or", is_long, has_failed), unknown, ids)
