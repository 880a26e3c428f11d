"""Matrix products, convolutions, pooling and recurrent layers, in terms of the tape's loops."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wingspan.lowering.tape import Tape, Tree, UnsuitedError, View, constant

_MOST_TURNS = 512
_TAPS_AT_ONCE = 5


def matmul(tape: Tape, a: View, b: View, bias: View | None = None) -> View:
    """NumPy's product of arrays that have two axes or more."""
    given = (a, b, bias) if bias else (a, b)
    if min(a.array.ndim, b.array.ndim) < 2 or any(view.dtype != a.dtype for view in given):
        raise UnsuitedError
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (height, depth), width = a.shape[-2:], b.shape[-1]
    shape = (*batch, height, width)
    if not tape.has_product(a, b):
        out = tape.reduce(
            "Add", [-1], ("Mul", 0, 1), a[..., None, :], b.move(-1, -2)[..., None, :, :]
        )
        return tape.compute("Add", out[..., 0], bias) if bias else out[..., 0]
    # Axes along which `b` repeats become more rows of `a`, so that `b` is read once.
    b = b.map(lambda array: array[(None,) * (len(shape) - array.ndim)])
    own = [axis for axis in range(len(batch)) if b.shape[axis] > 1]
    order = [*own, *(axis for axis in range(len(shape)) if axis not in own)]
    count = prod(batch[axis] for axis in own)

    def as_rows(view: View, columns: int) -> View:
        return tape.reshape(
            view.expand((*shape[:-1], columns)).transpose(order), (count, -1, columns)
        )

    factor = tape.reshape(b, (count, depth, width))
    out = tape.multiply(as_rows(a, depth), factor, bias and as_rows(bias, width))
    return tape.reshape(out, [shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def patches(tape: Tape, x: View, fill: float, settings: dict[str, Any]) -> View:
    """What a kernel covers at each of its places: (batch, channels, *places, *taps)."""
    kernel, count = settings["kernel_shape"], x.array.ndim - 2
    pads, ones = settings.get("pads", [0] * 2 * count), [1] * count
    if set(settings) - {
        "kernel_shape",
        "pads",
        "strides",
        "dilations",
        "group",
        "count_include_pad",
    }:
        raise UnsuitedError
    if any(pads):
        sizes = [size + pads[n] + pads[n + count] for n, size in enumerate(x.shape[2:])]
        padded = tape.store(
            tape.new((*x.shape[:2], *sizes), x.dtype, [x]), 0, constant(fill, x.dtype)
        )
        inside = (
            slice(start, start + size) for start, size in zip(pads, x.shape[2:], strict=False)
        )
        tape.store(padded[(..., *inside)], 0, x)
        x = padded
    dilations = settings.get("dilations", ones)
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    x = x.map(lambda array: sliding_window_view(array, reach, tuple(range(2, 2 + count))))
    return x[(..., *(slice(None, None, n) for n in (*settings.get("strides", ones), *dilations)))]


def convolve(tape: Tape, x: View, weight: View, bias: View | None = None, **settings: Any) -> View:
    count, groups = x.array.ndim - 2, settings.get("group", 1)
    if not weight.is_constant:
        raise UnsuitedError
    covered = patches(tape, x, 0, {"kernel_shape": weight.shape[2:], **settings})
    batch, places, outputs = x.shape[0], covered.shape[2 : 2 + count], weight.shape[0] // groups
    if weight.shape[1] == outputs == 1:
        return _depthwise(tape, covered, weight, bias)
    covered = tape.reshape(covered, (batch, groups, -1, *covered.shape[2:]))
    weight = tape.reshape(weight, (groups, outputs, *weight.shape[1:]))
    # The summed axes go in the order of memory, in which they can often be read with no copy.
    summed = [2, *range(3 + count, 3 + 2 * count)]
    order = sorted(range(len(summed)), key=lambda n: -covered.array.strides[summed[n]])
    covered = covered.transpose([0, 1, *range(3, 3 + count), *(summed[n] for n in order)])
    weight = tape.reshape(weight.transpose([0, 1, *(2 + n for n in order)]), (groups, outputs, -1))
    bias = bias and tape.reshape(bias, (groups, outputs, 1))
    if 2 * outputs > tape.lanes or outputs >= prod(
        places
    ):  # Vectors run along the output channels.
        rows = tape.reshape(covered, (batch, groups, prod(places), -1))
        out = matmul(tape, rows, weight.move(1, 2), bias and bias.move(1, 2)).move(2, 3)
    else:
        tail = range(2 + count, 3 + 2 * count)
        columns = covered.transpose([0, 1, *tail, *range(2, 2 + count)])
        out = matmul(tape, weight, tape.reshape(columns, (batch, groups, -1, prod(places))), bias)
    return tape.reshape(out, (batch, groups * outputs, *places))


def _depthwise(tape: Tape, covered: View, weight: View, bias: View | None) -> View:
    """Each channel's own sum over the taps, a few of them in each pass."""
    shape = (-1, *[1] * (weight.array.ndim - 2))
    by_tap = tape.derived(weight, _channels_last)
    terms = [
        view
        for tap in np.ndindex(weight.shape[2:])
        for view in (covered[(..., *tap)], tape.reshape(by_tap[(0, *tap)], shape))
    ]
    if len(terms) > 2 * _MOST_TURNS:
        raise UnsuitedError
    out = tape.new(terms[0].shape, weight.dtype, terms)
    total = tape.reshape(bias, shape) if bias else constant(0, weight.dtype)
    for start in range(0, len(terms), 2 * _TAPS_AT_ONCE):
        some = terms[start : start + 2 * _TAPS_AT_ONCE]
        tree: Tree = 0
        for index in range(1, len(some), 2):
            tree = ("multiply-add", index, index + 1, tree)
        total = tape.store(out, tree, total, *some)
    return out


def _channels_last(weight: View) -> View:
    return constant(np.moveaxis(weight.array, 0, -1).copy())


def pool(tape: Tape, kind: str, x: View, **settings: Any) -> View:
    count = x.array.ndim - 2
    if kind == "Add" and any(settings.get("pads", ())) and not settings.get("count_include_pad"):
        raise UnsuitedError
    covered = patches(tape, x, 0 if kind == "Add" else -np.inf, settings)
    out = tape.reduce(kind, range(-count, 0), 0, covered)[(..., *[0] * count)]
    if kind == "Add":
        tape.store(out, "Div", out, constant(prod(settings["kernel_shape"]), x.dtype))
    return out


def recur(tape: Tape, kind: str, inputs: Sequence[Any], settings: dict[str, Any]) -> list[View]:
    """ONNX's GRU, LSTM or RNN, in the form that the compiler writes, one turn after another."""
    x, weights, recurrent, biases, lengths, *states = inputs
    (turns, batch, _), (ways, _, size) = x.shape, recurrent.shape
    known = {"hidden_size", "direction", "linear_before_reset"}
    if (
        lengths
        or turns > _MOST_TURNS
        or set(settings) - known
        or settings.get("direction") == b"reverse"
    ):
        raise UnsuitedError
    if (kind == "GRU") != bool(settings.get("linear_before_reset")):
        raise UnsuitedError
    every = tape.new((turns, ways, batch, size), x.dtype)
    finals = [tape.new((ways, batch, size), x.dtype) for _ in states]
    for way in range(ways):
        given, own = tape.reshape(biases[way], (2, -1))[0], tape.reshape(biases[way], (2, -1))[1]
        sums = matmul(tape, x, weights[way].move(0, 1), given)
        factor, held = recurrent[way].move(0, 1)[None], [item[way] for item in states]
        for turn in reversed(range(turns)) if way else range(turns):
            fed_back = tape.multiply(held[0][None], factor, own)[0]
            gates = [
                view[:, start : start + size]
                for start in range(0, fed_back.shape[1], size)
                for view in (sums[turn], fed_back)
            ]
            held = _cell(tape, kind, gates, held, every[turn, way])
        for final, state in zip(finals, held, strict=True):
            tape.store(final[way], 0, state)
    return [every, *finals]


def _cell(tape: Tape, kind: str, gates: list[View], held: list[View], out: View) -> list[View]:
    """One turn. `gates` has each gate's part from the input, and then its part from the state."""
    first, second, third = (("Add", n, n + 1) for n in (0, 2, 4))
    if kind == "RNN":
        return [tape.store(out, ("Tanh", first), *gates)]
    if kind == "GRU":
        return [tape.store(out, ("gru", second, first, 4, 5, 6), *gates, held[0])]
    cell = tape.compute(("lstm cell", first, second, third, 6), *gates[:2], *gates[4:], held[1])
    return [tape.store(out, ("lstm output", first, 2), *gates[2:4], cell), cell]
