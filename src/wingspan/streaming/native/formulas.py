"""The elementwise functions of the native kernels. Each maps vectors to a vector.

The exponential, the logarithm and their kin are series on a reduced range, good to about one unit
in the last place of a float. In double precision they are left to the system's library.
"""

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, pi, sqrt

from wingspan.lowering.tape import UnsuitedError
from wingspan.streaming.native.ir import Register, Term

Formula = Callable[..., Register]

# ln 2 in two parts. The first has so few digits that a whole multiple of it is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = log(2) - _LN2_HIGH


def maximum(a: Register, b: Term) -> Register:
    """Like NumPy's, it gives NaN if either is NaN."""
    return ((a > b) | ~a.equals(a)).choose(a, b)


def minimum(a: Register, b: Term) -> Register:
    return ((a < b) | ~a.equals(a)).choose(a, b)


def _absolute(x: Register) -> Register:
    return x.call("fabs") if x.is_float else (x < 0).choose(-x, x)


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule, for coefficients from the constant one up."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _exp_parts(x: Register) -> tuple[Register, Register]:
    """2**n and expm1(r), where x = n ln 2 + r. Beyond a float's range, 2**n is 0 or infinite."""
    if x.element != "float":
        raise UnsuitedError
    x = (x < -88).choose(x.like(-88), (x > 89).choose(x.like(89), x))
    # Adding this rounds to a whole number, and leaves that number in the lowest bits.
    shifted = (x * (1 / log(2))).apply("fadd", "", 1.5 * 2**23)
    whole = shifted.apply("fsub", "", 1.5 * 2**23)
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    power = (
        (shifted.convert("bitcast", "i32") + 127).apply("", "shl", 23).convert("bitcast", "float")
    )
    return power, rest * _polynomial(rest, [1 / factorial(n) for n in range(1, 8)])


def exp(x: Register) -> Register:
    if x.element == "double":
        return x.call("exp")
    power, rest = _exp_parts(x)
    return power * (rest + 1)


def _expm1(x: Register) -> Register:
    """For x of 0 or less."""
    power, rest = _exp_parts(x)
    return power * rest + (power - 1)


def _log1p(x: Register) -> Register:
    """For x from -0.3 to 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (x + 2)
    return ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 16, 2)])


def _log(x: Register) -> Register:
    if x.element != "float":
        return x.call("log")
    tiny = x < 2.0**-100
    bits = tiny.choose(x * 2.0**64, x).convert("bitcast", "i32")
    # Counted from the bits of sqrt(1/2), the exponent leaves a mantissa near 1.
    exponent = (bits - 0x3F3504F3).apply("", "ashr", 23)
    mantissa = (bits - exponent.apply("", "shl", 23)).convert("bitcast", "float")
    count = exponent.convert("sitofp", "float") - tiny.choose(x.like(64), 0)
    special = x.equals(0).choose(x.like(-inf), (x < 0).choose(x.like(nan), x))
    return ((x > 0) & (x < inf)).choose(count * log(2) + _log1p(mantissa - 1), special)


def sigmoid(x: Register) -> Register:
    return x.like(1) / (exp(-x) + 1)


def tanh(x: Register) -> Register:
    below = _expm1(x.call("fabs") * -2)
    return (below / (below + 2)).call("copysign", x)


def _softplus(x: Register) -> Register:
    return _relu(x) + _log1p(exp(-x.call("fabs")))


def _erf(x: Register) -> Register:
    """Its Taylor series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    size, square = x.call("fabs"), x * x
    t = x.like(1) / (size * 0.3275911 + 1)
    tail = _polynomial(t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    series = [2 / sqrt(pi) * (-1) ** n / (factorial(n) * (2 * n + 1)) for n in range(6)]
    far = (x.like(1) - tail * exp(-square)).call("copysign", x)
    return (size < 0.5).choose(x * _polynomial(square, series), far)


def _atan(x: Register) -> Register:
    """Its Taylor series, about whichever of 0, 1 and infinity is the nearest."""
    if x.element != "float":
        raise UnsuitedError
    size = x.call("fabs")
    large, middling = size > sqrt(2) + 1, size > sqrt(2) - 1
    rest = large.choose(x.like(-1) / size, middling.choose((size - 1) / (size + 1), size))
    start = large.choose(x.like(pi / 2), middling.choose(x.like(pi / 4), 0))
    series = _polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(9)])
    return (start + rest * series).call("copysign", x)


def _relu(x: Register) -> Register:
    return (x < 0).choose(x.like(0), x)


def _hard_sigmoid(x: Register, slope: Term, offset: Term) -> Register:
    return minimum(_relu(x * slope + offset), 1)


def cast(x: Register, element: str) -> Register:
    """Convert as NumPy does, but a float beyond an integer's range gives the nearest end of it."""
    if x.element == element:
        return x
    wanted = x.function.constant(0, element, x.lanes)
    if element == "i1":
        return ~x.equals(0)
    if x.element == "i1":
        return x.choose(wanted.like(1), wanted)
    if x.is_float and not wanted.is_float:
        return x.function.call(f"llvm.fptosi.sat.{wanted.suffix}.{x.suffix}", wanted, x)
    operations = {"double": "fpext", "float": "fptrunc", "i64": "sext", "i32": "trunc"}
    return x.convert(operations[element] if x.is_float == wanted.is_float else "sitofp", element)


def _gru(
    reset: Register, update: Register, new: Register, own: Register, old: Register
) -> Register:
    """The next state, from the gates' sums and the state's `own` part of the new value."""
    candidate = tanh(new + sigmoid(reset) * own)
    return candidate + sigmoid(update) * (old - candidate)


FORMULAS: dict[str, Formula] = {
    "Abs": _absolute,
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a & b,
    "Atan": _atan,
    "Ceil": lambda x: x.call("ceil"),
    "Clip": lambda x, low, high: minimum(maximum(x, low), high),
    "Cos": lambda x: x.call("cos"),
    # The lanes beyond the end of a run hold zeros, by which no integer may be divided.
    "Div": lambda a, b: a / (b if b.is_float else maximum(b, 1)),
    "Elu": lambda x, alpha: (x < 0).choose(_expm1(minimum(x, 0)) * alpha, x),
    "Equal": lambda a, b: a.equals(b),
    "Erf": _erf,
    "Exp": exp,
    "Floor": lambda x: x.call("floor"),
    "Gelu": lambda x: x * 0.5 * (_erf(x * sqrt(0.5)) + 1),
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: b <= a,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, slope: (x < 0).choose(x * slope, x),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Log": _log,
    "Max": maximum,
    "Min": minimum,
    "Mish": lambda x: x * tanh(_softplus(x)),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Not": lambda x: ~x,
    "Or": lambda a, b: a | b,
    "Pow": lambda a, b: a.call("pow", b),
    "Reciprocal": lambda x: x.like(1) / x,
    "Relu": _relu,
    "Round": lambda x: x.call("rint"),
    "Sigmoid": sigmoid,
    "Sign": lambda x: (x > 0).choose(x.like(1), (x < 0).choose(x.like(-1), x)),
    "Sin": lambda x: x.call("sin"),
    "Softplus": _softplus,
    "Sqrt": lambda x: x.call("sqrt"),
    "Sub": lambda a, b: a - b,
    "Tanh": tanh,
    "Where": lambda flag, yes, no: flag.choose(yes, no),
    # The rest are steps of larger operators.
    "gelu by tanh": lambda x: x * sigmoid(x * (x * x * 0.044715 + 1) * sqrt(8 / pi)),
    "gru": _gru,
    "lstm cell": lambda take, keep, new, old: sigmoid(keep) * old + sigmoid(take) * tanh(new),
    "lstm output": lambda show, cell: sigmoid(show) * tanh(cell),
    "multiply-add": lambda a, b, c: a * b + c,
}
