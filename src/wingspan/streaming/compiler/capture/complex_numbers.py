"""Complex tensors as pairs of real ones, since ONNX has no complex numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import pi
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from wingspan.streaming.compiler.capture.nesting import leaves, mapped
from wingspan.streaming.compiler.capture.registry import Call, NoRuleError, lowers
from wingspan.streaming.compiler.network import Node, Shape, constant
from wingspan.streaming.compiler.rules.arithmetic import apply, cast
from wingspan.streaming.compiler.rules.layout import concat, expand, reshape, select


@dataclass(frozen=True)
class Complex:
    real: Node
    imag: Node

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def each(self, function: Callable[[Node], Node]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_RULES: dict[str, Callable[..., Any]] = {}
# These treat the two parts alike and apart, so their real lowering serves for each.
_LINEAR = [
    "_unsafe_view",
    "alias",
    "broadcast_to",
    "clone",
    "constant_pad_nd",
    "contiguous",
    "cumsum",
    "detach",
    "expand",
    "expand_as",
    "flatten",
    "flip",
    "index",
    "index_select",
    "lift_fresh_copy",
    "mean",
    "neg",
    "pad",
    "permute",
    "repeat",
    "reshape",
    "resolve_conj",
    "resolve_neg",
    "roll",
    "select",
    "slice",
    "split",
    "split_with_sizes",
    "squeeze",
    "sum",
    "t",
    "transpose",
    "unbind",
    "unflatten",
    "unfold",
    "unsqueeze",
    "view",
]
# So do these, whose tensors may also be real.
_JOINING = ["add", "cat", "concat", "copy", "select_scatter", "slice_scatter", "stack", "sub"]


def lowers_complex(names: str) -> Callable[[_Rule], _Rule]:
    """Register the lowering of operations that take or give complex numbers."""

    def register(lowering: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def complex_lowering(name: str, real: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """The lowering of a call on complex numbers, given the one for real numbers."""
    if real and name in (*_LINEAR, *_JOINING):
        return partial(_part_by_part, real)
    if real and name in ("bmm", "einsum", "matmul", "mm"):
        return partial(_bilinear, real)
    return _RULES.get(name)


def as_complex(value: Any, dtype: Any = np.float32) -> Complex:
    if isinstance(value, Complex):
        return value
    if isinstance(value, Node):
        return Complex(value, constant(np.broadcast_to(np.zeros((), value.dtype), value.shape)))
    return Complex(constant(value.real, dtype), constant(value.imag, dtype))


def _part_by_part(lowering: Callable[..., Any], call: Call, *arguments: Any) -> Any:
    if call.dtype.kind != "c" or ("pad" in call.name and arguments[-1]):
        raise NoRuleError
    call = replace(call, dtype=np.finfo(call.dtype).dtype)
    if call.name in ("add", "sub"):
        if isinstance(arguments[2], complex):
            raise NoRuleError
        arguments = (*(as_complex(term, call.dtype) for term in arguments[:2]), *arguments[2:])
    elif call.name in _JOINING:
        arguments = mapped(Node, as_complex, arguments)
    real, imag = (
        lowering(call, *mapped(Complex, attrgetter(part), arguments)) for part in ("real", "imag")
    )
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _bilinear(lowering: Callable[..., Any], call: Call, *arguments: Any) -> Complex:
    """A product of two complex tensors, from the four products of their parts."""
    factors = [leaf for leaf in leaves(arguments) if isinstance(leaf, Complex | Node)]
    if len(factors) != 2 or not all(isinstance(factor, Complex) for factor in factors):
        raise NoRuleError

    def of(*parts: str) -> Any:
        names = iter(parts)
        return lowering(call, *mapped(Complex, lambda z: getattr(z, next(names)), arguments))

    real = apply("Sub", of("real", "real"), of("imag", "imag"))
    return Complex(real, apply("Add", of("real", "imag"), of("imag", "real")))


@lowers_complex("_to_copy to type_as")
def _convert(call: Call, x: Node | Complex, *_: Any) -> Node | Complex:
    return as_complex(x) if call.dtype.kind == "c" else as_complex(x).real


@lowers_complex("complex")
def _from_parts(call: Call, real: Node, imag: Node) -> Complex:
    return Complex(real, imag).each(lambda part: expand(part, call.shape))


@lowers_complex("view_as_complex")
def _from_last_axis(call: Call, x: Node) -> Complex:
    return Complex(select(x, -1, 0), select(x, -1, 1))


@lowers_complex("view_as_real")
def side_by_side(call: Call, z: Complex) -> Node:
    return concat([reshape(part, (*z.shape, 1)) for part in (z.real, z.imag)], -1)


@lowers_complex("real imag")
def _one_part(call: Call, z: Complex) -> Node:
    return z.real if call.name == "real" else z.imag


@lowers_complex("_conj _conj_physical conj conj_physical")
def _conjugate(call: Call, z: Complex) -> Complex:
    return Complex(z.real, apply("Neg", z.imag))


@lowers_complex("polar")
def _polar(call: Call, size: Node, angle: Node) -> Complex:
    return Complex(apply("Cos", angle), apply("Sin", angle)).each(partial(apply, "Mul", size))


@lowers_complex("exp")
def _exp(call: Call, z: Complex) -> Complex:
    return _polar(call, apply("Exp", z.real), z.imag)


def _power(z: Complex) -> Node:
    return apply("Add", apply("Mul", z.real, z.real), apply("Mul", z.imag, z.imag))


@lowers_complex("abs")
def _magnitude(call: Call, z: Complex) -> Node:
    return apply("Sqrt", _power(z))


@lowers_complex("sgn")
def _direction(call: Call, z: Complex) -> Complex:
    size = apply("Max", _magnitude(call, z), float(np.finfo(z.real.dtype).tiny))
    return z.each(lambda part: apply("Div", part, size))


@lowers_complex("angle")
def _angle(call: Call, z: Complex) -> Node:
    return _atan2(call, z.imag, z.real)


@lowers("atan2")
def _atan2(call: Call, y: Node, x: Node) -> Node:
    y, x = cast(y, call.dtype), cast(x, call.dtype)

    def is_below(term: Node) -> Node:
        return apply("Less", term, 0, dtype=bool)

    # At the origin any ratio but NaN will do.
    at_origin = apply("Equal", apply("Max", apply("Abs", x), apply("Abs", y)), 0, dtype=bool)
    side = apply("Abs", x)
    acute = apply("Atan", apply("Div", y, apply("Where", at_origin, 1, side)))
    half_turn = apply("Where", is_below(y), -pi, constant(pi, call.dtype))
    return apply("Where", is_below(x), apply("Sub", half_turn, acute), acute)


@lowers_complex("mul")
def _product(call: Call, left: Any, right: Any) -> Complex:
    dtype = np.finfo(call.dtype).dtype
    if not isinstance(left, Complex | complex):
        left, right = right, left
    a = as_complex(left, dtype).each(lambda part: cast(part, dtype))
    b = as_complex(right, dtype).each(lambda part: cast(part, dtype))
    if not isinstance(right, Complex | complex):
        return a.each(lambda part: apply("Mul", part, b.real))
    return Complex(
        apply("Sub", apply("Mul", a.real, b.real), apply("Mul", a.imag, b.imag)),
        apply("Add", apply("Mul", a.real, b.imag), apply("Mul", a.imag, b.real)),
    )


@lowers_complex("div true_divide")
def _quotient(call: Call, left: Any, right: Any, *rounding: Any) -> Complex:
    dtype = np.finfo(call.dtype).dtype
    divisor = as_complex(right, dtype).each(lambda part: cast(part, dtype))
    scale = divisor.real
    if isinstance(right, Complex | complex):
        left, scale = _product(call, left, _conjugate(call, divisor)), _power(divisor)
    return as_complex(left, dtype).each(lambda part: apply("Div", cast(part, dtype), scale))
