"""The elementwise functions of the tape, as C expressions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wingspan.embedded.source import CodeText
from wingspan.embedded.spelling import type_of
from wingspan.lowering.tape import ELEMENTS, Tree


class Expression(NamedTuple):
    text: str
    dtype: np.dtype[Any]
    operations: int = 0


_ARITHMETIC = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}
_TESTS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_TESTS |= {"And": "&&", "Or": "||"}
# A formula takes `a`, `b` and so on. A `$` stands for the suffix `f` in single precision.
_SIGMOID, _SOFTPLUS = "1 / (1 + exp$(-{}))", "(a < 0 ? 0 : a) + log1p$(exp$(-fabs$(a)))"
_FORMULAS = {
    **{name: f"{name.lower()}$(a)" for name in ("Atan", "Ceil", "Cos", "Erf", "Exp", "Floor")},
    **{name: f"{name.lower()}$(a)" for name in ("Log", "Sin", "Sqrt", "Tanh")},
    "Abs": "a < 0 ? -a : a",
    "Celu": "a < 0 ? b * expm1$(a / b) : a",
    "Clip": "a < b ? b : a > c ? c : a",
    "Elu": "a < 0 ? b * expm1$(a) : a",
    "Gelu": "a * (1 + erf$(a * 0.70710678118654752$)) / 2",
    "HardSigmoid": "a * b + c < 0 ? 0 : a * b + c > 1 ? 1 : a * b + c",
    "HardSwish": "a < -3 ? 0 : a > 3 ? a : a * (a + 3) / 6",
    "IsNaN": "isnan(a) != 0",
    "LeakyRelu": "a < 0 ? a * b : a",
    "Max": "a < b ? b : a",
    "Min": "b < a ? b : a",
    "Mish": f"a * tanh$({_SOFTPLUS})",
    "Mod": "(a % b + b) % b",
    "Neg": "-a",
    "Not": "!a",
    "Pow": "pow$(a, b)",
    "Reciprocal": "1 / a",
    "Relu": "a < 0 ? 0 : a",
    "Round": "rint$(a)",
    "Selu": "c * (a < 0 ? b * expm1$(a) : a)",
    "Sigmoid": _SIGMOID.format("a"),
    "Sign": "a > 0 ? 1 : a < 0 ? -1 : a",
    "Softplus": _SOFTPLUS,
    "Where": "a ? b : c",
    "gelu by tanh": "a / (1 + exp$(-1.5957691216057308$ * a * (1 + 0.044715$ * a * a)))",
    "gru": f"e + (tanh$(c + d * {_SIGMOID.format('a')}) - e) / (1 + exp$(b))",
    "lstm cell": f"d * {_SIGMOID.format('b')} + tanh$(c) * {_SIGMOID.format('a')}",
    "lstm output": f"tanh$(b) * {_SIGMOID.format('a')}",
    "multiply-add": "a * b + c",
    # C leaves it undefined to convert a float that lies beyond an integer's range.
    "to i32": "fabs$(a) < 2147483648.0$ ? (int32_t)a : a > 0 ? INT32_MAX : INT32_MIN",
    "to i64": "fabs$(a) < 9223372036854775808.0$ ? (int64_t)a : a > 0 ? INT64_MAX : INT64_MIN",
}
_DTYPES = {f"to {element}": np.dtype(name) for name, element in ELEMENTS.items()}


def expression(source: CodeText, tree: Tree, inputs: Sequence[Expression]) -> Expression:
    """Write a formula of the inputs. The source gains any function that it calls."""
    if isinstance(tree, int):
        return inputs[tree]
    name, arguments = tree[0], [expression(source, item, inputs) for item in tree[1:]]
    texts, given = [each.text for each in arguments], arguments[-1].dtype
    dtype = np.dtype(bool) if name in (*_TESTS, "IsNaN") else _DTYPES.get(name, given)
    operations = 1 + sum(each.operations for each in arguments)
    if symbol := (_ARITHMETIC | _TESTS).get(name):
        return Expression(f"({texts[0]} {symbol} {texts[1]})", dtype, operations)
    if name in _DTYPES and (given.kind, dtype.kind) != ("f", "i"):
        text = f"({texts[0]} != 0)" if dtype.kind == "b" else f"({type_of(dtype)}){texts[0]}"
        return Expression(text, dtype, operations)
    function = re.sub(r"\W", "_", f"{name.lower()} {type_of(given).removesuffix('_t')}")
    parameters = (f"{type_of(x.dtype)} {p}" for x, p in zip(arguments, "abcde", strict=False))
    body = _FORMULAS[name].replace("$", "f" if given == np.float32 else "")
    source.functions[function] = (
        f"static inline {type_of(dtype)} {function}({', '.join(parameters)}) {{ return {body}; }}"
    )
    return Expression(f"{function}({', '.join(texts)})", dtype, operations)
