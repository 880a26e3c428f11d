"""Cutting texts into a pretrained encoder's tokens, and long texts into pieces that it can take."""

from collections.abc import Iterator, Sequence

import numpy as np

from wingspan.arrays import Index

PADDING = -1
PIECE = 126  # The tokens of one piece. With two markers, that is what most encoders learned on.

_BATCH_TOKENS = 512  # Larger batches are no faster, and hold more padding.


class Tokeniser:
    """A tokeniser in the JSON format of the `tokenizers` library."""

    def __init__(self, definition: bytes) -> None:
        from tokenizers import Tokenizer

        self.inner = Tokenizer.from_buffer(definition)
        self.inner.no_truncation()
        self.inner.no_padding()
        self.inner.encode_special_tokens = True  # A "[SEP]" in a user's text is only text.
        marked, bare = self.inner.encode("a"), self.ids("a")
        start = marked.special_tokens_mask.index(0)
        self.before: list[int] = marked.ids[:start]  # The markers around each piece.
        self.after: list[int] = marked.ids[start + len(bare) :]

    def ids(self, text: str) -> list[int]:
        return list(self.inner.encode(text, add_special_tokens=False).ids)

    def pieces(self, text: str) -> list[list[int]]:
        """Return the whole text in pieces. An empty text is one piece, of markers alone."""
        ids = self.ids(text)
        starts = range(0, max(len(ids), 1), PIECE)
        return [[*self.before, *ids[start : start + PIECE], *self.after] for start in starts]

    def batches(self, texts: Sequence[str]) -> Iterator[tuple[Index, np.ndarray]]:
        """Yield padded pieces of about equal lengths, with the position of each one's text."""
        pieces = [(row, piece) for row, text in enumerate(texts) for piece in self.pieces(text)]
        pieces.sort(key=lambda each: -len(each[1]))
        start = 0
        while start < len(pieces):
            stop = start + max(1, _BATCH_TOKENS // max(1, len(pieces[start][1])))
            rows, ids = zip(*pieces[start:stop], strict=True)
            yield np.array(rows), padded(ids, max(1, len(ids[0])))
            start = stop


def padded(rows: Sequence[Sequence[int]], length: int) -> np.ndarray:
    """Return rows of tokens as a matrix.

    >>> padded([[5, 6, 7], [8]], 2).tolist()
    [[5, 6], [8, -1]]
    """
    matrix = np.full((len(rows), length), PADDING, np.int64)
    for row, ids in zip(matrix, rows, strict=True):
        row[: len(ids)] = ids[:length]
    return matrix
