"""Runs a graph on a tape of C, with the operators and attributes that learners' graphs use.

`lowering` knows the forms that the streaming compiler writes, and most of these reduce to those.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx

from wingspan.embedded.ordering import scatter, top_k
from wingspan.embedded.tape import SourceTape
from wingspan.embedded.trees import tree_ensemble
from wingspan.embedded.weights import folded
from wingspan.errors import NotPortableError
from wingspan.graph import pruned
from wingspan.lowering.operators import OPERATORS, Operator, known, require
from wingspan.lowering.tape import Tape, UnsuitedError, View, constant
from wingspan.lowering.tracing import Tracer, weights_of


def run(
    tape: SourceTape, model: onnx.ModelProto, inputs: Mapping[str, View], kept: Sequence[View] = ()
) -> dict[str, View]:
    """Record a graph, and give its outputs. The memory of `kept` is not reused."""
    graph = pruned(folded(model).graph)
    if lacking := sorted(set(_operators(graph)) - {*_OPERATORS, "If", "Scan"}):
        raise NotPortableError(f"C has no rule for the operator {', '.join(lacking)}.")
    checked = {name: partial(_checked, name, rule) for name, rule in _OPERATORS.items()}
    try:
        results = Tracer(tape, weights_of(graph), checked).run(graph, dict(inputs), kept)
    except UnsuitedError as error:
        raise NotPortableError("It has a loop that is too long to write out in C.") from error
    return dict(zip((item.name for item in graph.output), results, strict=True))


def _operators(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g)


def _checked(name: str, rule: Operator, *inputs: Any, **settings: Any) -> View | list[View]:
    try:
        return rule(*inputs, **settings)
    except (UnsuitedError, LookupError, TypeError, ValueError) as error:  # Such as an attribute.
        raise NotPortableError(f"C has no rule for this form of the operator {name}.") from error


def _reduce(name: str, tape: Tape, x: View, axes: View | None = None, keepdims: int = 1) -> View:
    over = tuple(known(axes)) if axes else tuple(range(x.array.ndim))
    if name == "SumSquare":
        result = tape.reduce("Add", over, ("Mul", 0, 0), x)
    elif name == "LogSumExp":
        peak = tape.reduce("Max", over, 0, x)
        total = tape.reduce("Add", over, ("Exp", ("Sub", 0, 1)), x, peak)
        result = tape.store(total, ("Add", ("Log", 0), 1), total, peak)
    else:
        result = _plain(f"Reduce{name}", tape, x, axes)
    return result if keepdims else result.map(lambda array: array.squeeze(over))


def _position(name: str, tape: Tape, x: View, axis: int = 0, keepdims: int = 1) -> View:
    result = _plain(name, tape, x, axis=axis)
    return result if keepdims else result.along(axis, 0)


def _slice(
    tape: Tape, x: View, starts: View, stops: View, axes: View | None = None, *steps: View
) -> View:
    count = starts.array.size
    axes, steps = axes or constant(range(count)), steps or (constant([1] * count),)
    return _plain("Slice", tape, x, starts, stops, axes, *steps)


def _split(
    tape: Tape, x: View, sizes: View | None = None, axis: int = 0, num_outputs: int = 1
) -> View | list[View]:
    even = np.diff(
        np.arange(0, x.shape[axis], -(-x.shape[axis] // num_outputs)), append=x.shape[axis]
    )
    return OPERATORS["Split"](tape, x, sizes or constant(even), axis=axis)


def _concat(tape: Tape, *parts: View, axis: int) -> View:
    if all(part.is_constant for part in parts):  # Such as sizes, which a reshape must know.
        return constant(np.concatenate([part.array for part in parts], axis))
    return parts[0] if len(parts) == 1 else _plain("Concat", tape, *parts, axis=axis)


def _pad(
    tape: Tape, x: View, pads: View, fill: View | None = None, axes: View | None = None
) -> View:
    widths = np.zeros((x.array.ndim, 2), int)
    widths[known(axes) if axes else slice(None)] = np.reshape(known(pads), (2, -1)).T
    require(widths.min() >= 0)
    out = tape.new((x.shape + widths.sum(axis=1)).tolist(), x.dtype, [x])
    tape.store(out, 0, fill or constant(0, x.dtype))
    tape.store(out[tuple(map(slice, widths[:, 0], widths[:, 0] + x.shape))], 0, x)
    return out


def _product(tape: Tape, a: View, b: View, bias: View | None = None, transB: int = 0) -> View:
    if b.array.ndim == 1:
        return _product(tape, a, b[:, None], bias)[..., 0]
    return _plain("MatMul", tape, a, b.move(0, 1) if transB else b, bias)


def _cast(tape: Tape, x: View, to: int) -> View:
    is_same = onnx.helper.tensor_dtype_to_np_dtype(to) == x.dtype
    return x if is_same else _plain("Cast", tape, x, to=to)


def _remainder(tape: Tape, a: View, b: View) -> View:
    require(a.dtype.kind == "i" and np.min(known(b)) > 0)
    return tape.compute("Mod", a, b)


def _exponential(name: str, tape: Tape, x: View, **settings: float) -> View:
    return tape.compute(name, x, *(constant(settings[key], x.dtype) for key in sorted(settings)))


def _plain(name: str, *inputs: Any, **settings: Any) -> View:
    result = OPERATORS[name](*inputs, **settings)
    assert isinstance(result, View)
    return result


_REDUCTIONS = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare")
_OPERATORS: dict[str, Operator] = {
    **OPERATORS,
    **{f"Reduce{name}": partial(_reduce, name) for name in _REDUCTIONS},
    **{name: partial(_position, name) for name in ("ArgMax", "ArgMin")},
    "Cast": _cast,
    "Celu": partial(_exponential, "Celu", alpha=1.0),
    "Concat": _concat,
    "Flatten": lambda tape, x, axis=1: tape.reshape(x, (prod(x.shape[:axis]), -1)),
    "Gemm": _product,
    "IsNaN": lambda tape, x: tape.compute("IsNaN", x, dtype=bool),
    "MatMul": _product,
    "Mod": _remainder,
    "Pad": _pad,
    "Reshape": lambda tape, x, shape, allowzero=0: _plain("Reshape", tape, x, shape),
    "ScatterElements": scatter,
    "Selu": partial(_exponential, "Selu", alpha=1.6732632423543772, gamma=1.0507009873554805),
    "Shape": lambda tape, x, start=0, end=None: constant(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda tape, x, axes=None: x.map(lambda a: a.squeeze(axes and tuple(known(axes)))),
    "TopK": top_k,
    "Transpose": lambda tape, x, perm=None: x.transpose(perm),
    "TreeEnsemble": tree_ensemble,
    "Unsqueeze": lambda tape, x, axes: x.map(lambda array: np.expand_dims(array, known(axes))),
}
