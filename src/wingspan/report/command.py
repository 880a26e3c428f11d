"""The command that repeats a run, or the Python call where no command can."""

import ast
import json
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_LISTS = ("target", "drop", "known", "by")  # The options that can be repeated.
_WORDS = ("true", "false", "null", "none", "nan", "infinity")  # The command reads these as values.


class _OnlyInPythonError(Exception):
    pass


def fit_command(data: Any, options: Mapping[str, Any]) -> str:
    """`options` are the keywords of `fit` that differ from their defaults."""
    try:
        if "output" not in options or "report" in options:
            raise _OnlyInPythonError
        return _shell(["fit", _path(data)], options)
    except _OnlyInPythonError:
        return _python("model = wingspan.fit", [_data(data)], options)


def evaluate_command(data: Any, to: Any, options: Mapping[str, Any]) -> str:
    try:
        return _shell(["evaluate", "MODEL.wing", _path(data)], {"report": to, **options})
    except _OnlyInPythonError:
        return _python("wingspan.report.evaluate", ["model", _data(data)], {"to": to, **options})


def _shell(words: list[str], options: Mapping[str, Any]) -> str:
    for name, value in options.items():
        flag = "-o" if name == "output" else "--" + name.replace("_", "-")
        if isinstance(value, bool) and name != "positive":
            words.append(flag if value else f"--no-{flag[2:]}")
        elif isinstance(value, Mapping):
            words += [word for item in value.items() for word in (flag, _pair(name, *item))]
        else:
            values = value if name in _LISTS and not isinstance(value, str) else [value]
            words += [word for each in values for word in (flag, _word(each))]
    if not all(word.isprintable() for word in words):  # They would not survive being copied.
        raise _OnlyInPythonError
    return shlex.join(["wingspan", *words])


def _path(data: Any) -> str:
    if not isinstance(data, str | os.PathLike):
        raise _OnlyInPythonError
    path = Path(data)
    if path.name == "input.csv" and path.parent.parent == Path(tempfile.gettempdir()):
        return "-"  # The command's copy of what was piped in.
    return f"./{path}" if str(path).startswith("-") else str(path)


def _word(value: Any) -> str:
    if not isinstance(value, str | int | float | os.PathLike | np.generic):
        raise _OnlyInPythonError
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _pair(option: str, key: Any, value: Any) -> str:
    if not re.fullmatch(r"(?:[^=]|(?<=[<>!=])=)*[^<>!=]", name := _word(key)):
        raise _OnlyInPythonError  # The command would split it elsewhere.
    if option not in ("set", "cost"):
        return f"{name}={_word(value)}"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w:+-]*", value):
        if value.lower() not in _WORDS:
            return f"{name}={value}"
    elif all(
        isinstance(each, int | float | None)
        for each in (value if isinstance(value, list) else [value])
    ):
        return f"{name}={json.dumps(value, separators=(',', ':'))}"
    raise _OnlyInPythonError


def _data(data: Any) -> str:
    if isinstance(data, tuple):
        return f"({_literal('X', data[0]) if isinstance(data[0], str | os.PathLike) else 'X'}, y)"
    return _literal("data", data) if isinstance(data, str | os.PathLike) else "data"


def _python(function: str, arguments: list[str], options: Mapping[str, Any]) -> str:
    keywords = [f"{name}={_literal(name, value)}" for name, value in options.items()]
    return f"{function}({', '.join([*arguments, *keywords])})"


def _literal(name: str, value: Any) -> str:
    """The value as source text. Data stays a variable, under the option's name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    if name in _LISTS:
        return "[" + ", ".join(_literal("column", each) for each in value) + "]"
    if name in ("test", "group", "time", "weight") and not isinstance(value, int):
        return name
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return "settings" if name == "set" else name
    return repr(value)
