"""What each word of a text adds to a prediction, while the row's other columns stay as they are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats, Index
from wingspan.data.table.text import LONGEST_WORD, WORD
from wingspan.explain.shapley import Game, Masks, shapley

_MOST_PIECES = 100  # A longer text is cut into runs of several words.
_ORDERS = 8
_BATCH = 256
# A word that is left out becomes one that no model knows, so that its neighbours form no new pair.
LEFT_OUT = "x" * (LONGEST_WORD + 1)


class Piece(NamedTuple):
    """A word or a run of words. A text is its pieces end to end, each after its `before`."""

    before: str  # The spaces and punctuation since the last piece.
    text: str
    effect: float


def word_effects(text: str, answer: Callable[[pa.Array], Floats]) -> list[Piece]:
    """Share the difference between this text and one of unknown words among its words.

    `answer` gives the model's answer for the row with each of some texts in it.
    """
    gaps, words = _split(text)
    if not words:
        return [Piece(gaps[0], "", 0.0)]

    def play(masks: Masks, _: Index) -> Floats:
        texts = list(map(" ".join, np.where(masks, np.array(words, object), LEFT_OUT)))
        return answer(pa.array(texts, pa.large_string()))

    unknown, whole = answer(pa.array([LEFT_OUT, text], pa.large_string()))
    game = Game(play, np.ones((1, len(words)), bool), np.array([unknown]), whole, _BATCH)
    _, effects = shapley(game, _ORDERS)
    return list(map(Piece, gaps, [*words, ""], [*effects.tolist(), 0.0]))


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return what lies around the words, and the words as the model finds them.

    >>> _split("Win, now!")
    (['', ', ', '', ''], ['Win', 'now', '!'])
    """
    marked = pc.replace_substring_regex(text.replace("\0", " "), f"({WORD})", "\0\\1\0")
    pieces = marked.as_py().split("\0")  # The words are at the odd places.
    size = 2 * max(1, -(-(len(pieces) // 2) // _MOST_PIECES))
    starts = range(1, len(pieces), size)
    words = ["".join(pieces[i : min(i + size, len(pieces)) - 1]) for i in starts]
    return [*(pieces[i - 1] for i in starts), pieces[-1]], words
