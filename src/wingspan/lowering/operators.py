"""ONNX's operators in terms of views and the tape's loops.

Each takes the tape, the node's inputs and its attributes, and gives its output or a list of them.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from onnx import helper, numpy_helper

from wingspan.lowering import products
from wingspan.lowering.tape import Tape, UnsuitedError, View, constant, element_of

Operator = Callable[..., View | list[View]]

_ON_FLOATS = (
    "Atan Ceil Cos Erf Exp Floor HardSwish Log Mish Pow Reciprocal Round Sigmoid Sin Softplus "
    "Sqrt Tanh"
)
_ON_NUMBERS = "Abs Add Clip Mul Neg Relu Sign Sub"
_COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
_MOST_SUMMED = 512
_LONGEST_RANGE = 2**24
# The chunk graph computes its sizes and indices, which are known once its length is.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Div": lambda a, b: np.sign(a) * (np.abs(a) // b),
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}


def require(holds: bool) -> None:
    if not holds:
        raise UnsuitedError


def known(view: View) -> Any:
    """The values of an input that must be constant."""
    require(view.is_constant)
    return view.array.tolist()


def _elementwise(name: str, kinds: str, tape: Tape, *inputs: View) -> View:
    require(all(view.dtype == inputs[0].dtype and view.dtype.kind in kinds for view in inputs))
    if name in _ON_SIZES and all(view.is_constant and view.dtype.kind == "i" for view in inputs):
        return constant(_ON_SIZES[name](*(view.array for view in inputs)))
    return tape.compute(name, *inputs, dtype=bool if name in _COMPARISONS.split() else None)


def _with_settings(
    name: str, defaults: dict[str, float], tape: Tape, x: View, **given: float
) -> View:
    values = (constant(value, x.dtype) for value in (defaults | given).values())
    return _elementwise(name, "f", tape, x, *values)


def _of_many(name: str, tape: Tape, *inputs: View) -> View:
    total = reduce(
        partial(_elementwise, "Add" if name in ("Mean", "Sum") else name, "if", tape), inputs
    )
    return _divide(tape, total, constant(len(inputs), total.dtype)) if name == "Mean" else total


def _divide(tape: Tape, a: View, b: View) -> View:
    """A processor traps where it divides an integer by zero, so such a divisor must be known."""
    require(a.dtype.kind == "f" or np.min(known(b)) > 0)
    return _elementwise("Div", "if", tape, a, b)


def _gelu(tape: Tape, x: View, approximate: bytes = b"none") -> View:
    return _elementwise("gelu by tanh" if approximate == b"tanh" else "Gelu", "f", tape, x)


def _where(tape: Tape, flag: View, yes: View, no: View) -> View:
    require(flag.dtype == bool and yes.dtype == no.dtype)
    return tape.compute("Where", flag, yes, no)


def _cast(tape: Tape, x: View, to: int) -> View:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    return tape.compute((f"to {element_of(dtype)}", 0), x, dtype=dtype)


def _reshape(tape: Tape, x: View, shape: View) -> View:
    return tape.reshape(x, [size or x.shape[axis] for axis, size in enumerate(known(shape))])


def _range(tape: Tape, *bounds: View) -> View:
    places = range(*map(known, bounds))
    require(len(places) <= _LONGEST_RANGE)
    return constant(np.arange(places.start, places.stop, places.step), np.int64)


def _slice(tape: Tape, x: View, starts: View, stops: View, axes: View, steps: View) -> View:
    for start, stop, axis, step in zip(*map(known, (starts, stops, axes, steps)), strict=True):
        require(step > 0)
        x = x.along(axis, slice(start, stop, step))
    return x


def _split(tape: Tape, x: View, sizes: View, axis: int = 0) -> list[View]:
    return [x.along(axis, slice(*ends)) for ends in pairwise(accumulate(known(sizes), initial=0))]


def _concat(tape: Tape, *parts: View, axis: int) -> View:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    out = tape.new(shape, parts[0].dtype, sorted(parts, key=lambda part: -part.array.size))
    for part, place in zip(
        parts, _split(tape, out, constant([x.shape[axis] for x in parts]), axis), strict=True
    ):
        require(part.dtype == out.dtype and part.shape == place.shape)
        tape.store(place, 0, part)
    return out


def _gather(tape: Tape, x: View, index: View, axis: int = 0) -> View:
    """Indices that rise evenly along each of their axes, as those of windows do, give a view."""
    axis, places = axis % x.array.ndim, index.array
    require(places.dtype.kind == "i" and places.size > 0)
    if index.is_constant and x.is_constant:
        return constant(x.array.take(places, axis))
    if index.is_constant and 0 <= places.min() <= places.max() < x.shape[axis]:
        first, grid = int(places.flat[0]), np.indices(places.shape)
        steps = [
            int(places[tuple(np.minimum(unit, np.subtract(places.shape, 1)))]) - first
            for unit in np.eye(places.ndim, dtype=int)
        ]
        if np.array_equal(places, first + np.tensordot(steps, grid, 1)):
            old = x.array.strides
            shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
            strides = (*old[:axis], *(step * old[axis] for step in steps), *old[axis + 1 :])
            return x.along(axis, first).map(lambda array: as_strided(array, shape, strides))
    return tape.gather(x, axis, index)


def _gather_elements(tape: Tape, x: View, index: View, axis: int = 0) -> View:
    step = prod(x.shape[axis:][1:])
    starts = np.arange(x.array.size).reshape(x.shape).take([0], axis)
    require(index.dtype == np.int64)
    places = tape.compute(
        "multiply-add", index, constant(step, np.int64), constant(starts, np.int64)
    )
    return tape.gather(tape.reshape(x, (-1,)), 0, places)


def _reduce(name: str, tape: Tape, x: View, axes: View | None = None) -> View:
    over = known(axes) if axes else range(x.array.ndim)
    if x.dtype.kind == "i" and name in ("Max", "Min"):
        best = tape.reduce(name, over, 0, tape.compute(("to double", 0), x, dtype=np.float64))
        return tape.compute((f"to {element_of(x.dtype)}", 0), best, dtype=x.dtype)
    if name in ("Max", "Min"):
        return tape.reduce(name, over, 0, x)
    total = tape.reduce("Add", over, {"L1": ("Abs", 0), "L2": ("Mul", 0, 0)}.get(name, 0), x)
    if name == "Mean":
        return tape.store(total, "Div", total, constant(prod(x.shape[n] for n in over), x.dtype))
    return tape.store(total, "Sqrt", total) if name == "L2" else total


def _position_of(name: str, tape: Tape, x: View, axis: int = 0) -> View:
    x = x.move(axis, -1)
    places, last = constant(np.arange(x.shape[-1]), x.dtype), constant(x.shape[-1] - 1, x.dtype)
    require(x.shape[-1] < 2**24)
    best = tape.reduce(name, [-1], 0, x)
    first = tape.reduce("Min", [-1], ("Where", ("Equal", 0, 1), 2, 3), x, best, places, last)
    return tape.compute(("to i64", 0), first, dtype=np.int64).move(-1, axis)


def _softmax(tape: Tape, x: View, axis: int = -1) -> View:
    powers = tape.compute(("Exp", ("Sub", 0, 1)), x, tape.reduce("Max", [axis], 0, x))
    return tape.store(powers, "Div", powers, tape.reduce("Add", [axis], 0, powers))


def _log_softmax(tape: Tape, x: View, axis: int = -1) -> View:
    x = tape.compute("Sub", x, tape.reduce("Max", [axis], 0, x))
    total = tape.reduce("Add", [axis], ("Exp", 0), x)
    return tape.store(x, "Sub", x, tape.compute("Log", total))


def _layer_norm(
    tape: Tape,
    x: View,
    scale: View,
    shift: View | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> View:
    over, shift = range(axis % x.array.ndim, x.array.ndim), shift or constant(0, x.dtype)
    require(x.dtype == scale.dtype == shift.dtype)
    share, centred = constant(1 / prod(x.shape[over.start :]), x.dtype), ("Sub", 0, ("Mul", 1, 2))
    x = tape.compute(centred, x, tape.reduce("Add", over, 0, x), share)
    squares = tape.reduce("Add", over, ("Mul", 0, 0), x)
    factor = ("Reciprocal", ("Sqrt", ("multiply-add", 0, 1, 2)))
    tape.store(squares, factor, squares, share, constant(epsilon, x.dtype))
    return tape.store(x, ("multiply-add", ("Mul", 0, 1), 2, 3), x, squares, scale, shift)


def _running_sum(tape: Tape, x: View, axis: View) -> View:
    out = tape.compute(0, x)
    rows = out.move(known(axis), 0)
    require(rows.shape[0] <= _MOST_SUMMED and x.dtype.kind in "if")
    for row in range(1, rows.shape[0]):
        tape.store(rows[row], "Add", rows[row], rows[row - 1])
    return out


def _recur(kind: str, tape: Tape, *inputs: View | None, **settings: Any) -> list[View]:
    require(all(view.dtype == np.float32 for view in inputs if view))
    return products.recur(tape, kind, inputs, settings)


OPERATORS: dict[str, Operator] = {
    **{name: partial(_elementwise, name, "f") for name in _ON_FLOATS.split()},
    **{name: partial(_elementwise, name, "if") for name in f"{_ON_NUMBERS} {_COMPARISONS}".split()},
    **{name: partial(_elementwise, name, "b") for name in ("And", "Not", "Or")},
    **{name: partial(_of_many, name) for name in ("Max", "Mean", "Min", "Sum")},
    **{name: partial(_recur, name) for name in ("GRU", "LSTM", "RNN")},
    **{f"Arg{name}": partial(_position_of, name) for name in ("Max", "Min")},
    **{
        f"Reduce{name}": partial(_reduce, name)
        for name in ("L1", "L2", "Max", "Mean", "Min", "Sum")
    },
    "AveragePool": lambda tape, x, **settings: products.pool(tape, "Add", x, **settings),
    "Cast": _cast,
    "Concat": _concat,
    "ConstantOfShape": lambda tape, shape, value: constant(numpy_helper.to_array(value)[0]).expand(
        known(shape)
    ),
    "Conv": products.convolve,
    "CumSum": _running_sum,
    "Div": _divide,
    "Elu": partial(_with_settings, "Elu", {"alpha": 1.0}),
    "Expand": lambda tape, x, shape: x.expand(np.broadcast_shapes(x.shape, known(shape))),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gelu": _gelu,
    "Gemm": products.matmul,
    "HardSigmoid": partial(_with_settings, "HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
    "Identity": lambda tape, x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": partial(_with_settings, "LeakyRelu", {"alpha": 0.01}),
    "LogSoftmax": _log_softmax,
    "MatMul": products.matmul,
    "MaxPool": lambda tape, x, **settings: products.pool(tape, "Max", x, **settings),
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda tape, x, end: constant(x.shape[:end], np.int64),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": lambda tape, x: x.map(np.squeeze),
    "Transpose": lambda tape, x, perm: x.transpose(perm),
    "Where": _where,
}
