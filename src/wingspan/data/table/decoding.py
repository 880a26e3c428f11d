"""Turning the bytes of a text file, plain or gzipped, into lines and blocks of text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from wingspan.errors import DataError

MAX_LINE = 16 * 2**20  # In characters.
_SAMPLE_BYTES = 2**17
_BYTE_ORDER_MARK = "\ufeff"  # Files that were joined end to end have one in the middle.


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error


class TextFile:
    """An open text file that is read by lines or in blocks of whole lines."""

    def __init__(self, stream: TextIO, source: str) -> None:
        self._stream, self._source = stream, source

    def __iter__(self) -> Iterator[str]:
        return iter(self._line, "")

    def peek(self) -> str:
        """Return the file's first character that is not a space, and go back to its start."""
        text = self._stream.read(_SAMPLE_BYTES).removeprefix(_BYTE_ORDER_MARK).lstrip()
        self._stream.seek(0)
        return text[:1]

    def blocks(self, size: int) -> Iterator[str]:
        """Yield the rest of the file in blocks of at least `size` characters."""
        while text := self._stream.read(size):
            yield text.replace(_BYTE_ORDER_MARK, "") + self._line()

    def _line(self) -> str:
        line = self._stream.readline(MAX_LINE + 1)
        check_length(line, self._source)
        return line.removeprefix(_BYTE_ORDER_MARK)


def check_length(line: str, source: str) -> None:
    if len(line) > MAX_LINE:
        raise DataError(f"{source} has a line past the limit of {MAX_LINE:,} characters.")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextFile]:
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding, newline="") as stream:
            yield TextFile(stream, str(path))
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text ({error}). Name its encoding with --encoding."
        ) from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        yield from file


def split_lines(text: str) -> list[str]:
    """Split at line feeds and carriage returns only, unlike `str.splitlines`."""
    return io.StringIO(text, newline="").readlines()


def detect_encoding(path: Path, earlier: str | None = None) -> str:
    with open_bytes(path) as stream:
        # ASCII is the same in nearly every encoding, so the sample is taken where it first ends.
        read = partial(stream.read, _SAMPLE_BYTES)
        blocks = chain([head := read()], iter(read, b""))
        sample = next((block + read() for block in blocks if not block.isascii()), head)
    return guess_encoding(sample, str(path), earlier)


def guess_encoding(sample: bytes, source: str, earlier: str | None = None) -> str:
    """Return the likeliest encoding of some bytes.

    A few rows say little about a legacy encoding. So if the training file had one, which is given
    as `earlier`, the choice is between that one and Unicode.
    """
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"  # Later rows of a live feed may hold more than ASCII.
    import chardet

    is_legacy = earlier and not earlier.lower().startswith("utf")
    among = [earlier or "", "utf-8", "utf-8-sig", "utf-16"] if is_legacy else None
    encoding = chardet.detect(sample, prefer_superset=True, include_encodings=among)["encoding"]
    if encoding is None:
        raise DataError(
            f"{source} is not a text table. Tables are CSV, TSV, JSON, ARFF or LIBSVM (or .gz of "
            "these), Parquet or Excel, with the matching file extension."
        )
    return encoding
