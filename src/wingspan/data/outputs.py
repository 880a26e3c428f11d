"""Refusing, before any work is done, an output that cannot be written or would harm the data."""

import os
from pathlib import Path
from typing import Any

from wingspan.data.collection import would_read
from wingspan.errors import OptionError
from wingspan.files import StrPath


def check_output(output: StrPath, *inputs: Any, option: str = "-o") -> None:
    """Refuse an output that is one of the inputs. Inputs that are not paths are passed over."""
    output = Path(output)
    if output.is_dir():
        raise OptionError(f"{option} {output} is a folder. Name a file.")
    if not output.parent.is_dir():
        raise OptionError(f"{option} {output}: the folder {output.parent} does not exist.")
    if not output.exists() and not os.access(output.parent, os.W_OK):
        raise OptionError(f"{option} {output}: the folder {output.parent} is not writable.")
    for path in (Path(each) for each in inputs if isinstance(each, str | os.PathLike)):
        path = Path("/dev/stdin") if str(path) == "-" else path
        if output.is_file() and path.exists() and output.samefile(path):
            raise OptionError(f"{option} {output} would replace an input. Name another file.")
        if path.resolve() in output.resolve().parents and would_read(path, output.name):
            raise OptionError(
                f"{option} {output} would lie among the data in {path}, and be read as part of it. "
                "Name a file in another folder."
            )
