"""Reading many files, so that all which fail are listed together."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from wingspan.data.collection import Collection
from wingspan.data.media.decode import UNREADABLE
from wingspan.data.table.cells import ReadOptions
from wingspan.errors import DataError, collected_warnings, warn
from wingspan.runtime import available_cores

T = TypeVar("T")

_CHUNK = 16  # This many results are held at once, or two for each thread.


def attempt_each(
    read: Callable[[Any], T], items: Any, failures: dict[int, Exception]
) -> Iterator[T]:
    """Yield what `read` makes of each item, in order. Where it fails, `failures` gets the reason.

    A warning that many items raise is given once.
    """
    warnings: dict[str, None] = {}

    def attempt(i: int) -> list[T]:
        with collected_warnings() as raised:
            try:
                return [read(items[i])]
            except UNREADABLE as error:
                failures[i] = error
                return []
            finally:
                warnings.update(dict.fromkeys(raised))

    threads = min(32, available_cores())
    chunk = max(_CHUNK, 2 * threads)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), chunk):
            rows = range(start, min(start + chunk, len(items)))
            results = pool.map(attempt, rows) if items.dtype == object else map(attempt, rows)
            yield from (value for result in results for value in result)
    for message in warnings:
        warn(message)


def without_unreadable(
    found: Collection, failures: Mapping[int, Exception], options: ReadOptions
) -> Collection:
    if not failures:
        return found
    table = found.table
    names = table.texts("file") if "file" in table.columns else [f"example {n}" for n in table.rows]
    shown = sorted(failures)[: None if "file" in table.columns else 10]
    lines = "".join(f"\n  {names[i]}: {_reason(failures[i])}" for i in shown)
    message = f"{table.source}: {len(failures):,} of {len(table):,} cannot be read:{lines}\n"
    if len(failures) == len(table):
        raise DataError(message + f"What is needed here is {found.kind} data.")
    if not options.skip_unreadable:
        raise DataError(message + "Mend or remove them, or pass --skip-unreadable.")
    warn(message + "They are left out.")
    return found.take(np.setdiff1d(np.arange(len(table)), list(failures)))


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
