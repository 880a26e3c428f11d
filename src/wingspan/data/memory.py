"""How much memory a fit may use, and whether sparse data fits in it once it is made dense."""

import os
import sys
from pathlib import Path

from wingspan.errors import DataError, warn

CELL_BYTES = 40  # A fit in memory holds the table, its matrix and a fold's copies.
MAX_DENSE_CELLS = 200_000_000
_LARGE_CELLS = 10_000_000


def check_dense_size(source: str, rows: int, columns: int) -> None:
    """Refuse sparse data that would be too large with its zeros written out, or warn of it."""
    if rows * columns <= _LARGE_CELLS:
        return
    size = f"{source} is sparse, with {rows:,} rows of {columns:,} columns"
    remedy = "The estimators in `wingspan.linear` take a sparse matrix of any size as it is."
    if rows * columns > (limit := min(MAX_DENSE_CELLS, memory_limit() // CELL_BYTES)):
        raise DataError(f"{size}. Made dense, it is past the limit of {limit:,} cells. {remedy}")
    warn(f"{size}, and is made dense, which takes much time and memory. {remedy}")


def memory_limit() -> int:
    """Return the least of the machine's memory, its container's, and this process's limits."""
    if sys.platform == "win32":
        return 8 * 2**30
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    own, top = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    for line in own.read_text().splitlines() if own.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            for file in (
                top / folder / "memory.max",
                top / "memory" / folder / "memory.limit_in_bytes",
            ):
                text = file.read_text().strip() if os.access(file, os.R_OK) else ""
                limits += [int(text)] if text.isdecimal() else []
    return min(limit for limit in limits if limit > 0)
