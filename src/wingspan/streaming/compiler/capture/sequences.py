"""Lowerings of products, attention and recurrent layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture.movement import repeat_each
from wingspan.streaming.compiler.capture.registry import Call, NoRuleError, fixed, lowers
from wingspan.streaming.compiler.network import Array, Node, constant
from wingspan.streaming.compiler.rules.arithmetic import apply, cast, is_map, matmul, reduce
from wingspan.streaming.compiler.rules.attention import attention
from wingspan.streaming.compiler.rules.layout import (
    Expand,
    concat,
    cut,
    expand,
    move,
    pad,
    reshape,
    swap,
    transpose,
    with_rank,
)
from wingspan.streaming.compiler.rules.recurrent import Recurrent
from wingspan.streaming.compiler.rules.scan import Running

# ONNX's operator, where each of its gates is in PyTorch's order, and its settings.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


@lowers("bmm.default dot matmul mm.default mv")
def _matmul(call: Call, left: Node, right: Node) -> Node:
    return matmul(left, right)


@lowers("outer")
def _outer(call: Call, left: Node, right: Node) -> Node:
    return apply("Mul", reshape(cast(left, call.dtype), (*left.shape, 1)), cast(right, call.dtype))


@lowers("_cdist_forward cdist")
def _distances(call: Call, rows: Node, others: Node, power: float, *_: Any) -> Node:
    """Euclidean distances by a matrix product, as PyTorch finds them for a codebook."""
    if power != 2 or others.shape[-2] <= 25:
        raise NoRuleError
    if prod(others.shape[:-2]) == 1:
        others = reshape(others, others.shape[-2:])
    ours, theirs = (reduce("ReduceSum", apply("Mul", x, x), [-1]) for x in (rows, others))
    across = apply("Mul", matmul(rows, swap(others, -1, -2)), -2)
    squares = apply("Add", apply("Add", across, swap(theirs, -1, -2)), ours)
    return apply("Sqrt", apply("Max", squares, 0))


@lowers("linear")
def _linear(call: Call, x: Node, weight: Node, bias: Node | None) -> Node:
    product = matmul(x, swap(weight, 0, -1))
    return apply("Add", product, bias) if bias else product


@lowers("addmm.default baddbmm.default")
def _add_product(call: Call, bias: Node, a: Node, b: Node, beta: float, alpha: float) -> Node:
    product = matmul(a, b) if alpha == 1 else apply("Mul", matmul(a, b), alpha)
    if beta == 0:
        return product
    return apply("Add", product, bias if beta == 1 else apply("Mul", bias, beta))


@lowers("einsum")
def _einsum(call: Call, equation: str, operands: list[Node], _: Any) -> Node:
    terms, wanted = _subscripts(equation, operands)
    x, letters = operands[0], terms[0]
    for index in range(1, len(operands)):
        later = wanted + "".join(terms[index + 1 :])
        x, letters = _contract(x, letters, operands[index], terms[index], later)
    return _arrange(x, letters, wanted)


def _subscripts(equation: str, operands: list[Node]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits in place of any ellipsis."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    pairs = list(zip(given.split(","), operands, strict=True))
    counts = [x.rank - len(term.replace("...", "")) for term, x in pairs]
    digits = "".join(map(str, range(max(counts))))
    terms = [
        term.replace("...", digits[len(digits) - count :])
        for (term, _), count in zip(pairs, counts, strict=True)
    ]
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    if any(len(set(term)) < len(term) for term in terms):
        raise NoRuleError  # A diagonal.
    return terms, wanted.replace("...", digits)


def _arrange(x: Node, letters: str, wanted: str) -> Node:
    """Sum over the letters that are not wanted, and put the rest in order."""
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        sizes = [size for axis, size in enumerate(x.shape) if axis not in summed]
        x = reshape(reduce("ReduceSum", x, summed), sizes)
    kept = [letter for letter in letters if letter in wanted]
    return transpose(x, [kept.index(letter) for letter in wanted])


def _contract(a: Node, left: str, b: Node, right: str, later: str) -> tuple[Node, str]:
    """One product of an einsum as a matrix product, with the letters of its result."""
    if a.array is not None:  # With the weight on the right, it can become a linear layer.
        a, left, b, right = b, right, a, left
    batch = "".join(c for c in left if c in right and c in later)
    inner = "".join(c for c in left if c in right and c not in later)
    rows = "".join(c for c in left if c not in right and c in later)
    columns = "".join(c for c in right if c not in left and c in later)
    a, b = _arrange(a, left, batch + rows + inner), _arrange(b, right, batch + inner + columns)
    n = len(batch)
    row_sizes, column_sizes = a.shape[n : n + len(rows)], b.shape[n + len(inner) :]
    depth = prod(a.shape[n + len(rows) :])
    if depth != prod(b.shape[n : n + len(inner)]):
        raise NoRuleError  # A summed axis is broadcast.
    product = matmul(
        reshape(a, (*a.shape[:n], prod(row_sizes), depth)),
        reshape(b, (*b.shape[:n], depth, prod(column_sizes))),
    )
    return reshape(product, product.shape[:n] + row_sizes + column_sizes), batch + rows + columns


@lowers("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Node:
    if dropout:
        raise NoRuleError
    if grouped:
        key, value = (
            repeat_each(x, query.shape[-3] // x.shape[-3], x.rank - 3) for x in (key, value)
        )
    if causal:
        mask = constant(np.tri(query.shape[-2], key.shape[-2], dtype=bool))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if mask and (both := _pattern_and_padding(mask)):
        mask, present = both[0], swap(with_rank(both[1], key.rank), -1, -2)
        query, key, value = _hide_keys(query, key, value, present, scale)
    if mask and mask.dtype == bool:
        zero, blocked = constant(0, query.dtype), constant(-np.inf, query.dtype)
        if mask.array is None:
            mask = apply("Where", mask, zero, blocked)
        else:
            mask = constant(np.where(mask.array, 0, -np.inf), query.dtype)
    if not mask or (mask.array is not None and not np.isneginf(mask.array).all(-1).any()):
        return attention(query, key, value, mask, scale)
    # PyTorch gives zeros for a query with every key masked, where a softmax would give NaN.
    blind = apply("Equal", reduce("ReduceMax", mask, [-1]), -np.inf, dtype=bool)
    return apply("Where", blind, 0, attention(query, key, value, mask, scale))


def _pattern_and_padding(mask: Node) -> tuple[Node, Node] | None:
    """Split a mask into a constant one and one that the input gives for each key."""
    mask = mask.inputs[0] if isinstance(mask.op, Expand) else mask
    if is_map(mask, "And"):
        for pattern, present in (mask.inputs, mask.inputs[::-1]):
            if pattern.array is not None and present.array is None and present.shape[-2:-1] == (1,):
                return pattern, present
    return None


def _hide_keys(query: Node, key: Node, value: Node, present: Node, scale: float) -> list[Node]:
    """Mask keys by one more feature, which is cached with them, and zero their values."""
    penalty = apply("Where", present, 0, constant(-1e9 / scale, key.dtype))
    key = concat([key, expand(penalty, (*key.shape[:-1], 1))], -1)
    return [pad(query, -1, 0, 1, 1.0), key, apply("Where", present, value, 0)]


_RUNNING: dict[str, Callable[[Node, Node], Node]] = {
    "cummax": partial(apply, "Max"),
    "cummin": partial(apply, "Min"),
    "cumprod": partial(apply, "Mul"),
    "logcumsumexp": lambda a, b: apply(
        "Add", apply("Max", a, b), apply("Softplus", apply("Neg", apply("Abs", apply("Sub", a, b))))
    ),
}


@lowers("cummax cummin cumprod logcumsumexp")
def _running(call: Call, x: Node, axis: int, *_: Any) -> list[Node]:
    if not x.rank or call.dtype.kind != "f":
        raise NoRuleError
    rows = move(cast(x, call.dtype), axis, 0)
    return [move(Node(Running(_RUNNING[call.name]), (rows,), rows.shape, rows.dtype), 0, axis)]


@lowers("gru_cell")
def _gru_cell(call: Call, x: Node, hidden: Node, *weights: Any) -> Node:
    reset_x, update_x, new_x = _gates(3, _linear(call, x, weights[0], weights[2]))
    reset_h, update_h, new_h = _gates(3, _linear(call, hidden, weights[1], weights[3]))
    reset = apply("Sigmoid", apply("Add", reset_x, reset_h))
    update = apply("Sigmoid", apply("Add", update_x, update_h))
    new = apply("Tanh", apply("Add", new_x, apply("Mul", reset, new_h)))
    return apply("Add", new, apply("Mul", update, apply("Sub", hidden, new)))


@lowers("lstm_cell")
def _lstm_cell(call: Call, x: Node, state: list[Node], *weights: Any) -> list[Node]:
    from_x = _linear(call, x, weights[0], weights[2])
    gates = _gates(4, apply("Add", from_x, _linear(call, state[0], weights[1], weights[3])))
    take, keep, _, show = (apply("Sigmoid", gate) for gate in gates)
    cell = apply("Add", apply("Mul", keep, state[1]), apply("Mul", take, apply("Tanh", gates[2])))
    return [apply("Mul", show, apply("Tanh", cell)), cell]


@lowers("rnn_relu_cell rnn_tanh_cell")
def _plain_cell(call: Call, x: Node, hidden: Node, *weights: Any) -> Node:
    total = apply("Add", _linear(call, x, *weights[::2]), _linear(call, hidden, *weights[1::2]))
    return apply("Relu" if "relu" in call.name else "Tanh", total)


def _gates(count: int, x: Node) -> list[Node]:
    size = x.shape[-1] // count
    return [cut(x, -1, index * size, (index + 1) * size) for index in range(count)]


@lowers("gru.input lstm.input rnn_relu.input rnn_tanh.input")
def _recurrent(
    call: Call, x: Node, initial: Node | list[Node], parameters: list[Node], *settings: Any
) -> list[Node]:
    biased, layers, dropout, training, both_ways, batch_first = settings
    kind, gates, attributes = _CELLS[call.name]
    states = initial if isinstance(initial, list) else [initial]
    ways, hidden = 1 + both_ways, states[0].shape[-1]
    if training and dropout:
        raise NoRuleError
    x = swap(x, 0, 1) if batch_first else x
    if len(parameters) != layers * ways * (4 if biased else 2):
        x, *ends = _projected_lstm(call, x, states, parameters, ways)
        return [swap(x, 0, 1) if batch_first else x, *ends]
    if both_ways:
        doubled = {key: 2 * value for key, value in attributes.items() if key == "activations"}
        attributes = {**attributes, **doubled, "direction": "bidirectional"}
    # ONNX Runtime has these layers in single precision only.
    x, *states = (cast(item, np.float32) for item in (x, *states))
    parameters = [cast(item, np.float32) for item in parameters]
    arrays = [fixed(p).reshape(len(gates), hidden, -1)[gates] for p in parameters]
    count = len(arrays) // layers
    finals: list[list[Node]] = [[] for _ in states]
    for layer in range(layers):
        op = Recurrent(kind, _onnx_weights(arrays[layer * count :][:count], ways), attributes)
        inputs = (x, *(cut(state, 0, layer * ways, (layer + 1) * ways) for state in states))
        x = Node(op, inputs, (*x.shape[:2], ways * hidden), x.dtype)
        for ends, source in zip(finals, [x, replace(x, op=replace(op, cells=True))], strict=False):
            ends.append(cut(cut(source, 0, -1, None), 2, 0, hidden))
            if both_ways:
                ends.append(cut(cut(source, 0, 0, 1), 2, hidden, None))
    return [swap(x, 0, 1) if batch_first else x, *(concat(ends, 0) for ends in finals)]


def _projected_lstm(
    call: Call, x: Node, states: list[Node], parameters: list[Node], ways: int
) -> list[Node]:
    """ONNX's LSTM has no projection, so this kind is written out step by step."""
    count, steps = len(parameters) // states[0].shape[0], range(x.shape[0])
    finals, outputs = [], []
    for index in range(states[0].shape[0]):  # Each direction of each layer.
        *weights, projection = parameters[index * count :][:count]
        state, hiddens = [cut(item, 0, index, index + 1) for item in states], {}
        for step in reversed(steps) if index % ways else steps:
            hidden, cell = _lstm_cell(call, cut(x, 0, step, step + 1), state, *weights, None, None)
            hiddens[step] = _linear(call, hidden, projection, None)
            state = [hiddens[step], cell]
        finals.append(state)
        outputs.append(concat([hiddens[step] for step in steps], 0))
        if len(outputs) == ways:
            x, outputs = concat(outputs, 2), []
    return [x, *(concat(ends, 0) for ends in zip(*finals, strict=True))]


def _onnx_weights(arrays: list[Array], ways: int) -> tuple[Array, Array, Array]:
    """W, R and B from one layer's weights and biases, each of shape (gates, hidden, -1)."""
    count = len(arrays) // ways
    rows = prod(arrays[0].shape[:2])
    w, r, *biases = (np.stack(arrays[i::count]).reshape(ways, rows, -1) for i in range(count))
    bias = np.concatenate(biases, 1)[..., 0] if biases else np.zeros((ways, 2 * rows), w.dtype)
    return w, r, bias
