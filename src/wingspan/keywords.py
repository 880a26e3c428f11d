"""Messages are written with the command's flags. In Python they name keywords instead."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCHES = {
    "allow_anyone",
    "allow_drift",
    "header",
    "int8",
    "resume",
    "simplest",
    "skip_unreadable",
}  # They take no value.
_MAPPINGS = {"cost", "relabel", "set", "type"}  # They take NAME=VALUE.

# The word after a flag is its value, unless the sentence just goes on: with one of these words, or
# with a verb, as in "--group names the wrong column".
_PROSE = (
    "after|and|apply|are|as|at|before|both|but|by|can|cannot|do|each|for|from|have|if|in|instead|"
    "is|may|must|need|of|on|only|or|plus|so|take|that|the|then|to|too|unless|was|were|when|where|"
    "which|will|with|without|would"
)
_VERB = r"[a-z]+s (?!--|(?:and|does|if|or|reads) )"
_VALUE = (
    rf"""(?:'[^']*'|"'")+|(?!(?:{_PROSE})[.,:]?(?:\s|$)|{_VERB}|--?[a-z])[^\s'`]*[^\s'`.,:;)]"""
)
_OPTION = re.compile(
    r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|`[^`]*`"""  # Quoted data and commands stay as they are.
    rf"|(?<![^\s(])(?P<flag>--[a-z]+8?(?:-[a-z]+)*|-o)(?![\w=-])"
    rf"(?P<rest> (?:{_VALUE})(?: (?P=flag) (?:{_VALUE}))*)?"
)

_uses_flags = False


@contextmanager
def naming_flags(flags: bool = True) -> Iterator[None]:
    """Leave the messages of every thread as they were written, within the block."""
    global _uses_flags
    before, _uses_flags = _uses_flags, flags
    try:
        yield
    finally:
        _uses_flags = before


def phrased(message: str) -> str:
    """Return a message in the terms of whoever will read it: the command's user, or Python's."""
    return message if _uses_flags else as_keywords(message)


def as_keywords(message: str) -> str:
    """Rewrite each flag in a message, with its values, as a keyword argument.

    >>> as_keywords("Check that --group names the right column, or pass --drop a --drop 'b c'.")
    "Check that group= names the right column, or pass drop=['a', 'b c']."
    >>> as_keywords("Pass --no-header, --budget 60 or --type 'zip=category'.")
    "Pass header=False, budget=60 or type={'zip': 'category'}."
    """
    return _OPTION.sub(_keyword, message)


def _keyword(match: re.Match[str]) -> str:
    flag, rest = match["flag"], match["rest"] or ""
    if not flag:
        return match[0]
    name = "output" if flag == "-o" else flag[2:].replace("-", "_")
    if name.startswith("no_"):
        return f"{name[3:]}=False{rest}"
    if name in _SWITCHES:
        return f"{name}=True{rest}"
    values = [_unquoted(each) for each in re.findall(rf"{flag} ({_VALUE})", match[0])]
    pairs = [re.split(r"(?<=[^<>!=])=", value, maxsplit=1) for value in values]
    if name in _MAPPINGS and values and all(len(pair) == 2 for pair in pairs):
        return f"{name}={{{', '.join(': '.join(map(_literal, pair)) for pair in pairs)}}}"
    written = ", ".join(map(_literal, values))
    return f"{name}=[{written}]" if len(values) > 1 else f"{name}={written}"


def _unquoted(value: str) -> str:
    return value[1:-1].replace("""'"'"'""", "'") if value[0] == "'" else value


def _literal(value: str) -> str:
    is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e-?\d+)?", value)
    return value if is_number else repr(value)


class Rephrasing(logging.Handler):
    """Rephrases each record on its way to the program's own handlers."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = phrased(record.getMessage()), ()
        # Python prints a warning that no handler takes, and this handler must not prevent that.
        log, fallback = logging.getLogger("wingspan"), logging.lastResort
        others = len(log.handlers) > 1 or (log.propagate and logging.getLogger().handlers)
        if fallback and not others and record.levelno >= fallback.level:
            fallback.handle(record)
