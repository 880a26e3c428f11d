"""The compiled loop behind `fused`. Sizes and addresses are checked there, and trusted here."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray

COPY, GEMM, ADD, SUB, MUL, RELU, SIGMOID, TANH = range(8)  # The order of `fused.OPERATIONS`.


def _compiled(function: Any) -> Any:
    # Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
    options: Any = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        return njit(**options)(function)


def _pointer(typing_context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.int64), generate


_floats: Any = intrinsic(_pointer)


@_compiled
def _product(out: Any, x: Any, columns: Any, bias: Any) -> None:
    blocked = len(out) - len(out) % 4
    for j in range(0, blocked, 4):  # Four at a time share each load of x.
        a = b = c = d = np.float32(0)
        for k in range(len(x)):
            a += x[k] * columns[j, k]
            b += x[k] * columns[j + 1, k]
            c += x[k] * columns[j + 2, k]
            d += x[k] * columns[j + 3, k]
        out[j], out[j + 1], out[j + 2], out[j + 3] = a, b, c, d
    for j in range(blocked, len(out)):
        a = np.float32(0)
        for k in range(len(x)):
            a += x[k] * columns[j, k]
        out[j] = a
    for j in range(len(out)):
        out[j] += bias[j]


@_compiled
def _binary(operation: int, out: Any, x: Any, y: Any) -> None:
    for i in range(len(out)):
        out[i] = (
            x[i] + y[i] if operation == ADD else x[i] - y[i] if operation == SUB else x[i] * y[i]
        )


@_compiled
def _unary(operation: int, out: Any, x: Any) -> None:
    if operation == COPY:
        for i in range(len(out)):
            out[i] = x[i]
    elif operation == RELU:
        for i in range(len(out)):
            out[i] = np.float32(0) if x[i] < 0 else x[i]
    else:
        for i in range(len(out)):
            out[i] = np.tanh(x[i]) if operation == TANH else 1 / (1 + np.exp(-x[i]))


@_compiled
def execute(table: Any) -> None:
    for row in table:
        operation, size, depth = row[0], row[1], row[2]
        out, x = carray(_floats(row[3]), size), carray(_floats(row[4]), depth)
        if operation == GEMM:
            _product(out, x, carray(_floats(row[5]), (size, depth)), carray(_floats(row[6]), size))
        elif operation <= MUL and operation != COPY:
            _binary(operation, out, x, carray(_floats(row[5]), size))
        else:
            _unary(operation, out, x)
