"""How loops are compiled, and the prefetch instruction that Numba lacks.

Compiled loops release the GIL and write into arrays that their caller owns. They use no array
expressions, which keeps compiling them quick. Each stays in one file with the
loops that it calls, because Numba's cache does not notice a change to a callee in another.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, event
from numba.extending import intrinsic

from wingspan.pacing import discount

F = TypeVar("F", bound=Callable[..., Any])
_lock = threading.RLock()


class _CompilerListener(event.Listener):
    """Keep compilation from using up a time limit, and from spanning a fork.

    A child that was forked while another thread compiled would wait for Numba's lock for ever.
    """

    def __init__(self) -> None:
        self._starts: list[float] = []  # Of the nested compilations of the thread with the lock.

    def on_start(self, _: event.Event) -> None:
        _lock.acquire()
        self._starts.append(time.monotonic())

    def on_end(self, _: event.Event) -> None:
        # A compilation may have begun before this module was imported.
        with suppress(IndexError, RuntimeError):
            start = self._starts.pop()
            if not self._starts:
                discount(time.monotonic() - start)
            _lock.release()


event.register("numba:compiler_lock", _CompilerListener())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _compiled(*liberties: str, inline: bool = False) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        jit = partial(numba.njit, fastmath=set(liberties), forceinline=inline, **options)
        try:
            # Where the package's folder is read-only, Numba uses the user's cache folder.
            return cast(F, jit(cache=True)(function))
        except RuntimeError:  # Neither is writable.
            return cast(F, jit()(function))

    return decorate


# Reordering lets sums use vector registers. NaN must still propagate: it reveals bad input.
fast = _compiled("reassoc", "contract")
exact = _compiled()
# A scalar function that becomes part of its caller's vector loop, with its own order kept.
inlined = _compiled("contract", inline=True)


def _prefetch(typing_context: Any, address: Any, size: Any) -> Any:
    """Start loading `size` bytes at an address. It is only a hint, so any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = context.get_value_type(numba.types.voidptr), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        start, stop = arguments[0], builder.add(*arguments)
        with cgutils.for_range_slice(builder, start, stop, start.type(64)) as (line, _):
            builder.call(hint, [builder.inttoptr(line, pointer), word(0), word(3), word(1)])

    return numba.types.void(numba.types.intp, numba.types.intp), emit


prefetch: Any = intrinsic(_prefetch)
