"""Printing a stream's answers, with its state on a terminal."""

import json
import os
import sys
from contextlib import closing, suppress
from time import monotonic

from wingspan.model.live import Answers, Live

_REFRESH = 0.1  # Seconds.
_CLEAR = "\r\x1b[K"


def show(live: Live, answers: Answers, as_segments: bool) -> None:
    """Until the source ends, the reader leaves, or Ctrl-C."""
    watched, clear = _watched(live, answers), _CLEAR if sys.stdout.isatty() else ""
    try:
        for line in live.segments(watched) if as_segments else watched:
            sys.stdout.write(f"{clear}{json.dumps(line)}\n")
            sys.stdout.flush()
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        watched.close()


def _watched(live: Live, answers: Answers) -> Answers:
    on_terminal, shown = sys.stderr.isatty(), 0.0
    with closing(answers), suppress(KeyboardInterrupt, GeneratorExit):
        for answer in answers:
            yield answer
            if on_terminal and monotonic() > shown + _REFRESH:
                shown, step = monotonic(), 1000 * live.busy_seconds / (answer["index"] + 1)
                label, index = repr(answer["prediction"])[:40], answer["index"]
                sys.stderr.write(f"{_CLEAR}{label}  frame {index:,}  {step:.3f} ms a step")
                sys.stderr.flush()
    if shown:
        print(file=sys.stderr)
