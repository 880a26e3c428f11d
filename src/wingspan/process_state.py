"""Changing a setting of the whole process for a while, safely across threads."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Setting = Callable[[], AbstractContextManager[object]]


def shared(setting: Setting) -> Setting:
    """Let blocks that change one setting overlap: the first applies it, and the last restores it.

    Otherwise a block that starts second would save the changed value, and restore that for good.
    """
    lock, applied, users = threading.RLock(), ExitStack(), 0

    def renew_lock() -> None:
        nonlocal lock
        lock = threading.RLock()  # The thread that held it does not exist in a forked child.

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew_lock)

    @contextmanager
    @wraps(setting)
    def share() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                applied.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    applied.close()

    return share


@cache
def _blas() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401  It may bring a BLAS library of its own.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")  # The search outlasts a small fit.


@shared
def single_threaded_blas() -> AbstractContextManager[object]:
    """Keep BLAS to one thread, while threads of our own use the cores."""
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@shared
def kept_warning_filters() -> AbstractContextManager[object]:
    """Restore the warning filters, which scikit-learn's checks can leave changed across threads."""
    return warnings.catch_warnings()


@shared
@contextmanager
def loading_openmp() -> Iterator[None]:
    """Import a library that loads OpenMP within this block, so that its threads wait politely.

    By default they spin for milliseconds as they wait for each other, which makes training six
    times slower beside another busy process. OpenMP reads the variable once, as it is loaded.
    """
    if is_ours := os.environ.keys().isdisjoint(["GOMP_SPINCOUNT", "OMP_WAIT_POLICY"]):
        os.environ["GOMP_SPINCOUNT"] = "3000"
    try:
        yield
    finally:
        if is_ours:
            del os.environ["GOMP_SPINCOUNT"]


@shared
@contextmanager
def kept_start_method() -> Iterator[None]:
    """Leave the start method of `multiprocessing` open, which joblib and tqdm would fix."""
    is_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if is_open:
            multiprocessing.set_start_method(None, force=True)
