"""The elementwise functions, on vectors of any width, with no maths library. NaN goes through all of them."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from edgernn.kernels.code import FLOAT, INT32, Value

# tanh(x) = x P(x^2) / Q(x^2): a minimax fit from 0 to 9. With float32's rounding it is within 3.2e-7.
_TANH_NUMERATOR = (1.0, 0.1338398046, 0.003498996307, 2.066126635e-05, 1.341982717e-08)
_TANH_DENOMINATOR = (1.0, 0.4671730195, 0.02589020725, 0.0003291038749, 7.804731523e-07)
_TANH_SATURATES = 9.0
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
_ERFC_SCALE, _ERFC_TERMS = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_ROUNDER = 1.5 * 2**23  # adding it leaves no bits for a fraction
_LOG_2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


def multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.intrinsic("fmuladd", a.like(b), a.like(c))


def is_whole(x: Value) -> Value:
    """For x from 0 to 2**23."""
    return (x + 2.0**23 - 2.0**23).equals(x)


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """`terms` begins with the constant."""
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = multiply_add(total, x, term)
    return total


def _quartic(x: Value, square: Value, terms: Sequence[float]) -> Value:
    """In two halves side by side. A narrow cell waits for each result, so depth counts for more than work."""
    high = multiply_add(square, terms[4], multiply_add(x, terms[3], terms[2]))
    return multiply_add(high, square, multiply_add(x, terms[1], terms[0]))


def _scaled_tanh(x: Value, scale: float) -> Value:
    """scale * tanh(scale * x). It reaches its limits exactly, or a gate would leak over a long sequence."""
    square = (x * x).at_most((_TANH_SATURATES / scale) ** 2)
    fourth, powers = square * square, scale ** (2 * np.arange(5))
    numerator = _quartic(square, fourth, (scale**2 * powers * _TANH_NUMERATOR).tolist())
    denominator = _quartic(square, fourth, (powers * _TANH_DENOMINATOR).tolist())
    return (x * numerator / denominator).at_most(scale).at_least(-scale)


def _exp(x: Value) -> Value:
    x = x.at_least(-104.0).at_most(89.0)
    shifted = multiply_add(x, 1 / math.log(2), _ROUNDER)
    power = shifted - _ROUNDER
    rest = multiply_add(power, -_LOG_2_LOW, multiply_add(power, -_LOG_2_HIGH, x))
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    exponent = shifted.cast("bitcast", INT32) - int(np.float32(_ROUNDER).view(np.int32))
    for half in (exponent >> 1, exponent - (exponent >> 1)):  # the whole may be too large for one float
        result = result * ((half + 127) << 23).cast("bitcast", FLOAT)
    return result


def _log_1_plus(x: Value) -> Value:
    """For x from -0.5 to 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (x + 2.0)
    return ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(7)])


def _log(x: Value) -> Value:
    bits = x.cast("bitcast", INT32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).cast("bitcast", FLOAT)
    result = multiply_add(exponent.cast("sitofp", FLOAT), math.log(2), _log_1_plus(mantissa - 1.0))
    outside = x.equals(0.0).choose(x.like(-math.inf), math.nan)
    return (x > 0.0).choose((x < math.inf).choose(result, x), outside)


def _sqrt(x: Value) -> Value:
    if x.code.module.target.has_square_root:
        return x.intrinsic("sqrt")
    rough = _exp(_log(x) * 0.5)  # LLVM would call the maths library
    return ((x > 0.0) & (x < math.inf)).choose((rough + x / rough) * 0.5, rough)


def _erfc(x: Value) -> Value:
    step = x.like(1.0) / multiply_add(x.intrinsic("fabs"), _ERFC_SCALE, 1.0)
    tail = step * _polynomial(step, _ERFC_TERMS) * _exp(x * x * -1.0)
    return (x < 0.0).choose(2.0 - tail, tail)


def _as_number(truth: Value, like: Value) -> Value:
    return truth.choose(like.like(1.0), 0.0)


def _extreme(a: Value, b: Value, comparison: str) -> Value:
    is_number = b.equals(b)
    return is_number.choose(b.compare(comparison, a).choose(b, a), b)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "tanh": lambda x: _scaled_tanh(x, 1.0),
    "sigmoid": lambda x: x.like(1.0) / (_exp(x * -1.0) + 1.0),
    # A quicker sigmoid, for the gates of Keras's own cells. It rounds tiny values to 0.
    "gate": lambda x: _scaled_tanh(x, 0.5) + 0.5,
    "softplus": lambda x: x.at_least(0.0) + _log_1_plus(_exp(x.intrinsic("fabs") * -1.0)),
    "erfc": _erfc,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": lambda a, b: _extreme(a, b, ">"),
    "min": lambda a, b: _extreme(a, b, "<"),
    "equal": lambda a, b: _as_number(a.equals(b), a),
    "greater": lambda a, b: _as_number(a > b, a),
    "select": lambda condition, a, b: condition.equals(0.0).choose(b, a),
}


def to_float32(stored: Value, dtype: np.dtype) -> Value:
    if dtype.kind != "f":
        return stored.cast("sitofp" if dtype.kind == "i" else "uitofp", FLOAT)
    if dtype.itemsize > 2:
        return stored if dtype.itemsize == 4 else stored.cast("fptrunc", FLOAT)
    # float16 by its bits: a processor without the instruction would call a library.
    bits = stored.cast("sext", INT32)
    magnitude = bits & 0x7FFF
    rebiased = (magnitude << 13) + (magnitude >= 0x7C00).choose(bits.like(224 << 23), 112 << 23)
    tiny = (magnitude.cast("sitofp", FLOAT) * 2.0**-24).cast("bitcast", INT32)
    return ((magnitude < 0x400).choose(tiny, rebiased) | (bits & -(2**31))).cast("bitcast", FLOAT)
