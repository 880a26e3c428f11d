"""The errors and warnings that users see. Each names the cause and the remedy."""

import difflib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from wingspan.keywords import Rephrasing, phrased

logging.getLogger("wingspan").addHandler(Rephrasing())

_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class WingspanError(ValueError):
    """A mistake that the user can mend. The command prints it and exits with status 2."""

    def __str__(self) -> str:
        return phrased(super().__str__())


class DataError(WingspanError):
    """Data that cannot be read, or does not fit the model."""


class DriftError(DataError):
    """Data that lies so far from the training data that predictions for it are refused."""


class OptionError(WingspanError):
    """An option that is unknown, out of range or at odds with another."""


class ModelFileError(WingspanError):
    """A saved model that is damaged, too large, or in a newer format."""


class NotPortableError(WingspanError):
    """A model that cannot be written as C. `remedy` names options that give one which can."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy


class MissingExtraError(WingspanError, ImportError):
    """A feature whose optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the `{extra}` extra. "
            f'In a clone of Wingspan, run: pip install ".[{extra}]"'
        )


def warn(message: str) -> None:
    """Log a warning about the data, unless the caller is collecting them."""
    if (collected := _collected.get()) is None:
        logging.getLogger("wingspan").warning(message)
    else:
        collected.append(phrased(message))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what this thread passes to `warn` within the block, in place of logging it."""
    token = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)


def unknown(what: str, given: str, choices: Sequence[str]) -> OptionError:
    close = difflib.get_close_matches(str(given), choices, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return OptionError(f"Unknown {what} {given!r}. {hint}Choose from: {', '.join(choices)}.")


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def listing(items: Iterable[str], most: int = 8) -> str:
    """Quoted items for a message, cut off after `most`."""
    every = list(items)
    shown = ", ".join(repr(shorten(item)) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
