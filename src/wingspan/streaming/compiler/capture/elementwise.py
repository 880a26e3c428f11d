"""Lowerings of elementwise operations. Any other that PyTorch tags pointwise streams as well."""

from collections.abc import Callable
from functools import partial, reduce
from math import log, prod
from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture.registry import LOWERINGS, Call, NoRuleError, lowers
from wingspan.streaming.compiler.network import Node, constant
from wingspan.streaming.compiler.rules.arithmetic import Term, apply, cast, is_map
from wingspan.streaming.compiler.rules.layout import expand, reshape

_SAME = {
    "abs": "Abs",
    "ceil": "Ceil",
    "atan": "Atan",
    "cos": "Cos",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "hardswish": "HardSwish",
    "log": "Log",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "maximum max.other": "Max",
    "minimum min.other": "Min",
    "mish": "Mish",
    "mul multiply": "Mul",
    "div.Tensor div.Scalar true_divide": "Div",
    "neg": "Neg",
    "reciprocal": "Reciprocal",
    "relu": "Relu",
    "round.default": "Round",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}

_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}

_FORMULAS: dict[str, Callable[..., Node]] = {
    "celu": lambda x, alpha: apply("Celu", x, alpha=float(alpha)),
    "expm1": lambda x: apply(
        "Mul", apply("Tanh", apply("Mul", x, 0.5)), apply("Add", apply("Exp", x), 1)
    ),
    "gelu": lambda x, approximate: apply("Gelu", x, approximate=approximate),
    "hardsigmoid": lambda x: apply("HardSigmoid", x, alpha=1 / 6),
    "hardtanh": lambda x, low, high: apply("Clip", x, low, high),
    "leaky_relu": lambda x, slope: apply("LeakyRelu", x, alpha=float(slope)),
    "log1p": lambda x: apply("Log", apply("Add", x, 1)),
    "log_sigmoid": lambda x: apply("Neg", apply("Softplus", apply("Neg", x))),
    "relu6": lambda x: apply("Clip", x, 0, 6),
    "rsqrt": lambda x: apply("Reciprocal", apply("Sqrt", x)),
    "silu": lambda x: apply("Mul", x, apply("Sigmoid", x)),
    "square": lambda x: apply("Mul", x, x),
}


def typed(term: Term, dtype: Any) -> Node:
    return cast(term, dtype) if isinstance(term, Node) else constant(term, dtype)


def _same(kind: str, call: Call, *terms: Term) -> Node:
    if call.dtype == bool and kind not in ("And", "Not", "Or"):
        raise NoRuleError  # ONNX has no arithmetic on booleans.
    return apply(kind, *(typed(term, call.dtype) for term in terms))


def _compare(kind: str, call: Call, *terms: Term) -> Node:
    types = [term.dtype if isinstance(term, Node) else term for term in terms]
    common = np.result_type(*types)
    return apply(
        kind,
        *(typed(term, np.int32 if common.kind == "b" else common) for term in terms),
        dtype=bool,
    )


def _formula(formula: Callable[..., Node], call: Call, x: Node, *settings: Any) -> Node:
    return formula(cast(x, call.dtype), *settings)


for _names, _kind in _SAME.items():
    lowers(_names)(partial(_same, _kind))
for _names, _kind in _COMPARISONS.items():
    lowers(_names)(partial(_compare, _kind))
LOWERINGS.update({name: partial(_formula, formula) for name, formula in _FORMULAS.items()})


@lowers("pow")
def _power(call: Call, base: Term, exponent: Term) -> Node:
    """ONNX's Pow is slow, so the common exponents are written out."""
    if not isinstance(base, Node) or isinstance(exponent, Node) or call.dtype.kind != "f":
        return _same("Pow", call, base, exponent)
    base = cast(base, call.dtype)
    if exponent == 2 and is_map(base, "Sqrt") and _is_sum_of_squares(base.inputs[0]):
        return base.inputs[0]
    if exponent in (1, 2, 3):
        return reduce(partial(apply, "Mul"), [base] * int(exponent))
    return apply("Sqrt", base) if exponent == 0.5 else _same("Pow", call, base, exponent)


def _is_sum_of_squares(x: Node) -> bool:
    return is_map(x, "Add") and all(is_map(n, "Mul") and len(set(n.inputs)) == 1 for n in x.inputs)


@lowers("log10 log2")
def _logarithm(call: Call, x: Node) -> Node:
    return apply("Mul", _same("Log", call, x), 1 / log(int(call.name.removeprefix("log"))))


@lowers("ne")
def _unequal(call: Call, left: Term, right: Term) -> Node:
    return apply("Not", _compare("Equal", call, left, right))


@lowers("bitwise_not bitwise_and bitwise_or __and__ __or__")
def _logic(call: Call, *terms: Term) -> Node:
    if call.dtype != bool:
        raise NoRuleError
    return _same(call.name.removeprefix("bitwise").strip("_").title(), call, *terms)


@lowers("add sub rsub")
def _sum(call: Call, left: Term, right: Term, alpha: float) -> Node:
    if call.name == "rsub":
        left, right = right, left
    if alpha != 1:
        right = _same("Mul", call, right, alpha)
    return _same("Add" if call.name == "add" else "Sub", call, left, right)


@lowers("clamp clip clamp_min")
def _clamp(call: Call, x: Node, low: Term | None, high: Term | None = None) -> Node:
    if low is not None:
        x = _same("Max", call, x, low)
    return x if high is None else _same("Min", call, x, high)


@lowers("clamp_max")
def _clamp_max(call: Call, x: Node, high: Term) -> Node:
    return _same("Min", call, x, high)


@lowers("elu")
def _elu(call: Call, x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    if scale != 1 or input_scale != 1:
        raise NoRuleError
    return apply("Elu", x, alpha=float(alpha))


@lowers("softplus")
def _softplus(call: Call, x: Node, beta: float, threshold: float) -> Node:
    scaled = apply("Mul", x, beta)
    curve = apply("Div", apply("Softplus", scaled), beta)
    return apply("Where", apply("Greater", scaled, threshold, dtype=bool), x, curve)


@lowers("rrelu")
def _rrelu(call: Call, x: Node, lower: float, upper: float, training: bool, _: Any) -> Node:
    if training:
        raise NoRuleError
    return apply("LeakyRelu", x, alpha=(lower + upper) / 2)


@lowers("prelu")
def _prelu(call: Call, x: Node, slope: Node) -> Node:
    slope = reshape(slope, (slope.shape or (1,)) + (1,) * (x.rank - 2))
    return apply("Add", apply("Relu", x), apply("Mul", apply("Min", x, 0), slope))


@lowers("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def _where(call: Call, condition: Node, yes: Term, no: Term) -> Node:
    dtype = np.int32 if call.dtype == bool else call.dtype  # ONNX Runtime cannot select booleans.
    return apply("Where", condition, typed(yes, dtype), typed(no, dtype))


@lowers("masked_fill")
def _masked_fill(call: Call, x: Node, mask: Node, value: Term) -> Node:
    return _where(call, mask, value, x)


@lowers("index_put")
def _fill_by_mask(call: Call, x: Node, keys: list[Node | None], value: Node, add: bool) -> Node:
    """`x[mask] = number`."""
    *skipped, mask = keys
    if add or any(skipped) or not mask or mask.dtype != bool or prod(value.shape) != 1:
        raise NoRuleError
    mask = reshape(mask, mask.shape + (1,) * (x.rank - len(skipped) - mask.rank))
    return _where(call, mask, reshape(value, ()), x)


@lowers("_to_copy alias clone contiguous detach lift_fresh_copy positive to type_as")
def _identity(call: Call, x: Node, *_: Any) -> Node:
    return x


@lowers("copy fill")
def _overwrite(call: Call, x: Node, source: Term, *_: Any) -> Node:
    return expand(typed(source, call.dtype), call.shape)
