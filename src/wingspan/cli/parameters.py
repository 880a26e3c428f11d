"""The options that several commands share, and the checks on them."""

import filecmp
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wingspan.errors import OptionError

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .wing file.")]
DataPath = Annotated[
    Path, Argument(metavar="DATA", help="A table, an .npz, a folder, or a table of files.")
]
TableOutput = Annotated[
    Path | None,
    Option(
        "-o",
        "--output",
        metavar="OUT",
        help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file; standard output by default.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Relabel = Annotated[
    list[str] | None,
    Option(metavar="OLD=NEW", help="Read the label OLD as the class NEW. Repeatable."),
]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="The start, end and label of each stretch of the recordings."),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1252.")]
Separator = Annotated[str | None, Option(metavar="CHAR", help="What separates cells, or `tab`.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]
Decimal = Annotated[str | None, Option(metavar="point|comma", help="The decimal mark.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy|ymd", help="How to read 03/04/2020.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]

Skip = Annotated[
    bool, Option("--skip-unreadable", help="Leave out files that cannot be read, and list them.")
]

READING = ("encoding", "separator", "header", "decimal", "date_order", "sheet", "skip_unreadable")


def pairs(items: Sequence[str] | None, option: str) -> dict[str, str]:
    """Split each NAME=VALUE. A label such as `<=50K` keeps its own sign.

    >>> pairs(["<=50K.=<=50K", "a=b=c"], "--relabel")
    {'<=50K.': '<=50K', 'a': 'b=c'}
    """
    split = [re.split(r"(?<=[^<>!=])=", item, maxsplit=1) for item in items or ()]
    for parts in split:
        if len(parts) != 2:
            raise OptionError(f"{option} takes NAME=VALUE, not {parts[0]!r}.")
    return {name: value for name, value in split}  # noqa: C416


def setting(text: str) -> Any:
    """A setting's value as typed on the command line.

    >>> [setting(text) for text in ("1e-3", "0.1,1", "True", "relu")]
    [0.001, [0.1, 1], True, 'relu']
    """
    spelled = {"True": "true", "False": "false", "None": "null"}.get(text, text)
    spelled = re.sub(r"(?<![\w.])\.(?=\d)", "0.", spelled)
    try:
        return json.loads(f"[{spelled}]" if "," in text and text[0] not in "[{" else spelled)
    except ValueError:
        return text


@contextmanager
def rereadable(data: Path, *outputs: Path | None) -> Iterator[Path]:
    """Give the path itself, or a copy of `-` or a pipe, since a table is read more than once."""
    if str(data) != "-" and not data.is_fifo():
        yield data
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input.csv")
        with (
            copy.open("wb") as out,
            data.open("rb") if data.is_fifo() else sys.stdin.buffer as pipe,
        ):
            shutil.copyfileobj(pipe, out)
        for output in outputs:  # A pipe does not say which file it comes from, but its bytes do.
            if output and output.is_file() and filecmp.cmp(copy, output, shallow=False):
                raise OptionError(f"{output} would replace the input. Name another file.")
        yield copy


def column(text: str) -> Any:
    return Option(metavar="COL", help=text)


def show(
    result: Mapping[str, Any], as_json: bool, as_text: Callable[[Mapping[str, Any]], None]
) -> None:
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        as_text(result)
