"""What `fit` shows in a notebook: what it has inferred, and how far it has come."""

import html
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic
from typing import Any

from wingspan.process_state import shared
from wingspan.workflow.options import Progress

_PAUSE = 0.25  # The least seconds between two drawings of the bar.


@contextmanager
def shown(progress: Progress | None) -> Iterator[Progress]:
    """Give the function that a run tells of its progress. A caller's own keeps the run quiet."""
    ipython = sys.modules.get("IPython")  # Where it has not been imported, this is no notebook.
    shell = ipython and ipython.get_ipython()
    if progress or not ipython or not shell:
        yield progress or (lambda share, step: None)
        return
    # A program that asks for the messages has a handler of its own for them.
    is_logged = logging.getLogger("wingspan").level or logging.root.isEnabledFor(logging.INFO)
    with nullcontext() if is_logged else _printed_messages():
        if not hasattr(shell, "kernel"):  # IPython in a terminal cannot redraw.
            yield lambda share, step: None
            return
        bar = _Bar(ipython.display.display({"text/plain": ""}, raw=True, display_id=True))
        try:
            yield bar.draw
        finally:
            bar.clear()


@shared
@contextmanager
def _printed_messages() -> Iterator[None]:
    log, handler = logging.getLogger("wingspan"), _Printer()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(logging.NOTSET)
        log.removeHandler(handler)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)
        else:
            print(f"Warning: {record.getMessage()}", file=sys.stderr, flush=True)


class _Bar:
    def __init__(self, handle: Any) -> None:
        self._handle, self._started, self._due = handle, monotonic(), 0.0

    def draw(self, share: float, step: str) -> None:
        if (now := monotonic()) < self._due:
            return
        self._due, text = now + _PAUSE, f"{now - self._started:.0f} s: {step}"
        bar = f'<progress value="{share:.3f}"></progress> {html.escape(text)}'
        self._handle.update({"text/html": bar, "text/plain": f"{share:.0%}, {text}"}, raw=True)

    def clear(self) -> None:
        self._handle.update({"text/html": "", "text/plain": ""}, raw=True)
