"""Encoding free text as the codes of its n-grams: its words, pairs of words, and word fragments.

A fragment is a run of three or four characters within a word, which inflections and misspellings
share. An exported graph cuts text with the same pattern and folds it with the same table of
characters. Saved models depend on both, so neither ever changes.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats, Index

MAX_NGRAMS = 20_000
MAX_FRAGMENTS = 10_000
MAX_SLOTS = 4096
FRAGMENT, WORD_END = "#", "_"  # These mark a fragment, and a word's ends. No word holds either.
FRAGMENT_LENGTHS = (3, 4)
LONGEST_WORD = 32  # In characters, and a power of two. A longer run is never known.

# Scripts that are written without spaces. Each character is a word, as is each symbol.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\x{30fc}"
_ALONE = rf"\pS!?{_UNSPACED}"
_BETWEEN = r"\pZ\pP\pC"
WORD = rf"[{_ALONE}]\pM*|[^{_ALONE}{_BETWEEN}]+"  # In RE2's syntax.
# Each matches a word, as its group, or else a character between words. Arrow compiles a pattern at
# every call, and the first takes milliseconds. On ASCII, the second does the same.
_CUT, _CUT_ASCII = f"({WORD})|[{_BETWEEN}]", r"([$+<=>^`|~!?]|[[:alnum:]]+)|[^[:alnum:]]"

_MOST_CELLS = 32_000_000  # This bounds one column's slots, over all training rows.
_MOST_WORDS = 60  # Texts that are longer on average have words enough, and get no fragments.
_STOCK_COPIES = 5
_SAMPLE_BYTES = 8_000_000
_BLOCK_BYTES = 1_000_000


def fold_character(character: str) -> str:
    """Remove case, width and ligatures, and put any accent after its letter."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return folded.replace(" ", "")


def words_per_cell(texts: pa.Array) -> Floats:
    """Count roughly the words that are set apart as in a sentence. `A-17` counts as one."""
    breaks = pc.count_substring_regex(texts, r"[\s\pZ,;|]+[^\s\pZ,;|]")
    unspaced = pc.count_substring_regex(texts, f"[{_UNSPACED}]")
    return np.asarray(np.maximum(np.asarray(breaks) + 1, np.asarray(unspaced) / 2))


def learn_ngrams(texts: pa.Array) -> tuple[list[str], int]:
    """Return the n-grams that two texts or more hold, and the number of slots that a text needs.

    Copies of one text count once, or a duplicated row could be pieced together from its pairs of
    words. Only a stock phrase, which many rows share, counts as two texts.

    A text with more n-grams than slots keeps its words, then its pairs and then its fragments, and
    the commonest of each first.

    >>> learn_ngrams(pa.array(["Not ok.", "not OK", "ok!", "bad"], pa.large_string()))[0][:5]
    ['ok', 'not', 'not ok', '#_ok', '#_ok_']
    """
    # Evenly spaced rows would all be of one class in a table whose classes alternate.
    count = len(texts) // (1 + texts.nbytes // _SAMPLE_BYTES)
    drawn = np.sort(np.random.default_rng(0).permutation(len(texts))[: max(1, count)])
    tally = pc.value_counts(texts.take(drawn))
    sample, copies = tally.field("values"), tally.field("counts").to_numpy()
    most_slots = int(np.clip(_MOST_CELLS // len(texts), 32, MAX_SLOTS))
    words = float(words_per_cell(sample).mean())
    rows, ngrams, _ = _ngrams(sample, words <= min(_MOST_WORDS, most_slots / 20))
    encoded = pc.dictionary_encode(ngrams)
    rows, codes = _distinct(rows, encoded.indices.to_numpy(), len(encoded.dictionary))
    counts = np.bincount(codes, copies[rows])
    repeated = np.flatnonzero((np.bincount(codes) > 1) | (counts >= _STOCK_COPIES))
    named = dict(zip(encoded.dictionary.take(repeated).to_pylist(), counts[repeated], strict=True))
    ranked = [ngram for ngram, _ in Counter(dict(sorted(named.items()))).most_common()]
    whole = [ngram for ngram in ranked if not ngram.startswith(FRAGMENT)][:MAX_NGRAMS]
    known = sorted(whole, key=lambda ngram: " " in ngram)
    known += [ngram for ngram in ranked if ngram.startswith(FRAGMENT)][:MAX_FRAGMENTS]

    is_known = np.asarray(pc.is_in(encoded.dictionary, pa.array(known, pa.large_string())))
    held = np.bincount(rows[is_known[codes]], minlength=len(sample))
    needed = np.quantile(held.repeat(copies), 0.995)
    return known, int(np.clip(needed, 8, most_slots))


def encode_texts(texts: pa.Array, known: pa.Array, slots: int) -> Floats:
    """Return for each text log(1 + its words), and then its n-grams' codes, padded with NaN.

    >>> texts, known = ["b, a b c", ""], ["a", "b", "b c", "c a"]
    >>> encode_texts(*(pa.array(each, pa.large_string()) for each in (texts, known)), 4).round(1)
    array([[1.6, 0. , 1. , 2. , nan],
           [0. , nan, nan, nan, nan]])
    """
    encoded = np.full((len(texts), 1 + slots), np.nan)
    with_fragments = len(known) > 0 and known[-1].as_py().startswith(FRAGMENT)
    for block in _blocks(texts):
        rows, ngrams, lengths = _ngrams(texts[block], with_fragments)
        codes = pc.index_in(ngrams, known).fill_null(-1).to_numpy()
        rows, codes = _distinct(rows[codes >= 0], codes[codes >= 0], len(known))
        slot = np.arange(len(rows)) - np.searchsorted(rows, rows)
        fits = slot < slots
        encoded[block, 0] = np.log1p(lengths)
        encoded[block][rows[fits], 1 + slot[fits]] = codes[fits]
    return encoded


def text_spans(feature_types: Sequence[str]) -> list[slice]:
    """Return where each text column's slots are among a schema's features.

    >>> text_spans(["number", "text", "text", "number", "text"])
    [slice(1, 3, None), slice(4, 5, None)]
    """
    edges = np.diff([kind == "text" for kind in feature_types], prepend=False, append=False)
    return [slice(*span) for span in np.flatnonzero(edges).reshape(-1, 2).tolist()]


def _blocks(texts: pa.Array) -> Iterator[slice]:
    """Divide the texts into blocks, since cutting them into words takes much memory."""
    filled = np.cumsum(pc.binary_length(texts).to_numpy()) // _BLOCK_BYTES
    starts = np.flatnonzero(np.diff(filled, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(texts)])


def _ngrams(texts: pa.Array, with_fragments: bool) -> tuple[Index, pa.Array, Index]:
    """Return the position of each n-gram's text, the n-grams, and each text's count of words."""
    # The pattern is slow, so it sees each run between spaces only once.
    runs = pc.ascii_split_whitespace(texts)
    distinct = pc.dictionary_encode(runs.flatten())
    cut = _CUT if pc.string_is_ascii(distinct.dictionary).false_count else _CUT_ASCII
    spaced = pc.replace_substring_regex(distinct.dictionary, cut, r"\1 ")
    pieces = pc.ascii_split_whitespace(spaced).take(distinct.indices)
    written = pieces.flatten()
    is_word = pc.not_equal(written, "")
    run = pc.list_parent_indices(pieces).filter(is_word)
    rows = pc.list_parent_indices(runs).take(run).to_numpy().astype(np.intp)
    encoded = pc.dictionary_encode(written.filter(is_word))
    folded = list(map(_fold, encoded.dictionary.to_pylist()))
    words = pa.array(folded, written.type).take(encoded.indices)
    pairs = pc.binary_join_element_wise(words[:-1], words[1:], pa.scalar(" ", written.type))
    ngrams = pa.concat_arrays([words, pairs.filter(rows[:-1] == rows[1:])])
    owners = np.concatenate([rows, rows[1:][rows[:-1] == rows[1:]]])
    if with_fragments:
        fragments = pa.array(map(_fragments, folded), pa.list_(written.type)).take(encoded.indices)
        ngrams = pa.concat_arrays([ngrams, fragments.flatten()])
        owners = np.concatenate([owners, rows[pc.list_parent_indices(fragments).to_numpy()]])
    usable = ngrams.is_valid()
    return owners[np.asarray(usable)], ngrams.filter(usable), np.bincount(rows, None, len(texts))


def _fold(word: str) -> str | None:
    if len(word) > LONGEST_WORD:
        return None
    return (word.lower() if word.isascii() else "".join(map(fold_character, word))) or None


@lru_cache(maxsize=20_000)
def _fragments(word: str | None) -> tuple[str, ...]:
    """Return a word's fragments. A word of one character is its own.

    >>> _fragments("cat")
    ('#_ca', '#cat', '#at_', '#_cat', '#cat_')
    """
    marked = f"{WORD_END}{word}{WORD_END}" if word and len(word) > 1 else ""
    return tuple(
        FRAGMENT + marked[start : start + length]
        for length in FRAGMENT_LENGTHS
        for start in range(len(marked) - length + 1)
    )


def _distinct(rows: Index, codes: Index, count: int) -> tuple[Index, Index]:
    """Return each pair of row and code once, in order."""
    keys = np.sort(rows * count + codes)
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(1, count))
