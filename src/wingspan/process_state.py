"""Changing a setting of the whole process for a while, safely across threads."""

import threading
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
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")  # The search outlasts a small fit.


@shared
def single_threaded_blas() -> AbstractContextManager[object]:
    """Keep BLAS to one thread, while threads of our own use the cores."""
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit
