"""How numbers and users' text are written in C. Text always stays text."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from wingspan.lowering.tape import Array, UnsuitedError

_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
# This leaves out the quote, the backslash, the `?` of a trigraph and the `*` that ends a comment.
_UNSAFE = r"[^A-Za-z0-9 !#$%&'()+,\-./:;<=>@\[\]^_`{|}~]"


def type_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "iu" and dtype.name not in _TYPES:
        raise UnsuitedError
    return _TYPES.get(dtype.name, f"{dtype.name}_t")


def number(value: Any) -> str:
    """Write a NumPy scalar so that C reads back the same value.

    >>> [number(x) for x in (np.float32(0.1), np.float64(-2), np.float32("inf"), np.True_)]
    ['0.1f', '-2.0', 'INFINITY', '1']
    """
    if value.dtype.kind != "f":
        return "INT64_MIN" if int(value) == -(2**63) else str(int(value))
    if not math.isfinite(value):
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return text if value.itemsize == 4 else f"(double){text}"
    return str(value) + ("f" if value.itemsize == 4 else "")


def numbers(values: Array) -> str:
    """Write the lines of an array's initialiser."""
    flat = values.ravel()
    texts = list(map(number, flat)) if flat.dtype.kind == "f" else flat.astype(np.int64).tolist()
    count = max(1, 96 // (max(map(len, map(str, texts[:4096]))) + 2))
    rows = (", ".join(map(str, texts[i : i + count])) for i in range(0, len(texts), count))
    return "    " + ",\n    ".join(rows)


def string(text: str) -> str:
    r"""Write a string literal that holds the text's UTF-8.

    >>> print(string('é "??/"'))
    "\303\251 \042\077\077/\042"
    """
    encoded = text.encode(errors="replace").decode("latin-1")
    return '"' + re.sub(_UNSAFE, lambda match: f"\\{ord(match[0]):03o}", encoded) + '"'


def comment(lines: Iterable[str]) -> str:
    r"""Write a comment, with an underscore for each character that could end or extend it.

    >>> print(comment(["a */ b\\"]))
    /* a _/ b_ */
    """
    safe = (re.sub(_UNSAFE, "_", line) for line in lines)
    wrapped = [part for line in safe for part in textwrap.wrap(line, 94) or [""]]
    return "/* " + "\n * ".join(wrapped).replace(" \n", "\n") + " */"


def identifier(text: str) -> str:
    """Make a prefix for names.

    >>> [identifier(text) for text in ("har", "wake-word 2", "3d")]
    ['har', 'wake_word_2', 'model_3d']
    """
    name = re.sub(r"[^A-Za-z0-9]", "_", text)
    return name if name[:1].isalpha() else f"model_{name}"
