"""The `wingspan` command. Results go to standard output, messages to standard error."""

import errno
import io
import logging
import os
import re
import signal
import sys
import warnings

from wingspan.cli.commands import app
from wingspan.errors import WingspanError
from wingspan.keywords import naming_flags
from wingspan.launch import place


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _say(message: str) -> None:
    # Looked up each time, because a progress bar redirects it. Data must not steer the terminal.
    print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", message), file=sys.stderr)


@naming_flags()
def main() -> None:
    log = logging.getLogger("wingspan")
    log.setLevel(logging.ERROR if place().rank else logging.INFO)  # Rank 0 speaks for all.
    log.handlers = [_Messages()]
    warnings.showwarning = lambda message, *where: log.warning(message)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # A request to terminate is an interrupt too, so that work is kept and drafts are removed.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="wingspan")
    except WingspanError as error:
        _say(f"Error: {error}")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _say(f"Error: {where}{error.strerror or error}.")
        if error.errno == errno.ENOSPC and not where:
            _say("Make room for the output, and in the temporary folder, which TMPDIR can move.")
    except MemoryError:
        _say("Error: out of memory. Use fewer rows or columns.")
    sys.exit(2)
